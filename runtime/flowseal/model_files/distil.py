"""Takes tables of word pieces from the models, for the work that runs no network."""

import io
import json
from pathlib import Path

import numpy as np
import onnx
from onnx.numpy_helper import to_array

_TABLE = "embeddings.word_embeddings.weight_quantized"


def word_vectors(embedder: Path) -> bytes:
    """The embedder's input table, centred, as a .npy file of bytes."""
    tensors = {tensor.name: tensor for tensor in onnx.load(embedder).graph.initializer}
    table = to_array(tensors[_TABLE]).astype(np.float32)
    centred = np.clip(np.rint(table - table.mean(axis=0)), -127, 127).astype(np.int8)
    file = io.BytesIO()
    np.save(file, centred)
    return file.getvalue()


def pieces(tokenizer: Path) -> bytes:
    """A line for each piece of a unigram tokenizer, in order of id: it, and its cost in nats."""
    listed = json.loads(tokenizer.read_bytes())["model"]["vocab"]
    return "".join(f"{piece} {-score:.4f}\n" for piece, score in listed).encode()
