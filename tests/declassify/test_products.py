"""Cosines of vectors that are kept as bytes."""

import numpy as np
import onnx

from flowseal.declassify import products
from flowseal.declassify.models.networks import unit


def test_the_graph_is_one_product():
    graph = onnx.load_from_string(products.GRAPH).graph
    assert ([node.op_type for node in graph.node], list(graph.initializer)) == (
        ["MatMulInteger"],
        [],
    )


def test_cosines_are_those_of_the_floats():
    dice, pages = np.random.default_rng(0), products.Pages()
    vectors = unit(dice.normal(size=(5000, 384)))
    for some in np.split(vectors, [0, 1, 2050]):
        pages.extend(some)
    asked = np.vstack([vectors[[0, 4999]], np.zeros((1, 384), np.float32)])
    for numbers in (
        np.arange(5000),
        np.arange(7, 5000, 3),
        np.arange(2040, 2060),
        np.array([4999]),
    ):
        found, cosines = zip(*pages.cosines(asked, numbers), strict=True)
        assert np.array_equal(np.concatenate(found), numbers)
        assert np.abs(np.hstack(cosines) - asked @ vectors[numbers].T).max() < 0.006
