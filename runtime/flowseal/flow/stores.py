"""The places that hold records, and what a call reads and changes of them (flow rule 6).

| Store                | Is                                   | Inherited by a sandbox that   |
|----------------------|--------------------------------------|-------------------------------|
| `host:port`          | a custodian                          | reads anything there          |
| `host:port/ITEM`     | one page or channel of it            | reads that item, or names none |
| `/folder`            | all of a folder                      | can reach any of it           |
| `file:/folder/name`  | one file                             | has opened it                 |
| `file:/folder/.`     | the names in a folder                | has listed it                 |
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from flowseal.flow.reach import Reach
from flowseal.flow.rules import Invocation, SelectorError, place_key
from flowseal.flow.values import strings
from flowseal.wire.json import Json

Store = str

FILES: Store = "file:"


def share_data(a: Store, b: Store) -> bool:
    """Whether they are one store, or one lies inside the other."""
    return lies_in(a, b) or lies_in(b, a)


def sharing_data_with(stores: Iterable[Store]) -> Callable[[Store], bool]:
    """`share_data` with any of these, for asking of many."""
    starts = tuple(f"{store.rstrip('/')}/" for store in stores)
    above = {start[:end] for start in starts for end, mark in enumerate(start) if mark == "/"}
    return lambda store: store.rstrip("/") in above or store.startswith(starts)


def lies_in(inner: Store, outer: Store) -> bool:
    return f"{inner}/".startswith(outer.rstrip("/") + "/")


def within(path: str, folders: Iterable[str]) -> bool:
    return any(lies_in(path, folder) for folder in folders)


def is_path(store: Store) -> bool:
    """Or else it is a custodian's."""
    return store.startswith(("/", FILES))


def path_of(file: Store) -> str:
    return file.removeprefix(FILES).removesuffix("/.") or "/"


def file_at(path: str) -> Store:
    return FILES + path


def names_in(folder: str) -> Store:
    return f"{FILES}{folder.rstrip('/')}/."


def folders_of(reach: Reach, *, writable: bool = False) -> set[Store]:
    return {folder.path for folder in reach.folders if folder.writable or not writable}


def news_to(reach: Reach, told: Json) -> Iterator[str]:
    """What a call's arguments tell a sandbox. It knows the paths of its own folders already."""
    return past_folders(folders_of(reach), strings(told))


def past_folders(folders: Iterable[str], texts: Iterable[str]) -> Iterator[str]:
    """Of a path in one of the folders, only the part below it."""
    folders = sorted(folders, key=len, reverse=True)
    for text in texts:
        yield text.removeprefix(next((top for top in folders if lies_in(text, top)), ""))


def custodians_of(call: Invocation) -> set[Store]:
    """What the call reads there, and changes unless it is a read: its one item, or everything."""
    item = ""
    with suppress(SelectorError):
        if call.rule and call.rule.item and not call.failed:
            named = call.rule.item.select(call.scope)
            if type(named) in (str, int) and 0 < len(key := place_key(named)) <= 256:
                item = f"/{key.encode().hex()}"
    return {f"{host}{item}" for host in call.service.reach.custodians}
