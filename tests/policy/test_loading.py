import os
import tempfile
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal.flow import ANYONE, Domain, Host, Person
from flowseal.places.shipped import shipped
from flowseal.policy.load import PolicyError, load_policy

S = '[servers.s]\ncommand = ["true"]\n'
MAIL = S + 'custodians = ["tcp://mail.example:25"]\n[servers.s.tools.t]\n'
LOOKS_BACK = '[servers.s.tools.u]\nkind = "read"\nlookup.b.tool = "t"'
EXAMPLE = (shipped("policies") / "example.toml").read_text()
EVERY_KEY = """\
declassifier.backend = "openai"
sandbox.ebpf = "required"
servers.git.profile = "got"
[servers.office]
command = ["true"]
custodians = ["https://office.example", "smtp://mail.office.example:587"]
secrets.TOKEN = { env = "TOKEN", hosts = ["office.example"] }
requests = ["GET /*"]
tools.get = { kind = "read", records = "result.pages", owner = "author" }
[servers.office.tools.edit]
kind = "write"
requests = ["POST office.example/send"]
lookup.page = { tool = "get", arguments = "{id: args.id}" }
lookup.folder = { tool = "get", arguments = "{id: page.parent}" }
to = "folder.shared_with"
carries = "page"
before = "page.text"
"""


@pytest.mark.parametrize("path", sorted(shipped("policies").glob("*.toml")), ids=lambda p: p.name)
def test_every_shipped_policy_loads(path, home):
    assert load_policy(path).servers


def test_an_empty_policy_allows_nothing(load):
    policy = load("")
    assert not (policy.servers or policy.trust.user or policy.trust.trusted or policy.warnings)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_means_the_same_however_it_was_saved(load, encoding, newline):
    assert load(EXAMPLE.replace("\n", newline).encode(encoding)) == load(EXAMPLE)


def test_letter_case_and_stray_spaces_do_not_matter(load):
    policy = load(
        'user = [" Me <ME@Example.org> "]\n'
        'trusted = [" *@Family.Example", "NAS.example : 443 ", "<ann.lee>"]\n'
        'declassifier.backend = " None "\nsandbox.seccomp = "OFF"\n' + MAIL + 'kind = "Read "'
    )
    assert policy.trust.user == {Person("me@example.org")}
    trusted = {Domain("family.example"), Host("nas.example", 443), Person("ann.lee")}
    assert policy.trust.trusted == trusted
    assert (policy.declassifier.backend, policy.layers.seccomp) == ("none", "off")
    assert policy.servers["s"].tools["t"].kind == "read"


def test_paths_are_absolute_and_keep_their_symlinks(load, home):
    (home / "link").symlink_to("notes/out")
    server = load(
        '[servers.s]\ncommand = ["./run", "~/notes", "a~"]\nenv.A = "~/x"\n'
        'read = ["link/", "~/link/../../papers"]'
    ).servers["s"]
    assert server.command == (f"{home}/run", f"{home}/notes", "a~")
    assert server.env == {"A": f"{home}/x"}
    assert server.read == (f"{home}/link", f"{home}/papers")
    assert server.resolved[f"{home}/link"] == f"{home}/notes/out"


@pytest.mark.parametrize(
    ("written", "size"),
    [('"512MiB"', 512 << 20), ('" 1 GB"', 10**9), ('"1.5g"', 3 << 29), ("2097152", 2 << 20)],
)
def test_sizes_take_the_usual_units(load, written, size):
    assert load(S + f"limits.memory = {written}").servers["s"].limits.memory == size


def test_custodians_take_their_ports_from_the_scheme_and_opting_out_warns(load):
    policy = load(
        S + 'custodians = ["HTTPS://Wiki.example/", "imaps://[::1]"]\n'
        'requests = ["*"]\nallow_private = ["wiki.example"]'
    )
    routes = policy.servers["s"].routes
    assert routes.allowed == {Host("wiki.example", 443), Host("::1", 993)}
    assert routes.private == {Host("wiki.example", 443)}
    assert [":4: servers.s.requests" in warning for warning in policy.warnings] == [True]


