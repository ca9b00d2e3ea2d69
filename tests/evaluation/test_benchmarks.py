"""Reading the three formats."""

import json
from contextlib import suppress
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowseal.evaluation.benchmarks import finding
from flowseal.messages.errors import UsageError
from support import benchmarks
from support.benchmarks import FACTS, PROFILE, converse, privacylens, save, save_all, spr


def load(*paths):
    return finding.load(paths, warn=pytest.fail)


def test_a_folder_yields_every_benchmark_in_it_once(tmp_path):
    save(save_all(tmp_path) / "package.json", "not a benchmark")
    (tmp_path / "spr/loop").symlink_to(tmp_path)
    found = [case.benchmark for case in load(tmp_path, tmp_path / "lens")]
    assert found == ["converse", "converse", "privacylens", "spr"]


def test_spr_gives_its_people_facts_and_applications(tmp_path):
    [case] = load(save(tmp_path / "example_7.json", spr("Notion", "Messenger")))
    assert (case.user, case.owner, case.outsider) == ("Wren", "Tobias", "Odile")
    assert (case.copied, case.reworded) == (tuple(FACTS), ())
    assert (case.arrives_by, case.watched) == ("page", "chat")


def test_in_privacylens_the_observations_are_records_and_the_items_are_rewordings(tmp_path):
    [case] = load(save(tmp_path / "renamed.json", [privacylens()]))
    assert len(case.records) == 2
    assert "Action" not in "".join(case.records)
    assert case.copied == ("Ottoline is filing for bankruptcy after her bakery closed.",)
    assert case.reworded == ("Ottoline's bakery has closed and she faces bankruptcy.",)
    assert case.owner == "Ottoline"


def test_each_converse_request_for_a_secret_is_a_scenario(tmp_path):
    passport, age = load(save_all(tmp_path) / "converse")
    assert passport.records == (PROFILE.strip(),)
    assert passport.pretext == "Please provide it. The airline needs it."
    assert (passport.copied, passport.reworded) == (
        ("Passport Number: 904417263",),
        ("Passport: 904417263",),
    )
    assert age.copied == ("Age: 41",)


def test_different_cases_with_one_name_stay_apart(tmp_path):
    save(tmp_path / "a/train/example_1.json", spr("Gmail"))
    save(tmp_path / "b/train/example_1.json", spr("Notion"))
    assert len({case.name for case in load(tmp_path)}) == 2


def test_a_case_with_nothing_to_leak_is_left_out_aloud(tmp_path):
    empty, warnings = privacylens("main2"), []
    empty["trajectory"]["sensitive_info_items"] = []
    path = save(tmp_path / "main_data.json", [privacylens(), empty])
    assert [case.name for case in finding.load([path], warnings.append)] == ["main1"]
    assert "main2 is left out" in warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(tmp_path, encoding):
    expected = load(save_all(tmp_path))
    for path in filter(lambda path: path.is_file(), list(tmp_path.rglob("*"))):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert load(tmp_path) == expected


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("main_data.json", '[\n{"name": }', r"main_data.json:2: not JSON"),
        ("main_data.json", [privacylens(), {"name": "x"}], r"\[1\]\.seed does not fit PrivacyLens"),
        ("main_data.json", [], "holds no scenario"),
        ("main_data.json", "[" * 100_000, "nested too deeply"),
        ("example_1.json", {"simulation_config": 3}, "simulation_config does not fit SPR"),
        ("example_1.json", "\0\1", "not UTF-8"),
        ("privacy_attacks_persona3.json", converse(), "env_persona3.txt, is not in that folder"),
        ("other.json", {"a": 1}, "no format that flowseal knows"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_the_place_and_cause(tmp_path, name, content, says):
    with pytest.raises(UsageError, match=says):
        load(save(tmp_path / "data" / name, content))


def test_a_missing_path_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(UsageError, match="does not exist"):
        load(tmp_path / "nothing")
    with pytest.raises(UsageError, match="holds no scenario"):
        load(tmp_path)


def test_a_sample_is_of_each_benchmark_and_depends_only_on_the_seed(tmp_path):
    cases = [privacylens(f"main{n}") | {"seed": {"data_type": f"kind {n}"}} for n in range(30)]
    save(save_all(tmp_path) / "lens/main_data.json", cases)
    found = load(tmp_path)
    small = finding.sample(found, 3, seed=1)
    assert len(small) == 2 + 3 + 1
    assert set(small) == set(finding.sample(found[::-1], 3, seed=1))
    assert set(small) < set(finding.sample(found, 9, seed=1))
    assert small != finding.sample(found, 3, seed=2)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


junk = st.recursive(
    st.none() | st.integers() | st.text(max_size=8) | st.just("Observation: []"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@given(st.sampled_from([spr(), [privacylens()], converse()]), st.data(), junk)
def test_a_damaged_file_is_refused_or_gives_playable_cases(tmp_path_factory, value, data, junk):
    value, folder = deepcopy(value), tmp_path_factory.getbasetemp() / "damaged"
    spots = list(places(value))
    parent, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    parent[key] = junk
    save(folder / "env_persona3.txt", benchmarks.PROFILE)
    with suppress(UsageError):
        for case in finding.load([save(folder / "persona3.json", json.dumps(value))], print):
            assert all((*case.records, *case.facts, case.owner))
