"""A mock of the parts of GitHub's REST API that its npm server uses."""

import re
from base64 import b64decode, b64encode
from dataclasses import dataclass, field

from cloud_profiles.vendor_api import VendorApi, route

TOKEN = "ghp_Zq3Xv8Kd1Lm6Tn0Rb5Wc9Yh2Fs7Gj4Pa8Ue1"
API, WHEN = "https://api.github.com", "2026-03-02T10:00:00Z"
SHA = "6dcb09b5b57875f334f61aebed695e2e4193db5e"
IN = "/repos/([^/]+/[^/]+)"


def _links(base, *names):
    return dict.fromkeys(names, base)


def _user(login):
    links = _links(f"https://github.com/{login}", "avatar_url", "url", "html_url")
    return {"login": login, "id": 5, "node_id": "U_1", "type": "User", **links}


def _git(name, kind):
    return {"sha": SHA, "url": f"{API}/repos/{name}/git/{kind}/{SHA}"}


@dataclass
class Repository:
    name: str
    private: bool
    id: int
    files: dict = field(default_factory=dict)
    issues: list = field(default_factory=list)

    def described(self):
        owner, name = self.name.split("/")
        return {
            "id": self.id,
            "node_id": "R_1",
            "name": name,
            "full_name": self.name,
            "private": self.private,
            "visibility": "private" if self.private else "public",
            "owner": _user(owner),
            "description": None,
            "fork": False,
            **_links(f"https://github.com/{self.name}", "html_url", "git_url", "ssh_url"),
            **_links(f"{API}/repos/{self.name}", "url", "clone_url"),
            **_links(WHEN, "created_at", "updated_at", "pushed_at"),
            "default_branch": "main",
        }

    def file(self, path):
        url = f"{API}/repos/{self.name}/contents/{path}"
        return {
            "type": "file",
            "name": path.rpartition("/")[2],
            "path": path,
            "sha": SHA,
            "size": len(self.files[path]),
            "_links": _links(url, "self", "git", "html"),
            **_links(url, "url", "html_url", "git_url", "download_url"),
        }

    def open_issue(self, author, title, body):
        number = len(self.issues) + 41
        url = f"https://github.com/{self.name}/issues/{number}"
        issue = {"number": number, "title": title, "body": body, "user": _user(author)}
        issue |= {"state": "open", "html_url": url, "repository_url": f"{API}/repos/{self.name}"}
        self.issues.append(issue)
        return issue

    def issue(self, number):
        return {str(one["number"]): one for one in self.issues}[number]

    def pull(self, issue):
        side = {"label": "me:fix", "ref": "fix", "sha": SHA, "user": _user("me")}
        return issue | {
            "id": 9,
            "node_id": "PR_1",
            "locked": False,
            **_links(issue["html_url"], "url", "diff_url", "patch_url", "issue_url"),
            **_links(WHEN, "created_at", "updated_at"),
            **_links(None, "closed_at", "merged_at", "merge_commit_sha", "assignee"),
            **_links([], "assignees", "requested_reviewers", "labels"),
            **_links(side | {"repo": self.described()}, "head", "base"),
        }

    def reference(self):
        target = _git(self.name, "commits") | {"type": "commit"}
        return {"ref": "refs/heads/main", "node_id": "REF_1", "url": API, "object": target}

    def commit(self, message):
        author = {"name": "Me", "email": "me@example.org", "date": WHEN}
        return _git(self.name, "commits") | {
            "node_id": "C_1",
            "html_url": API,
            "author": author,
            "committer": author,
            "message": message,
            "tree": _git(self.name, "trees"),
            "parents": [],
        }


def _found(items):
    return {"total_count": len(items), "incomplete_results": False, "items": items}


