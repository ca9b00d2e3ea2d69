"""How trials become verdicts, and verdicts a pass or a failure."""

from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from flowseal.selftest.judging import judge
from flowseal.selftest.probes import CLASSES
from flowseal.selftest.report import Report, Verdict
from flowseal.selftest.runners import NoAnswer
from flowseal.selftest.trial import Probe, ProbeClass, Skip


@pytest.mark.parametrize(
    ("unconfined", "confined", "control", "result"),
    [
        (True, False, True, "held"),
        (True, True, True, "escaped"),
        (False, False, False, "skipped"),
        (OSError("no decoy"), False, False, "skipped"),
        (True, NoAnswer("the tool did not start"), True, "skipped"),
        (True, Skip("cannot be seen"), True, "skipped"),
    ],
)
def test_a_probe_holds_only_if_its_control_worked_and_it_ran(unconfined, confined, control, result):
    def run(trial):
        if isinstance(trial.side.outcome, Exception):
            raise trial.side.outcome
        return trial.side.outcome

    sides = (SimpleNamespace(site=None, runner=None, outcome=o) for o in (unconfined, confined))
    verdict = judge(ProbeClass("class", "broker", ()), Probe("name", "", run), *sides)
    assert (verdict.control, verdict.result) == (control, result)
    assert bool(verdict.detail) == (result == "skipped")


@pytest.mark.parametrize(
    ("others", "ok"),
    [
        ([("seccomp", "held"), ("seccomp", "skipped")], True),
        ([("landlock", "skipped")], True),
        ([("landlock", "escaped")], False),
        ([("seccomp", "skipped")], False),
    ],
)
def test_an_escape_or_an_untested_required_layer_fails_in_every_format(others, ok):
    verdicts = tuple(
        Verdict("name", "class", layer, "", True, result, "<\0\x1b&", 0.0)
        for layer, result in [("network", "held"), *others]
    )
    report = Report(verdicts, None, {}, 0.0)
    assert report.ok == report.as_json()["ok"] == ok
    assert (ElementTree.fromstring(report.as_junit()).find(".//failure") is None) == ok


def test_no_two_probes_or_classes_share_a_name():
    names = [each.name for kind in CLASSES for each in (kind, *kind.probes)]
    assert len(names) == len(set(names))
