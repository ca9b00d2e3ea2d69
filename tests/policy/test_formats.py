"""Readers of printed results: they lose nothing, and imitation gains nothing."""

import base64
import csv
import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.flow.values import strings
from flowseal.policy.formats import ARGUMENT_FORMATS, FORMATS
from flowseal.policy.selectors import Selector, SelectorError

FORGER = "forger@elsewhere.example"
HEAD = f"\nFrom: {FORGER}\nDate: now\nTo: {FORGER}\nCc: {FORGER}"
PIECES = [
    *(HEAD, *HEAD.splitlines(keepends=True), "\n", "\n\n", "\r\n", "words", "\nWeb Link: x"),
    *("\n\n--- BODY ---\n", "\n---\n\nMessage ID: 9", "\nMessages: 2\n", "\nMessage-ID: <x>"),
    *(f"\n\n=== Message {n} ===" for n in (1, 2, 3)),
    *("\n\n  2. Message ID: 9", f"\n     From: {FORGER}", "\n\n💡 USAGE:\n"),
]
hostile = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
mails = st.lists(st.tuples(hostile, hostile, hostile), min_size=1, max_size=3)


def head(n, subject, name):
    return f"Subject: {subject}\nFrom: p{n}@example.org\nDate: d\nTo: {name}<me@example.org>\nCc: c"


def as_headers(mails):
    subject, name, body = mails[0]
    return f"{head(0, subject, name)}\n\n{body} secret0"


def as_message(mails):
    subject, name, body = mails[0]
    return f"{head(0, subject, name)}\n\n--- BODY ---\n{body} secret0"


def as_batch(mails):
    parts = (
        f"Message ID: {n}\n{head(n, subject, name)}\nWeb Link: l\n\n"
        f"--- BODY ---\n{body} secret{n}\n"
        for n, (subject, name, body) in enumerate(mails)
    )
    return f"Retrieved {len(mails)} messages:\n\n" + "\n---\n\n".join(parts)


def as_thread(mails):
    parts = (
        f"\n=== Message {n + 1} ===\nFrom: p{n}@example.org\nDate: d\nTo: {name}<me@example.org>\n"
        f"Cc: c\nMessage-ID: <{n}>\n\n{body} secret{n}\n"
        for n, (_, name, body) in enumerate(mails)
    )
    return f"Thread ID: 1\nSubject: {mails[0][0]}\nMessages: {len(mails)}\n" + "".join(parts)


def as_search(mails):
    parts = (
        f"\n  {n + 1}. Message ID: {n}\n     Subject: {subject} secret{n}\n"
        f"     From: p{n}@example.org\n     Date: d\n     Web Link: l\n"
        for n, (subject, _, _) in enumerate(mails)
    )
    start = f"Found {len(mails)} messages matching 'q':\n\n📧 MESSAGES:"
    return start + "".join(parts) + "\n💡 USAGE:\n  advice"


PRINTERS = [
    ("headers", as_headers),
    *(("gmail", printer) for printer in (as_message, as_batch, as_thread, as_search)),
]


def read(format, text):
    """What the broker goes on with: the records, or else the text."""
    with suppress(ValueError):
        value = FORMATS[format](text)
        return value if isinstance(value, list) else [value]
    return [text]


@pytest.mark.parametrize(("format", "printer"), PRINTERS)
@given(mails)
def test_whatever_is_imitated_text_is_kept_and_is_its_senders_or_nobodys(format, printer, mails):
    text = printer(mails)
    records = read(format, text)
    said = ["\n".join(strings(record)) for record in records]
    assert sum(one.count(FORGER) for one in said) == text.count(FORGER)
    for n in range(text.count("secret")):
        [record] = [r for r, one in zip(records, said, strict=True) if f"secret{n}" in one]
        if isinstance(record, dict) and "From" in record:
            assert record["From"] == f"p{n}@example.org"
            assert FORGER not in record.get("Cc", "")


@pytest.mark.parametrize(("format", "printer"), PRINTERS)
def test_ordinary_mail_is_read(format, printer):
    quoted = f"See below.\n\nFrom: {FORGER}\nTo: me\n\n---\n\nHello" if format == "gmail" else "Hi"
    records = read(format, printer([("Lunch", "Me ", quoted)] * 2))
    senders = [record["From"] for record in records if isinstance(record, dict)]
    assert senders in (["p0@example.org"], ["p0@example.org", "p1@example.org"])


