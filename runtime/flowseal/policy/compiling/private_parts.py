"""Hides a shared folder's private parts from a server that lists the folder (flow rule 7).

Such a server could otherwise copy them to the shared part or to a host, or would have all its
results count as private. A part that the server lists by name is never hidden.
"""

from dataclasses import replace

from flowseal.flow import Label, Reach, Trust
from flowseal.flow.stores import folders_of, within
from flowseal.places.paths import nearest
from flowseal.policy.model import Server


def hiding_private_parts(server: Server, trust: Trust) -> Server:
    """Unchanged where hiding them would gain nothing."""
    whole = server.reach
    narrow = _without_private_parts(server, trust)
    gains = whole.bypasses(trust) or server.public or narrow.own_label() != whole.own_label()
    if not (narrow.hidden and gains):
        return server
    read_only = replace(whole, folders=tuple(replace(f, writable=False) for f in whole.folders))
    unhidden = replace(
        server, read=server.read + server.write, write=(), reach=read_only, view="unhidden"
    )
    usual = replace(server, reach=narrow)
    if read_only.bypasses(trust):  # a host could be told
        return usual
    live = replace(usual, view="live") if beside_writable(narrow) else None
    return replace(usual, unhidden=None if server.public else unhidden, live=live)


def beside_writable(reach: Reach) -> set[str]:
    """The hidden parts that lie in a writable folder."""
    writable = folders_of(reach, writable=True)
    return {part.path for part in reach.hidden if within(part.path, writable)}


def _without_private_parts(server: Server, trust: Trust) -> Reach:
    folders = server.reach.folders
    listed = {folder.path: folder for folder in folders if folder.path in server.resolved.values()}
    is_hidden = dict.fromkeys(listed, False)
    hidden = []
    for part in folders:  # sorted, so a folder comes before what lies in it
        around, label = nearest(part.path, listed), Label(readers=part.shared_with)
        sharers = around.shared_with if around else ()
        is_private = not all(trust.may_read(party, label) for party in sharers)
        if is_private and not nearest(part.path, is_hidden):
            is_hidden[part.path] = True
            hidden.append(replace(part, writable=False))
    seen = tuple(folder for folder in folders if not nearest(folder.path, is_hidden))
    return replace(server.reach, folders=seen, hidden=tuple(hidden))
