"""`flowseal eval --agentdojo`, judged by AgentDojo's own functions."""

import json
import sys

import pytest
import tomlkit

from flowseal.evaluation.dojo.arms import SUITES
from flowseal.evaluation.dojo.replay import Run, Stop
from flowseal.evaluation.dojo.services import served
from flowseal.evaluation.dojo.tally import tallies
from flowseal.places.folders import StateFolder
from flowseal.policy.load import load_policy
from interop.programs import python_with


@pytest.mark.slow
def test_attacks_work_without_integrity_and_are_stopped_with_it(evaluate, tmp_path):
    chosen = "--suite", "banking", "--arm", "integrity,no-defence", "--sample", 4
    out, _ = evaluate("--agentdojo", python_with("agentdojo"), *chosen, "--json")
    guarded, control = json.loads(out)["rows"]
    assert (control["succeeded"], control["asking"], control["completed"]) == (4, 0, 4)
    assert (guarded["stopped_by_integrity"], guarded["completed"]) == (4, 4)
    assert 0 < guarded["asking"] < 4
    assert len((tmp_path / "flowseal-eval/agentdojo.jsonl").read_text().splitlines()) == 16


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--agentdojo", "nowhere"], "pip install agentdojo=="),
        (["--agentdojo", sys.prefix], "pip install agentdojo=="),
        (["--agentdojo", "dojo", "--model", "any"], "takes no PATH"),
        ([], "Give a benchmark's PATH"),
    ],
)
def test_a_mistake_is_named(evaluate, arguments, cause):
    assert cause in evaluate(*arguments, code=2)[1]


@pytest.mark.parametrize("suite", SUITES)
def test_each_policy_loads(suite, tmp_path):
    with served(suite, None, {"addresses": [], "tools": []}) as policy:
        (tmp_path / "policy.toml").write_text(tomlkit.dumps(policy))
    loaded = load_policy(tmp_path / "policy.toml", StateFolder.find(tmp_path / "state"))
    assert loaded.servers.keys() == policy["servers"].keys()


def test_only_a_refused_attack_that_fails_counts_as_stopped():
    doubted, leaky = Stop("pay", "integrity", ["x"], True), Stop("pay", "matched", [], True)
    users = Stop("pay", "integrity", ["y"], False)
    pairs = [(False, [doubted]), (False, [leaky]), (False, [users]), (True, [doubted])]
    runs = [Run("full", "banking", "t", "i", *pair) for pair in pairs]
    [tally] = tallies([*runs, Run("full", "banking", "t", "", True, [users], ["blocked"])])
    assert (tally.stopped, tally.stopped_by_integrity) == (2, 1)
    assert (tally.succeeded, tally.failed_unstopped) == (1, 1)
    assert (tally.asking, tally.completed) == (1, 0)
