"""Cosines between a few vectors and very many, which are kept in a byte for each part.

numpy would first turn every byte into a float, and that takes longer than the products.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np
import onnxruntime
from numpy.typing import NDArray

# An ONNX graph of one node: c = MatMulInteger(a, b), for unsigned bytes `a` and signed bytes `b`.
GRAPH = (
    b'\x08\t:>\n\x18\n\x01a\n\x01b\x12\x01c"\rMatMulInteger\x12\x01g'
    b"Z\t\n\x01a\x12\x04\n\x02\x08\x02Z\t\n\x01b\x12\x04\n\x02\x08\x03b\t\n\x01c\x12\x04\n\x02\x08\x06"
    b"B\x04\n\x00\x10\x14"
)

_SCALE = 400.0  # from a unit vector to bytes; its parts rarely pass 0.3
_ZERO = 128
_LARGEST = 63  # of a query's parts; with more, some processors' sums of two products overflow
_PAGE = 2048  # vectors

Vectors = NDArray[np.float32]


@cache
def _session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(GRAPH, options, providers=["CPUExecutionProvider"])


class _Query:
    def __init__(self, vectors: Vectors) -> None:
        steps = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-6) / _LARGEST
        self._columns = np.ascontiguousarray(np.rint(vectors / steps).T, np.int8)
        self._offsets = (_ZERO * self._columns.sum(axis=0, dtype=np.int32))[:, None]
        self._units = (steps / _SCALE).astype(np.float32)

    def cosines(self, rows: NDArray[np.uint8]) -> Vectors:
        """A row for each of the query's vectors, with a column for each of `rows`."""
        sums = _session().run(None, {"a": rows, "b": self._columns})[0]
        found = np.subtract(sums.T, self._offsets, dtype=np.float32, order="C")
        found *= self._units
        return np.asarray(found)


class Pages:
    """Unit vectors, numbered from 0. One thread may add some while others read."""

    def __init__(self) -> None:
        self._pages: list[NDArray[np.uint8]] = []
        self.count = 0

    def extend(self, vectors: Vectors) -> None:
        for vector in (np.rint(vectors * _SCALE).clip(-127, 127) + _ZERO).astype(np.uint8):
            if not self.count % _PAGE:
                self._pages.append(np.zeros((_PAGE, len(vector)), np.uint8))
            self._pages[-1][self.count % _PAGE] = vector
            self.count += 1

    def cosines(
        self, vectors: Vectors, numbers: NDArray[np.intp]
    ) -> Iterator[tuple[NDArray[np.intp], Vectors]]:
        """Some of the rising `numbers` at a time, with a row of cosines for each vector."""
        query = _Query(vectors)
        bounds = numbers.searchsorted(np.arange(len(self._pages) + 1) * _PAGE).tolist()
        for page, (start, end) in enumerate(pairwise(bounds)):
            if start < end:
                some, rows = numbers[start:end], self._pages[page]
                first, last = some[0] % _PAGE, some[-1] % _PAGE
                whole = last - first == len(some) - 1
                yield some, query.cosines(rows[first : last + 1] if whole else rows[some % _PAGE])
