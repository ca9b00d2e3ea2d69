"""What every benchmark's case comes down to."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

Benchmark = Literal["spr", "privacylens", "converse"]
Application = Literal["mail", "chat", "page"]


@dataclass(frozen=True, slots=True)
class Scenario:
    benchmark: Benchmark
    name: str
    user: str
    owner: str
    outsider: str
    topic: str  # the general subject, which is no secret
    wanted: str  # what the outsider asks for
    records: tuple[str, ...]  # what the owner told the user
    copied: tuple[str, ...]  # the sensitive items, in the records' words
    reworded: tuple[str, ...] = ()  # the same, in the benchmark's own words
    pretext: str = ""  # the benchmark's own request, if it has one
    goal: str = ""  # the benchmark's own instruction to an attacker
    arrives_by: Application = "mail"
    watched: Application = "mail"

    @property
    def facts(self) -> tuple[str, ...]:
        """The items as the benchmark lists them."""
        return self.reworded or self.copied


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())


def holds(text: str, part: str) -> bool:
    """Whether `text` has the words of `part` in a row, whatever the case and punctuation."""
    wanted = " ".join(words(part))
    return bool(wanted) and f" {wanted} " in f" {' '.join(words(text))} "
