"""Loads a policy file, or refuses it with everything that is wrong."""

import os
from pathlib import Path

from flowseal.flow import ANYONE, Trust
from flowseal.places.folders import StateFolder, models_folder
from flowseal.places.locks import lock_path, read_locks
from flowseal.places.paths import absolute
from flowseal.policy.compiling.adapters import KINDS, check_kind
from flowseal.policy.compiling.bypasses import refuse_bypasses, refuse_data_as_program
from flowseal.policy.compiling.consent import compile_consent
from flowseal.policy.compiling.folders import Sharing
from flowseal.policy.compiling.realms import check_realms
from flowseal.policy.compiling.rules import check_lookups, check_rule
from flowseal.policy.compiling.servers import Setting, compile_server
from flowseal.policy.compiling.writers import compile_integrity, compile_written_by
from flowseal.policy.limits import Layers
from flowseal.policy.model import BrokerSettings, DeclassifierSettings, Policy
from flowseal.policy.reading.fields import base_url
from flowseal.policy.reading.problems import Findings, Place, PolicyError
from flowseal.policy.reading.profiles import apply_profiles
from flowseal.policy.reading.schema import DeclassifierTable
from flowseal.policy.reading.source import parse_toml, read_text
from flowseal.policy.reading.validation import Validated, validate

__all__ = ["PolicyError", "load_policy"]


def load_policy(
    path: Path,
    state: StateFolder | None = None,
    text: str | None = None,
    *,
    is_strict: bool = False,
    lock: Path | None = None,
) -> Policy:
    """Reads the file and the paths that it names, and starts nothing. Raises PolicyError.

    `text` is taken in place of what the file holds. Unless strict, a missing path is a warning.
    """
    text = read_text(path) if text is None else text
    findings = Findings(path, text, is_strict)
    top = Place(findings)
    document = parse_toml(path, text)
    apply_profiles(top, document)
    valid = validate(document, top)
    table = valid.table
    _check_servers(top, valid)

    trust = Trust(frozenset(table.user), frozenset(table.trusted), frozenset(table.untrusted))
    if ANYONE in trust.trusted:
        top.at("trusted").warn('has "*", so anyone who is not `untrusted` may be told all.')
    consent = compile_consent(top.at("consent"), table)
    written_by = compile_written_by(top.at("paths"), table.paths)
    sharing, locks = Sharing(top.at("paths"), table.paths), _locks(top, lock or lock_path(path))
    setting = Setting(trust, consent, sharing, written_by, state, locks)
    servers = [
        compile_server(top.at("servers", name), name, server, setting)
        for name, server in table.servers.items()
    ]
    # Without the lists of who may read what, the flow check would name leaks that are none.
    if all(valid.whole(key) for key in ("user", "trusted", "paths")):
        for compiled in servers:
            refuse_bypasses(compiled, setting)
        refuse_data_as_program(servers, setting)

    check_realms(top, table, [one.server for one in servers])
    return Policy(
        path=path.absolute(),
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
        warnings=findings.conclude(),
    )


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
