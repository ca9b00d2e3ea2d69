"""Writes the multilingual embedder, a BERT, as an ONNX graph.

The graph takes `ids`, one sequence of at most 512 tokens, and gives `embedding`: the mean over
the tokens of the last layer. One sequence needs no mask.
"""

from pathlib import Path

import numpy as np

from flowseal.model_files.graph import Graph

_LAYERS = 12
_HEADS = 12
_WIDTH = 384
_EPSILON = 1e-12


def _attention(g: Graph, hidden: str, name: str) -> str:
    def heads(part: str, order: list[int]) -> str:
        split = g.apply("Reshape", g.dense(hidden, f"{name}.{part}"), g.constant([0, _HEADS, -1]))
        return g.apply("Transpose", split, perm=order)

    scores = g.apply("MatMul", heads("query", [1, 0, 2]), heads("key", [1, 2, 0]))
    scaled = g.apply("Mul", scores, g.constant((_WIDTH / _HEADS) ** -0.5, np.float32))
    mixed = g.apply("MatMul", g.apply("Softmax", scaled), heads("value", [1, 0, 2]))
    return g.apply("Reshape", g.apply("Transpose", mixed, perm=[1, 0, 2]), g.constant([0, -1]))


def graph(weights: Path) -> bytes:
    g = Graph(weights, _EPSILON)
    length = g.apply("Squeeze", g.apply("Shape", "ids"))
    places = g.apply("Range", g.constant(0), length, g.constant(1))
    rows = {"word": "ids", "position": places, "token_type": g.constant([0])}
    parts = (
        g.apply("Gather", g.mapped(f"embeddings.{kind}_embeddings.weight"), wanted)
        for kind, wanted in rows.items()
    )
    hidden = g.normed(g.apply("Sum", *parts), "embeddings")
    for number in range(_LAYERS):
        layer = f"encoder.layer.{number}"
        hidden = g.rest_of_layer(hidden, _attention(g, hidden, f"{layer}.attention.self"), layer)
    mean = g.apply("ReduceMean", hidden, g.constant([0]))
    return g.finished("multilingual", mean, "embedding", [1, _WIDTH])
