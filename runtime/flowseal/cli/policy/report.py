"""Says who can learn what under a policy: in plain words, and as a JSON object."""

from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from flowseal.cli.policy import people_report
from flowseal.flow import ANYONE, PUBLIC, Folder, Label, Parties, Party
from flowseal.flow.integrity.writers import server_named, uncovered_writers
from flowseal.flow.parties import in_full
from flowseal.flow.separation import STAND_IN, USER
from flowseal.policy.compiling.private_parts import beside_writable
from flowseal.policy.model import Policy, Server, ToolRule
from flowseal.policy.reading.schema import NOTHING
from flowseal.policy.requests import RequestRule
from flowseal.wire.json import JsonObject

_BACKENDS = {
    "local": "the local declassifier finds none of it in the call",
    "openai": "the declassifier and its hosted judge find none of it in the call",
}


def as_json(policy: Policy) -> JsonObject:
    return {
        "policy": str(policy.path),
        "user": _names(policy.trust.user),
        "trusted": _names(policy.trust.trusted),
        "untrusted": _names(policy.trust.untrusted),
        "declassifier": policy.declassifier.backend,
        "judge": _judge(policy),
        "integrity": policy.integrity.enabled,
        "servers": [_server_json(server) for server in policy.servers.values()],
        "people": people_report.as_json(policy),
    }


def _judge(policy: Policy) -> JsonObject | None:
    settings = policy.declassifier
    if settings.backend != "openai":
        return None
    host = urlsplit(settings.base_url).netloc
    return {"host": host, "base_url": settings.base_url, "model": settings.model}


def _server_json(server: Server) -> JsonObject:
    label = _own_label(server)
    return {
        "name": server.name,
        "confined": server.confined,
        "url": server.url,
        "folders": [
            {"path": f.path, "writable": f.writable, "shared_with": _names(f.shared_with)}
            for f in server.reach.folders
        ],
        "hidden": [
            {
                "path": f.path,
                "shared_with": _names(f.shared_with),
                "readable": bool(server.unhidden),
            }
            for f in server.reach.hidden
        ],
        "home": server.reach.home or server.env.get("HOME"),
        "network": _names(server.reach.network),
        "custodians": [str(custodian) for custodian in server.custodians],
        "requests": None if server.requests is None else _requests(server.requests),
        "secrets": [
            {"name": s.name, "from": s.origin, "hosts": _names(s.hosts), "expose": s.expose}
            for s in server.secrets
        ],
        "logged_in": bool(server.oauth and server.oauth.login),
        "shared_with": _names(server.reach.sharers),
        "audience": _names(server.reach.audience(frozenset())),
        "readers": None if label is None else _names(label.readers),
        "written_by": _names(server.writers),
        "tools": [
            {
                "name": server.prefix + name,
                "kind": rule.kind,
                "to": rule.to.text if rule.to else None,
                "steers": _has(rule, "to", "steers"),
                "destroys": _has(rule, "destroys"),
                "public": rule.public,
                "requests": _requests(rule.requests),
            }
            for name, rule in server.tools.items()
        ],
    }


def in_words(policy: Policy) -> Iterator[str]:
    trust = policy.trust
    if trust.user:
        yield f"You ({_listed(trust.user)}) may read everything."
    else:
        yield "`user` is empty, so no address counts as yours."
    if trust.trusted:
        yield f"Trusted with everything: {_listed(trust.trusted)}."
    if condition := _BACKENDS.get(policy.declassifier.backend):
        yield f"Once a session holds a record, a call reaches a non-reader only if {condition}."
    else:
        yield "Once a session holds a record, no call reaches anybody who may not read it."
    if judge := _judge(policy):
        unencrypted = ", without TLS" if urlsplit(judge["base_url"]).scheme == "http" else ""
        yield (
            f"{judge['host']} will see those calls and the records closest to them, to judge them "
            f"with {judge['model']}{unencrypted}."
        )
    if trust.untrusted:
        yield f"Untrusted, so the declassifier releases nothing to: {_listed(trust.untrusted)}."
    if not policy.integrity.enabled:
        yield "Integrity is off, so a stranger's words can steer any tool."
    if policy.consent.mail:
        yield f"Owners are asked for consent by mail, through {policy.consent.mail.server}."
    if not policy.every_server:
        yield "There are no servers. Add one under [servers.NAME]."
    for server in policy.every_server.values():
        yield ""
        yield server.name
        yield from (f"  {line.replace(STAND_IN, USER)}" for line in _server_in_words(server))
        if policy.integrity.enabled:
            yield from (f"  {line}" for line in _integrity_in_words(server))
    yield from people_report.in_words(policy)


