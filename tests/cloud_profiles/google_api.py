"""The parts of the Gmail, Drive, Docs and Slides APIs, and the token endpoint, that tests use."""

import base64
import email
import email.policy
from hashlib import sha256

from cloud_profiles.vendor_api import VendorApi, route

REFRESH_TOKEN = "1//test-refresh-token"
CLIENT = {"client_id": "test-client", "client_secret": "test-client-secret"}
SCOPES = [
    f"https://www.googleapis.com/auth/{name}"
    for name in ["gmail.modify", "gmail.settings.basic", "drive", "documents", "presentations"]
]
_GMAIL = "/gmail/v1/users/me"


def person(address, role="writer"):
    return {"id": "1", "type": "user", "role": role, "emailAddress": address}


class Google(VendorApi):
    """`sent` and `drafts` hold parsed mail. `edits` holds the requests that changed a file."""

    NOT_FOUND = 404, {"error": {"code": 404, "message": "Not found", "status": "NOT_FOUND"}}

    def __init__(self):
        super().__init__()
        self.messages, self.files = {}, {}
        self.sent, self.drafts, self.edits = [], [], []
        self.access_tokens = []

    def receive(self, sender, to, subject, body, thread=None, **more):
        key = f"{0x18C4F9A27B3D61E5 + len(self.messages):x}"
        headers = {"From": sender, "To": to, "Subject": subject, "Message-ID": f"<{key}@m.example>"}
        headers |= {"Date": "Mon, 5 Jan 2026 09:00:00 +0000", **more}
        payload = {
            "mimeType": "text/plain",
            "headers": [{"name": name, "value": value} for name, value in headers.items()],
            "body": {"size": len(body), "data": base64.urlsafe_b64encode(body.encode()).decode()},
        }
        self.messages[key] = {
            "id": key,
            "threadId": thread or key,
            "labelIds": ["INBOX"],
            "payload": payload,
        }
        return key

    def keep(self, text, permissions, kind="document"):
        key = "1" + sha256(bytes(len(self.files))).hexdigest()[:43]
        self.files[key] = {"text": text, "permissions": permissions, "kind": kind}
        return key

    def refusal(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.path == "/token":
            wanted = CLIENT | {"grant_type": "refresh_token", "refresh_token": REFRESH_TOKEN}
            known = wanted.items() <= request.form.items()
            return None if known else (400, {"error": "invalid_grant"})
        if token not in self.access_tokens:
            return 401, {"error": {"code": 401, "status": "UNAUTHENTICATED", "message": "expired"}}
        return None

    @route("POST /token")
    def token(self, _):
        self.access_tokens.append(f"ya29.test-{len(self.received)}")
        granted = {"expires_in": 3599, "token_type": "Bearer", "scope": " ".join(SCOPES)}
        return {"access_token": self.access_tokens[-1], **granted}

    @route(f"GET {_GMAIL}/messages")
    def search(self, request):
        found = [m for m in self.messages.values() if request.query["q"] in str(m["payload"])]
        return {"messages": [{"id": m["id"], "threadId": m["threadId"]} for m in found]}

    @route(rf"(?:GET|POST) {_GMAIL}/messages/([0-9a-f]+)(?:/modify)?")
    def message(self, _, key):
        return self.messages[key]

    @route(rf"GET {_GMAIL}/threads/(\w+)")
    def thread(self, _, key):
        return {"id": key, "messages": [m for m in self.messages.values() if m["threadId"] == key]}

    @route(f"GET {_GMAIL}/settings/sendAs")
    def send_as(self, _):
        return {"sendAs": []}

    @route(f"POST {_GMAIL}/messages/send")
    def send(self, request):
        self.sent.append(_parsed(request.json["raw"]))
        return {"id": f"19a{len(self.sent):013}", "labelIds": ["SENT"]}

    @route(f"POST {_GMAIL}/drafts")
    def draft(self, request):
        self.drafts.append(_parsed(request.json["message"]["raw"]))
        return {"id": f"r{len(self.drafts)}"}

    @route("GET /drive/v3/files")
    def find(self, _):
        return {"files": [self.file(None, key) for key in self.files]}

    @route(r"GET /drive/v3/files/(\w+)")
    def file(self, _, key):
        file = self.files[key]
        listed = file["permissions"]
        return {
            "id": key,
            "name": "Untitled",
            "shared": len(listed) != 1,
            "mimeType": f"application/vnd.google-apps.{file['kind']}",
            **({"permissions": listed} if listed else {}),
        }

    @route(r"GET /v1/documents/(\w+)")
    def document(self, _, key):
        text = self.files[key]["text"] + "\n"
        span = {"startIndex": 1, "endIndex": 1 + len(text)}
        content = [{**span, "paragraph": {"elements": [{**span, "textRun": {"content": text}}]}}]
        tab = {"tabId": "t.0", "title": "Tab 1"}
        tabs = [{"tabProperties": tab, "documentTab": {"body": {"content": content}}}]
        return {"documentId": key, "title": "Untitled", "tabs": tabs}

    @route(r"GET /v1/presentations/(\w+)")
    def presentation(self, _, key):
        run = {"startIndex": 0, "textRun": {"content": self.files[key]["text"]}}
        box = {"objectId": "box", "shape": {"text": {"textElements": [run]}}}
        slides = [{"objectId": "p", "pageElements": [box]}]
        return {"presentationId": key, "title": "Untitled", "slides": slides}

    @route(r"POST /v1/(document|presentation)s")
    def create(self, request, kind):
        self.edits.append(request)
        return {f"{kind}Id": self.keep("", [], kind)}

    @route(r"POST /v1/(?:documents|presentations)/(\w+):batchUpdate")
    def update(self, request, _):
        self.edits.append(request)
        return {"replies": [{} for _ in request.json["requests"]]}

    @route(r"POST /drive/v3/files/\w+/comments")
    def comment(self, request):
        self.edits.append(request)
        return {"id": "AAAA1", **request.json}


def _parsed(raw):
    return email.message_from_bytes(base64.urlsafe_b64decode(raw), policy=email.policy.default)
