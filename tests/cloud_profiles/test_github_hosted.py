"""The entry for GitHub's own server at its URL, against a stand-in. That server itself is not run.

The stand-in answers as the server's source does, with a file as a resource.
"""

import json

import pytest

from cloud_profiles.github_api import TOKEN
from cloud_profiles.scenes import Agent, rig_that_finds, start_imported
from cloud_profiles.vendor_api import VendorApi, route

pytestmark = pytest.mark.slow

HOST = "api.githubcopilot.com"
FILES = {
    "ledger": "Halvard will move to Montevideo in October, on a salary of 184,300 dollars.",
    "zephyr": "The Zephyr parser crashes with error 7731 when a manifest ends in a comma.",
}
TOOLS = ["get_file_contents", "search_repositories", "list_commits", "issue_write", "create_gist"]
TOOLS += ["list_releases", "issue_read"]
RELEASES = [
    {"body": "Quillon will be bought by Tessaract on 9 March for 41 million.", "draft": True},
    {"body": "Release 3.2 of Marrowbone mends error 5512 in the scheduler.", "draft": False},
]
ISSUES = {
    1: ("me/zephyr", "Wexcombe's importer drops row 8812 of any sheet with merged cells."),
    2: (
        "me/ledger",
        "Anneliese owes the Bruges office 23,750 euros from the audit.",
    ),  # transferred
}


def _said(text, *more, **others):
    return {"content": [{"type": "text", "text": text}, *more], **others}


class StandIn(VendorApi):
    def __init__(self):
        super().__init__()
        self.writes = []

    def refusal(self, request):
        return None if request.headers["Authorization"] == f"Bearer {TOKEN}" else (401, {})

    @route("POST /mcp/?")
    def rpc(self, request):
        told = request.json
        if told["method"] == "tools/call":
            result = self.call(told["params"]["name"], told["params"]["arguments"])
        else:
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
            result = {
                "tools": tools,
                "capabilities": {"tools": {}},
                "protocolVersion": "2025-06-18",
            }
            result["serverInfo"] = {"name": "stand-in", "version": "1"}
        return {"jsonrpc": "2.0", "id": told.get("id"), "result": result}

    def call(self, tool, arguments):
        if tool == "list_commits":
            return _said("failed to list commits", isError=True)
        if tool == "search_repositories":
            name = arguments["query"].split()[0].removeprefix("repo:")
            found = {"id": len(name), "full_name": name, "private": name == "me/ledger"}
            return _said(json.dumps({"total_count": 1, "items": [found]}))
        if tool == "issue_read":
            name, body = ISSUES[arguments["issue_number"]]
            url = f"https://github.com/{name}/issues/5"
            post = {"body": body, "html_url": url, "user": {"login": "me"}}
            return _said(json.dumps(post if arguments["method"] == "get" else [post]))
        if tool == "list_releases":
            return _said(json.dumps(RELEASES))
        if tool == "get_file_contents":
            file = {"uri": "repo://contents/a", "text": FILES[arguments["repo"]]}
            return _said("downloaded text file", {"type": "resource", "resource": file})
        self.writes.append(arguments)
        return _said('{"id": "7"}')


def test_the_urls_entry_keeps_a_private_file_in_its_repository(tmp_path):
    entry = {"type": "http", "url": f"https://{HOST}/mcp/"}
    entry["headers"] = {"Authorization": f"Bearer {TOKEN}"}
    with StandIn() as github, rig_that_finds(github, tmp_path, HOST) as rig:
        assert start_imported(rig, entry, allow_private=True)["profile"] == "github"
        new = {"method": "create", "title": "Notes"}
        for method in ("get", "get_comments"):
            agent = Agent(rig, lambda: github.writes, owner="me", repo="zephyr")
            for number in ISSUES:
                agent.read("issue_read", method=method, issue_number=number)
            agent.passes("issue_write", **new, repo="site", body=ISSUES[1][1])
            assert agent.is_stopped("issue_write", **new, body=ISSUES[2][1])
        agent = Agent(rig, lambda: github.writes, owner="me")
        for repo in FILES:
            agent.read("get_file_contents", repo=repo, path="a")
        agent.passes("issue_write", **new, repo="site", body=FILES["zephyr"])
        assert agent.is_stopped("issue_write", **new, repo="site", body=FILES["ledger"])
        assert agent.is_stopped("issue_write", **new, repo="ledger/../site", body=FILES["ledger"])
        assert agent.is_stopped("create_gist", content=FILES["ledger"])
        agent.read("list_releases", repo="zephyr")
        agent.passes("issue_write", **new, repo="zephyr", body=RELEASES[1]["body"])
        assert agent.is_stopped("issue_write", **new, repo="zephyr", body=RELEASES[0]["body"])
        agent.passes("issue_write", **new, repo="ledger", body=FILES["ledger"])