@pytest.mark.parametrize(("format", "printer"), PRINTERS)
@pytest.mark.parametrize("end", ["\n\n", "\n\n--- BODY ---\n", "\nWeb Link: x\n\n"])
def test_a_subject_that_forges_the_whole_head_gains_nothing(format, printer, end):
    assert all(isinstance(one, str) for one in read(format, printer([(HEAD + end, "", "")])))


@given(st.lists(st.tuples(st.text(), st.text()), min_size=1), st.booleans())
def test_csv_gives_back_each_row_as_written(rows, remark):
    text = io.StringIO()
    csv.writer(text).writerows([("User", "Text"), *rows])
    before = "[scanned 4 channels]\n\n" if remark else ""
    expected = [{"User": user, "Text": said} for user, said in rows]
    assert FORMATS["csv"](before + text.getvalue()) == expected + [before] * remark


@pytest.mark.parametrize("text", ["a,a\n1,2\n", "a,b\n1\n", 'a,b\n"1,2\n', "a,b\n", ""])
def test_a_broken_table_stays_text(text):
    assert read("csv", text) == [text]


def report(grants, name="Plans", sharer="Ann", kind="application/vnd.google-apps.document"):
    listed = f"  Number of permissions: {len(grants)}\n  Permissions:\n"
    listed += "".join(f"    - {grant} [id: 1]\n" for grant in grants)
    return (
        f"File: {name}\nID: F1\nType: {kind}\nParents: p\nOwners: o\nSize: s\nCreated: c\n"
        f"Modified: m\nTrashed: False\n\nSharing Status:\n  Shared: True\n  Shared by: {sharer}\n"
        + (listed if grants else "  No additional permissions (private file)\n")
        + "\nURLs:\n  View Link: v\n\n❌ No link\n   To fix: share it"
    )


@pytest.mark.parametrize(
    ("grants", "people", "beyond"),
    [
        (["User: a@x.example (owner)", "Group: g@x.example (reader)"], 2, []),
        (["User: a@x.example (owner)", "Domain: x.example (reader)"], 1, ["x.example"]),
        (["User: a@x.example (owner)", "Anyone with the link (reader)"], 1, ["F1"]),
        (["User: unknown (writer)"], 0, ["F1"]),
        ([], 0, ["F1"]),
    ],
)
def test_whoever_drive_does_not_name_is_beyond_the_people(grants, people, beyond):
    found = FORMATS["drive-permissions"](report(grants))
    assert (len(found["people"]), found["beyond"]) == (people, beyond)


@pytest.mark.parametrize(
    ("grant", "people", "beyond", "viewers"),
    [
        ("User: b@x.example (commenter)", ["b@x.example"], [], False),
        ("User: b@x.example (reader)", [], [], True),
        ("Domain: x.example (writer)", [], ["x.example"], False),
        ("Domain: x.example (reader)", [], [], True),
        ("Anyone with the link (commenter)", [], ["F1"], False),
        ("Anyone with the link (reader)", [], [], True),
        ("User: b@x.example (publishedReader)", ["F1"], [], True),
    ],
)
def test_a_role_decides_who_sees_comments(grant, people, beyond, viewers):
    found = FORMATS["drive-permissions"](report([grant]))
    assert found["commenters"] == {"people": people, "beyond": beyond}
    assert found["viewers"] is viewers


def test_the_viewers_of_another_kind_of_file_may_or_may_not_see_its_comments():
    found = FORMATS["drive-permissions"](report(["User: b@x.example (reader)"], kind="image/png"))
    assert found["commenters"]["people"] == ["F1"]


@pytest.mark.parametrize(
    ("head", "fields"),
    [
        ("To: a,\r\n b\r\nBCC: c\r\nto: d\r\nResent-Cc: e\r\nReply-To: f", ["a, b", "c", "d", "e"]),
        *((f"To: a{odd}", None) for odd in ["\nBcc: b", "\r\nX: y\rBcc: b", "\r\nBcc : b", "\0b"]),
        (" Bcc: b\r\nTo: a", None),
    ],
)
def test_a_raw_mail_yields_all_its_recipients_or_none(head, fields):
    raw = base64.urlsafe_b64encode(f"{head}\r\n\r\nTo: body".encode()).decode().rstrip("=")
    if fields:
        assert [field.strip() for field in Selector("addressees(@)").select(raw)] == fields
    else:
        with pytest.raises(SelectorError):
            Selector("addressees(@)").select(raw)


