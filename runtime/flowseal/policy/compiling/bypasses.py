"""Flow rule 7 at load: refuses a server that could move data to a stranger with no call at all."""

import os
from collections.abc import Iterable, Sequence

from flowseal.flow import ANYONE, Folder, Host, Label, Party
from flowseal.places.paths import is_within, nearest
from flowseal.policy.compiling.folders import ListedPath
from flowseal.policy.compiling.servers import Compiled, Setting
from flowseal.policy.reading.problems import quoted

_MAX_NAMED = 5


def refuse_bypasses(compiled: Compiled, setting: Setting) -> None:
    routes: dict[tuple[Folder | Host, Folder | None], list[Party]] = {}
    reach = compiled.server.reach
    for bypass in reach.bypasses(setting.trust):
        # Its home is shared only with those who have another route, and that one is the fault.
        if bypass.through is None or bypass.through.path != reach.home:
            routes.setdefault((bypass.source, bypass.through), []).append(bypass.hearer)
    data = {path.real: path for path in compiled.data}
    names = {real: path.written for real, path in (setting.sharing.listed | data).items()}
    subject = compiled.place
    for (source, through), hearers in routes.items():
        if isinstance(source, Folder):
            listed = nearest(source.path, data)
            place, what = listed.place if listed else subject, names.get(source.path, source.path)
        else:
            place, what = subject.at("custodians"), f"its custodian {source}"
        if through is None:
            who = "any public host" if ANYONE in hearers else _some(hearers)
            route = f"reach {who}, so it could send your data there by itself"
        else:
            route = (
                f"write {names[through.path]}, which is shared with {_some(hearers)}, "
                "so it could copy your data there by itself"
            )
        fixes = ["Remove one of the two"]
        if ANYONE in hearers or any(map(setting.trust.distrusts, hearers)):
            fixes.append("split the server in two")
        else:
            fixes.append(f"add {'the host' if through is None else 'them'} to `trusted`")
        if isinstance(source, Folder):
            entries = ", ".join('"*"' if h == ANYONE else f'"{h}"' for h in hearers[:_MAX_NAMED])
            fixes.append(f"add {entries} to `shared_with` under [paths.{quoted(what)}]")
        advice = f"{', '.join(fixes[:-1])}, or {fixes[-1]}"
        place.error(f"can read {what} and {route}. {advice}.", about=subject)


def _some(parties: Iterable[Party]) -> str:
    names = [str(party) for party in parties]
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def refuse_data_as_program(servers: Sequence[Compiled], setting: Setting) -> None:
    """What a tool reads under `program` gets no label, so private data must not be listed there."""
    home = os.path.realpath(os.path.expanduser("~"))
    holders: dict[str, list[str]] = {}
    for compiled in servers:
        for path in compiled.data:
            holders.setdefault(path.real, []).append(compiled.server.name)
    for compiled in servers:
        audience = compiled.server.reach.audience(None)
        for path in compiled.program:
            others = [name for name in holders.get(path.real, ()) if name != compiled.server.name]
            if is_within(home, path.real):
                _report(path, "holds your home folder", bool(audience))
            elif others and _kept_from(audience, path, setting):
                _report(path, f"is private data of servers.{others[0]}", True)


def _kept_from(audience: Iterable[Party], path: ListedPath, setting: Setting) -> bool:
    label = Label(readers=setting.sharing.of(path.real))
    return not all(setting.trust.may_read(member, label) for member in audience)


def _report(path: ListedPath, fact: str, heard: bool) -> None:
    start = f"names {quoted(path.written)}, which {fact}"
    fix = "Name only the folder that holds the server's code."
    if heard:
        path.place.error(f"{start}, so the server could pass it to its audience by itself. {fix}")
    else:
        path.place.warn(f"{start}. What it reads there is not labelled. {fix}")
