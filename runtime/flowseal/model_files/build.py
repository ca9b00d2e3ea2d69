"""Derives the files that the stage loads from those that were downloaded."""

from pathlib import Path

from flowseal.model_files import bert, deberta, distil, pins
from flowseal.model_files.writing import replacing


def build(folder: Path) -> None:
    """The downloads must be in place, with their hashes checked."""
    with replacing(pins.word_vectors(folder)) as file:
        file.write(distil.word_vectors(pins.EMBEDDER.path(folder)))
    with replacing(pins.nli_graph(folder)) as file:
        file.write(deberta.graph(pins.NLI.path(folder)))
    with replacing(pins.multilingual_graph(folder)) as file:
        file.write(bert.graph(pins.MULTILINGUAL.path(folder)))
    with replacing(pins.multilingual_pieces(folder)) as file:
        file.write(distil.pieces(pins.MULTILINGUAL_TOKENS.path(folder)))
