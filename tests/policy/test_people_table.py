"""`[people]`: each person's own policy, and what two people may not have in common."""

import json
import os

import pytest

from flowseal.flow import Domain, Label, Person
from flowseal.places.folders import StateFolder
from flowseal.places.shipped import shipped
from flowseal.policy.guarded import hidden_paths
from flowseal.policy.load import PolicyError, load_policy

ALICE, BOB, ALL = Person("alice@example.org"), Person("bob@example.org"), Domain("example.org")
ME = 'user = ["me@corp.example"]\n'
PEOPLE = '[people]\nallowed = ["*@example.org"]\n'
SHARED = 'shared_with = ["*@example.org"]\n'
SERVER = '[servers.s]\ncommand = ["true"]\n'
OTHER = '[servers.other]\ncommand = ["true"]\n'
OWN = 'write = ["~/notes/{user}"]\n'
WIKI = 'custodians = ["https://wiki.example"]\nrequests = ["GET /*"]\n'
OWN_KEY = 'secrets.KEY = { file = "~/code/{user}.key" }\n'
ONE_KEY = 'secrets.TEAM = { file = "~/team.key" }\n'
PAPERS = f'[paths."~/papers"]\n{SHARED}'


@pytest.fixture
def load_for(home):
    def load_for(person, text):
        state = StateFolder(home / "state").of_person(person)
        return load_policy(home / "policy.toml", state, text, person=person)

    return load_for


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('allowed = ["*"]', "List mail addresses"),
        ('allowed = ["example.org:443"]', "List mail addresses"),
        ('allowed = ["alice"]', "List mail addresses"),
        ('allowed = ["@example.org"]', '"*@example.org"'),
        ('allowed = ["a@example.org, b@example.org"]', "several people"),
        ('issuer = "http://login.example.org"\naudience = "a"', "Use https://"),
        ('issuer = "https://a:b@login.example.org"\naudience = "a"', "is not an issuer"),
        ('issuer = "https://login.example.org"', "needs `audience`"),
        ('ca_file = "gone.pem"', "does not exist"),
        ("calls_per_minute = 0", "at least 1"),
    ],
)
def test_a_bad_people_table_is_refused(refusal, keys, words):
    [error] = refusal(f"[people]\n{keys}")
    assert error.startswith("2: people.") and words in error


@pytest.mark.parametrize("issuer", ["https://login.example.org/realms/a/", "http://127.0.0.1:80"])
def test_the_people_table_is_compiled(load, issuer):
    keys = f'allowed = [" *@Example.org", "Ann@b.example"]\nissuer = "{issuer}"\naudience = "fs"'
    people = load(f"[people]\n{keys}\nmax_people = 3").people
    assert people.allowed == {ALL, Person("ann@b.example")}
    assert (people.issuer, people.audience, people.max_people) == (issuer, "fs", 3)


def test_a_person_is_the_only_user_and_user_stands_for_them(load_for, home):
    text = f"""{ME}{PEOPLE}
    [paths."~/notes/{{user}}"]
    shared_with = []
    {SERVER}{OWN}{OWN_KEY}
    args = ["--login={{user}}", "${{user}}"]
    env.LOGIN = "{{user}}"
    cwd = "~/notes/{{user}}"
    home = true
    custodians = ["https://wiki.example"]
    requests = ["GET /users/{{user}}/*"]
    tools.get = {{ kind = "read", owner = "'{{user}}'" }}
    """
    policy = load_for(Person("Alice@Example.org"), text)
    server, own = policy.servers["s"], f"{home}/notes/{ALICE}"
    assert policy.trust.user == {ALICE} and policy.person == ALICE and not policy.warnings
    assert Person("me@corp.example") not in policy.integrity.known.parties
    assert server.write == (own,) and server.cwd == own and own in policy.shared
    assert server.command[1:] == (f"--login={ALICE}", "${user}")
    assert server.env["LOGIN"] == server.tools["get"].owner.select({}) == str(ALICE)
    assert server.secrets[0].file == home / f"code/{ALICE}.key"
    assert server.requests[0].path == f"/users/{ALICE}/*"
    assert server.reach.home != load_for(BOB, text).servers["s"].reach.home

    odd = load_for(Person("x'/../{secret:KEY}@example.org"), text).servers["s"]
    assert os.path.dirname(odd.write[0]) == f"{home}/notes"
    assert odd.tools["get"].owner.select({}) == odd.env["LOGIN"] == os.path.basename(odd.write[0])


