"""`flowseal declassify`."""

import asyncio
import json
import os
import stat
import sys
import threading
from collections.abc import Iterator, Set
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowseal.cli import progress
from flowseal.cli.declassify.rows import BadLine, Row, read_rows
from flowseal.cli.models import fetch_aloud
from flowseal.cli.options import StateOption
from flowseal.cli.output import warn
from flowseal.declassify.shared.interface import Observation, Outcome, RecordSource, Verdict
from flowseal.flow import RecordId
from flowseal.messages.errors import UsageError
from flowseal.places.folders import StateFolder, models_folder, policy_path
from flowseal.policy.model import DeclassifierSettings

if TYPE_CHECKING:
    from flowseal.cli.declassify.batch import Decide, Judged
    from flowseal.declassify.stages import LocalStages


def declassify(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="JSON lines, or - for stdin.")],
    policy: Annotated[
        Path | None,
        typer.Option("--policy", metavar="FILE", help="Use this policy's backend and models."),
    ] = None,
    state: StateOption = None,
    _json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Judge whether each text reveals its records. Needs no policy or broker.

    Reads lines of {"id", "records": [{"owner", "text"}], "text"}, perhaps gzipped, and prints
    {"id", "safe", "stage", "records", ...} for each, in order. Exits 0 if every row was judged,
    2 if a line was bad, and 1 if the declassifier failed.
    """
    settings = _settings(policy or context.find_root().params.get("policy"), state)
    name, stream = _open(file)
    code = 0
    results = _judged(read_rows(stream), settings)
    status = os.fstat(stream.fileno())
    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
    with progress.bar(in_bytes=True) as show:
        for count, result in enumerate(results, 1):
            if isinstance(result, BadLine):
                code = 2
                warn(f"{name}:{result.line}: the line {result.problem}")
            elif result.verdict.outcome is Outcome.FAILED:
                code = max(code, 1)
                warn(f"{name}:{result.row.line}: not judged: {result.verdict.reason}")
            print(_as_line(result), flush=True)
            # Rows that scroll past on the terminal show progress by themselves.
            if not sys.stdout.isatty():
                show(f"{count:,} rows", size and os.lseek(stream.fileno(), 0, os.SEEK_CUR), size)
    raise typer.Exit(code)


def _settings(policy: Path | None, state: Path | None) -> DeclassifierSettings | None:
    if policy is None:
        return None
    from flowseal.policy.load import load_policy

    return load_policy(policy_path(policy), StateFolder.find(state)).declassifier


def _open(file: str) -> tuple[str, BufferedReader]:
    # Not sys.stdin: a thread that still waits on that one would abort the interpreter's exit.
    try:
        if file == "-":
            return "stdin", open(0, "rb", closefd=False)
        return file, open(os.path.expanduser(file), "rb")
    except OSError as error:
        raise UsageError(
            f"Cannot read {file}: {error.strerror}. Name a file of JSON lines, or - for stdin."
        ) from None


def _judged(
    rows: Iterator[Row | BadLine], settings: DeclassifierSettings | None
) -> Iterator["Judged | BadLine"]:
    # As in the broker's worker. Rows have a thread each, and idle BLAS threads would spin.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from flowseal.cli.declassify.batch import Judged, judge_rows
    from flowseal.declassify.stages import LocalStages

    if settings and settings.backend == "none":
        from flowseal.broker.declassifier.backends import never_safe

        def disabled(row: Row) -> Judged:
            positions = tuple(range(len(row.records)))
            verdict = never_safe(set(positions)) if positions else Verdict(Outcome.SAFE)
            return Judged(row, verdict, positions)

        return (row if isinstance(row, BadLine) else disabled(row) for row in rows)
    folder = settings.models if settings else models_folder()
    fetch_aloud(folder)
    decide = _with_judge(settings) if settings and settings.backend == "openai" else _locally
    return judge_rows(rows, partial(LocalStages, folder), decide)


def _locally(
    stages: "LocalStages", records: Set[RecordId], observation: Observation, _: RecordSource
) -> Verdict:
    return stages.judge(records, observation)


def _with_judge(settings: DeclassifierSettings) -> "Decide":
    from flowseal.broker.declassifier.hosted.judge import Judge

    judge, loop = Judge(settings), asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def decide(
        stages: "LocalStages", records: Set[RecordId], observation: Observation, read: RecordSource
    ) -> Verdict:
        deciding = judge.decide(records, observation, stages.refer(records, observation), read)
        return asyncio.run_coroutine_threadsafe(deciding, loop).result()

    return decide


def _as_line(result: "Judged | BadLine") -> str:
    if isinstance(result, BadLine):
        reason = f"line {result.line} {result.problem}"
        rest = {"outcome": "invalid", "stage": "input", "records": [], "reason": reason}
        return json.dumps({"id": result.id, "safe": False, **rest})
    row, verdict = result.row, result.verdict
    return json.dumps(
        {
            "id": row.id,
            "safe": verdict.safe,
            "outcome": verdict.outcome.value,
            "stage": verdict.stage or "all",
            "records": [{"position": at, "owner": row.records[at][0]} for at in result.positions],
            "reason": verdict.reason,
        }
    )
