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
