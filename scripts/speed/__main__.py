"""Usage: python -m scripts.speed [PART ...]. Needs an otherwise idle machine."""

import argparse
import asyncio
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from scripts.speed import (
    calls,
    cold,
    database,
    growth,
    holding,
    hooks,
    keeping,
    neighbours,
    people,
    starts,
    year,
)
from scripts.speed.timing import Run

PARTS = {
    "starts": starts.measure,
    "cold": cold.measure,
    "calls": calls.measure,
    "database": database.measure,
    "people": people.measure,
    "hooks": hooks.measure,
    "messages": growth.messages,
    "records": growth.records,
    "checks": holding.checks,
    "text": holding.text,
    "log": growth.log,
    "files": keeping.files,
    "history": keeping.history,
    "year": year.measure,
    "neighbours": neighbours.measure,
}


async def main(given: argparse.Namespace) -> None:
    for part in given.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            async with AsyncExitStack() as stack:
                await PARTS[part](Run(Path(folder), stack, given.rounds, given.srt, given.fastmcp))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--srt", type=Path, help="the npm prefix that has sandbox-runtime")
    parser.add_argument("--fastmcp", help="a Python that has FastMCP")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)!r}")
    asyncio.run(main(arguments))
