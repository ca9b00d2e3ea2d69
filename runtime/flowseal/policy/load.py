"""Loads a policy file, or refuses it with everything that is wrong."""

import os
from pathlib import Path

from flowseal.flow import ANYONE, Trust
from flowseal.places.folders import StateFolder, models_folder
from flowseal.policy.adapters import KINDS, check_kind
from flowseal.policy.compiling.bypasses import refuse_bypasses, refuse_data_as_program
from flowseal.policy.compiling.consent import compile_consent
from flowseal.policy.compiling.folders import Sharing, absolute
from flowseal.policy.compiling.realms import check_realms
from flowseal.policy.compiling.rules import check_lookups, check_rule
from flowseal.policy.compiling.servers import Setting, compile_server
from flowseal.policy.limits import Layers
from flowseal.policy.model import BrokerSettings, DeclassifierSettings, Policy
from flowseal.policy.reading.fields import base_url
from flowseal.policy.reading.problems import Findings, PolicyError
from flowseal.policy.reading.profiles import apply_profiles
from flowseal.policy.reading.schema import DeclassifierTable
from flowseal.policy.reading.source import parse_toml, read_text
from flowseal.policy.reading.validation import Validated, validate

__all__ = ["PolicyError", "load_policy"]


def load_policy(path: Path, state: StateFolder | None = None, text: str | None = None) -> Policy:
    """Reads the file and the paths that it names, and starts nothing. Raises PolicyError.

    `text` is taken in place of what the file holds.
    """
    text = read_text(path) if text is None else text
    findings = Findings(path, text)
    base = path.absolute().parent
    document = parse_toml(path, text)
    apply_profiles(document, base, findings)
    valid = validate(document, findings)
    table = valid.table
    _check_servers(valid, findings)

    trust = Trust(frozenset(table.user), frozenset(table.trusted), frozenset(table.untrusted))
    if ANYONE in trust.trusted:
        findings.warn(("trusted",), 'has "*", so anyone who is not `untrusted` may be told all.')
    consent = compile_consent(table, base, findings)
    setting = Setting(base, trust, consent, Sharing(table.paths, base, findings), state, findings)
    servers = [compile_server(name, server, setting) for name, server in table.servers.items()]
    # Without the lists of who may read what, the flow check would name leaks that are none.
    if all(valid.whole(key) for key in ("user", "trusted", "paths")):
        for compiled in servers:
            refuse_bypasses(compiled, setting)
        refuse_data_as_program(servers, setting)

    check_realms(table, [one.server for one in servers], findings)
    return Policy(
        path=path.absolute(),
        trust=trust,
        declassifier=_declassifier(table.declassifier, base, findings),
        layers=Layers(table.sandbox.seccomp, table.sandbox.landlock, table.sandbox.ebpf),
        servers={one.server.name: one.server for one in servers},
        consent=consent,
        broker=BrokerSettings(**dict(table.broker)),
        private_parts=tuple(setting.sharing.private_parts()),
        warnings=findings.conclude(),
    )


def _declassifier(table: DeclassifierTable, base: Path, findings: Findings) -> DeclassifierSettings:
    url = table.base_url
    if table.backend != "openai":
        for key in sorted(table.model_fields_set - {"backend", "retries", "models"}):
            findings.warn(("declassifier", key), 'has no effect without backend = "openai".')
    elif url is None and (named := os.environ.get("OPENAI_BASE_URL", "").strip()):
        try:
            url = base_url(named)
        except ValueError as error:
            findings.error(("declassifier", "backend"), f"uses OPENAI_BASE_URL, which {error}")
    return DeclassifierSettings(
        table.backend,
        table.retries,
        Path(absolute(table.models, base)) if table.models else models_folder(),
        table.model.strip(),
        url or DeclassifierSettings().base_url,
        table.api_key_env,
        table.timeout_seconds,
    )


def _check_servers(valid: Validated, findings: Findings) -> None:
    for name, server in valid.table.servers.items():
        place = ("servers", name)
        runnable = server.profile or (server.command and server.command[0].strip())
        adapted = server.programs or server.functions or server.url
        check_kind(place, server, findings)
        if not (runnable or adapted) and all(valid.whole(*place, kind) for kind in KINDS):
            findings.error(
                (*place, "command"),
                'is missing or empty. Give the program and its arguments, like ["node", "a.js"].',
            )
        for tool, rule in server.tools.items():
            if valid.whole(*place, "tools", tool):
                check_rule((*place, "tools", tool), rule, server, findings)
        if valid.whole(*place, "tools"):
            check_lookups(place, server, findings)
