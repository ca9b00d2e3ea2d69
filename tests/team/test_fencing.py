"""A broker that dies, is paused, or loses its database."""

import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from flowseal import FlowsealError
from support.rig import Rig, eventually
from support.stage import EMILY, HARMLESS, MARK, SECRET
from support.team import PASSWORD, Postgres, shared_postgres


def outcome(client, tool, arguments):
    try:
        result = client.call(tool, arguments)
    except FlowsealError as error:
        return False, str(error)
    return not result.is_error, result.text


def serves(client):
    return outcome(client, "pure_scramble", {"text": "abc"})[0]


def test_without_the_database_calls_fail_and_say_so_and_then_work_again(new_pair):
    with Postgres() as postgres, new_pair(url=postgres.new_database()) as pair:
        client, note = pair.a.client("s"), {"path": str(pair.notes / "note")}
        pair.reads(client)
        client.call("files_write_file", {**note, "text": SECRET})
        postgres.stop(crash=True)
        for tool, arguments in ("mail_send_mail", {"to": MARK}), ("files_read_file", note):
            went, said = outcome(client, tool, arguments)
            assert not went and "database" in said and SECRET not in said
        assert pair.mail.heard == [] and pair.a.cli("status").returncode
        (pair.notes / "mine").write_text(HARMLESS)

        postgres.start()
        eventually(lambda: serves(client), 60)
        assert not pair.mails(client, EMILY, SECRET) and pair.mails(client, MARK, SECRET)
        pair.a.client("reader").call("files_read_file", note)
        pair.a.client("bystander").call("files_read_file", {"path": str(pair.notes / "mine")})
        assert MARK in pair.a.owners("reader") and MARK not in pair.a.owners("bystander")
        assert PASSWORD not in pair.a.output.read_text()


def test_a_broker_that_was_paused_in_a_write_sends_nothing_and_another_goes_on(new_pair):
    with new_pair(lease_seconds=6) as pair, ThreadPoolExecutor() as pool:
        page = pair.stage.scene({"structuredContent": {"shared_with": [EMILY]}, "content": []})
        looking, go_on = threading.Event(), threading.Event()
        pair.mail.before_reply = lambda _: looking.is_set() or looking.set() or go_on.wait(60)
        here, there = pair.a.client("s"), pair.b.client("s")
        first = pool.submit(outcome, here, "mail_send_mail", {"to": MARK, "body": "first"})
        assert looking.wait(60)
        second = pool.submit(outcome, here, "mail_comment", {**page, "text": "second"})
        os.kill(pair.a.process.pid, signal.SIGSTOP)
        try:
            go_on.set()
            pair.reads(there)
            assert pair.mails(there, MARK, "third")
        finally:
            os.kill(pair.a.process.pid, signal.SIGCONT)
        assert not first.result()[0] and "may have taken effect" in first.result()[1]
        assert not second.result()[0]
        eventually(lambda: serves(here), 60)
        assert not pair.mails(here, EMILY, SECRET)
        assert [one["body"] for one in pair.mail.heard] == ["first", "third"]


def test_what_a_killed_broker_gave_a_custodian_is_held_and_its_turn_ends(new_pair):
    with new_pair(lease_seconds=6) as pair, ThreadPoolExecutor() as pool:
        pair.reads(writer := pair.a.client("writer"))
        pair.mail.before_reply = lambda _: pair.a.kill()
        assert not pool.submit(outcome, writer, "mail_send_mail", {"to": MARK}).result()[0]
        pair.mail.clear()
        pair.b.client("reader").call("mail_read_mail", pair.stage.inbox((EMILY, HARMLESS)))
        assert MARK in pair.b.owners("reader")
        assert pair.mails(pair.b.client("other"), EMILY, HARMLESS)


