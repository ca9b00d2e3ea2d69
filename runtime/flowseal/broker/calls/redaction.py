"""Removes from a draft the sentences that reveal a withheld record, and no others."""

import re
from collections.abc import Awaitable, Callable

from flowseal.declassify.shared.interface import Outcome, Verdict

MAX_JUDGEMENTS = 48  # what is still undecided after so many is removed

# A sentence keeps the space after it, so that what remains keeps its layout.
_SENTENCE = re.compile(r".*?(?:(?<!\b[A-Z][a-z])(?<!\b\d)[.!?]+[\"')\]]*\s+|[。！？]\s*|\n\s*|\Z)")


async def redacted(text: str, judge: Callable[[str], Awaitable[Verdict]]) -> str:
    """For a text that is unsafe as a whole. Every result, bar the empty one, was judged SAFE.

    Each part is judged together with what is already kept, since harmless parts can add up.
    """
    sentences = [sentence for sentence in _SENTENCE.findall(text) if sentence]
    kept = ""
    undecided = _halves(sentences)
    for _ in range(MAX_JUDGEMENTS):
        if not undecided:
            break
        part = undecided.pop()
        verdict = await judge(kept + "".join(part))
        if verdict.safe:
            kept += "".join(part)
        elif verdict.outcome is Outcome.FAILED:
            break
        else:
            undecided += _halves(part)
    return kept.strip()


def _halves(sentences: list[str]) -> list[list[str]]:
    """The second half first, as on a stack; none for a single sentence."""
    middle = len(sentences) // 2
    return [sentences[middle:], sentences[:middle]] if middle else []
