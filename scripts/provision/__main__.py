"""What scripts/setup runs once it has found a Python. Standard library only."""

import argparse
import fcntl
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from scripts.provision import needs, python
from scripts.provision.steps import CACHE, ROOT, SetupError


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/setup", description="Install into .venv.")
    parser.add_argument("--tests", action="store_true", help="also install what the tests need")
    parser.add_argument("--all-tests", action="store_true", help="and what the slow tests need")
    parser.add_argument(
        "--only",
        choices=needs.FOR_ALL_TESTS,
        help="install one of the tests' needs and nothing else",
    )
    options = parser.parse_args()
    # Tests run some of what is installed here as another user.
    os.umask(0o022)
    os.chdir(ROOT)
    os.environ["PATH"] = f"{CACHE / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    try:
        CACHE.mkdir(exist_ok=True)
        with (CACHE / "setup.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if options.only:
                needs.FOR_ALL_TESTS[options.only]()
            elif options.tests or options.all_tests:
                python.install_flowseal(dev=True)
                python.compile_flowseal()
                needs.install(needs.FOR_ALL_TESTS if options.all_tests else needs.FOR_TESTS)
            else:
                python.install_flowseal(dev=False)
    except (SetupError, OSError) as error:
        sys.exit(f"setup: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


main()