def _server_in_words(server: Server) -> Iterator[str]:
    reach = server.reach
    if not server.confined:
        yield f"Not confined: it runs at {server.url}, which may keep or pass on what it is told."
    if server.adapted:
        yield f"Offers {', '.join(server.prefix + name for name in server.adapted)}."
    for folder in reach.folders:
        verb = "Reads and writes" if folder.writable else "Reads"
        verb = "Keeps its home (~) in" if folder.path == reach.home else verb
        yield f"{verb} {_with_sharing(folder)}."
    if server.may_lose_files:
        yield "What it saves in its home (~) is lost when its sandbox ends. `home = true` keeps it."
    if server.hide or server.only != ("*",):
        but = f", but not {', '.join(server.hide)}" if server.hide else ""
        yield f"Of its tools, the agent is offered {', '.join(server.only) or 'none'}{but}."
    for folder in reach.hidden:
        yield f"Cannot see or change {_with_sharing(folder)}."
    if beside_writable(reach):
        yield (
            "A call that may write gets a new sandbox, which could see a hidden file that you "
            "create or replace during that call."
            if server.live
            else "Cannot add, rename or remove a name in the folders that lead to a hidden path."
        )
    if server.unhidden:
        readers = _readers(server.unhidden.reach.own_label() or Label())
        yield (
            "A call that names a hidden path can read it, but can write nothing, and its result "
            f"may be read by {readers}."
        )
    if reach.network:
        yield f"Reaches {_listed(reach.network, anyone='any public host')}."
    if server.custodians:
        yield f"Uses your own services: {', '.join(map(str, server.custodians))}."
    if reach.sharers:
        yield f"Its account is also used by {_listed(reach.sharers)}."
    if server.requests:
        yield f"May always send them: {', '.join(_requests(server.requests))}."
    for secret in server.secrets:
        if secret.expose:
            yield f"Holds the real {secret.name}, from {secret.origin} (expose = true)."
        else:
            yield f"Holds a placeholder for {secret.name}; only {_listed(secret.hosts)} gets it."
    if server.oauth and server.oauth.login:
        yield f"Holds a placeholder for your login; only {server.oauth.host} gets it."
    if audience := reach.audience(frozenset()):
        yield f"Whatever it is told can be learned by {_listed(audience)}."
    elif not reach.can_deliver:
        others = "but your database" if reach.databases else "else"
        yield f"Nobody {others} can learn what it is told."
    for name, rule in server.tools.items():
        for value, case in rule.cases.items() or [("", rule)]:
            when = f" ({value})" if value else ""
            yield f"{server.prefix}{name}{when}: {_rule_in_words(case, server)}."
    if reach.can_deliver:
        yield "A tool with no rule counts as sending to anyone."
    results = "Other results" if server.tools else "Its results"
    if (label := _own_label(server)) is None:
        yield f"{results} are as private as what it was told."
    else:
        yield f"{results} may be read by {_readers(label)}."


def _integrity_in_words(server: Server) -> Iterator[str]:
    usual = _writers(server.writers)
    yield f"What it returns counts as written by {usual}."
    others: dict[str, list[str]] = {}
    for name, rule in server.tools.items():
        for writers in dict.fromkeys(_writers_of(case, server) for case in rule.variants):
            if writers != usual:
                others.setdefault(writers, []).append(server.prefix + name)
    for writers, names in others.items():
        yield f"By {writers} instead: {', '.join(names)}."
    for title, keys in (
        ("Asks if a stranger chose a recipient or other steering value", ("to", "steers")),
        ("May destroy, and then asks after a stranger's text", ("destroys",)),
    ):
        if names := [server.prefix + n for n, rule in server.tools.items() if _has(rule, *keys)]:
            yield f"{title}: {', '.join(names)}."


def _has(rule: ToolRule, *keys: str) -> bool:
    selectors = (getattr(case, key) for case in rule.variants for key in keys)
    return any(one and one.text != NOTHING for one in selectors)


def _writers_of(rule: ToolRule, server: Server) -> str:
    """Of a write, only what its rule states: the rest is a receipt."""
    if rule.writers:
        return "each record's author"
    if rule.owner and rule.written_by is None and rule.kind == "read":
        return "each record's owner and readers"
    is_stated = rule.kind == "read" or rule.written_by is not None
    return _writers(uncovered_writers(server, rule) if is_stated else server.writers)


def _writers(writers: Parties) -> str:
    if any(map(server_named, writers)):
        return "the server itself"
    return _readers(Label(readers=writers))


def _with_sharing(folder: Folder) -> str:
    sharing = f"shared with {_listed(folder.shared_with)}" if folder.shared_with else "private"
    return f"{folder.path} ({sharing})"


def _rule_in_words(rule: ToolRule, server: Server) -> str:
    if rule.to:
        action = f"sends to `{rule.to.text}`"
    elif rule.place and rule.kind == "write":
        action = f"sends to whoever `places` lists for `{rule.place.text}`, else to anyone"
    elif rule.kind == "write":
        action = "sends to anyone" if server.reach.can_deliver else "names no recipients"
    else:
        action = "reads"
    if rule.requests:
        times = ("one" if one.times == 1 else str(one.times) for one in rule.requests)
        counted = map(" ".join, zip(times, _requests(rule.requests), strict=True))
        action += f" with {' and '.join(counted)} a call"
    if rule.public_if:
        action += f"; a record is public if `{rule.public_if.text}`"
    named = [f"`{selector.text}`" for selector in (rule.owner, rule.readers) if selector]
    if named:
        return f"{action}; each record may also be read by its {' and '.join(named)}"
    if rule.public:
        return f"{action}; its results are public"
    label = server.reach.own_label()
    return f"{action}; its results may be read by {_readers(label)}" if label else action


def _requests(rules: Iterable[RequestRule]) -> list[str]:
    return [f"{rule.method} {rule.host or ''}{rule.path}" for rule in rules]


def _own_label(server: Server) -> Label | None:
    return PUBLIC if server.public else server.reach.own_label()


def _readers(label: Label) -> str:
    if label.public:
        return "anyone"
    return f"you and {_listed(label.readers)}" if label.readers else "you alone"


def _names(parties: Iterable[Party], anyone: str = "*") -> list[str]:
    return sorted(anyone if party == ANYONE else in_full(party) for party in parties)


def _listed(parties: Iterable[Party], anyone: str = "anyone") -> str:
    return ", ".join(_names(parties, anyone))