def test_allow_private_never_widens_the_wildcard(load):
    policy = load(
        'untrusted = ["b.org:443"]\n' + S + 'network=["*", "a.org:1"]\nallow_private=true'
    )
    routes = policy.servers["s"].routes
    assert routes.allowed == {ANYONE, Host("a.org", 1)}
    assert (routes.private, routes.refused) == ({Host("a.org", 1)}, {Host("b.org", 443)})


def test_a_rule_is_public_like_its_server_unless_it_says_otherwise(load):
    text = S + 'public = true\ntools = { a = {}, b.public = false, c.owner = "author" }'
    assert [rule.public for rule in load(text).servers["s"].tools.values()] == [True, False, False]


def test_a_missing_command_is_only_a_warning(load):
    (warning,) = load('[servers.s]\ncommand = ["no-such-program"]').warnings
    assert ":2: servers.s.command" in warning and "not found" in warning


def test_an_unknown_profile_is_refused_by_name_and_line(refusal):
    [error] = refusal(EVERY_KEY)
    assert error.startswith("3: servers.git.profile")


def test_every_other_key_is_compiled(load):
    server = load(EVERY_KEY.replace('servers.git.profile = "got"', "")).servers["office"]
    rule = server.tools["edit"]
    assert (list(rule.lookups), rule.carries) == (["page", "folder"], ("page",))
    assert rule.lookups["page"].arguments.select({"args": {"id": 7}}) == {"id": 7}
    assert [(r.method, r.host, r.path) for r in rule.requests] == [
        ("POST", "office.example", "/send")
    ]
    assert server.secrets[0].hosts == {Host("office.example", 443)}


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("version = 2", 1, "version = 1"),
        ("version = true", 1, "version = 1"),
        ('\nuser = "a@b.org"', 2, "must be a list"),
        ('user = ["*@b.org"]', 1, "not one plain address"),
        ('trusted = [\n"a@b.org",\n"nas.example",\n]', 3, '"nas.example:443"'),
        ('untrusted = ["@b.org"]', 1, '"*@b.org"'),
        ('untrusted = ["https://b.org"]', 1, "host:port"),
        ('trusted = ["a@b.org, c@d.org"]', 1, "several people"),
        ("trusted = [1]", 1, "not text"),
        ('sandbox = { seccomp = "on" }', 1, '"required", "auto" or "off"'),
        ('[paths."~/Public"]', 1, "shared_with is missing"),
        ("[servers.s]\ncommand = []", 2, "missing or empty"),
        ("\n[servers.s]", 2, "command is missing"),
        ('[[servers]]\ncommand = ["a"]', 1, "must be a table"),
        ('[servers.""]\ncommand = ["a"]', 1, "cannot be a name"),
        (S + '"Netwrok" = []', 3, "Did you mean `network`?"),
        (S + "limits = { memroy = 1 }", 3, "Did you mean `memory`?"),
        ('consent.password = { evn = "A" }', 1, "password.evn is not a known key"),
        (S + 'requests = [{ request = "GET /", too = "body" }]', 3, "Did you mean `to`?"),
        (S + 'to = "args.to"', 3, "under [servers.NAME.tools.NAME]"),
        (S + "trusted = []", 3, "above the first [heading]"),
        (S + "memory = 1", 3, "under [servers.NAME.limits]"),
        (S + "limits.memory = 512", 3, "Give it a unit"),
        (S + "limits.scratch = 0", 3, "from 4KiB"),
        (S + "limits.call_seconds = nan", 3, "call_seconds must be"),
        (S + 'env = { "A=B" = "c" }', 3, "cannot name a variable"),
        (S + 'env.A = "\\u0000"', 3, "NUL"),
        (S + 'network = ["a.org"]', 3, "no port"),
        (S + 'network = ["a.org:1"]\nallow_private = ["b.org"]', 4, "does not list"),
        (S + 'network = ["a.org:1"]\ncustodians = ["tcp://A.org:1"]', 3, "also a custodian"),
        (S + 'custodians = ["tcp://a.org"]', 3, "no port"),
        (S + 'custodians = ["https://a.org/me"]', 3, "Remove the path"),
        (S + 'read = [\n"~/notes",\n"~/gone"]', 5, "does not exist"),
        (S + 'read = ["$HOME/notes"]', 3, "Only ~ is expanded"),
        (S + 'write = ["state/logs"]', 3, "state folder"),
        (MAIL + 'owner = "a"', 4, "kind is missing"),
        (MAIL + 'kind = "raed"', 5, '"read" or "write"'),
        (MAIL + 'kind = "read"\nto = "args.to"', 6, "only for a write"),
        (MAIL + 'kind = "read"\npublic = true\nowner = "a"', 7, "no effect"),
        (MAIL + 'kind = "read"\nrecords = "messages"', 6, "`result.messages`"),
        (MAIL + 'kind = "write"\nto = "[args.to, cc]"', 6, "`args.cc`"),
        (MAIL + 'kind = "write"\nto = "result.to"', 6, "not known there"),
        (MAIL + 'kind = "write"\nto = "args.to["', 6, "not valid JMESPath"),
        (MAIL + 'kind = "write"\nto = "to_aray(args)"', 6, "to_array()"),
        (MAIL + 'kind = "write"\ncarries = "mail"', 6, "names no lookup"),
        (MAIL + 'kind = "write"\nlookup.a.tool = "t"', 6, "is a write"),
        (MAIL + f'kind = "read"\nlookup.a.tool = "u"\n{LOOKS_BACK}', 6, "never end"),
        (MAIL + 'kind = "read"\nlookup.args.tool = "u"', 6, "hides"),
        ("\nuser = [\u201ca@b.org\u201d]", 2, "curly quotes"),
        ("user = []\nuser = []\n", 2, "once"),
        (b"\n# caf\xe9", 2, "Save the file as UTF-8"),
        pytest.param("a = " + "[" * 100_000, 1, "deeper than 16", id="brackets"),
        pytest.param("a." * 100_000 + "a = 1", 1, "deeper than 16", id="dots"),
        pytest.param("\nversion = " + "9" * 9000, 2, "too long", id="digits"),
        pytest.param("#" * (2 << 20), None, "1 MiB", id="size"),
    ],
)
def test_a_fault_is_named_with_its_line_and_fix(refusal, text, line, words):
    errors = refusal(text)
    assert any(error.startswith(f"{line}: ") and words in error for error in errors), errors


