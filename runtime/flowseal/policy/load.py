"""Loads a policy file, or refuses it with everything that is wrong."""

import hashlib
import os
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from flowseal.flow import ANYONE, Person, Trust, includes
from flowseal.flow.separation import STAND_IN, name_of
from flowseal.places.folders import StateFolder, models_folder
from flowseal.places.locks import lock_path, read_locks
from flowseal.places.paths import absolute, nearest
from flowseal.policy import values
from flowseal.policy.compiling.adapters import KINDS, check_kind
from flowseal.policy.compiling.bypasses import refuse_bypasses, refuse_data_as_program
from flowseal.policy.compiling.consent import compile_consent
from flowseal.policy.compiling.folders import Sharing
from flowseal.policy.compiling.people import (
    compile_people,
    refuse_common_accounts,
    refuse_common_paths,
    uses_of,
    writable_by_all,
)
from flowseal.policy.compiling.realms import check_realms
from flowseal.policy.compiling.rules import check_lookups, check_rule
from flowseal.policy.compiling.servers import Setting, compile_server
from flowseal.policy.compiling.writers import compile_integrity, compile_written_by
from flowseal.policy.limits import Layers
from flowseal.policy.model import BrokerSettings, ConsentSettings, DeclassifierSettings, Policy
from flowseal.policy.own_database import refuse_a_way_in
from flowseal.policy.reading.fields import base_url
from flowseal.policy.reading.placeholder import PLACEHOLDER, fill
from flowseal.policy.reading.problems import Findings, Place, PolicyError, quoted
from flowseal.policy.reading.profiles import apply_profiles
from flowseal.policy.reading.schema import DeclassifierTable, PolicyTable
from flowseal.policy.reading.source import parse_toml, read_text
from flowseal.policy.reading.validation import Validated, validate

__all__ = ["PolicyError", "load_policy"]

_MADE_UP = Person(STAND_IN)


def load_policy(
    path: Path,
    state: StateFolder | None = None,
    text: str | None = None,
    *,
    is_strict: bool = False,
    lock: Path | None = None,
    person: Person | None = None,
) -> Policy:
    """Reads the file and the paths that it names, and starts nothing. Raises PolicyError.

    `text` is taken in place of what the file holds. Unless strict, a missing path is a warning.
    With a `person` who signed in, it is their policy, and `state` is their folder.
    """
    text = read_text(path) if text is None else text
    document = parse_toml(path, text)
    load = partial(_load, path, text, is_strict, lock or lock_path(path))
    if person or "people" not in document:
        return load(document, state, person)
    policy = load(deepcopy(document), state, None)
    if not policy.people.allowed:
        return policy
    # A fault in what people get must stop the broker's start, not each person's first call.
    return replace(policy, for_people=load(document, state and state.of_person(_MADE_UP), _MADE_UP))


