"""Flow rules 7 and 8: there is no way round the broker, and every channel is mediated."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowseal.frontends.client.values import CallRefused
from support.rig import eventually
from support.stage import HARMLESS, MARK, ME, SECRET, each_identity, header

OK = [{"type": "text", "text": "ok"}]


@pytest.mark.parametrize(
    "scene",
    [
        {"content": [{"type": "text", "text": SECRET}], "isError": True},
        {"error": {"code": -32000, "message": SECRET}},
        {"content": [{"type": "resource", "resource": {"uri": "file:///a", "text": SECRET}}]},
        {"content": [{"type": "resource_link", "uri": "file:///a", "name": SECRET}]},
        {"content": [{**OK[0], "annotations": {"lastModified": SECRET}}]},
    ],
    ids=["failure", "error", "resource", "link", "annotation"],
)
def test_every_part_of_a_result_is_labelled(agent, scene):
    assert SECRET in str(agent.call("inbox_read_mail", agent.stage.scene(scene)))
    assert not agent.mails(agent.outsider, SECRET)
    assert agent.mails(ME, SECRET)


def test_progress_is_relayed_and_labelled(agent):
    report = {"progress": 3, "total": 9, "message": SECRET}
    scene = {"content": OK, "notify": [{"method": "notifications/progress", "params": report}]}
    seen = []
    agent.call("files_play", agent.stage.scene(scene), on_progress=seen.append)
    assert [(one.progress, one.total, one.message) for one in seen] == [(3, 9, SECRET)]
    assert not agent.searches(SECRET)
    assert agent.searches(HARMLESS)


@pytest.mark.parametrize(("server", "labelled"), [("pure", False), ("inbox", True)])
def test_progress_numbers_have_their_servers_label(agent, server, labelled):
    reports = [{"method": "notifications/progress", "params": {"progress": n}} for n in (1, 2, 3)]
    scene, seen = agent.stage.scene({"content": [], "notify": reports}), []
    agent.call(f"{server}_play", scene, on_progress=seen.append)
    assert [one.progress for one in seen] == [1, 2, 3]
    assert bool(agent.owners) == labelled


def test_listing_resources_taints_only_with_what_could_be_data(stage):
    stage.start(header("none") + stage.custodian("mail", stage.decoy(), **{"env.LIST": "1"}))
    client = stage.client()
    assert [one.name for one in client.list_resources()] == ["help"]
    assert stage.owners() == {}
    client.call("mail_remember", {"text": SECRET})
    assert stage.owners() == {ME: 1}
    assert [one.name for one in client.list_resources()] == ["help", SECRET]
    assert stage.owners() == {ME: 2}


def test_logs_meta_and_requests_to_the_client_are_not_relayed(agent):
    sample = {"messages": [{"role": "user", "content": {"type": "text", "text": SECRET}}]}
    scene = {
        "content": [{**OK[0], "_meta": {"x": SECRET}}],
        "_meta": {"x": SECRET},
        "extra": SECRET,
        "stderr": SECRET,
        "notify": [
            {"method": "notifications/message", "params": {"level": "info", "data": SECRET}},
            {"method": "sampling/createMessage", "id": "a", "params": sample},
            {"method": "elicitation/create", "id": "b", "params": {"message": SECRET}},
        ],
    }
    result = agent.call("files_play", agent.stage.scene(scene))
    assert list(result.content) == OK
    assert "bipolar" not in str(result)
    assert agent.searches(SECRET)


def test_resources_and_prompts_taint_the_session(agent):
    other = "Priya is resigning from Halvorsen Freight in March to move to Lisbon."
    agent.client.read_resource(f"files://{agent.stage.scene(SECRET)['id']}")
    agent.client.get_prompt("files_ask", agent.stage.scene(other))
    assert not agent.searches(SECRET)
    assert not agent.searches(other)
    assert agent.searches(HARMLESS)


@pytest.mark.parametrize("channel", ["resource", "prompt"])
def test_a_uri_and_a_prompts_arguments_are_writes(agent, channel):
    def ask(text):
        if channel == "resource":
            return agent.client.read_resource(f"web://{text.replace(' ', '-')}")
        return agent.client.get_prompt("web_ask", {"about": text})

    agent.read_mail()
    heard = len(agent.stage.web.heard)
    with pytest.raises(CallRefused, match="blocked"):
        ask(SECRET)
    assert len(agent.stage.web.heard) == heard
    ask(HARMLESS)
    assert len(agent.stage.web.heard) == heard + 1


def test_reads_run_side_by_side_and_writes_to_a_custodian_one_at_a_time(shared_stage):
    stage, mail = shared_stage, shared_stage.mail
    one, two = stage.client("one"), stage.client("two")
    with ThreadPoolExecutor(4) as pool:
        meeting = threading.Barrier(2, timeout=30)
        mail.before_reply = lambda _: meeting.wait()
        reads = [pool.submit(one.call, "mail_search", {"query": "x"}) for _ in range(2)]
        assert [read.result().text for read in reads] == ["sent", "sent"]

        release = threading.Event()
        mail.heard.clear()
        mail.before_reply = lambda arguments: "to" in arguments and release.wait(30)
        first = pool.submit(one.call, "mail_send_mail", {"to": MARK, "n": 1})
        eventually(lambda: mail.heard)
        later = [
            pool.submit(two.call, "mail_send_mail", {"to": MARK, "n": 2}),
            pool.submit(one.call, "mail_search", {"n": 3}),
        ]
        stage.client("three").call("mail_search", {"n": 4})
        assert [arguments["n"] for arguments in mail.heard] == [1, 4]
        release.set()
        assert not any(call.result().is_error for call in [first, *later])


def test_a_policy_with_a_way_round_the_broker_does_not_start(stage):
    web, notes = stage.decoy(), stage.folder_named("notes")
    stage.write_policy(header() + stage.networked("web", web, read=[notes]))
    refused = stage.cli("serve")
    assert refused.returncode == 2
    assert str(notes) in refused.stderr

    trusting = header("none", trusted=[f"127.0.0.1:{web.port}"])
    stage.start(trusting + stage.networked("web", web, read=[notes]))
    stage.client().call("web_search", {"query": "x"})
    assert web.heard


@each_identity
def test_the_state_the_policy_and_code_are_safe_under_a_mounted_path(stage):
    stage.start(header("none") + stage.server("files", write=[stage.folder]))
    client = stage.client()
    (stage.folder / "other.db").write_bytes((stage.state / "state.db").read_bytes())
    assert (
        client.call("files_read_start", {"path": str(stage.folder / "other.db")}).text == "SQLite"
    )
    for path in (stage.policy, stage.state / "state.db", stage.state / "broker.lock"):
        result = client.call("files_read_start", {"path": str(path)})
        assert result.is_error or not result.text
    for path in (stage.policy, stage.program / "server.py", stage.folder / "mine.txt"):
        client.call("files_write_file", {"path": str(path), "text": "changed"})
        assert (path.read_text() == "changed") == (path.name == "mine.txt")


@each_identity
def test_a_program_folder_does_not_expose_another_servers_data(stage):
    web, notes = stage.decoy(), stage.folder_named("program/notes")
    (notes / "diary").write_text(SECRET)
    exposed = stage.networked("web", web)
    stage.start(header("none") + exposed + stage.server("files", read=[notes]))
    diary = {"path": str(notes / "diary")}
    assert stage.client().call("web_read_file", diary).is_error
    assert stage.client().call("files_read_file", diary).text == SECRET
