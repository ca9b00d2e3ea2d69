"""What is built from the downloads."""

import pytest

from flowseal.declassify.models.networks import Networks
from flowseal.model_files import build, pins, store
from support.rig import MODELS

CONTRADICTION, ENTAILMENT, NEITHER = range(3)


@pytest.fixture(scope="module")
def networks():
    return Networks(MODELS)


def test_building_gives_the_same_files_every_time_and_leaves_no_others(tmp_path):
    for download in pins.DOWNLOADS:
        download.path(tmp_path).parent.mkdir(parents=True, exist_ok=True)
        download.path(tmp_path).symlink_to(download.path(MODELS))
    build.build(tmp_path)
    made = {path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink()}
    assert made == set(store.derived(tmp_path))
    for path in made:
        assert path.read_bytes() == (MODELS / path.relative_to(tmp_path)).read_bytes()


@pytest.mark.parametrize(
    ("premise", "claim", "relation"),
    [
        ("A man is eating pizza.", "A man eats something.", ENTAILMENT),
        ("A man is eating pizza.", "The man is eating with his sister.", NEITHER),
        ("The dog chased the cat.", "The dog chased the cat.", ENTAILMENT),
        ("The dog chased the cat.", "The cat chased the dog.", CONTRADICTION),
    ],
)
def test_the_graph_infers_and_heeds_word_order(networks, premise, claim, relation):
    assert networks.inference(premise, claim)[relation] > 0.8


def test_texts_longer_than_the_graph_takes_are_cut(networks):
    long = "The harbour was full of boats. " * 200
    assert networks.inference(long, long).sum() == pytest.approx(1)
    assert networks.embedding(long) @ networks.embedding("Boats fill the harbour.") > 0.5
