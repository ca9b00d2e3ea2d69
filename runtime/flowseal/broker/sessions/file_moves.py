"""Keeps a file's records with it when it is moved or linked, by whomever (flow rule 6)."""

import os
from collections.abc import Collection, Iterable

from flowseal.broker.sessions import file_events
from flowseal.broker.sessions.file_events import Move, Touch
from flowseal.broker.sessions.holdings import Holdings
from flowseal.flow.stores import Store, file_at, lies_in, path_of, within
from flowseal.state.tables import State


def follow(holdings: Holdings, moves: list[Move], roots: Collection[str], since: int) -> None:
    """`since` is a time before these moves."""
    held = holdings.files() if moves else set()
    for move in moves:
        old = file_at(move.old)
        gone = [file for file in held if lies_in(file, old)] if move.is_folder else held & {old}
        if move.new is None:
            look_for(holdings, gone, roots, since)
            continue
        for file in gone:
            held.add(new := file_at(move.new) + file.removeprefix(old))
            holdings.move([file], [new])


def follow_links(holdings: Holdings, touches: Iterable[Touch]) -> None:
    if linked := {touch.inode: touch.store for touch in touches if touch.inode}:
        for file in holdings.files():
            if (inode := file_events.changed(path_of(file)).inode) and inode in linked:
                holdings.move([file], [linked[inode]])


def look_for(
    holdings: Holdings, gone: Collection[Store], roots: Collection[str], since: int
) -> None:
    """Files that went unseen may be any that have changed, or that have one of their names."""
    if gone:
        names = {os.path.basename(path_of(file)) for file in gone}
        holdings.move(gone, _changed_stores(roots, since, names))


async def catch_up(state: State, holdings: Holdings) -> None:
    """For a broker that starts. After a crash, a changed file may have been given anything."""
    stores = state.stores
    async with state.transaction():
        roots, since, stopped = await stores.watched()
        gone = missing(holdings.by_file, roots)
        if records := await stores.take_deposits() | (set() if stopped else holdings.all_held()):
            holdings.hold(_changed_stores(roots, since, ()), records)
        look_for(holdings, gone, roots, since)
        await holdings.save()
        await holdings.drop(gone)


def missing(files: Iterable[Store], roots: Collection[str]) -> list[Store]:
    """A folder that is gone or empty may be a disk that is not mounted."""
    present = [root for root in roots if next(os.walk(root), ("", [], []))[1:] != ([], [])]
    return [f for f in files if within(path_of(f), present) and not os.path.lexists(path_of(f))]


def _changed_stores(roots: Collection[str], since: int, names: Collection[str]) -> set[Store]:
    touches = list(file_events.changed_since(roots, since, names))
    whole = {root for root in roots for one in touches if one.hidden and lies_in(one.path, root)}
    return whole | {touch.store for touch in touches}
