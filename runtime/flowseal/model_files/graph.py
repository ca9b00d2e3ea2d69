"""Writes a transformer as an ONNX graph whose weights stay in its safetensors file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Graph:
    def __init__(self, weights: Path, epsilon: float) -> None:
        self._epsilon = epsilon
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
        return self.apply("LayerNormalization", value, scale, bias, epsilon=self._epsilon)

    def rest_of_layer(self, hidden: str, mixed: str, layer: str) -> str:
        """What follows attention, whose result is `mixed`."""
        mixed = self.dense(mixed, f"{layer}.attention.output.dense")
        hidden = self.normed(self.apply("Add", mixed, hidden), f"{layer}.attention.output")
        wide = self.apply("Gelu", self.dense(hidden, f"{layer}.intermediate.dense"))
        narrow = self.dense(wide, f"{layer}.output.dense")
        return self.normed(self.apply("Add", narrow, hidden), f"{layer}.output")

    def finished(self, title: str, value: str, output: str, shape: list[int]) -> bytes:
        """The graph from `ids`, one sequence of tokens, to the value."""
        whole = helper.make_graph(
            [*self.nodes, helper.make_node("Identity", [value], [output])],
            title,
            [helper.make_tensor_value_info("ids", TensorProto.INT64, ["tokens"])],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, shape)],
            list(self.tensors.values()),
        )
        model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
        return bytes(model.SerializeToString(deterministic=True))