def test_a_stranger_has_no_policy(load_for):
    for text in (PEOPLE, ME):
        with pytest.raises(PolicyError, match=r"people\.allowed does not have"):
            load_for(Person("eve@outside.example"), text)


def test_without_people_user_is_plain_text(load):
    server = load(f'{ME}{SERVER}args = ["{{user}}"]\nwrite = ["~/notes"]').servers["s"]
    assert server.command[1] == "{user}"


def test_the_operator_is_the_first_user_or_does_without(load, refusal, home):
    text = f'{PEOPLE}{SERVER}{OWN}{ONE_KEY}network = ["a.example:443"]\n{OTHER}'
    text = f'trusted = ["a.example:443"]\n{text}'
    assert load(ME + text).servers["s"].write == (f"{home}/notes/me@corp.example",)
    policy = load(text)
    assert list(policy.servers) == ["other"] and list(policy.for_people.servers) == ["s", "other"]
    assert f"{home}/team.key" in hidden_paths(policy, StateFolder(home / "state"))
    [error] = refusal(text.partition("\n")[2])
    assert "can read ~/notes/{user} and reach a.example:443" in error


def test_a_leak_that_only_people_would_have_is_found_at_the_start(load, refusal):
    paths = '[paths."~/code/{user}"]\nshared_with = ["me@corp.example"]\n'
    text = f'{paths}{SERVER}read = ["~/notes/{{user}}"]\nwrite = ["~/code/{{user}}"]'
    assert load(f"{ME}[people]\n{text}").servers
    [error] = refusal(ME + PEOPLE + text)
    assert "which is shared with me@corp.example" in error


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'{SERVER}write = ["~/papers"]', 'add "*@example.org" to `shared_with` under [paths."~/'),
        (f'{SERVER}read = ["~/papers"]', "every person's tools would reach"),
        (f'{SERVER}home = "~/papers"', "every person's tools would reach"),
        (f'[paths."~/papers"]\nshared_with = ["{ALICE}"]\n{SERVER}read = ["~/papers"]', "every"),
        (
            f'[paths."~/notes"]\n{SHARED}[paths."~/notes/out"]\nshared_with = []\n'
            f'{SERVER}read = ["~/notes"]',
            'under [paths."~/notes/out"]',
        ),
        (f'{SERVER}{OWN}program = ["~/notes"]', "show each person everybody else's"),
        (f'{SERVER}{OWN}{OTHER}program = ["~/link"]', "show each person everybody else's"),
        (f'{SERVER}{WIKI}{OWN_KEY}program = ["~/code"]', "show each person everybody else's"),
        (
            f'[paths."~/code"]\n{SHARED}{SERVER}{WIKI}{OWN_KEY}{OTHER}read = ["~/code"]',
            "show each person everybody else's",
        ),
        (f'{SERVER}{OWN}program = ["~/notes/{ALICE}"]', "leads into one person's"),
        (f'{SERVER}write = ["~/notes/{{user}}/../out"]', "outside that person's own"),
        (f'{SERVER}write = ["~/notes/{{user}}", "~/notes/old-{{user}}"]', "somebody else's"),
        (f'[paths."~/notes"]\n{SHARED}{SERVER}{OWN}', "would count as shared"),
        (
            f'[paths."~/Public"]\n{SHARED}{SERVER}write = ["~/Public"]\n'
            f'{OTHER}read = ["~/Public/mine"]',
            "could replace it with a symlink",
        ),
        (
            f'{SERVER}{WIKI}secrets.KEY = {{ file = "~/notes/{{user}}/key" }}\n{OTHER}{OWN}',
            "could replace it with a symlink",
        ),
        (f'{PAPERS}{SERVER}read = ["~/notes/{{user}}"]\nwrite = ["~/papers"]', "could copy"),
        (f'{SERVER}write = ["~/gone/{{user}}"]', "there is no folder"),
        (f'{SERVER}write = ["~/state/{{user}}"]', "in the state folder"),
        (f'{SERVER}program = ["~/code/{{user}}"]', "cannot hold {user}"),
        ('[servers.s]\ncommand = ["~/code/{user}"]', "code is the same for all"),
        (f'{SERVER}{WIKI}secrets.KEY = {{ env = "KEY_{{user}}" }}', "cannot hold {user}"),
        (
            '[servers.s.programs.id]\ncommand = ["id", "{user}"]\narguments.user = "string"',
            "Rename the argument",
        ),
        (SERVER + WIKI, "as the same account"),
        (SERVER + WIKI + ONE_KEY, 'add shared_with = ["*@example.org"] to the server'),
        (SERVER + WIKI + ONE_KEY + OWN_KEY, "as the same account"),
        (f'{SERVER}{WIKI}{ONE_KEY}shared_with = ["{ALICE}"]', "as the same account"),
        (
            f'{SERVER}{OWN_KEY}custodians = ["postgres://app:{{secret:KEY}}@db.example"]',
            "log in as",
        ),
        (f'{SERVER}custodians = ["postgres://{{user}}@db.example"]', "as the same account"),
        ('[servers.s]\nurl = "https://a.example"\ncustodians = ["https://a.example"]', "oauth"),
        (SERVER + WIKI + ONE_KEY + SHARED + OWN, "could send your data there by itself"),
        (
            f'{SERVER}{SHARED}custodians = ["https://a.example", "https://b.example"]\n'
            'secrets.KEY = { file = "~/code/{user}", hosts = ["a.example"] }',
            "copy from one to the other",
        ),
        (SERVER + SHARED, "Share a folder under [paths]"),
    ],
)
def test_a_way_from_one_person_to_another_is_refused(refusal, load_for, home, text, words):
    (home / "link").symlink_to("notes")
    for top in (PEOPLE, ME + PEOPLE):
        assert any(words in error for error in refusal(top + text)), refusal(top + text)
    if words != "there is no folder":
        with pytest.raises(PolicyError):
            load_for(BOB, PEOPLE + text)


