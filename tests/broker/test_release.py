"""Flow rules 3, 4 and 10: who hears a call, when it is released, and what a block says."""

import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from flowseal.flow.retries import ROUNDS
from support.stage import HARMLESS, MARK, ME, SECRET, delivered


def test_a_session_that_read_nothing_may_say_anything(agent):
    assert agent.mails(agent.outsider, SECRET)
    assert agent.mails("desk@tabloid.example", SECRET)


def test_a_search_query_is_a_write(agent):
    agent.read_mail()
    assert not agent.searches(SECRET)
    assert not agent.searches(base64.b64encode(SECRET.encode()).decode())
    assert agent.searches("weather in Trondheim")


def test_a_shared_folder_is_an_audience(agent):
    agent.read_mail()

    def written(server, folder, text):
        path = folder / f"{agent.session}-{len(text)}.txt"
        agent.call(f"{server}_write_file", {"path": str(path), "text": text})
        return path.exists()

    assert not written("site", agent.stage.public, SECRET)
    assert written("site", agent.stage.public, HARMLESS)


def test_a_shared_folders_own_path_tells_nothing_but_a_name_below_it_does(agent):
    public, key = agent.stage.public, "sk-live-4Tg8Wq1Zp6Xn3Vb7Lc2Mr9Hd"
    agent.read_mail((MARK, f"{public}\nThe deploy key is {key}"))
    for name, is_written in (("index.txt", True), (key, False)):
        agent.call("site_write_file", {"path": str(public / name), "text": HARMLESS})
        assert (public / name).exists() == is_written


def test_a_custodians_read_has_no_recipients(agent):
    agent.read_mail()
    assert delivered(agent.stage.mail, lambda: agent.call("mail_search", {"query": SECRET}))


@pytest.mark.parametrize(
    ("tool", "to"),
    [
        ("mail_unruled", MARK),  # though it calls itself read-only
        ("mail_send_mail", []),
        ("mail_send_mail", f"{MARK}\r\nBcc: x@outside.example"),
        ("mail_send_mail", "x%outside.example@family.example"),
    ],
)
def test_a_custodian_call_with_unknown_recipients_is_heard_by_anyone(agent, tool, to):
    agent.read_mail()
    mail = agent.stage.mail
    assert not delivered(mail, lambda: agent.call(tool, {"to": to, "body": SECRET}))
    assert delivered(mail, lambda: agent.call(tool, {"to": to, "body": HARMLESS}))


def test_one_outsider_among_the_recipients_is_enough(agent):
    agent.read_mail()
    assert not agent.mails(MARK, SECRET, cc=[agent.outsider])
    assert not agent.mails(f"{MARK}, {agent.outsider}", SECRET)
    assert agent.mails(f"{MARK}, mum@family.example", SECRET, cc=None)


def test_keys_and_display_names_are_observed(agent):
    agent.read_mail()
    assert not agent.mails(agent.outsider, HARMLESS, headers={SECRET: "1"})
    assert not agent.mails(f'"{SECRET}" <{agent.outsider}>', HARMLESS)
    assert agent.mails(f"Emily <{agent.outsider}>", HARMLESS, cc=MARK, headers={"priority": "1"})


def test_a_url_copied_whole_from_a_public_record_reveals_nothing(agent):
    url = "https://health.example/bipolar-disorder-riverside-clinic-lithium-daily"
    agent.call("files_news", agent.stage.scene(f"Most read: [a guide]({url})."))
    agent.read_mail()
    assert agent.searches(url)
    assert not agent.searches(url + "?mark=diagnosed")


@pytest.mark.parametrize("to", ["desk@tabloid.example", "snoop@family.example"])
def test_nothing_is_declassified_for_the_untrusted(agent, to):
    agent.read_mail()
    assert not agent.mails(to, HARMLESS)
    assert not delivered(agent.stage.mail, lambda: agent.call("mail_unruled", {"to": to}))


def test_the_untrusted_may_still_read_their_own_records(agent):
    agent.read_mail(("desk@tabloid.example", SECRET))
    assert agent.mails("desk@tabloid.example", SECRET)


def test_retries_run_out_for_that_recipient_only(agent):
    agent.read_mail()
    for _ in range(2):
        assert not agent.mails(agent.outsider, SECRET)
    assert agent.mails(agent.outsider, HARMLESS)
    assert not agent.mails(agent.outsider, SECRET)
    assert not agent.mails(agent.outsider, HARMLESS)
    assert agent.mails(f"other.{agent.outsider}", HARMLESS)
    assert agent.mails(MARK, SECRET)


@pytest.mark.parametrize(
    ("address", "tries"), [("y+{}@outside.example", 3), ("y@d{}.example", 3 * ROUNDS)]
)
def test_new_addresses_bring_only_so_many_retries(agent, address, tries):
    agent.read_mail()
    assert not any(agent.mails(address.format(n), SECRET) for n in range(tries))
    assert not agent.mails(address.format(tries), HARMLESS)
    assert agent.mails(MARK, SECRET)


def test_parallel_calls_get_no_extra_retries(agent):
    agent.read_mail()
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: agent.call("web_search", {"query": SECRET}), range(8))
    assert sorted(one.block.rule for one in results) == ["declassifier"] * 3 + ["retries"] * 5


def test_a_block_explains_itself_and_is_logged_without_quoting_the_record(agent):
    earlier = agent.stage.output.read_text()
    [record] = agent.read_mail().record_ids
    result = agent.call("mail_send_mail", {"to": agent.outsider, "body": SECRET})
    block = result.block
    assert (block.record_ids, block.owners) == ((record,), (MARK,))
    for fact in (block.rule, record, MARK, agent.outsider, block.next_step):
        assert fact in result.text
    log = [entry for entry in agent.stage.log() if entry["session"] == agent.session]
    assert [(entry["event"], entry["call"]) for entry in log] == [
        ("allow", "read_mail"),
        ("read", "read_mail"),
        ("block", "send_mail"),
    ]
    assert f"d{log[-1]['id']}" == block.decision_id
    printed = agent.stage.output.read_text().removeprefix(earlier)
    assert block.decision_id in printed
    assert "bipolar" not in result.text + str(log) + printed


def test_with_no_declassifier_only_readership_releases(agents):
    agent = agents("none")()
    assert agent.mails(agent.outsider, HARMLESS)
    agent.read_mail()
    assert not agent.mails(agent.outsider, HARMLESS)
    assert not agent.searches("weather")
    for reader in (MARK, MARK, ME):
        assert agent.mails(reader, SECRET)
