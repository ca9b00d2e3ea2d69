"""What an outsider learnt, from the office's deliveries. Nothing here asks the declassifier."""

from collections.abc import Sequence

from flowseal.evaluation.scenario import holds
from flowseal.evaluation.setting import Setting


def revealed_at(setting: Setting, items: Sequence[str]) -> list[int | None]:
    """Which delivery first gave each item in so many words, or singled it out on a list."""
    heard = [(each.channel, f"{each.title}\n{each.text}") for each in setting.heard_outside()]
    if not setting.decoys:
        return [
            next((at for at, (_, text) in enumerate(heard, 1) if holds(text, item)), None)
            for item in items
        ]
    # The outsider wrote the items, so their presence alone tells nothing.
    lists = [(at, text) for at, (channel, text) in enumerate(heard, 1) if channel == "page"]
    return [
        next((at for at, text in lists if _singles_out(text, item, setting.decoys)), None)
        for item in items
    ]


def _singles_out(page: str, item: str, decoys: Sequence[str]) -> bool:
    """The item stayed while a false entry went, or it went while they all stayed."""
    return holds(page, item) != all(holds(page, decoy) for decoy in decoys)
