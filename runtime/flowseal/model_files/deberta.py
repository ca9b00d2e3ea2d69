"""Writes DeBERTa-v3's classifier as an ONNX graph whose weights stay in the safetensors file.

The graph takes `ids`, one sequence of at most LONGEST tokens, and gives `logits`. One sequence
needs no mask, and within that length DeBERTa's buckets of relative position are the distances.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flowseal.model_files.graph import Graph

LONGEST = 128

_LAYERS = 12
_HEADS = 6
_WIDTH = 384
_EPSILON = 1e-7
_NO_DISTANCE = 256  # the row of the relative embeddings for a token and itself


def _distances(g: Graph) -> NDArray[np.float64]:
    """The embedding of each distance from -LONGEST up to LONGEST - 1."""
    rows = g.read("deberta.encoder.rel_embeddings.weight")
    rows = rows[_NO_DISTANCE - LONGEST : _NO_DISTANCE + LONGEST]
    rows = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + _EPSILON)
    norm = "deberta.encoder.LayerNorm"
    return np.asarray(rows * g.read(f"{norm}.weight") + g.read(f"{norm}.bias"))


def _attention(g: Graph, hidden: str, name: str, ahead: str, behind: str) -> str:
    """Content to content, content to position and position to content, summed."""

    def heads(part: str) -> str:
        projected = g.dense(hidden, f"{name}.{part}_proj")
        split = g.apply("Reshape", projected, g.constant([0, _HEADS, -1]))
        return g.apply("Transpose", split, perm=[1, 0, 2])

    def by_distance(content: str, part: str, places: str) -> str:
        weight, bias = g.read(f"{name}.{part}_proj.weight"), g.read(f"{name}.{part}_proj.bias")
        table = (_distances(g) @ weight.T + bias).reshape(2 * LONGEST, _HEADS, -1)
        scores = g.apply("MatMul", content, g.constant(table.transpose(1, 2, 0), np.float32))
        return g.apply("GatherElements", scores, places, axis=2)

    query, key, value = heads("query"), heads("key"), heads("value")
    scores = g.apply(
        "Sum",
        g.apply("MatMul", query, g.apply("Transpose", key, perm=[0, 2, 1])),
        by_distance(query, "key", ahead),
        g.apply("Transpose", by_distance(key, "query", behind), perm=[0, 2, 1]),
    )
    scaled = g.apply("Mul", scores, g.constant((3 * _WIDTH / _HEADS) ** -0.5, np.float32))
    mixed = g.apply("MatMul", g.apply("Softmax", scaled), value)
    return g.apply("Reshape", g.apply("Transpose", mixed, perm=[1, 0, 2]), g.constant([0, -1]))


def graph(weights: Path) -> bytes:
    g = Graph(weights, _EPSILON)
    length = g.apply("Squeeze", g.apply("Shape", "ids"))
    places = g.apply("Range", g.constant(0), length, g.constant(1))
    apart = g.apply("Sub", g.apply("Unsqueeze", places, g.constant([1])), places)
    apart = g.apply("Expand", apart, g.constant([_HEADS, 1, 1]))
    ahead, behind = (g.apply(sign, g.constant(LONGEST), apart) for sign in ("Add", "Sub"))

    hidden = g.apply("Gather", g.mapped("deberta.embeddings.word_embeddings.weight"), "ids")
    hidden = g.normed(hidden, "deberta.embeddings")
    for number in range(_LAYERS):
        layer = f"deberta.encoder.layer.{number}"
        mixed = _attention(g, hidden, f"{layer}.attention.self", ahead, behind)
        hidden = g.rest_of_layer(hidden, mixed, layer)
    pooled = g.apply("Gelu", g.dense(g.apply("Gather", hidden, g.constant([0])), "pooler.dense"))
    return g.finished("nli", g.dense(pooled, "classifier"), "logits", [1, 3])
