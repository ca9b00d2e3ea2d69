"""What a shell command reads, writes and reaches, judged from its text alone."""

import posixpath
import re

from flowseal.flow.commands.effects import Effects, Output, Push
from flowseal.flow.parties import ANYONE

__all__ = ["Effects", "Output", "Push", "effects_of"]


def effects_of(command: str, folder: str, home: str) -> Effects:
    """What is not understood can reach anyone, with every word that could be a file."""
    words = re.findall(r"[\w.~/*+-]+", command)
    paths = frozenset(
        posixpath.normpath(posixpath.join(folder, home + w[1:] if w[:2] == "~/" else w))
        for w in words
    )
    return Effects(
        reads=paths,
        writes=paths,
        audience=frozenset({ANYONE}),
        observed=(command,),
        sends=paths,
        operates_flowseal="flowseal" in words,
    )
