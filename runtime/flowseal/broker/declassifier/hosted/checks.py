"""Whether the judge saw its whole prompt. Some servers drop what does not fit, and say nothing."""

import re
import secrets
from collections.abc import Set

# Two thousand tokens or so, which is the smallest context that servers come with.
ALWAYS_FITS = 8000  # bytes
_MOST_INSIDE = 8
_LEAST_GAP = 2000
_LEAST_REAL_COUNT = 128  # a server that reports fewer tokens does not count them
_BREAK = re.compile(r"(?s).{0,300}?(?:\n|[.!?] )|.{0,300}? |")
_WORD = re.compile(r"\w{1,12}")


class Checks:
    """Random numbers spread through one prompt, which only a judge that saw them can repeat."""

    def __init__(self, characters: int) -> None:
        self.numbers: set[int] = set()
        self._gap = self._due = max(characters // _MOST_INSIDE, _LEAST_GAP)

    def new(self) -> str:
        self.numbers.add(number := 100_000 + secrets.randbelow(900_000))
        return f"[check {number}]"

    def spread(self, text: str) -> str:
        """The prompt's next text, with each check that falls due in it, between sentences."""
        pieces = []
        while self._due < len(text):
            nearest = _BREAK.match(text, self._due)
            cut = nearest.end() if nearest else self._due
            pieces += [text[:cut], self.new()]
            text, self._due = text[cut:], self._gap
        self._due -= len(text)
        return "".join([*pieces, text])

    def shortfall(self, prompt: str, repeated: Set[int] | None, tokens: int) -> str:
        """Why the judge may have missed some of the prompt, or nothing."""
        counted = tokens >= _LEAST_REAL_COUNT
        if repeated is not None and not self.numbers <= repeated:
            return "it did not repeat every check number"
        # Below what any tokenizer makes of the text.
        if counted and tokens < 0.9 * min(len(_WORD.findall(prompt)), len(prompt) / 4):
            return f"its server counted only {tokens} tokens"
        if repeated is None and not counted and len(prompt.encode()) > ALWAYS_FITS:
            return "it gave neither the check numbers nor a count of tokens"
        return ""