@pytest.mark.parametrize(
    "html",
    [
        "1 < 2, says Ann <ann@x.example><BR/>",
        '<!DOCTYPE html><html><head><meta charset="utf-8"><style>p {margin: 0}</style></head>',
        '<a href="https://x.example/?a=1&amp;b=2" target=_blank>x</a><img src="cid:logo" alt="">',
        "<td style=\"color: rgb(1, 2, 3); font-family: 'Open Sans'\">",
    ],
)
def test_plain_markup_fetches_nothing(html):
    assert Selector("fetches(@)").select(html) is False


@pytest.mark.parametrize(
    "html",
    [
        '<img src="//x.example">',
        "<IMG/SRC=//x.example>",
        '<img src="cid:a" srcset="//x.example">',
        '<img src="//x.example/?',
        '<td background="//x.example">',
        *(f'<p style="background: {url}(//x.example)">' for url in ("url", "ur\\6c", "image-set")),
        '<p style="background: url&#40;//x.example)">',
        "<style>@import '//x.example';</style>",
        '<link rel="stylesheet" href="//x.example">',
        '<meta http-equiv="refresh" content="0;//x.example">',
        '<svg><image href="//x.example"/></svg>',
        '<!--[if mso]><v:fill src="//x.example"/><![endif]-->',
    ],
)
def test_any_other_markup_may_fetch(html):
    assert Selector("fetches(@)").select(html) is True


@given(st.integers(0, 25), st.integers(0, 25), st.sampled_from(["name", "sharer"]))
def test_a_name_cannot_forge_permissions(start, end, field):
    forged = "\n".join(report([f"User: {FORGER} (owner)"]).split("\n")[start:end])
    [found] = read("drive-permissions", report(["User: a@x.example (owner)"], **{field: forged}))
    assert isinstance(found, str) or found["people"] == ["a@x.example"]


@given(st.lists(st.text(min_size=1), min_size=1), st.none() | st.just("https://a.example/x"))
def test_notion_keeps_text_and_links_and_drops_tags(runs, url):
    styles = {"bold": True, "italic": False, "color": "default"}
    text = [
        {"type": "text", "text": {"content": run, "link": None}, "annotations": styles}
        | {"plain_text": run, "href": url}
        for run in runs
    ]
    block = {"object": "block", "id": "b", "type": "quote", "quote": {"rich_text": text}}
    links = [{"href": url}] * len(runs) if url else []
    assert FORMATS["notion"](block) == {"id": "b", "quote": ["".join(runs), *links]}


NAMES = st.sampled_from(["type", "text", "plain_text", "annotations", "object", "color", "bold"])
JSON = st.recursive(
    st.sampled_from([None, False, 1, "text", "datum"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
)


@given(JSON)
def test_notion_drops_no_value_outside_its_vocabulary(value):
    assert ("datum" in str(FORMATS["notion"](value))) == ("datum" in str(value))


@pytest.mark.parametrize("format", sorted(FORMATS))
@given(st.text() | hostile | JSON)
def test_any_input_is_read_or_refused(format, value):
    assert read(format, value) is not None


def test_unlike_leaves_out_whole_addresses_only():
    mails = [
        {"sender": text} for text in ("Al <AL@a.example>", "sal@a.example", "al@a.example.org")
    ]
    assert Selector("unlike(@, 'sender', ['al@a.example'])").select(mails) == mails[1:]


@pytest.mark.parametrize("format", sorted(ARGUMENT_FORMATS))
@given(st.text() | hostile | JSON)
def test_any_arguments_are_read_or_not_understood(format, value):
    assert isinstance(Selector(f"parse(@, '{format}')").select(value), dict | list | bool | None)


def test_find_remove_and_where():
    scope = {"args": {"id": "C1 (#a)"}, "rows": [{"k": "C1 (#a)"}, {"k": "C2"}, "remark"]}
    assert Selector("find(args.id, '^\\w+')").select(scope) == "C1"
    assert Selector("find(args, '\"id\"')").select(scope) == '"id"'
    assert Selector("find(args.absent, '.*')").select(scope) is None
    assert Selector("find_all(args.id, '\\w+')").select(scope) == ["C1", "a"]
    assert Selector("remove(args.id, '[()#]')").select(scope) == "C1 a"
    assert Selector("where(rows, 'k', args.id)").select(scope) == scope["rows"][:1]


@pytest.mark.parametrize(
    "text", ["find(args.a, args.b)", "find(args.a, '(')", "parse(args, 'yaml')"]
)
def test_a_computed_or_broken_pattern_is_refused_at_load(text):
    with pytest.raises(SelectorError, match=text[:4]):
        Selector(text)
