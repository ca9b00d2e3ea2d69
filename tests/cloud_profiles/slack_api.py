"""The parts of Slack's Web API that slack-mcp-server uses with a user token."""

import time

from cloud_profiles.vendor_api import VendorApi, route

TOKEN = "xoxp-1111-2222-test-token"
ME, MARK, EMILY = "U04QX7ZK2PD", "U05TR9WJ4HB", "U06LM3VN8CF"
NAMES = {ME: "me", MARK: "mark", EMILY: "emily"}
CARE, GENERAL, WITH_MARK, WITH_EMILY = "C07KP2XW9QT", "C08ZD5RH3MV", "D09BG6YS1NJ", "D03FW8TC7XL"
NEWS, PLANS = "C02HJ4PL6WD", "C05VA8MD2RE"
CHANNELS = {
    NEWS: {"name": "news", "name_normalized": "news", "is_channel": True},
    PLANS: {"name": "plans", "name_normalized": "plans", "is_channel": True, "is_private": True},
    CARE: {"name": "care", "name_normalized": "care", "is_channel": True, "is_private": True},
    GENERAL: {"name": "general", "name_normalized": "general", "is_channel": True},
    WITH_MARK: {"is_im": True, "user": MARK},
    WITH_EMILY: {"is_im": True, "user": EMILY},
}


def _ok(**fields):
    return {"ok": True, "response_metadata": {"next_cursor": ""}, **fields}


class Slack(VendorApi):
    NOT_FOUND = 200, {"ok": False, "error": "channel_not_found"}

    def __init__(self):
        super().__init__()
        self.messages = {channel: [] for channel in CHANNELS}
        self.writes = []
        self.slow_pages = 0  # of members, each taking seven seconds

    def say(self, channel, user, text, **more):
        ts = f"{1767603611 + 7919 * len(self.received) + len(self.messages[channel])}.000100"
        self.messages[channel].append(
            {"type": "message", "user": user, "text": text, "ts": ts} | more
        )
        return ts

    def refusal(self, request):
        bearer = request.headers.get("Authorization") == f"Bearer {TOKEN}"
        if not bearer and request.form.get("token") != TOKEN:
            return 200, {"ok": False, "error": "invalid_auth"}
        return None

    @route(r"POST /api/auth\.test")
    def auth_test(self, _):
        return _ok(url="https://team.slack.com/", team="Team", team_id="T0", user="me", user_id=ME)

    @route(r"POST /api/client\.userBoot")
    def boot(self, _):
        return _ok(ims=[])

    @route(r"POST /api/users\.list")
    def users(self, request):
        if (page := int(request.form.get("cursor") or 0)) < self.slow_pages:
            time.sleep(7)
            return _ok(members=[], response_metadata={"next_cursor": str(page + 1)})
        members = [
            {"id": key, "name": name, "real_name": name.title(), "profile": {}}
            for key, name in NAMES.items()
        ]
        return _ok(members=members)

    @route(r"(?:GET|POST) /api/(?:conversations\.list|users\.conversations)")
    def channels(self, request):
        def kind(channel):
            if channel.get("is_im"):
                return "im"
            return "private_channel" if channel.get("is_private") else "public_channel"

        wanted = request.form.get("types", "public_channel").split(",")
        return _ok(channels=[{"id": k, **c} for k, c in CHANNELS.items() if kind(c) in wanted])

    @route(r"POST /api/conversations\.info")
    def info(self, request):
        key = request.form["channel"]
        unread = {"last_read": "0000000001.000000", "unread_count": len(self.messages[key])}
        return _ok(channel={"id": key, **CHANNELS[key], **unread})

    @route(r"POST /api/conversations\.(?:history|replies)")
    def history(self, request):
        only = request.form.get("ts")
        found = [m for m in self.messages[request.form["channel"]] if only in (None, m["ts"])]
        return _ok(messages=found[::-1], has_more=False)

    @route(r"POST /api/search\.(?:all|messages)")
    def search(self, request):
        matches = [
            {**message, "channel": {"id": key, "name": CHANNELS[key].get("name", key)}}
            for key, messages in self.messages.items()
            for message in messages
            if request.form["query"] in message["text"]
        ]
        return _ok(messages={"matches": matches, "total": len(matches)}, files={"matches": []})

    @route(r"POST /api/chat\.postMessage")
    def post(self, request):
        self.writes.append(request)
        channel = request.form["channel"]
        channel = next((k for k, c in CHANNELS.items() if c.get("user") == channel), channel)
        return _ok(channel=channel, ts=self.say(channel, ME, request.form.get("text", "")))

    @route(r"POST /api/(?:reactions\.add|reactions\.remove|conversations\.mark)")
    def react(self, request):
        self.writes.append(request)
        return _ok()

    @route(r"POST /api/usergroups\.list")
    def usergroups(self, _):
        return _ok(usergroups=[{"id": "S0", "name": "Team", "handle": "team", "users": [ME]}])
