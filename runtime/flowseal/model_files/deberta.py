"""Writes DeBERTa-v3's classifier as an ONNX graph whose weights stay in the safetensors file.

The graph takes `ids`, one sequence of at most LONGEST tokens, and gives `logits`. One sequence
needs no mask, and within that length DeBERTa's buckets of relative position are the distances.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

LONGEST = 128

_LAYERS = 12
_HEADS = 6
_WIDTH = 384
_EPSILON = 1e-7
_NO_DISTANCE = 256  # the row of the relative embeddings for a token and itself


class _Graph:
    def __init__(self, weights: Path) -> None:
        self._weights = weights
        with weights.open("rb") as file:
            self._index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            self._start = file.tell()
        self.nodes: list[NodeProto] = []
        self.tensors: dict[str, TensorProto] = {}

    def read(self, name: str) -> NDArray[np.float64]:
        shape, (start, end) = self._index[name]["shape"], self._index[name]["data_offsets"]
        flat = np.fromfile(self._weights, "<f4", (end - start) // 4, offset=self._start + start)
        return flat.reshape(shape).astype(np.float64)

    def mapped(self, name: str) -> str:
        shape, (start, end) = self._index[name]["shape"], self._index[name]["data_offsets"]
        tensor = TensorProto(
            name=name, dims=shape, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
        )
        place = {"location": self._weights.name, "offset": self._start + start}
        for key, value in (*place.items(), ("length", end - start)):
            tensor.external_data.add(key=key, value=str(value))
        self.tensors[name] = tensor
        return name

    def constant(self, value: Any, kind: type = np.int64) -> str:
        name = f"constant{len(self.tensors)}"
        self.tensors[name] = numpy_helper.from_array(np.asarray(value, kind), name)
        return name

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def dense(self, value: str, name: str) -> str:
        weight, bias = self.mapped(f"{name}.weight"), self.mapped(f"{name}.bias")
        return self.apply("Gemm", value, weight, bias, transB=1)

    def normed(self, value: str, name: str) -> str:
        scale, bias = self.mapped(f"{name}.LayerNorm.weight"), self.mapped(f"{name}.LayerNorm.bias")
        return self.apply("LayerNormalization", value, scale, bias, epsilon=_EPSILON)


def _distances(g: _Graph) -> NDArray[np.float64]:
    """The embedding of each distance from -LONGEST up to LONGEST - 1."""
    rows = g.read("deberta.encoder.rel_embeddings.weight")
    rows = rows[_NO_DISTANCE - LONGEST : _NO_DISTANCE + LONGEST]
    rows = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + _EPSILON)
    norm = "deberta.encoder.LayerNorm"
    return np.asarray(rows * g.read(f"{norm}.weight") + g.read(f"{norm}.bias"))


def _attention(g: _Graph, hidden: str, name: str, ahead: str, behind: str) -> str:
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
    g = _Graph(weights)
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
        mixed = g.dense(mixed, f"{layer}.attention.output.dense")
        hidden = g.normed(g.apply("Add", mixed, hidden), f"{layer}.attention.output")
        wide = g.apply("Gelu", g.dense(hidden, f"{layer}.intermediate.dense"))
        narrow = g.dense(wide, f"{layer}.output.dense")
        hidden = g.normed(g.apply("Add", narrow, hidden), f"{layer}.output")
    pooled = g.apply("Gelu", g.dense(g.apply("Gather", hidden, g.constant([0])), "pooler.dense"))
    g.nodes.append(helper.make_node("Identity", [g.dense(pooled, "classifier")], ["logits"]))

    whole = helper.make_graph(
        g.nodes,
        "nli",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, ["tokens"])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 3])],
        list(g.tensors.values()),
    )
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return bytes(model.SerializeToString(deterministic=True))