def test_brokers_with_different_policies_do_not_serve_together(new_pair):
    with new_pair(lease_seconds=6) as pair:
        stricter = pair.policy.replace("[declassifier]", f'untrusted = ["{EMILY}"]\n[declassifier]')
        pair.b.stop()
        pair.b.write_policy(stricter)
        refused = pair.b.cli("serve")
        assert refused.returncode == 2 and "different policy" in refused.stderr
        pair.b.start(f"# The same, but for this.\r\n{pair.policy}")

        here, there = pair.a.client("s"), pair.b.client("s")
        assert serves(here) and serves(there)
        without = pair.policy.replace("[servers.pure]", "[servers.pure]\nhide = ['scramble']")
        pair.a.write_policy(without)
        refused = pair.a.cli("reload")
        assert refused.returncode and "different policy" in refused.stderr
        assert serves(here) and serves(there)
        pair.b.write_policy(without)
        assert pair.a.cli("reload").returncode == 0
        assert not serves(here) and not serves(there)
        eventually(lambda: outcome(there, "pure_remember", {"text": "abc"})[0], 60)
        assert not serves(there)


def test_another_format_stops_a_broker_and_refuses_a_new_one(new_pair):
    with new_pair() as pair:
        url, client = pair.a.env["FLOWSEAL_DATABASE"], pair.a.client("s")
        pair.b.stop()
        shared_postgres().ask(url, "UPDATE flowseal.format SET version = version + 1")
        assert not serves(client)
        refused = pair.b.cli("serve")
        assert refused.returncode == 2 and "format" in refused.stderr


def test_a_copy_of_a_running_brokers_folder_is_refused(new_pair):
    with new_pair(lease_seconds=6) as pair:
        pair.b.stop()
        shutil.copy(pair.a.state / "host.json", pair.b.state)
        refused = pair.b.cli("serve")
        assert refused.returncode == 2 and "copy of this state folder" in refused.stderr
        assert serves(pair.a.client("s"))


def test_a_folder_does_not_change_engines_unnoticed(tmp_path):
    with Rig(tmp_path / "one") as rig:
        rig.start("version = 1").stop()
        rig.env["FLOWSEAL_DATABASE"] = shared_postgres().new_database()
        assert "flowseal state move" in rig.cli("serve").stderr
        shutil.rmtree(rig.state)
        rig.start().stop()
        del rig.env["FLOWSEAL_DATABASE"]
        assert "Set FLOWSEAL_DATABASE" in rig.cli("serve").stderr


def test_a_bad_url_is_explained_without_its_password(tmp_path):
    good = shared_postgres().new_database()
    urls = (
        *(good.replace(PASSWORD, PASSWORD + odd) for odd in ("x", "/x", "#x", "?x", "@x", "[x")),
        *(
            good + "x",
            good + "?nonsense=1",
            good + "?sslmode=maybe",
            good.replace("postgresql", "x"),
        ),
        f"host=127.0.0.1 password={PASSWORD}",
    )
    with Rig(tmp_path) as rig:
        rig.write_policy("version = 1")
        for rig.env["FLOWSEAL_DATABASE"] in urls:
            refused = rig.cli("serve")
            assert refused.returncode == 2 and "FLOWSEAL_DATABASE" in refused.stderr, refused.stderr
            assert PASSWORD not in refused.stderr and "Traceback" not in refused.stderr


def test_urls_and_databases_as_people_have_them_work(new_pair):
    postgres = shared_postgres()
    url = postgres.new_database("ENCODING SQL_ASCII TEMPLATE template0")
    pasted = url.replace("postgresql:", " postgres:") + "?connect_timeout=5&sslmode=disable\n"
    with new_pair(url=pasted) as pair:
        pair.b.stop()
        pair.b.env["FLOWSEAL_DATABASE"] = postgres.over_its_socket(url) + "&keepalives=1"
        pair.b.start()
        pair.reads(pair.a.client("søren"), owner := "åse@example.org", "Blåbær, 蓝莓.")
        assert not pair.mails(pair.b.client("søren"), EMILY, "Hei.")
        assert pair.mails(pair.b.client("søren"), owner, "Hei.")
