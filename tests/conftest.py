"""Settings for every test."""

import os
import re
import signal

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

NAMES_A_KERNEL_FEATURE = re.compile(r"missing kernel feature: \S")
SENT_BY_TESTS = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1)
LEFT_OUT = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")


def pytest_collection_modifyitems(config, items):
    """Slow tests run with --all, or when a path is named. A skip would fail CI."""
    # The longest files go first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: item.path.parent.name != "selftest")
    if config.getoption("all") or config.args_source == pytest.Config.ArgsSource.ARGS:
        return
    slow = [item for item in items if item.get_closest_marker("slow")]
    items[:] = [item for item in items if not item.get_closest_marker("slow")]
    config.hook.pytest_deselected(items=slow)
    config.stash[LEFT_OUT] = len(slow)
    if hasattr(config, "workeroutput"):
        config.workeroutput["left_out"] = len(slow)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect. One that has crashed reports nothing."""
    if count := getattr(node, "workeroutput", {}).get("left_out"):
        node.config.stash[LEFT_OUT] = count


def pytest_terminal_summary(terminalreporter, config):
    if count := config.stash.get(LEFT_OUT, 0):
        terminalreporter.write_line(
            f"Left out {count} slow tests: installs, third-party servers and clients, endurance "
            "and the browser.\n`scripts/test --all` runs them, as does naming their file."
        )


def pytest_configure():
    """`nohup` and a script's `&` ignore signals, and so would every program that a test starts.

    Catching one instead keeps pytest deaf to it, and `exec` restores the default for the rest.
    """
    for number in SENT_BY_TESTS:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def _fail_unexplained_skip(report):
    """In CI a skip is a failure, unless it names the kernel feature that is missing."""
    if os.environ.get("CI") and report.skipped:
        reason = str(report.longrepr)
        if not NAMES_A_KERNEL_FEATURE.search(reason):
            report.outcome = "failed"
            report.longrepr = f"skipped without naming a missing kernel feature: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_unexplained_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_unexplained_skip((yield))
