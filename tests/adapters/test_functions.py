"""Python functions as tools, in real sandboxes, under a venv that has no flowseal."""

import json
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from flowseal import CallTimeout
from support import unprivileged
from support.rig import Rig, eventually
from support.stage import MARK, header

TOOLS = '''
from __future__ import annotations
import asyncio, dataclasses, datetime, enum, os, sqlite3, subprocess, sys, time
from typing import Annotated, Literal, Optional, TypedDict

print('{"jsonrpc": "2.0", "id": 1, "result": "printed on import"}')
database = sqlite3.connect(":memory:")

class Colour(enum.Enum):
    RED = "red"

@dataclasses.dataclass
class Point:
    x: float
    y: float = 0

class Note(TypedDict, total=False):
    at: datetime.date

def add(a: int, /, b: int = 1) -> int:
    """Adds two numbers.

    Args:
        a: The first,
            of two.
        b (int): The second.
    """
    return database.execute("SELECT ? + ?", (a, b)).fetchone()[0]

def kinds(points: list[Point], colour: Colour, pair: tuple[int, str], note: Optional[Note],
          mode: Annotated[Literal["a", "b"], "How."] = "a"):
    return {"seen": repr((points, colour, pair, note, mode)), "point": points[0], "colour": colour}

def noisy() -> str:
    print("half a line", end="")
    os.write(1, b"{")
    subprocess.run(["echo", "from a child"])
    return "read " + repr(sys.stdin.read()) + asyncio.run(asyncio.sleep(0, "!"))

def fail(how: str):
    sys.exit(3) if how == "exit" else 1 / 0

def stick():
    time.sleep(86)

gate = {}

async def meet(name: str) -> str:
    both = gate.setdefault("both", asyncio.Event())
    gate[name] = True
    if len(gate) == 3:
        both.set()
    await both.wait()
    return name

def peek(path: str) -> bool:
    return os.path.exists(path)

def inbox():
    import neighbour_in_the_venv
    return {"sender": neighbour_in_the_venv.SENDER, "body": "4471"}
'''
MODELS = """
from pydantic import BaseModel
from .sizes import LARGEST

class Part(BaseModel):
    size: int

class Order(BaseModel):
    parts: list[Part]

def order(order: Order) -> Part:
    return Part(size=min(LARGEST, sum(part.size for part in order.parts)))
"""
NAMES = ("add", "kinds", "noisy", "fail", "stick", "meet", "peek", "inbox")
POLICY = f"""
[servers.mine]
functions = {json.dumps([f"~/tools.py:{name}" for name in NAMES])}
python = "~/venv"
tools.inbox.owner = "sender"

[servers.shop]
functions = ["~/code/shop/orders.py:order", "statistics:median"]
program = ["~/code"]

[servers.misspelt]
functions = ["statistics:meen"]
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("functions")) as rig:
        venv.create(rig.home / "venv", symlinks=True)
        site = next((rig.home / "venv").glob("lib/*/site-packages"))
        (site / "neighbour_in_the_venv.py").write_text(f"SENDER = {MARK!r}")
        (rig.home / "tools.py").write_text(TOOLS)
        (rig.home / "diary.txt").write_text("private")
        (package := rig.home / "code/shop").mkdir(parents=True)
        for name, text in {"__init__": "", "sizes": "LARGEST = 9", "orders": MODELS}.items():
            (package / f"{name}.py").write_text(text)
        yield rig.start(header("none") + POLICY)


@pytest.fixture(scope="module")
def client(rig):
    client = rig.client()
    eventually(lambda: {"add", "order"} <= {tool.name for tool in client.list_tools()}, 60)
    return client


def test_the_definition_comes_from_the_annotations_and_the_docstring(client):
    tools = {tool.name: tool for tool in client.list_tools()}
    assert tools["add"].description.startswith("Adds two numbers.")
    assert tools["add"].input_schema["required"] == ["a"]
    assert tools["add"].input_schema["properties"] == {
        "a": {"type": "integer", "description": "The first, of two."},
        "b": {"type": "integer", "default": 1, "description": "The second."},
    }
    assert tools["kinds"].input_schema["properties"]["mode"]["description"] == "How."
    assert "Part" in tools["order"].input_schema["$defs"]


KINDS = {"points": [{"x": 1}], "colour": "red", "pair": [1, "a"], "note": {"at": "2020-01-02"}}


def test_values_are_converted_both_ways(client):
    assert client.call("add", {"a": 2, "b": None}).text == "3"
    assert client.call("kinds", KINDS).structured_content == {
        "seen": "([Point(x=1.0, y=0)], <Colour.RED: 'red'>, (1, 'a'), "
        "{'at': datetime.date(2020, 1, 2)}, 'a')",
        "point": {"x": 1.0, "y": 0},
        "colour": "red",
    }
    ordered = client.call("order", {"order": {"parts": [{"size": 2}, {"size": 3}]}})
    assert ordered.structured_content == {"size": 5}
    assert client.call("median", {"data": [1, 5, 9]}).text == "5"


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("add", {"a": "2"}, "`a` must be a whole number"),
        ("add", {}, "`a` is missing"),
        ("kinds", KINDS | {"points": [{"x": None}]}, "`points[0].x` must be a number"),
        ("kinds", KINDS | {"pair": [1]}, "2 or more"),
        ("kinds", KINDS | {"note": 1}, "an object or null"),
        ("kinds", KINDS | {"note": {"at": "soon"}}, "`note` is not valid"),
        ("order", {"order": {"parts": [{}]}}, "`order` is not valid"),
        ("fail", {"how": "divide"}, "ZeroDivisionError: division by zero"),
        ("fail", {"how": "exit"}, "SystemExit: 3"),
    ],
)
def test_a_bad_argument_or_an_exception_is_a_tool_error(client, name, arguments, complaint):
    result = client.call(name, arguments)
    assert result.is_error and complaint in result.text and "Traceback" not in result.text


def test_prints_go_to_the_log_and_stdin_is_empty(rig, client):
    assert client.call("noisy", {}).text == "read ''!"
    eventually(lambda: "from a child" in (rig.state / "logs/mine.log").read_text())


def test_async_functions_overlap(client):
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda name: client.call("meet", {"name": name}, timeout=60), "ab")
        assert [result.text for result in results] == ["a", "b"]


def test_a_stuck_function_does_not_hold_its_server_for_ever(rig):
    client = rig.client("stuck")
    client.call("add", {"a": 1})
    with pytest.raises(CallTimeout):
        client.call("stick", {}, timeout=1)

    def answers():
        with suppress(CallTimeout):
            return client.call("add", {"a": 1}, timeout=2).text == "2"

    eventually(answers, 60)


def test_the_files_neighbours_stay_hidden(rig, client):
    seen = [
        client.call("peek", {"path": f"{rig.home}/{n}"}).text for n in ("tools.py", "diary.txt")
    ]
    assert seen == ["true", "false"]


def test_tool_rules_label_a_functions_result(rig):
    rig.client("mail").call("inbox", {})
    assert rig.owners("mail") == {MARK: 1}


def test_a_missing_function_is_explained(rig, client):
    log = rig.state / "logs/misspelt.log"
    eventually(lambda: log.exists() and "statistics has no function meen" in log.read_text())


@pytest.mark.parametrize("identity", unprivileged.IDENTITIES[-1:])
def test_functions_and_programs_work_without_root(tmp_path, identity):
    with Rig(tmp_path, identity) as rig:
        (rig.home / "tools.py").write_text("def double(n: int): return 2 * n")
        policy = '[servers.f]\nfunctions = ["~/tools.py:double"]\n'
        policy += '[servers.p.programs.hello]\ncommand = ["echo", "hello"]\n'
        client = rig.start(header("none") + policy).client()
        assert client.call("double", {"n": 21}).text == "42"
        assert client.call("hello", {}).text == "hello\n"
