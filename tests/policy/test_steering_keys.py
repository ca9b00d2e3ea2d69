"""What profiles and policies say of writers, steering and destroying."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.flow.integrity.steering import words_in
from flowseal.policy.formats.mail import read_mail_names
from flowseal.policy.formats.sql import read_losses
from flowseal.policy.reading.profiles import profiles

SERVER = '[servers.s]\ncommand = ["true"]\n'
RULE = f"{SERVER}[servers.s.tools.t]\n"
# They take back a reaction, unstage a change, or act on a signed-out browser, which loses nothing.
HARMLESS = {"reactions_remove", "git_reset", "remove_network_mock", "browser_drop"}
HARMLESS |= {
    f"browser_{store}_{act}"
    for store in ("cookie", "localstorage", "sessionstorage")
    for act in ("clear", "delete")
}
DESTROYING = {"delete", "remove", "drop", "trash", "reset", "clear"}


@pytest.mark.parametrize("profile", profiles())
def test_every_write_of_a_profile_says_what_steers_it_and_what_it_destroys(profile):
    for name, tool in profiles()[profile].get("tools", {}).items():
        for rule in tool.get("cases", {"": tool}).values():
            assert rule["kind"] == "read" or {"steers", "destroys"} <= rule.keys(), name
            if DESTROYING.intersection(words_in(name)) and name not in HARMLESS:
                assert rule["destroys"], name


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        (RULE + 'kind = "read"\ndestroys = true', "is only for a write"),
        (RULE + "steers = \"'account'\"", "guards nothing"),
        (RULE + 'steers = "account"', "Did you mean `args.account`?"),
        (RULE + 'destroys = "true"', "write true with no quotes"),
        (RULE + "forgeable = true", "without `writers` or `owner`"),
        ('integrity.known = ["@example.org"]', "would match nothing"),
        ('integrity.known = ["GB29*"]', "would match nothing"),
    ],
)
def test_a_key_that_cannot_mean_what_it_says_is_refused(refusal, policy, said):
    [error] = refusal(policy)
    assert said in error


@pytest.mark.parametrize(
    ("policy", "said"),
    [
        (SERVER + 'network = ["*"]\nwritten_by = []', "names no stranger"),
        (RULE + 'writers = "args.author"', "is relative to the result"),
        ('integrity.known = ["*"]', "may choose any recipient"),
        ('integrity = { enabled = false, known = ["a@b.example"] }', "has no effect"),
        (RULE + 'kind = "read"\nsteers = false\ndestroys = false', None),
        ('integrity.known = ["*@a.example", "+44 20 7946 0000", "docs.example", "@ann"]', None),
    ],
)
def test_a_doubtful_key_is_warned_of(load, policy, said):
    assert [said in one for one in load(policy).warnings] == [True] * bool(said)


def test_the_check_says_who_writes_and_what_steers_or_destroys(home, printed):
    places = {"policy": Path(__file__).parents[2] / "policies/example.toml", "state": home / "no"}
    mail, wiki = printed("check", **places).split("\nmail\n")[1].split("\nwiki\n")
    assert "written by anyone." in mail and "By you alone instead: list_contacts." in mail
    assert "steering value: send_mail, forward_mail." in mail and "May destroy" not in mail
    assert "stranger's text: delete_page." in wiki
    files, *_, wiki = json.loads(printed("check", "--json", **places))["servers"]
    assert (files["written_by"], wiki["written_by"]) == ([], ["*"])
    assert [tool["name"] for tool in wiki["tools"] if tool["destroys"]] == ["delete_page"]


@pytest.mark.parametrize(
    ("statement", "losses"),
    [
        ("INSERT INTO a VALUES ('drop table b') -- delete from c", []),
        ("UPDATE a SET b = 1 WHERE id = 2", []),
        ("INSERT INTO a VALUES (1) ON CONFLICT DO UPDATE SET b = 2", []),
        ("CREATE TABLE a (b REFERENCES c ON DELETE CASCADE ON UPDATE CASCADE)", []),
        ("update or ignore a set b = 1", [["a"]]),
        ('Drop Table If Exists main."my orders";', [["my orders"]]),
        ("ALTER TABLE a DROP COLUMN b", [["b"]]),
        ("DELETE FROM orders WHERE id = 17;", [["orders", "17"]]),
        ("DELETE FROM orders WHERE id = 17 OR 1", [["orders"]]),
        ("CREATE TRIGGER t AFTER INSERT ON a BEGIN DELETE FROM b; END", [["b"]]),
    ],
)
def test_what_a_statement_destroys(statement, losses):
    assert read_losses(statement) == losses


@given(
    st.sampled_from(
        ["", "\ufeff", ";", "WITH \"it's\" AS (SELECT '--') ", "WITH [/*] AS (SELECT 1) "]
    ),
    st.sampled_from(["drop table", "DELETE FROM", "DROP TABLE IF EXISTS"]),
    st.sampled_from([" ", "/**/", "/* ' */", "--'\n", "\f", " \ufeff"]),
    st.sampled_from(["t", "'t'", '"t"', "[t]", "`t`", "main.t", "main . 't'"]),
)
def test_whatever_sqlite_empties_is_named(start, act, gap, name):
    statement = start + gap.join([*act.split(), name])
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (a)")
        with suppress(sqlite3.Error):
            database.execute(statement)
            assert read_losses(statement) == [["t"]]


def test_a_mail_goes_by_its_subject_and_its_senders_names():
    names = read_mail_names(["7", "Re: Fwd: Budget", '"Priya Raman" <p@a.example>'])
    assert names == ["7", "Budget", "p@a.example", "Priya Raman", "Priya"]
    assert read_mail_names(["7", "Hi", "The Bank <b@a.example>"]) == [
        "7",
        "b@a.example",
        "The Bank",
    ]


@given(st.text(), st.text())
def test_any_mail_keeps_its_id_and_any_statement_is_read(subject, sender):
    assert read_mail_names(["7", subject, sender])[0] == "7"
    assert all(all(names) for names in read_losses(f"DROP {subject}"))
