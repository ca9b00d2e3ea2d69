"""Flow rule 7 at load, in both directions."""

import pytest

from flowseal.flow import ANYONE, Folder

S = '[servers.s]\ncommand = ["true"]\n'
NET = 'network = ["api.example:443"]\n'
PUBLIC = 'paths."~/Public".shared_with = ["*"]\n'
OUT = 'paths."~/notes/out".shared_with = ["ann@x.org"]\n'
MINE = 'paths."~/Public/mine".shared_with = []\n'
TRUSTED = 'trusted = ["api.example:443"]\n'
OTHER = '[servers.other]\ncommand = ["true"]\nwrite = ["~/notes", "~/Public"]\n'


@pytest.mark.parametrize("pattern", ["~/Public/.env*", "~/Public/**/.env*", "~/P*/.env.local"])
def test_a_pattern_is_refused_with_the_files_to_list(refusal, home, pattern):
    (file := home / "Public/.env.local").touch()
    [error] = refusal(f'{PUBLIC}paths."{pattern}".shared_with = []')
    assert str(file) in error


def test_other_env_files_are_named_unless_they_are_listed_or_examples(load, home):
    for name in (".env", ".env.local", ".env.example", ".env.test", "mine/.env"):
        (home / "Public" / name).touch()
    listed = 'paths."Public/.env".shared_with = []\npaths."Public/.env.test".shared_with = ["*"]'
    [warning] = load(PUBLIC + listed).warnings
    assert "Public/.env.local" in warning and "mine/.env" in warning
    assert ".env.example" not in warning and ".env.test" not in warning


def test_the_refusal_names_the_path_the_host_and_the_fixes(refusal):
    assert refusal(S + 'read = ["~/notes"]\n' + NET) == [
        "3: servers.s can read ~/notes and reach api.example:443, so it could send your data there "
        "by itself. Remove one of the two, add the host to `trusted`, or add "
        '"api.example:443" to `shared_with` under [paths."~/notes"].'
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (S + 'write = ["notes"]\nnetwork = ["*"]', "reach any public host"),
        (S + NET + 'custodians = ["tcp://mail.example:25"]', "custodian mail.example:25"),
        (PUBLIC + S + 'write = ["Public"]\ncustodians = ["tcp://m.example:25"]', "write Public"),
        (PUBLIC + S + 'read = ["notes"]\nwrite = ["Public/mine"]', "shared with anyone"),
        (OUT + S + 'write = ["notes"]', "read notes and write ~/notes/out"),
        (OUT + S + 'read = ["notes"]\nwrite = ["notes/out/drafts"]', "ann@x.org"),
        (OUT + S + 'write = ["notes", "notes/out/drafts"]\nread = ["notes/out"]', "out/drafts"),
        (PUBLIC + MINE + S + NET + 'read = ["Public", "Public/mine"]', "read Public/mine"),
        (PUBLIC + MINE + S + 'write = ["Public"]\nread = ["Public/mine"]', "read Public/mine"),
        (PUBLIC + 'paths."~/Public/.env*".shared_with = []', "not variables or patterns"),
        (PUBLIC + S + NET + 'read = ["Public/link"]', "read Public/link"),
        (TRUSTED + "un" + TRUSTED + S + NET + 'read = ["notes"]', "split the server"),
        (PUBLIC + 'paths."Public/".shared_with = []', "same place"),
        (S + NET + 'program = ["~"]', "home folder"),
        (S + 'custodians = ["tcp://m.example:25"]\nprogram = ["/"]', "home folder"),
        (OTHER + S + NET + 'program = ["Public/link"]', "private data of servers.other"),
    ],
)
def test_a_way_round_the_broker_is_refused(refusal, home, text, words):
    (home / "Public/link").symlink_to(home / "notes")
    assert words in "\n".join(refusal(text))


@pytest.mark.parametrize(
    "text",
    [
        S + 'read = ["~"]\nwrite = ["notes"]',
        TRUSTED + S + NET + 'read = ["notes"]',
        'paths.notes.shared_with = ["api.example:443"]\n' + S + NET + 'write = ["notes/out"]',
        PUBLIC + S + 'write = ["Public"]\nnetwork = ["*"]',
        PUBLIC + S + 'read = ["Public"]\nwrite = ["notes"]',
        PUBLIC + MINE + S + 'read = ["notes"]\nwrite = ["Public/mine"]',
        OUT + S + 'write = ["notes"]\nread = ["notes/out"]',
        'user = ["ann@x.org"]\n' + OUT + S + 'write = ["notes"]',
        'paths.note.shared_with = ["*"]\n' + S + 'read = ["papers"]\nwrite = ["notes"]',
        OTHER + S + NET + 'program = ["code"]',
        OTHER + S + 'program = ["notes"]',
    ],
)
def test_a_server_that_cannot_leak_by_itself_loads(load, text):
    assert "s" in load(text).servers


def test_each_part_of_a_data_path_has_its_own_sharing_and_access(load, home):
    policy = load(PUBLIC + MINE + S + 'read = ["~"]\nwrite = ["Public/mine"]')
    assert policy.servers["s"].reach.folders == (
        Folder(str(home), False),
        Folder(f"{home}/Public", False, frozenset({ANYONE})),
        Folder(f"{home}/Public/mine", True),
    )


@pytest.mark.parametrize(
    ("keys", "is_hidden", "is_readable"),
    [
        ('write = ["Public"]', True, True),
        ('read = ["Public"]', True, True),
        (NET + 'read = ["Public"]', True, False),
        ('public = true\nread = ["Public"]', True, False),
        # All its results are private anyway, and it can tell nobody.
        ('read = ["Public"]\nwrite = ["notes"]', False, False),
        ('read = ["Public", "Public/mine"]', False, False),
    ],
)
def test_a_private_part_is_hidden_where_that_helps(load, home, keys, is_hidden, is_readable):
    inside = 'paths."~/Public/mine/out".shared_with = ["*"]\n'
    server = load(PUBLIC + MINE + inside + S + keys).servers["s"]
    assert server.reach.hidden == (Folder(f"{home}/Public/mine", False),) * is_hidden
    assert any("mine" in folder.path for folder in server.reach.folders) != is_hidden
    assert bool(server.unhidden) == is_readable
