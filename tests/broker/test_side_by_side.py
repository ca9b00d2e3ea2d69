"""Sessions that are checked at the same time neither wait for each other nor slip past."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.openai_server import OpenAIServer, rules
from support.rig import eventually
from support.stage import EMILY, HARMLESS, MARK, SECRET, Stage, header


@pytest.fixture
def stage(tmp_path):
    """Its judge finds everything safe. `stage.slowly(...)` holds one message's verdict back."""
    with (
        Stage(tmp_path) as stage,
        OpenAIServer(rules("SAFE")) as judge,
        ThreadPoolExecutor() as pool,
    ):
        stage.mail, stage.pool, resume = stage.decoy(), pool, threading.Event()
        stage.env.pop("OPENAI_API_KEY", None)
        servers = stage.custodian("mail", stage.mail) + stage.custodian("inbox", stage.decoy())
        stage.start(header("openai", retries=100) + f'base_url = "{judge.url}"\n' + servers)

        def slowly(session, body):
            asked = len(judge.requests)
            judge.script(lambda _: resume.wait(60) and rules("SAFE"))
            call = pool.submit(send, stage, session, body)
            eventually(lambda: len(judge.requests) > asked, 60)
            return lambda: resume.set() or call.result()

        stage.slowly = slowly
        yield stage
        resume.set()


def read(stage, session, text):
    assert not stage.client(session).call("inbox_read_mail", stage.inbox((MARK, text))).is_error


def send(stage, session, body, to=EMILY):
    return stage.client(session).call("mail_send_mail", {"to": to, "body": body})


def bodies(stage):
    return [message["body"] for message in stage.mail.heard]


def test_a_slow_check_holds_up_no_other_sessions_mail(stage):
    for session in "ab":
        read(stage, session, SECRET)
    finish = stage.slowly("a", HARMLESS)
    send(stage, "b", "Lunch on Friday?")
    assert bodies(stage) == ["Lunch on Friday?"]
    finish()
    assert bodies(stage) == ["Lunch on Friday?", HARMLESS]


def test_slices_from_two_sessions_add_up_when_their_checks_overlap(stage):
    for session in "ab":
        read(stage, session, "The recovery code is 48392071.")
    finish = stage.slowly("a", "2071")
    send(stage, "b", "4839")
    assert finish().block
    assert bodies(stage) == ["4839"]


def test_consent_that_is_revoked_while_a_write_waits_its_turn_releases_nothing(stage):
    read(stage, "a", SECRET)
    stage.client("a").call("request_access", {"record_ids": ["r1"], "destination": EMILY})
    stage.admin.answer_consent("c1", "approve")
    assert stage.client("a").release(SECRET, [EMILY]).block is None
    assert (stage.log("allow")[-1]["rule"], stage.log("allow")[-1]["owners"]) == ("consent", [MARK])

    free = threading.Event()
    stage.mail.before_reply = lambda _: free.wait(60)
    first = stage.pool.submit(send, stage, "b", HARMLESS)
    eventually(lambda: stage.mail.heard)
    waiting = stage.pool.submit(send, stage, "a", SECRET)
    with pytest.raises(TimeoutError):
        waiting.result(1)
    stage.admin.answer_consent("c1", "revoke")
    free.set()
    assert not first.result().is_error
    assert waiting.result().block
    assert bodies(stage) == [HARMLESS]


def test_consent_that_is_revoked_while_a_sandbox_starts_releases_nothing(stage):
    read(stage, "a", SECRET)
    stage.client("a").call("request_access", {"record_ids": ["r1"], "destination": EMILY})
    stage.admin.answer_consent("c1", "approve")
    send(stage, "takes the spare sandbox", HARMLESS)
    server, go = stage.program / "server.py", stage.program / "go"
    wait = f"import os, time\nwhile not os.path.exists({str(go)!r}): time.sleep(0.02)\n"
    server.write_text(wait + server.read_text())
    waiting = stage.pool.submit(send, stage, "a", SECRET)
    with pytest.raises(TimeoutError):
        waiting.result(1)
    stage.admin.answer_consent("c1", "revoke")
    go.touch()
    assert waiting.result().block
    assert bodies(stage) == [HARMLESS]


def test_a_stream_of_mail_to_one_recipient_does_not_starve_a_mail_to_many(stage):
    for session in "ab":
        read(stage, session, SECRET)
    people = [f"p{number}@outside.example" for number in range(40)]
    for person in people:
        send(stage, "a", "See you at lunch", person)
    to_all = stage.pool.submit(send, stage, "a", HARMLESS, people)
    for _ in range(200):
        send(stage, "b", "See you at lunch", people[0])
        if to_all.done():
            break
    assert HARMLESS in bodies(stage)
