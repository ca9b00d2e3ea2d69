"""What one broker learns, another knows at its next call."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowseal import SessionRevoked
from support.rig import eventually
from support.stage import HARMLESS, MARK, SECRET


def test_a_session_keeps_its_taint_when_it_moves(pair):
    here, there = pair.a.client("moving"), pair.b.client("moving")
    assert pair.mails(there, "one@outside.example", HARMLESS)
    pair.reads(here)
    assert not pair.mails(there, "one@outside.example", SECRET)
    assert pair.mails(there, "one@outside.example", HARMLESS)
    assert pair.mails(there, MARK, SECRET)


def test_reads_at_both_brokers_at_once_all_reach_the_taint(pair):
    scenes = [pair.stage.inbox((f"p{n}@example.org", f"Note {n}.")) for n in range(24)]
    clients = [broker.client("both") for broker in pair.brokers]
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: clients[n % 2].call("inbox_read_mail", scenes[n]), range(24))
        assert not any(result.is_error for result in results)
    assert len(pair.a.owners("both")) == len(pair.b.owners("both")) == 24
    assert pair.a.cli("audit", "verify").returncode == 0


def test_consent_given_or_revoked_at_one_broker_counts_at_the_other(pair):
    here, there, outsider = pair.a.client("asks"), pair.b.client("asks"), "two@outside.example"
    text = "Mark's appeal against the parking fine in Zagreb was turned down on Friday."
    asked = {"record_ids": pair.reads(here, text=text).record_ids, "destination": outsider}
    assert not here.call("request_access", {**asked, "purpose": "a test"}).is_error
    [request] = [x for x in pair.b.admin.list_consents().requests if x.destination == outsider]
    pair.b.admin.answer_consent(request.id, "approve")
    assert pair.mails(here, outsider, text)
    pair.a.admin.answer_consent(request.id, "revoke")
    assert not pair.mails(there, outsider, text)


def test_slices_sent_through_different_brokers_add_up(pair):
    clients, key = [one.client("slices") for one in pair.brokers], "Zq8vK2mXw9Lr4TnB7yHc5JdF3gPs"
    pair.reads(clients[0], text=f"The deploy key is {key}")
    slices = [key[start : start + 4] for start in range(0, len(key), 4)]
    sent = [pair.mails(clients[n % 2], "three@outside.example", x) for n, x in enumerate(slices)]
    assert sent[0] and not all(sent)


def test_slices_given_to_a_custodian_through_different_brokers_add_up(pair):
    clients, key = [one.client("drafts") for one in pair.brokers], "Hw4bN7cQx2Tk9MfV5zLr8DjS3yGa"
    pair.reads(clients[0], owner := "una@example.org", f"The vault's key is {key}")
    page = pair.stage.inbox(("bo@example.org", "Something else."))
    for number, start in enumerate(range(0, len(key), 4)):
        assert pair.mails(clients[number % 2], owner, key[start : start + 4])
        if number == 0:
            pair.b.client("before").call("mail_read_mail", page)
    pair.b.client("after").call("mail_read_mail", page)
    assert owner in pair.b.owners("after") and owner not in pair.b.owners("before")
    pair.a.admin.reset_session("drafts", forget_stores=True)


def test_retries_spent_at_one_broker_are_spent_at_the_other(pair):
    here, there, outsider = pair.a.client("tries"), pair.b.client("tries"), "four@outside.example"
    pair.reads(here)
    for number in range(5):
        assert not pair.mails(here, outsider, f"{SECRET} {number}")
    assert not pair.mails(there, outsider, HARMLESS)


def test_a_custodian_passes_on_what_it_was_given_through_another_broker_and_no_more(pair):
    writer, owner = pair.a.client("writer"), "ida@example.org"
    text = "Ida has filed for divorce in Tromsø, and her solicitor is Halvard Brekke."
    pair.reads(writer, owner, text)
    page = pair.stage.inbox(("bo@example.org", "Something else."))
    assert pair.mails(writer, owner, HARMLESS)
    pair.b.client("early").call("mail_read_mail", page)
    assert owner not in pair.b.owners("early")
    assert pair.mails(writer, owner, text)
    pair.b.client("late").call("mail_read_mail", page)
    assert owner in pair.b.owners("late")

    pair.a.admin.reset_session("writer", forget_stores=True)
    pair.b.client("later").call("mail_read_mail", page)
    assert owner not in pair.b.owners("later")


def test_brokers_that_see_one_folder_share_what_its_files_hold(pair):
    writer = pair.a.client("saver")
    secret, plain = ({"path": str(pair.notes / name)} for name in ("secret", "plain"))
    (pair.notes / "plain").write_text(HARMLESS)
    pair.reads(writer)
    assert not writer.call("files_write_file", {**secret, "text": SECRET}).is_error
    assert pair.b.client("reader").call("files_read_file", secret).text == SECRET
    assert pair.b.client("bystander").call("files_read_file", plain).text == HARMLESS
    assert MARK in pair.b.owners("reader") and MARK not in pair.b.owners("bystander")


def test_a_reset_ends_the_sessions_tokens_and_sandboxes_at_every_broker(pair):
    there, outsider = pair.b.client("ending"), "five@outside.example"
    pair.reads(there)
    pair.a.admin.reset_session("ending")
    with pytest.raises(SessionRevoked):
        there.call("pure_recall")
    eventually(lambda: all(x.session != "ending" for x in pair.b.admin.status().sandboxes), 60)
    assert pair.mails(pair.b.client("ending"), outsider, HARMLESS)
    assert pair.b.owners("ending") == {}


def test_writes_to_one_custodian_never_overlap(pair):
    busy, overlapped = threading.Lock(), []

    def take_a_while(arguments):
        if not busy.acquire(blocking=False):
            return overlapped.append(arguments)
        time.sleep(0.05)
        return busy.release()

    pair.mail.clear()
    pair.mail.before_reply = take_a_while
    clients = [broker.client(f"w{n}") for n in range(2) for broker in pair.brokers]
    with ThreadPoolExecutor(4) as pool:
        mails = ({"to": MARK, "body": str(number)} for number in range(20))
        list(pool.map(lambda one, mail: one.call("mail_send_mail", mail), clients * 5, mails))
    assert (len(pair.mail.heard), overlapped) == (20, [])
    pair.mail.clear()


def test_text_that_postgresql_cannot_hold_as_such_is_kept_whole(pair):
    readers = [f"reader-{number * 7919:x}@example.org" for number in range(600)]
    text = "A NUL \0 and \1\2 and a backslash \\x41 stand in Mark's letter about his bankruptcy."
    mail = {"sender": MARK, "to": readers, "body": text}
    assert not pair.a.client("odd").call("inbox_read_mail", pair.stage.inbox(mail)).is_error
    assert not pair.mails(pair.b.client("odd"), "six@outside.example", text)
    assert pair.mails(pair.b.client("odd"), readers[-1], text)
