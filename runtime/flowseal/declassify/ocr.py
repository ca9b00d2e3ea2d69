"""The image reader: a confined process that decodes images and answers with their text.

A request is one line, an image's base64 as a JSON string. An answer is one line, a JSON object
with `text` or `failed`.
"""

import base64
import hashlib
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from PIL import Image, ImageOps

FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
MOST_PIXELS = 25_000_000
LONGEST_SIDE = 25_000
WIDEST = 6000

# A wider image is a photo or comes from a dense screen, so its text survives shrinking.
_READ_WIDTH = 2560
# A long page is read in bands, since shrinking it would lose its text. A line fits the overlap.
_BAND, _OVERLAP = 1200, 100
_LEAST_SIDE = 64
_GREY = (128, 128, 128)  # behind what is transparent, where both black and white text show
_PIECES_KEPT = 4096
# In a terminal's font, DB_PASSWORD is often read with "0" or "o", and then names no secret.
_KEY = re.compile(r"\b[A-Z][A-Zo0_ ]{2,60}(?==)")


class _Refused(Exception):
    """Its message is ours, and quotes nothing of the image."""


def text_of(encoded: str) -> str:
    image = _decoded(encoded)
    tops = range(0, max(image.height - _OVERLAP, 1), _BAND - _OVERLAP)
    bands = (image.crop((0, top, image.width, min(top + _BAND, image.height))) for top in tops)
    text = "\n".join(line for band in bands for line in _lines(band))
    return re.sub(r"(?m)^[^=\n]*=", lambda start: _KEY.sub(_respelled, start[0]), text)


def _respelled(key: re.Match[str]) -> str:
    return key[0].upper().strip().replace("0", "O").replace(" ", "_")


def _decoded(encoded: str) -> Image.Image:
    data = base64.b64decode("".join(encoded.split()), validate=True)
    opened = Image.open(io.BytesIO(data), formats=FORMATS)
    if opened.width * opened.height > MOST_PIXELS or max(opened.size) > LONGEST_SIDE:
        raise _Refused("it has too many pixels")
    # A phone's JPEG (MPO) has further frames that no viewer shows, such as a preview.
    if getattr(opened, "is_animated", False) and opened.format != "MPO":
        raise _Refused("it has several frames")
    image = ImageOps.exif_transpose(opened).convert("RGBA")
    if image.width > WIDEST:
        raise _Refused("it is too wide")
    image.thumbnail((_READ_WIDTH, image.height))
    flat = Image.new("RGB", (max(image.width, _LEAST_SIDE), max(image.height, _LEAST_SIDE)), _GREY)
    flat.paste(image, mask=image)
    return flat


def _lines(band: Image.Image) -> Iterator[str]:
    """Pieces at one height make one line, so that a name stays beside its value."""
    found = _engine()(band)
    if not hasattr(found, "txts"):  # text was seen, but its recognition failed
        raise _Refused("its text could not be recognised")
    rows: list[list[tuple[float, str]]] = []
    bottom = -1.0
    pieces = zip(found.boxes, found.txts, strict=True) if found.txts else ()
    for box, text in sorted(pieces, key=lambda piece: piece[0][:, 1].mean()):
        if box[:, 1].mean() > bottom:
            rows.append([])
            bottom = box[:, 1].max()
        rows[-1].append((box[:, 0].min(), text))
    return ("\t".join(text for _, text in sorted(row)) for row in rows)


@cache
def _engine() -> Any:
    """Loaded for the first image that decodes. Its models are in its wheel."""
    from rapidocr import RapidOCR

    engine: Any = RapidOCR(
        params={
            "Global.log_level": "error",
            "Global.use_preprocess_img": False,  # it would shrink the band
            "Global.use_cls": False,  # it turns some upright lines over, which loses them
            "Det.limit_side_len": _LEAST_SIDE,
            "EngineConfig.onnxruntime.intra_op_num_threads": 1,
            "EngineConfig.onnxruntime.inter_op_num_threads": 1,
        }
    )
    engine.recognize_txt = _remembering(engine.recognize_txt)
    return engine


def _remembering(recognise: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Most of a screenshot's pieces of text were in the last one, pixel for pixel."""
    known: dict[tuple[object, bytes], Any] = {}

    def recognise_one(piece: Any) -> Any:
        name = piece.shape, hashlib.sha256(piece.tobytes()).digest()
        if name not in known:
            if len(known) >= _PIECES_KEPT:
                del known[next(iter(known))]
            known[name] = replace(recognise([piece]), imgs=None)
        return known[name]

    def recognise_all(pieces: list[Any]) -> Any:
        found = list(map(recognise_one, pieces))
        fields = "txts", "scores", "word_results"
        joined = {field: tuple(getattr(one, field)[0] for one in found) for field in fields}
        return replace(found[0], imgs=pieces, **joined)

    return recognise_all


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    # What a library prints is no answer, and may quote the image.
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    for line in sys.stdin.buffer:
        try:
            answer = {"text": text_of(json.loads(line))}
        except _Refused as why:
            answer = {"failed": str(why)}
        except Exception as error:
            answer = {"failed": type(error).__name__}
        print(json.dumps(answer), file=answers, flush=True)