@pytest.mark.parametrize(
    "text",
    [
        f'{PAPERS}{SERVER}{OWN}read = ["~/papers"]\nprogram = ["~/notes/out"]\nhome = true',
        f'{PAPERS}{SERVER}write = ["~/papers"]\n{OTHER}home = "~/notes/{{user}}/home"',
        f'[paths."~/papers"]\nshared_with = ["*"]\n{SERVER}home = "~/papers"',
        f'[paths."~/notes"]\n{SHARED}[paths."~/notes/{{user}}"]\nshared_with = []\n{SERVER}{OWN}',
        f'{SERVER}write = ["~/notes/{{user}}.a", "~/notes/{{user}}.b", "~/notes/out/{{user}}"]',
        SERVER + WIKI + OWN_KEY + OWN,
        f'{SERVER}{OWN_KEY}custodians = ["postgres://{{user}}:{{secret:KEY}}@db.example"]',
        f'{PAPERS}{SERVER}{WIKI}{ONE_KEY}{SHARED}read = ["~/papers"]\nhome = true',
        f'[servers.s]\nurl = "https://a.example/{{user}}"\ncustodians = ["https://a.example"]\n'
        f'{OWN_KEY}headers = {{ Authorization = "Bearer ${{KEY}}", X-User = "{{user}}" }}',
        '[servers.s.programs.id]\ncommand = ["echo", "{user}", "{{user}}"]',
    ],
)
def test_what_is_each_persons_own_or_is_shared_loads(load, load_for, home, text):
    (home / "team.key").write_text("key")
    for policy in (load(PEOPLE + text), load(ME + PEOPLE + text), load_for(BOB, PEOPLE + text)):
        assert "s" in policy.every_server and not policy.warnings


