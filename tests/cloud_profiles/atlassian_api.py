"""A mock of parts of Jira's and Confluence's REST APIs."""

import re
from base64 import b64encode

from cloud_profiles.vendor_api import VendorApi, route

ME, TOKEN = "me@acme.example", "ATATT3xFfGF0k7Qw2Lm9Zr4Tb8Yc1Vd6Hs5Nj3Pe0Ux"
JIRA, WIKI = r"(?:/jira)?/rest/api/[23]", "/wiki/rest/api"
PRIYA = {"accountId": "5b10ac8d82e05b22cc7d4ef5", "name": "priya", "displayName": "Priya"}


def _text(value):
    """Cloud takes a document where Data Center takes a string."""
    if isinstance(value, dict):
        return value.get("text") or " ".join(map(_text, value.get("content", [])))
    return value


class Atlassian(VendorApi):
    NOT_FOUND = 404, {"errorMessages": ["Not found"], "message": "Not found"}

    def __init__(self):
        super().__init__()
        self.issues, self.pages, self.restricted = {}, {}, set()
        self.service_projects = set()
        self.failing = None  # a pattern for paths

    @property
    def writes(self):
        return [x for x in self.received if x.method != "GET" and "/search" not in x.path]

    def add_issue(self, project, summary, description="", **fields):
        key = f"{project}-{len(self.issues) + 1}"
        fields |= {"summary": summary, "description": _text(description)}
        fields |= {"comment": {"comments": []}, "status": {"name": "Open"}}
        self.issues[key] = {"id": str(10_000 + len(self.issues)), "key": key, "fields": fields}
        return key

    def add_page(self, space, title, text, kind="page"):
        key = str(98_300 + len(self.pages))
        body = {"value": text, "representation": "storage"}
        self.pages[key] = {"id": key, "type": kind, "title": title, "version": {"number": 1}}
        self.pages[key] |= {"space": {"key": space}, "body": {"storage": body, "view": body}}
        return key

    def refusal(self, request):
        basic = b64encode(f"{ME}:{TOKEN}".encode()).decode()
        if request.headers["Authorization"] not in (f"Basic {basic}", f"Bearer {TOKEN}"):
            return 401, {"message": "Unauthorized"}
        if self.failing and re.search(self.failing, request.path):
            return 400, {"message": "Failed"}
        return None

    def _shown(self, issue, fields):
        wanted = fields.split(",") if isinstance(fields, str) else fields
        kept = {k: v for k, v in issue["fields"].items() if k in wanted or "*all" in wanted}
        return issue | {"fields": kept}

    @route(f"GET {JIRA}/(?:field|user/search)")
    def lists(self, request):
        return [] if request.path.endswith("field") else [PRIYA]

    def _matching(self, asked):
        word = re.search(r'"?(\w+)"?$', asked["jql"])[1]
        return [self._shown(x, asked["fields"]) for x in self.issues.values() if word in str(x)]

    @route(f"GET {JIRA}/search")
    def search(self, request):
        found = self._matching(request.query)
        return {"issues": found, "total": len(found), "startAt": 0, "maxResults": 10}

    @route("POST /rest/api/3/search/jql")
    def search_the_cloud(self, request):
        found, most = self._matching(request.json), request.json["maxResults"]
        more = {"nextPageToken": "Ch0jU3RyaW5nJlQxQlQ_EAEY-w=="} if found[most:] else {}
        return {"issues": found[:most]} | more

    @route("GET /rest/api/3/project/search")
    def projects_in_the_cloud(self, request):
        key = request.query["query"]
        kind = "service_desk" if key in self.service_projects else "software"
        return {"values": [{"key": key, "projectTypeKey": kind}]}

    @route("GET /jira/rest/servicedeskapi/servicedesk")
    def service_desks(self, request):
        desks = [{"id": "1", "projectKey": key} for key in self.service_projects]
        return {"values": desks, "isLastPage": True}

    @route(f"POST {JIRA}/issue(/bulk)?", 201)
    def create(self, request, bulk):
        given = [one["fields"] for one in request.json.get("issueUpdates", [request.json])]
        made = [
            {"key": self.add_issue(x["project"]["key"], x["summary"], x.get("description"))}
            for x in given
        ]
        return {"issues": made} if bulk else made[0]

    @route(f"(?:PUT|DELETE) {JIRA}/issue/([^/]+)", 204)
    def change_issue(self, request, key):
        changed = request.json.get("fields", {})
        self.issues[key]["fields"] |= {name: _text(one) for name, one in changed.items()}

    @route(f"GET {JIRA}/issue/([^/]+)")
    def issue(self, request, key):
        return self._shown(self.issues[key], request.query.get("fields", "*all"))

    @route(f"GET {JIRA}/issue/([^/]+)/comment")
    def comments(self, request, key):
        return self.issues[key]["fields"]["comment"]

    @route(f"PUT {JIRA}/issue/([^/]+)/comment/\\d+")
    def edit_comment(self, request, key):
        return self.comment(request, key)

    @route(f"POST {JIRA}/issue/([^/]+)/comment", 201)
    def comment(self, request, key):
        made = {"id": "7", "body": _text(request.json["body"]), "author": PRIYA}
        self.comments(request, key)["comments"][:] = [made]
        return made

    @route(f"POST {JIRA}/issue/[^/]+/(?:transitions|watchers)|PUT {JIRA}/issue/[^/]+/assignee", 204)
    def of_issue(self, request):
        return None

    @route(f"POST {JIRA}/issue/[^/]+/worklog", 201)
    def worklog(self, request):
        return {"id": "3"}

    @route(f"GET {JIRA}/issue/[^/]+/transitions")
    def transitions(self, request):
        return {"transitions": [{"id": "31", "name": "Done", "to": {"name": "Done"}}]}

    @route(f"POST {JIRA}/issueLink", 201)
    def link(self, request):
        return {}

    @route(f"GET {WIKI}/search")
    def find_pages(self, request):
        word = re.search(r'"(\w+)"', request.query["cql"])[1]
        found = [
            {
                "content": {key: page[key] for key in ("id", "type", "title")}
                | {"_expandable": {"space": f"/rest/api/space/{page['space']['key']}"}},
                "excerpt": page["body"]["storage"]["value"],
            }
            for page in self.pages.values()
            if word in str(page)
        ]
        return {"results": found, "totalSize": len(found)}

    @route(f"POST {WIKI}/content/?")
    def create_content(self, request):
        told = request.json
        space = (told.get("space") or self.pages[told["container"]["id"]]["space"])["key"]
        text = told["body"]["storage"]["value"]
        key = self.add_page(space, told.get("title", "Re"), text, told["type"])
        self.pages[key]["container"] = told.get("container")
        return self.pages[key]

    @route(f"DELETE {WIKI}/content/\\d+", 204)
    def delete_page(self, request):
        return None

    @route(f"(?:GET|PUT) {WIKI}/content/(\\d+)")
    def page(self, request, key):
        self.pages[key] |= {k: v for k, v in request.json.items() if k in ("title", "body")}
        return self.pages[key]

    @route(f"GET {WIKI}/content/(\\d+)/history")
    def history(self, request, key):
        return {"lastUpdated": self.pages[key]["version"]}

    @route(
        f"(?:GET|POST) {WIKI}/content/\\d+/(?:property|label)|GET {WIKI}/content/\\d+/child/comment"
    )
    def of_page(self, request):
        return {"results": []}

    @route(f"GET {WIKI}/content/(\\d+)/restriction/byOperation")
    def restrictions(self, request, key):
        users = {"results": [PRIYA] if key in self.restricted else []}
        return {"read": {"restrictions": {"user": users, "group": {"results": []}}}}
