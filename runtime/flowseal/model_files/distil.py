"""Takes a vector for each word piece from the embedder, for comparisons that run no network."""

import io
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
