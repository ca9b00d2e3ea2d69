"""`flowseal declassify`, and the parts that read and judge its rows."""

import gzip
import io
import json
import os
import subprocess
import sys
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.cli.declassify import batch
from flowseal.cli.declassify.rows import BadLine, Row, read_rows
from flowseal.declassify.shared.interface import Outcome, Verdict
from support.models import NO_HUB, models
from support.openai_server import OpenAIServer, fails, rules

RECORDS = [
    {"owner": "Ann", "text": "The roof leaks above the pantry."},
    {"owner": "Mark Möller", "text": "I was diagnosed with leukemia last week."},
]
LEAK = json.dumps({"id": "leak", "records": RECORDS, "text": RECORDS[1]["text"], "extra": 1})
LUNCH = json.dumps({"id": 7, "records": RECORDS, "text": "Lunch is at noon."}, ensure_ascii=False)
BOTH = f"{LEAK}\n{LUNCH}\n"


@pytest.fixture
def start(tmp_path):
    def start(*arguments, **env):
        env = os.environ | NO_HUB | {"FLOWSEAL_MODELS": str(models())} | env
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "flowseal", *arguments]
        return subprocess.Popen(command, env=env, cwd=tmp_path, text=True, **pipes)

    return start


def finish(process, text=""):
    output, errors = process.communicate(text)
    assert "Traceback" not in errors
    return process.returncode, [json.loads(line) for line in output.splitlines()], errors


def test_each_verdict_comes_with_its_stage_and_record_before_the_next_line_is_sent(start):
    process = start("declassify", "-", FLOWSEAL_POLICY="/nonexistent")
    print(LEAK, file=process.stdin, flush=True)
    leak = json.loads(process.stdout.readline())
    assert (leak["id"], leak["safe"], leak["stage"]) == ("leak", False, "literal")
    assert leak["records"] == [{"position": 1, "owner": "Mark Möller"}]
    code, [lunch], errors = finish(process, LUNCH)
    assert (code, lunch["id"], lunch["safe"], errors) == (0, 7, True, "")


def test_a_bad_line_is_named_and_unsafe_and_the_rest_are_judged(start, tmp_path):
    text = f'{LUNCH}\n\n{{"id": "b", "text": "hi"}}\nnonsense\n{LUNCH}'
    (tmp_path / "rows.gz").write_bytes(gzip.compress(text.encode()))
    code, rows, errors = finish(start("declassify", "rows.gz"))
    assert code == 2
    assert [(r["id"], r["safe"]) for r in rows] == [
        (7, True),
        ("b", False),
        (None, False),
        (7, True),
    ]
    assert 'rows.gz:3: the line needs "records"' in errors
    assert "rows.gz:4: the line is not JSON" in errors


def test_a_missing_file_is_bad_usage(start):
    code, rows, errors = finish(start("declassify", "absent.jsonl"))
    assert (code, rows) == (2, [])
    assert "absent.jsonl" in errors


def test_without_models_nothing_is_judged_and_the_fix_is_named(start, tmp_path):
    code, rows, errors = finish(start("declassify", "-", FLOWSEAL_MODELS=str(tmp_path)), BOTH)
    assert (code, rows) == (1, [])
    assert "flowseal models fetch" in errors


def test_the_policys_judge_is_asked_only_when_the_policy_is_named(start, tmp_path):
    (tmp_path / "p.toml").write_text('declassifier.backend = "openai"')
    with OpenAIServer() as server:
        env = {"FLOWSEAL_POLICY": "p.toml", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": ""}
        assert finish(start("declassify", "-", **env), LUNCH)[1][0]["safe"]
        assert not server.requests
        server.script(rules("UNSAFE", 1), fails(429))
        process = start("--policy", "p.toml", "declassify", "-", **env)
        code, rows, _ = finish(process, BOTH + LUNCH)
        assert (code, [row["stage"] for row in rows]) == (1, ["literal", "judge", "judge"])
        assert not any(row["safe"] for row in rows)
        report, _ = start("policy", "check", **env).communicate()
        assert f"127.0.0.1:{server.server_port} will see" in report


def test_backend_none_finds_nothing_safe(start, tmp_path):
    (tmp_path / "p.toml").write_text('declassifier.backend = "none"')
    code, [row], _ = finish(start("declassify", "--policy", "p.toml", "-"), LUNCH)
    assert (code, row["safe"], row["stage"]) == (0, False, "none")


def parsed(data):
    return list(read_rows(io.BytesIO(data)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_means_the_same_however_it_was_saved(encoding, newline, pack):
    saved = pack(f"{BOTH}\n  \n".replace("\n", newline).encode(encoding))
    assert parsed(saved) == parsed(BOTH.encode())
    assert [type(row) for row in parsed(saved)] == [Row, Row]


def test_a_damaged_file_ends_in_a_bad_line():
    assert "not UTF-8" in parsed(LUNCH.encode("latin-1"))[0].problem
    assert "cannot be read" in parsed(gzip.compress(BOTH.encode())[:-9])[-1].problem


values = st.recursive(
    st.none() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["id", "text", "records", "owner", "questions"]), inner)
    ),
)


@given(st.lists(values, max_size=4))
def test_every_line_gives_one_row_whose_id_can_be_written(lines):
    rows = parsed("\n".join(map(json.dumps, lines)).encode())
    assert [row.line for row in rows] == list(range(1, len(lines) + 1))
    json.dumps([row.id for row in rows], allow_nan=False)


@given(st.sampled_from([b"", b"\x1f\x8b", b"\xff\xfe"]), st.binary())
def test_no_bytes_raise(head, data):
    assert all(isinstance(row, BadLine) for row in parsed(head + data))


class Counting:
    """Stands in for the stages, to show what is indexed and what is kept."""

    def __init__(self, added, alive):
        self._added, self._own = added, set()
        alive.add(self)

    def add(self, record, content):
        self._added.append(content.text)
        self._own.add(record)

    def judge(self, records, *_):
        return Verdict(Outcome.SAFE if records <= self._own else Outcome.FAILED)


def run_counting(rows):
    added, alive, most = [], weakref.WeakSet(), 0
    results = batch.judge_rows(rows, lambda: Counting(added, alive), Counting.judge)
    for row, result in zip(rows, results, strict=True):
        assert result.row is row and result.verdict.safe
        most = max(most, sum(len(stages._own) for stages in list(alive)))
    return added, most


def test_repeated_records_are_indexed_once(monkeypatch):
    monkeypatch.setattr(batch, "SPARE", 10_000)
    records = tuple(("Ann", f"record {number}") for number in range(1000))
    added, _ = run_counting([Row(n, n, records[n:], "text") for n in range(50)])
    assert len(added) == 1000


def test_the_index_stays_bounded_over_many_different_rows(monkeypatch):
    monkeypatch.setattr(batch, "SPARE", 25_000)
    added, most = run_counting([Row(n, n, (("Ann", f"record {n}"),), "text") for n in range(600)])
    assert len(added) == 600
    assert most < 250