@pytest.mark.parametrize("target", [f"notes/{ALICE}", "notes", "papers"])
def test_a_link_that_a_persons_tool_left_leads_nowhere(load_for, home, target):
    text = f'{PEOPLE}{SERVER}{OWN}{OTHER}read = ["~/notes/{{user}}/sub"]'
    for person in (ALICE, BOB):
        (home / f"notes/{person}").mkdir()
    (home / f"notes/{ALICE}/sub").symlink_to(".")
    (home / f"notes/{BOB}/sub").symlink_to(home / target)
    assert load_for(ALICE, text).servers["other"]
    with pytest.raises(PolicyError, match="outside that person's own"):
        load_for(BOB, text)


def test_a_secret_may_be_a_link_but_not_to_anothers(load_for, home):
    (home / f"code/{ALICE}.key").symlink_to("..data/alice")
    (home / f"code/{BOB}.key").symlink_to(f"{ALICE}.key")
    assert load_for(ALICE, PEOPLE + SERVER + WIKI + OWN_KEY).servers
    with pytest.raises(PolicyError, match="leads into one person's"):
        load_for(BOB, PEOPLE + SERVER + WIKI + OWN_KEY)


def test_a_shared_accounts_results_are_for_all_unless_it_knows_who_asks(load_for):
    text = PEOPLE + SERVER + WIKI + ONE_KEY + SHARED
    assert load_for(BOB, text).servers["s"].reach.own_label() == Label(readers={ALL})
    assert load_for(BOB, text + 'env.AS = "{user}"').servers["s"].reach.own_label() == Label()


def test_a_profiles_cache_is_each_persons_own(load_for, home, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    text = f'{PEOPLE}[servers.s]\nprofile = "slack"\n'
    text += 'secrets.SLACK_MCP_XOXP_TOKEN = { file = "~/code/{user}" }'
    alices, bobs = (load_for(person, text).servers["s"] for person in (ALICE, BOB))
    assert alices.write == (alices.env["XDG_CACHE_HOME"],) != bobs.write


def test_logins_and_the_owners_page_stay_the_operators(load, load_for, home):
    text = f"""{ME}{PEOPLE}
    [consent]
    smtp = "smtps://mail.example"
    password.file = "~/mail.key"
    [servers.s]
    url = "https://a.example"
    custodians = ["https://a.example"]
    oauth = {{ client_id = "id", client_secret = "${{TEAM}}" }}
    {ONE_KEY}"""
    mine, bobs = load(text), load_for(BOB, text)
    assert mine.servers and mine.consent.mail
    assert any("asks owners only for `user`" in warning for warning in mine.warnings)
    assert not bobs.servers and bobs.consent.mail is None
    hidden = hidden_paths(bobs, StateFolder(home / "state").of_person(BOB))
    assert {f"{home}/{name}" for name in ("state", "mail.key", "team.key")} <= set(hidden)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'trusted = ["{BOB}"]\n{PEOPLE}', "holds for every person"),
        (f'{PEOPLE}{SERVER}env_from.A = "HOME"', "the same value"),
        (f'trusted = ["a.example:443"]\n{PEOPLE}{SERVER}network = ["a.example:443"]', "apart"),
    ],
)
def test_what_may_be_a_channel_is_warned_of(load, text, words):
    [warning] = load(text).warnings
    assert words in warning
    assert not load(text.replace(PEOPLE, "")).warnings


def test_check_says_what_people_get_and_share(printed, home):
    policy = home / "policy.toml"
    policy.write_text((shipped("policies") / "team.toml").read_text())
    for name in ("handbook", "board", "notes", "secrets"):
        (home / "team" / name).mkdir(parents=True)
    said = printed("check", policy=policy, state=home / "state")
    own, shared = f"{home}/team/notes/{{user}}", f"{home}/team/handbook (read-only)"
    assert f"notes: each has of their own {own}; all share {shared}." in said
    assert f"Reads and writes {own} (private)." in said and "NAME@" not in said
    people = json.loads(printed("check", "--json", policy=policy, state=home / "state"))["people"]
    assert people["servers"][0] == {"name": "notes", "own": [own], "shared": [shared]}
    assert not os.listdir(home / "team/notes")
