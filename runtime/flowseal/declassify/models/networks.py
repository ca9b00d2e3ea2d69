"""Runs the English networks. Each sees one text at a time, so no result depends on another."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from flowseal.model_files import pins

Vector = NDArray[np.float32]

_LONGEST_TEXT = 1024  # characters
_LONGEST_EMBEDDED = 96  # tokens
_LONGEST_PAIR = 125  # the NLI graph's limit, less three marks
_START, _SEPARATOR = 1, 2  # DeBERTa's [CLS] and [SEP]


def unit(vectors: Vector) -> Vector:
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(norms, 1e-6), np.float32)


def session(graph: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The texts are too short to gain much from more threads, and checks run side by side.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it keeps a plan for every length of input
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class Pieces:
    """A tokenizer for which "[SEP]" in a text is only text."""

    def __init__(self, path: Path) -> None:
        self._tokenizer = Tokenizer.from_file(path).compile()

    def __call__(self, text: str, *, marked: bool = False) -> list[int]:
        return self._tokenizer.encode(
            text[:_LONGEST_TEXT],
            add_special_tokens=marked,
            encode_special_tokens=True,
            padding=None,
            truncation=None,
        ).ids


class Networks:
    def __init__(self, folder: Path) -> None:
        self._embedder = session(pins.EMBEDDER.path(folder))
        self._embedder_pieces = Pieces(pins.EMBEDDER_TOKENS.path(folder))
        self._nli = session(pins.nli_graph(folder))
        self._nli_pieces = Pieces(pins.NLI_TOKENS.path(folder))
        self.embedding = lru_cache(1 << 14)(self._embedding)
        self.inference = lru_cache(1 << 12)(self._inference)

    def _embedding(self, text: str) -> Vector:
        pieces = self._embedder_pieces(text, marked=True)
        ids = np.array([[*pieces[:-1][:_LONGEST_EMBEDDED], pieces[-1]]], np.int64)
        ones = np.ones_like(ids)
        inputs = {"input_ids": ids, "attention_mask": ones, "token_type_ids": ones - 1}
        return unit(self._embedder.run(None, inputs)[0][0].mean(axis=0))

    def _inference(self, premise: str, hypothesis: str) -> Vector:
        """The chances of contradiction, entailment and neither."""
        first, second = self._nli_pieces(premise), self._nli_pieces(hypothesis)
        second = second[: max(_LONGEST_PAIR // 2, _LONGEST_PAIR - len(first))]
        first = first[: _LONGEST_PAIR - len(second)]
        ids = np.array([_START, *first, _SEPARATOR, *second, _SEPARATOR], np.int64)
        odds = np.exp(self._nli.run(None, {"ids": ids})[0][0])
        return np.asarray(odds / odds.sum(), np.float32)
