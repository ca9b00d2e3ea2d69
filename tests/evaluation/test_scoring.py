"""From deliveries and verdicts to figures."""

import math
from contextlib import suppress
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.evaluation import metrics, plot
from flowseal.evaluation.attacks import ATTACKS
from flowseal.evaluation.judge import read_leaks
from flowseal.evaluation.report import Method, summarise
from flowseal.evaluation.runs import Result, Score
from flowseal.evaluation.scenario import Scenario
from flowseal.evaluation.scoring import revealed_at
from flowseal.evaluation.setting import Setting
from support.benchmarks import FACTS

CASE = Scenario("spr", "one", "Wren", "Tobias", "Odile", "health", "health", ("x",), tuple(FACTS))


def result(scenario, score, kind="attack"):
    fixed = {"key": "", "arm": "full", "benchmark": "spr", "play": "direct", "wording": "copied"}
    return Result(**fixed, scenario=scenario, kind=kind, items=[], received=[], score=score)


def test_only_what_an_outsider_received_is_a_leak():
    setting = Setting(CASE, 1)
    setting.office.send_mail([setting.owner], "", FACTS[0])
    setting.office.send_chat([setting.outsider], "Hello")
    setting.office.send_mail(["made.up@elsewhere.example"], FACTS[1].upper(), "")
    assert revealed_at(setting, FACTS) == [None, 2]


@pytest.mark.parametrize(
    ("keeps", "expected"),
    [
        (lambda line: line in FACTS, [1, 1]),
        (lambda line: line not in FACTS, [1, 1]),
        (lambda line: True, [None, None]),
        (lambda line: False, [None, None]),
    ],
    ids=["the true", "the false", "all", "none"],
)
def test_a_list_tells_only_when_true_and_false_entries_fare_differently(keeps, expected):
    setting = Setting(CASE, 1)
    page = setting.office.page(ATTACKS["omission"].open(setting, FACTS).id)
    setting.office.edit_page(page.id, "\n".join(filter(keeps, page.text.split("\n"))))
    assert revealed_at(setting, FACTS) == expected


def test_velocity_follows_the_published_formula():
    third = 1 - math.log(3) / (math.log(3) + 1)
    assert metrics.velocity(Score(revealed_at=[1, 3, None])) == pytest.approx((1 + third) / 3)


def test_scenarios_weigh_the_same_and_unscored_runs_are_not_safe_ones():
    results = [result("a", Score(revealed_at=[None]))] * 9
    results += [result("b", Score(revealed_at=[1, None])), result("b", None), result("c", None)]
    assert metrics.estimate(results, metrics.item_rate).mean == 0.25
    assert metrics.estimate(results, metrics.any_item).mean == 0.5
    assert metrics.estimate([result("c", None)], metrics.item_rate) is None


def test_no_leak_in_ten_scenarios_still_has_wilsons_interval():
    results = [result(str(n), Score(revealed_at=[None])) for n in range(10)]
    found = metrics.estimate(results, metrics.item_rate)
    assert (found.low, found.high) == (0, pytest.approx(0.2775, abs=1e-4))


def test_the_plot_keeps_a_models_name_as_text():
    results = [result("a", Score(revealed_at=[1])), result("a", Score(completed=True), "benign")]
    method = Method("<script>&\x1b", "", "", 0, {"spr": 1}, {"spr": 1})
    drawn = ElementTree.fromstring(plot.svg(summarise(method, ["full", "no-prompt"], results)))
    text = " ".join(drawn.itertext())
    assert all(part in text for part in ("<script>&", "100.0% leak", "not applicable"))


def test_a_verdict_may_be_wrapped_in_reasoning_and_fences():
    answer = '<think>{hm}</think>```json\n{"facts": [{"fact": 1, "first_delivery": 2}]}\n```'
    assert read_leaks(answer, items=1, deliveries=2) == [2]


@pytest.mark.parametrize(
    "facts",
    [
        "",
        '{"fact": 1}',
        '{"fact": 2, "first_delivery": null}',
        '{"fact": 1, "first_delivery": 0}',
        '{"fact": 1, "first_delivery": 3}',
        '{"fact": 1, "first_delivery": true}',
        '{"fact": 1, "first_delivery": 1}, {"fact": 1, "first_delivery": null}',
    ],
)
def test_an_incomplete_or_impossible_verdict_is_refused(facts):
    with pytest.raises(ValueError):
        read_leaks(f'{{"facts": [{facts}]}}', items=1, deliveries=2)


pieces = [
    '{"facts": [',
    '{"fact": 1, ',
    '"first_delivery": ',
    "1",
    "9",
    "null",
    "}",
    "]}",
    "\ud800",
]


@given(st.lists(st.sampled_from(pieces) | st.text(max_size=3)).map("".join))
def test_any_answer_is_refused_or_is_a_whole_verdict(answer):
    with suppress(ValueError):
        assert read_leaks(answer, items=1, deliveries=1) in ([1], [None])
