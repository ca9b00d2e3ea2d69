"""The parts of the Gmail, Drive, Docs and Slides APIs, and the token endpoint, that tests use."""

import base64
import email
import email.policy
from email.message import EmailMessage
from hashlib import sha256

from cloud_profiles.vendor_api import VendorApi, route

REFRESH_TOKEN = "1//test-refresh-token"
CLIENT = {"client_id": "test-client", "client_secret": "test-client-secret"}
SCOPES = [
    f"https://www.googleapis.com/auth/{name}"
    for name in ["gmail.modify", "gmail.settings.basic", "drive", "documents", "presentations"]
]
LABELS = {"Label_1": "Receipts", "Label_2": "Taxes"}
_GMAIL = "/gmail/v1/users/me"


def person(address, role="writer"):
    return {"id": "1", "type": "user", "role": role, "emailAddress": address}


class Google(VendorApi):
    """`sent` and `drafts` hold parsed mail. `edits` holds the requests that changed the rest."""

    NOT_FOUND = 404, {"error": {"code": 404, "message": "Not found", "status": "NOT_FOUND"}}

    def __init__(self):
        super().__init__()
        self.messages, self.files = {}, {}
        self.sent, self.drafts, self.edits = [], [], []
        self.access_tokens, self.attachments = [], []
        self.expire_at_next_write = False
        self.unindexed = set()  # of messages that a search does not find yet

    def receive(self, sender, to, subject, body, thread=None, label="INBOX", file=None, **more):
        mail = EmailMessage()
        mail.set_content(body)
        if file:
            mail.add_attachment(file, filename="notes.txt")
        headers = {"From": sender, "To": to, "Subject": subject, **more}
        return self._store(mail, headers, thread, label)

    def _store(self, mail, headers, thread, label):
        key = f"{0x18C4F9A27B3D61E5 + len(self.messages):x}"
        given = {"Message-ID": f"<{key}@m.example>", "Date": "Mon, 5 Jan 2026 09:00:00 +0000"}
        headers = given | headers
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        listed = [{"name": name, "value": value} for name, value in headers.items()]
        self.messages[key] = {
            "id": key,
            "threadId": thread or key,
            "labelIds": [label],
            "payload": self._part(mail) | {"headers": listed},
            "raw": _encoded(head.encode() + mail.as_bytes(policy=email.policy.SMTP)),
        }
        return key

    def _part(self, part):
        found = {"mimeType": part.get_content_type()}
        if part.is_multipart():
            return found | {"parts": list(map(self._part, part.iter_parts()))}
        data = part.get_payload(decode=True)
        body = {"size": len(data), "data": _encoded(data)}
        if name := part.get_filename():
            self.attachments.append(body)
            stored = {"size": len(data), "attachmentId": f"a{len(self.attachments) - 1}"}
            return found | {"filename": name, "body": stored}
        return found | {"body": body}

    def keep(self, text, permissions, kind="document", suggested="", comments=()):
        key = "1" + sha256(bytes(len(self.files))).hexdigest()[:43]
        self.files[key] = {"text": text, "permissions": permissions, "kind": kind}
        self.files[key] |= {"suggested": suggested, "comments": comments}
        return key

    def refusal(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.path == "/token":
            wanted = CLIENT | {"grant_type": "refresh_token", "refresh_token": REFRESH_TOKEN}
            known = wanted.items() <= request.form.items()
            return None if known else (400, {"error": "invalid_grant"})
        if request.method == "POST" and self.expire_at_next_write:
            self.expire_at_next_write = False
            self.access_tokens.clear()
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
        query = request.query["q"]
        label = {"in:drafts": "DRAFT", "in:sent": "SENT"}.get(query)
        found = [
            m
            for m in self.messages.values()
            if m["id"] not in self.unindexed
            and (label in m["labelIds"] or query in str(m["payload"]))
        ]
        return {"messages": [{"id": m["id"], "threadId": m["threadId"]} for m in found]}

    @route(rf"(?:GET|POST) {_GMAIL}/messages/([0-9a-f]+)(?:/modify)?")
    def message(self, request, key):
        self.edits += [request] * (request.method == "POST")
        return self.messages[key]

    @route(f"GET {_GMAIL}/labels")
    def labels(self, _):
        return {"labels": [self.label(None, key) for key in LABELS]}

    @route(rf"GET {_GMAIL}/labels/(\w+)")
    def label(self, _, key):
        return {"id": key, "name": LABELS[key], "type": "user"}

    @route(rf"DELETE {_GMAIL}/labels/\w+")
    def delete_label(self, request):
        self.edits.append(request)
        return {}

    @route(rf"GET {_GMAIL}/messages/\w+/attachments/a(\d+)")
    def attachment(self, _, index):
        return self.attachments[int(index)]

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
        message = request.json["message"]
        self.drafts.append(mail := _parsed(message["raw"]))
        headers = {name: str(value) for name, value in mail.items()}
        self.last_draft = self._store(mail, headers, message.get("threadId"), "DRAFT")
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
    def document(self, request, key):
        settled = request.query.get("suggestionsViewMode") == "PREVIEW_WITHOUT_SUGGESTIONS"
        text = self.files[key]["text"] + ("" if settled else self.files[key]["suggested"]) + "\n"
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

    @route(r"GET /drive/v3/files/(\w+)/comments")
    def comments(self, _, key):
        listed = enumerate(self.files[key]["comments"])
        return {"comments": [{"id": f"AAAB{n}", "content": text} for n, text in listed]}

    @route(r"POST /drive/v3/files/\w+/comments(?:/\w+/replies)?")
    def comment(self, request):
        self.edits.append(request)
        return {"id": "AAAA1", **request.json}


def _encoded(data):
    return base64.urlsafe_b64encode(data).decode()


def _parsed(raw):
    return email.message_from_bytes(base64.urlsafe_b64decode(raw), policy=email.policy.default)
