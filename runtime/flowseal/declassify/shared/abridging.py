"""Cuts text down to a size, keeping what may be a slice: padding must not push one out of view."""

from collections.abc import Sequence

from flowseal.declassify.shared.interface import LARGEST_OBSERVATION

MOST_TEXTS = 1024


def shortened(text: str, room: int) -> str:
    """The text if it fits. Otherwise its two ends, and the shortest of the lines between them."""
    if len(text) <= room:
        return text
    squeezed = (" ".join(line.split()) for line in text[:LARGEST_OBSERVATION].splitlines())
    text = "\n".join(dict.fromkeys(squeezed)).strip()
    if len(text) <= room:
        return text
    if not (edge := room // 4):
        return ""
    lines, kept, room = text[edge:-edge].split("\n"), set(), room - 2 * edge - 1
    for line in sorted(lines, key=len):
        if (room := room - len(line) - 1) < 0:
            break
        kept.add(line)
    middle = (line for line in dict.fromkeys(lines) if line in kept)
    return "\n".join([text[:edge], *middle, text[-edge:]])


def abridged(texts: Sequence[str], room: int) -> tuple[str, ...]:
    """A call's texts in at most `room` characters. Each keeps its place; the shortest win."""
    kept = [shortened(text, room // 2) for text in texts[:MOST_TEXTS]]
    for place in sorted(range(len(kept)), key=lambda place: len(kept[place])):
        kept[place] = shortened(kept[place], room)
        room -= len(kept[place])
    return tuple(kept)
