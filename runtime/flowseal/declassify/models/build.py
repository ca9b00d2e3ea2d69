"""Derives the files that the stage loads from those that were downloaded."""

from pathlib import Path

from flowseal.declassify.models import pins
from flowseal.declassify.models.writing import replacing

# A change to what is derived needs a new number, so that an older folder is built again.
_VERSION = 1


def nli_graph(folder: Path) -> Path:
    # onnxruntime maps a graph's weights only from the graph's own folder.
    return pins.NLI.path(folder).with_name(f"graph-{_VERSION}.onnx")


def word_vectors(folder: Path) -> Path:
    return pins.EMBEDDER_TOKENS.path(folder).with_name(f"words-{_VERSION}.npy")


def build(folder: Path) -> None:
    """The downloads must be in place, with their hashes checked."""
    # Imported here because onnx is slow to load, and the paths above are needed at every start.
    from flowseal.declassify.models import deberta, distil

    with replacing(word_vectors(folder)) as file:
        file.write(distil.word_vectors(pins.EMBEDDER.path(folder)))
    with replacing(nli_graph(folder)) as file:
        file.write(deberta.graph(pins.NLI.path(folder)))