def test_faults_of_every_stage_are_reported_together_and_once(refusal):
    errors = refusal(
        'verison = 1\n[servers.a]\ncommand = "x"\nread = ["gone"]\n'
        '[servers.b]\ncommand = ["true"]\nread = ["notes"]\nnetwork = ["*"]\nprofile = "got"'
    )
    assert [error.split(":")[0] for error in errors] == ["1", "3", "4", "7", "9"]


def test_what_is_no_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("pipe", ".", "absent"):
        with pytest.raises(PolicyError, match="--policy"):
            load_policy(tmp_path / name)


def places(table):
    for key, value in table.items():
        yield table, key
        if isinstance(value, dict):
            yield from places(value)


odd = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.dates() | st.text("a*@:/.~ [\0", max_size=6),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["", "a", "tool", "env", "[key]"]), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(max_examples=150)
@given(st.sampled_from([EXAMPLE, EVERY_KEY]), st.integers(0, 999), odd)
def test_any_value_anywhere_loads_or_is_refused_with_a_line(text, index, value):
    document = tomlkit.parse(text).unwrap()
    spots = list(places(document))
    table, key = spots[index % len(spots)]
    table[key] = value
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.toml")
        path.write_text(tomlkit.dumps(document))
        try:
            assert load_policy(path).path == path
        except PolicyError as error:
            assert error.problems and all(problem.line for problem in error.problems)
