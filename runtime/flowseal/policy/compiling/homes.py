"""Gives a server a home that is kept, and that opens no way round the broker (flow rule 7).

Its hosts and its folders' readers hear all that it is told, so its home is shared with them. With
any other hearers it has another home, since they have not heard what the first one holds.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace

from flowseal.flow import Folder, Reach, Trust
from flowseal.flow.parties import in_full
from flowseal.places.folders import StateFolder
from flowseal.policy.reading.problems import Place


def with_home(place: Place, name: str, reach: Reach, trust: Trust, state: StateFolder) -> Reach:
    """For `home = true`. The broker makes the folder."""
    hearers = reach.audience(frozenset())
    strangers = sorted(in_full(one) for one in hearers if not trust.reads_everything(one))
    home = state.server_homes(name) / hashlib.sha256(ascii(strangers).encode()).hexdigest()[:16]
    with suppress(OSError):
        for other in sorted(home.parent.iterdir()):
            if other != home and other.is_dir() and any(other.iterdir()):
                place.warn(
                    f"is a new folder, {home}, since who can hear this server has changed. What it "
                    f"saved before is in {other}. Move over what they may learn, and remove that."
                )
    folder = Folder(os.path.realpath(home), writable=True, shared_with=hearers)
    folders = tuple(sorted((*reach.folders, folder), key=lambda one: one.path))
    return replace(reach, folders=folders, home=folder.path)
