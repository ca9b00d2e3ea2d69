"""Tells a bare acknowledgement, which is no record, from content (flow rule 1).

The test is a closed vocabulary rather than a length, because a secret can be short. One budget
covers a whole result, so what a tool can still say within it is a few bytes a call.
"""

import re
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from flowseal.broker.leaves import leaves, strings
from flowseal.wire.json import Json


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# From a read, "cancelled" or "accepted" is the answer rather than an acknowledgement.
_READ_OUTCOMES = _words("ok okay success successful successfully found empty error")
_OUTCOMES = _READ_OUTCOMES | _words("""
    done succeeded sent queued delivered posted created added appended updated edited replaced
    saved stored written wrote deleted removed moved copied renamed shared forwarded replied
    archived marked accepted acknowledged ack noted received completed complete finished cancelled
    canceled failed recorded set published submitted scheduled ✓ ✔ ✅
""")
_COUNTERS = _words("""
    total count id page size limit offset bytes length index number version revision n status
    unread returned estimate
""")
_THINGS = _words("""
    mail email emails message messages draft reply note notes file files folder directory item
    items result results record records entry row rows resource resources recipient recipients
    event events page pages comment document doc chat thread inbox mailbox matches character
    characters line lines ids attachment attachments drafts
""")
_FILLERS = _words("""
    a an the to from of in at as with for and has have been was were is are no not nothing your s
    new next more cursor token per content data text code since before subject query requested
    retrieved read save
""")
# Fields that stay empty unless a result was too long, and went to a file instead.
_OVERFLOW = _words("""
    content_omitted output_file_path output_media_type output_bytes output_sha256 output_lifetime
""")
_VOCABULARY = _OUTCOMES | _COUNTERS | _THINGS | _FILLERS
# A yes or a no under one of these may be the very fact that was asked for.
_ANSWERS = frozenset({"", "result", "results", "content", "data", "text", "found"})
# What a write's receipt may hold under these: the new thing's id, and when it was made.
_RECEIPT_KEY = re.compile(r"(?:.*[_\-])?(?:id|ts|time|timestamp|at|date)|.*(?:Id|ID|At|Time)")
_RECEIPT_VALUE = re.compile(r"(?=.*\d)[\w.:+@<>-]{1,64}", re.ASCII)
_RECEIPT_IN_TEXT = re.compile(r"\bid\b[:=]? ?(?=\S*\d)[\w.:+@<>-]{1,64}", re.ASCII | re.IGNORECASE)
_TOKEN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+|[^\s.,:;!'\"`()\[\]{}#_-]")

MAX_LEAVES = 24
MAX_WORDS = 16
MAX_NUMBERS = 4  # each below 1000, and under a key of its own
MAX_RECEIPTS = 3


@dataclass(slots=True)
class _Budget:
    kind: Literal["read", "write"] | None
    echoes: list[str]
    numbers: set[str]
    words: int = MAX_WORDS
    receipts: int = MAX_RECEIPTS

    def leaf(self, key: str, leaf: Json) -> bool:
        if key in _OVERFLOW:
            return leaf is None or leaf is False
        names = _tokens(key)
        in_receipt = self.kind == "write" and len(key) <= 20 and _RECEIPT_KEY.fullmatch(key)
        if in_receipt and _RECEIPT_VALUE.fullmatch(str(leaf)):
            self.receipts -= 1
            return self.receipts >= 0
        if not (key in self.echoes or _VOCABULARY.issuperset(names)):
            return False
        is_answer = key.lower() in _ANSWERS
        if leaf is None:
            return True
        if isinstance(leaf, bool):
            return self.kind == "write" or not is_answer
        if isinstance(leaf, str):
            return (not is_answer and leaf in self.echoes) or self._text(leaf, is_answer)
        small = isinstance(leaf, int) and 0 <= leaf < 1000
        return small and not _COUNTERS.isdisjoint(names) and self._number(key)

    def _number(self, key: str) -> bool:
        new = key not in self.numbers
        self.numbers.add(key)
        return new and len(self.numbers) <= MAX_NUMBERS

    def _text(self, text: str, is_answer: bool) -> bool:
        if not text.strip():
            return True
        if len(text) > MAX_WORDS * 32 + sum(map(len, self.echoes)):
            return False
        for echo in self.echoes:
            # Only once, and only whole: a tool could spell anything by repeating short arguments.
            if len(echo) > 1 and echo.lower() not in _VOCABULARY:
                before, found, after = text.partition(echo)
                if found and not (before[-1:].isalnum() or after[:1].isalnum()):
                    text = f"{before} {after}"
        if self.kind == "write" and len(text) <= MAX_WORDS * 32:
            text, found_ids = _RECEIPT_IN_TEXT.subn(" ", text)
            self.receipts -= found_ids
        if len(text) > MAX_WORDS * 16 or self.receipts < 0:
            return False
        tokens = _tokens(text)
        self.words -= len(tokens)
        others = [token for token in tokens if token not in _VOCABULARY]
        if self.words < 0 or any(not (t.isdecimal() and len(t) <= 3) for t in others):
            return False
        if not all(self._number("") for _ in others):
            return False
        outcomes = _READ_OUTCOMES if self.kind == "read" else _OUTCOMES
        names_a_thing = not _THINGS.isdisjoint(tokens) and not others
        return not outcomes.isdisjoint(tokens) or (
            names_a_thing and ("no" in tokens or not is_answer)
        )


def is_bare(value: Json, arguments: Json, kind: Literal["read", "write"] | None = None) -> bool:
    """Whether `value` only says that something happened, at most repeating the arguments.

    `kind` is what the tool's rule calls it, if it has one.
    """
    found = list(islice(leaves(value), MAX_LEAVES + 1))
    budget = _Budget(kind, sorted(islice(strings(arguments), 200), key=len, reverse=True), set())
    return len(found) <= MAX_LEAVES and all(budget.leaf(key, leaf) for key, leaf in found)


def _tokens(text: str) -> list[str]:
    return [token.lower() for token in _TOKEN.findall(text[: MAX_WORDS * 16 + 1])]
