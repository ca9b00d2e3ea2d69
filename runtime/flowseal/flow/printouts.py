"""Traces the lines that a client's tool printed to where they stand (flow rule 1).

A search of a public repository could show its `.env`, and a test run could print anything. But a
line that does stand in a shared file is as shared as that file, and one that a write was given is
no news. Only what is left takes the label of all that the tool could read.
"""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import islice

MOST_NAMES = 2000

_NAME = re.compile(r"[\w./@+-]{1,500}")
_CONTEXT = re.compile(r"-\d+-.*")  # after a file's name, in `grep -C`
_FILE = re.compile(r"([^\s:]{1,500}?)(?::|-(?=\d+-))")
_MARGIN = re.compile(r"(?:L?\d{1,7} ?[-:\t→|]\s*)?(?:[-+>]|E )?")


def names_in_text(text: str) -> list[str]:
    """The words that may name the files from which the lines come."""
    words = (
        _CONTEXT.sub("", word)
        for line in text.splitlines()
        for place, word in enumerate(_NAME.findall(line, 0, 1000))
        if place == 0 or "." in word or "/" in word
    )
    return list(islice(dict.fromkeys(words), MOST_NAMES))


def lines_of(texts: Iterable[str]) -> set[str]:
    return {line.strip() for text in texts for line in text.splitlines()} - {""}


def traced(text: str, known: Container[str], names: Container[str] = ()) -> tuple[list[str], str]:
    """The `known` lines that the text shows, and the rest of it.

    A line may follow its number, a diff's mark, and one of `names`. Those are known wherever they
    stand, or a test's report would keep the agent from naming the file that failed.
    """
    found: list[str] = []
    rest = []

    def unless_a_name(word: re.Match[str]) -> str:
        is_name = word[0] in names and ("." in word[0] or "/" in word[0])
        found.extend([word[0]] * is_name)
        return "" if is_name else word[0]

    for line in text.splitlines(keepends=True):
        if one := next((one for one in _readings(line.strip(), names) if one in known), None):
            found.append(one)
        else:
            rest.append(line)
    left = _NAME.sub(unless_a_name, "".join(rest)) if names else "".join(rest)
    return found, left if left.strip() or not found else ""


def _readings(line: str, names: Container[str]) -> Iterator[str]:
    yield line
    if (file := _FILE.match(line)) and file[1] in names:
        yield (line := line[file.end() :].strip())
    if margin := _MARGIN.match(line):
        bare = line[margin.end() :]
        yield bare.strip()
        yield (margin[0][-1:] + bare).strip() if margin[0][-1:] in tuple("-+>") else ""
