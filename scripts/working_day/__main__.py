"""Puts a developer's working day to the local declassifier, in process.

The agent has read source files, logs, settings, a table and a mail. Ordinary calls should pass, and
leaks should not. Tune on the `dev` half, whose failures are listed; quote the held-out half.
"""

import argparse
from pathlib import Path

from scripts.working_day import calls, rates, reading, scale


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.working_day", description=__doc__)
    add = parser.add_argument
    add("--part", choices=(*calls.PARTS, "both"), default="dev")
    add("--only", default="", metavar="TEXT", help="send only the kinds with this in their name")
    add("--models", type=Path, default=Path(__file__).parents[2] / ".cache/models")
    add("--no-models", action="store_true", help="use the engine alone")
    add("--files", type=int, default=100, help="how many Python files are read")
    add("--seed", type=int, default=0)
    add("--scale", action="store_true", help="measure time and memory, not rates")
    add("--megabytes", type=float, nargs="*", default=(2, 20), help="the sizes for --scale")
    add("--no-crowd", action="store_true", help="with --scale, skip the 10,000 records")
    options = parser.parse_args()
    models = None if options.no_models else options.models
    if models and not models.is_dir():
        parser.error(f"{models} is not a folder: give --models FOLDER, or --no-models")
    if options.files < 1:
        parser.error("--files must be at least 1")
    if options.scale:
        scale.indexing(models, options.megabytes, options.seed)
        if not options.no_crowd:
            scale.checking(models, options.seed)
    else:
        parts = calls.PARTS if options.part == "both" else (options.part,)
        day = reading.day(options.seed, options.files)
        rates.measure(reading.stages(models), day, parts, options.seed, options.only)


if __name__ == "__main__":
    main()