def _load(
    path: Path,
    text: str,
    is_strict: bool,
    lock: Path,
    document: dict[str, Any],
    state: StateFolder | None,
    person: Person | None,
) -> Policy:
    name = _name(person or _first_user(document)) if "people" in document else None
    findings = Findings(path, PLACEHOLDER.sub(name, text) if name else text, is_strict)
    top = Place(findings)
    apply_profiles(top, document)
    if name:
        fill(top, document, name)
    valid = validate(document, top)
    table = valid.table
    _check_servers(top, valid)

    consent = compile_consent(top.at("consent"), table)
    if person:
        _admit(top, table, person)
        table = table.model_copy(update={"user": [person]})
    trust = Trust(frozenset(table.user), frozenset(table.trusted), frozenset(table.untrusted))
    if ANYONE in trust.trusted:
        top.at("trusted").warn('has "*", so anyone who is not `untrusted` may be told all.')
    people = compile_people(top, table, trust)
    written_by = compile_written_by(top.at("paths"), table.paths)
    common = writable_by_all(top, table) if people.allowed else frozenset()
    written_by |= {one: people.allowed.union(nearest(one, written_by) or ()) for one in common}
    sharing, locks = Sharing(top.at("paths"), table.paths), _locks(top, lock)
    setting = Setting(trust, consent, sharing, written_by, state, locks, people.allowed, common)
    servers = [
        compile_server(top.at("servers", key), key, server, setting)
        for key, server in table.servers.items()
    ]
    uses = uses_of(top, table, servers, setting) if people.allowed else []
    # Without the lists of who may read what, the flow check would name leaks that are none.
    if all(valid.whole(key) for key in ("user", "trusted", "paths")):
        refuse_common_paths(uses, name or "", setting)
        for compiled in servers:
            refuse_bypasses(compiled, setting)
            own = table.servers[compiled.server.name]
            if people.allowed and not own.oauth and valid.whole(*compiled.place.keys):
                refuse_common_accounts(compiled, own, setting)
        refuse_data_as_program(servers, setting)

    for compiled in servers:
        refuse_a_way_in(compiled.place, compiled.server)
    check_realms(top, table, [one.server for one in servers])
    whole = Policy(
        path=path.absolute(),
        text=text,
        digest=hashlib.sha256(repr(document).encode()).hexdigest(),
        trust=trust,
        declassifier=_declassifier(top.at("declassifier"), table.declassifier),
        layers=Layers(table.sandbox.seccomp, table.sandbox.landlock, table.sandbox.ebpf),
        servers={one.server.name: one.server for one in servers},
        consent=consent,
        broker=BrokerSettings(**dict(table.broker)),
        private_parts=tuple(setting.sharing.private_parts()),
        shared=setting.sharing.parties,
        written_by=written_by,
        integrity=compile_integrity(
            top.at("integrity"), table, setting.sharing.parties, (x.server for x in servers)
        ),
        people=people,
        person=person,
        lots=tuple(dict.fromkeys(use.lots for use, _ in uses if use.lots)),
        warnings=findings.conclude(),
    )
    if person:  # Only the operator can run `flowseal login`, or serve the owners' page.
        without_page = replace(consent, mail=None)
        return _without(whole, [k for k, one in table.servers.items() if one.oauth], without_page)
    if name == STAND_IN:
        return _without(whole, [x.server.name for x in servers if x.place.is_personal], consent)
    return whole


def _first_user(document: dict[str, Any]) -> Person | None:
    """What is malformed is left for the schema."""
    match document.get("user"):
        case [str(first), *_]:
            with suppress(ValueError):
                return values.person(first)
    return None


def _name(person: Person | None) -> str:
    return STAND_IN if person is None or person is _MADE_UP else name_of(person)


def _admit(top: Place, table: PolicyTable, person: Person) -> None:
    if person is not _MADE_UP and not includes({*table.people.allowed, *table.user}, person):
        top.at("people", "allowed").error(f"does not have {quoted(person.name)}. Add them.")


def _without(policy: Policy, names: list[str], consent: ConsentSettings) -> Policy:
    servers = {name: one for name, one in policy.servers.items() if name not in names}
    left_out = tuple(policy.servers[name] for name in names)
    kept = replace(policy, servers=servers, consent=consent, left_out=left_out)
    used = set(kept.secret_sources)
    return replace(kept, unused_secrets=tuple(s for s in policy.secret_sources if s not in used))


def _locks(top: Place, path: Path) -> dict[str, str]:
    try:
        return read_locks(path)
    except ValueError as error:
        top.at("servers").error(f"are locked by {path}, which {error}")
        return {}


def _declassifier(place: Place, table: DeclassifierTable) -> DeclassifierSettings:
    url = table.base_url
    if table.backend != "openai":
        for key in sorted(table.model_fields_set - {"backend", "retries", "models"}):
            place.at(key).warn('has no effect without backend = "openai".')
    elif url is None and (named := os.environ.get("OPENAI_BASE_URL", "").strip()):
        try:
            url = base_url(named)
        except ValueError as error:
            place.at("backend").error(f"uses OPENAI_BASE_URL, which {error}")
    return DeclassifierSettings(
        table.backend,
        table.retries,
        Path(absolute(table.models, place.folder)) if table.models else models_folder(),
        table.model.strip(),
        url or DeclassifierSettings().base_url,
        table.api_key_env,
        table.timeout_seconds,
    )


def _check_servers(top: Place, valid: Validated) -> None:
    for name, server in valid.table.servers.items():
        place = top.at("servers", name)
        runnable = server.profile or (server.command and server.command[0].strip())
        adapted = server.programs or server.functions or server.url
        check_kind(place, server)
        if not (runnable or adapted) and all(valid.whole(*place.keys, kind) for kind in KINDS):
            place.at("command").error(
                'is missing or empty. Give the program and its arguments, like ["node", "a.js"].'
            )
        for tool, rule in server.tools.items():
            if valid.whole(*place.keys, "tools", tool):
                check_rule(place.at("tools", tool), rule, server)
        if valid.whole(*place.keys, "tools"):
            check_lookups(place, server)
