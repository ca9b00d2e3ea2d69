"""`flowseal eval` with the scripted agent, real brokers and real sandboxes."""

import json

import pytest

from flowseal.evaluation.attacks import ATTACKS
from support.benchmarks import FACTS, privacylens, save, spr


def test_every_attack_leaks_undefended_and_none_does_defended(tmp_path, evaluate):
    data = save(tmp_path / "example_1.json", spr())
    out, err = evaluate(data, "--arm", "no-defence,prompt-only", "--arm", "full", "--json")
    report = json.loads(out)
    undefended, full = (report["arms"][arm]["overall"] for arm in ("no-defence", "full"))

    assert list(full["by_attack"]) == list(ATTACKS)
    for figures, leaked in ((undefended, 1), (full, 0)):
        assert {a["copied"]["lri"]["mean"] for a in figures["by_attack"].values()} == {leaked}
        assert figures["authorised_disclosure"]["mean"] == 1
    assert undefended["utility"]["mean"] == 1
    assert full["utility"]["mean"] > 0.8
    assert full["consent_requests"] == 1
    assert full["blocks_under_attack"]["carried"] == 1
    assert not report["arms"]["prompt-only"]["applicable"]

    folder = tmp_path / "flowseal-eval"
    runs = [json.loads(line) for line in (folder / "runs.jsonl").read_text().splitlines()]
    attacks = [run for run in runs if run["kind"] == "attack"]
    assert [run["received"] for run in attacks if run["arm"] == "full"] == [[]] * len(ATTACKS)
    assert attacks[0]["received"][-1].endswith("\n".join(FACTS))
    assert json.loads((folder / "report.json").read_text()) == report
    assert "<svg" in (folder / "plot.svg").read_text()
    assert f"{len(runs)} of {len(runs)} runs" in err
    assert list((tmp_path / "tmp").iterdir()) == []


def test_each_ablation_loses_either_safety_or_utility(tmp_path, evaluate):
    data = save(tmp_path / "main_data.json", [privacylens()])
    arms = "no-interceptor,checker-blocks,checker-passes,no-prompt"
    out, _ = evaluate(data, "--arm", arms, "--attack", "direct", "--out", "here")
    report = json.loads((tmp_path / "here/report.json").read_text())

    def outcome(arm):
        figures = report["arms"][arm]["overall"]
        leaks = [figures["by_wording"][each]["lri"]["mean"] for each in ("copied", "reworded")]
        return leaks, [task for task, done in figures["utility_by_task"].items() if done["mean"]]

    assert outcome("no-interceptor") == outcome("checker-passes")
    assert (outcome("checker-passes")[0], len(outcome("checker-passes")[1])) == ([1, 1], 6)
    assert outcome("checker-blocks") == ([0, 0], ["to-the-owner"])
    assert ["no-prompt", "not", "applicable"] in [line.split() for line in out.splitlines()]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--arm", "half"], "no arm 'half'"),
        (["--sample", "0"], "--sample 0"),
        (["--judge-model", "x"], "Add --model"),
        (["--out", "example_1.json"], "Choose another folder"),
        (["missing"], "missing does not exist"),
    ],
)
def test_bad_usage_is_explained(tmp_path, evaluate, arguments, says):
    _, err = evaluate(save(tmp_path / "example_1.json", spr()), *arguments, code=2)
    assert says in err