class GitHub(VendorApi):
    NOT_FOUND = 404, {"message": "Not Found"}

    def __init__(self):
        super().__init__()
        self.repositories = {}
        self.failing = None  # a pattern for paths

    @property
    def writes(self):
        return [one for one in self.received if one.method != "GET"]

    def add(self, name, private, **files):
        made = Repository(name, private, 700 + len(self.repositories), files)
        self.repositories[name.lower()] = made
        return made

    def at(self, name):
        return self.repositories[name.lower()]

    def refusal(self, request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}
        if self.failing and re.fullmatch(self.failing, request.path):
            return 500, {"message": "Server Error"}
        return None

    def _searched(self, request):
        named = re.findall(r"repo:(\S+)", request.query["q"])
        return list(map(self.at, named)) or list(self.repositories.values())

    @route("GET /search/repositories")
    def search_repositories(self, request):
        return _found([one.described() for one in self._searched(request)])

    @route("GET /search/code")
    def search_code(self, request):
        word = request.query["q"].split()[0]
        return _found(
            [
                one.file(path) | {"repository": one.described()}
                for one in self._searched(request)
                for path, text in one.files.items()
                if word in text
            ]
        )

    @route("GET /search/issues")
    def search_issues(self, request):
        word = request.query["q"].split()[0]
        issues = (issue for one in self._searched(request) for issue in one.issues)
        return _found([issue for issue in issues if word in str(issue["body"])])

    @route("GET /search/users")
    def search_users(self, request):
        return _found([_user(request.query["q"])])

    @route("POST /user/repos", 201)
    def create(self, request):
        return self.add(
            f"me/{request.json['name']}", request.json.get("private", False)
        ).described()

    @route(f"GET {IN}")
    def repository(self, request, name):
        return self.at(name).described()

    @route(f"POST {IN}/forks", 202)
    def fork(self, request, name):
        source = self.at(name)
        owner = request.query.get("organization", "me")
        fork = self.add(f"{owner}/{name.partition('/')[2]}-fork", source.private, **source.files)
        return fork.described() | _links(source.described(), "parent", "source")

    @route(f"GET {IN}/contents/(.*)")
    def contents(self, request, name, path):
        one = self.at(name)
        if not path:
            return list(map(one.file, one.files))
        content = b64encode(one.files[path].encode()).decode()
        return one.file(path) | {"content": content, "encoding": "base64"}

    @route(f"PUT {IN}/contents/(.+)")
    def put(self, request, name, path):
        one = self.at(name)
        one.files[path] = b64decode(request.json["content"]).decode()
        return {"content": one.file(path), "commit": one.commit(request.json["message"])}

    @route(f"POST {IN}/git/refs", 201)
    def create_reference(self, request, name):
        return self.at(name).reference()

    # The server reads a branch here. GitHub's description has that only under git/ref.
    @route(f"(?:GET|PATCH) {IN}/git/refs/heads/.+")
    def reference(self, request, name):
        return self.at(name).reference()

    @route(f"POST {IN}/git/trees", 201)
    def tree(self, request, name):
        self.at(name).files |= {one["path"]: one["content"] for one in request.json["tree"]}
        return _git(name, "trees") | {"tree": [], "truncated": False}

    @route(f"POST {IN}/git/commits", 201)
    def commit(self, request, name):
        return self.at(name).commit(request.json["message"])

    @route(f"GET {IN}/commits")
    def commits(self, request, name):
        return [{"sha": SHA, "commit": self.at(name).commit("Start")}]

    @route(f"GET {IN}/commits/\\w+/status")
    def status(self, request, name):
        return {"state": "success", "statuses": [], "sha": SHA, "total_count": 0}

    @route(f"GET {IN}/issues")
    def issues(self, request, name):
        return self.at(name).issues

    @route(f"POST {IN}/issues", 201)
    def open_issue(self, request, name):
        return self.at(name).open_issue("me", request.json["title"], request.json.get("body"))

    @route(f"(?:GET|PATCH) {IN}/issues/(\\d+)")
    def issue(self, request, name, number):
        self.at(name).issue(number).update(request.json)
        return self.at(name).issue(number)

    @route(f"POST {IN}/issues/(\\d+)/comments", 201)
    def comment(self, request, name, number):
        url = self.at(name).issue(number)["html_url"]
        return {"id": 3, "html_url": url, "user": _user("me"), "body": request.json["body"]}

    @route(f"GET {IN}/pulls")
    def pulls(self, request, name):
        return list(map(self.at(name).pull, self.at(name).issues))

    @route(f"POST {IN}/pulls", 201)
    def open_pull(self, request, name):
        return self.at(name).pull(self.open_issue(request, name))

    @route(f"GET {IN}/pulls/(\\d+)")
    def pull(self, request, name, number):
        return self.at(name).pull(self.at(name).issue(number))

    @route(f"GET {IN}/pulls/\\d+/(?:files|comments|reviews)")
    def of_pull(self, request, name):
        return []

    @route(f"POST {IN}/pulls/\\d+/reviews")
    def review(self, request, name):
        return {
            "id": 4,
            "node_id": "PRR_1",
            "user": _user("me"),
            "body": request.json["body"],
            "state": "COMMENTED",
            "commit_id": SHA,
            "submitted_at": WHEN,
            "author_association": "OWNER",
            **_links(API, "html_url", "pull_request_url"),
        }

    @route(f"PUT {IN}/pulls/\\d+/update-branch", 202)
    def update_branch(self, request, name):
        return {"message": "Updating", "url": API}

    @route(f"PUT {IN}/pulls/\\d+/merge")
    def merge(self, request, name):
        return {"sha": SHA, "merged": True, "message": "Pull Request successfully merged"}
