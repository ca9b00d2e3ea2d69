"""Works out what one use of a client's own tool reads, changes and tells."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice, product
from urllib.parse import unquote

from flowseal.broker.hooks import disk
from flowseal.broker.hooks.pushes import less_branches, pushed
from flowseal.flow import ANYONE, Host, Parties, Party
from flowseal.flow.commands import RUNNERS, Effects, Output, Removal, effects_of
from flowseal.flow.commands.local import DELETED
from flowseal.flow.fetches import hearers_of
from flowseal.flow.hosts import literal_address
from flowseal.flow.integrity.steering import words_in
from flowseal.flow.people import suspects
from flowseal.flow.sources import places_in
from flowseal.flow.stores import lies_in, within
from flowseal.flow.values import leaves, strings
from flowseal.policy.addresses import is_public
from flowseal.policy.model import Policy
from flowseal.v1.agent_pb2 import HookEvent
from flowseal.wire.json import JsonObject, loads

EVERYONE: Parties = frozenset({ANYONE})

_LONGEST_REPEATED = 2000  # each line of the output is looked for in it
_WORD = re.compile(r"(?<![^\s=])(?P<name>[\w./@+-]{1,500})(?P<test>(?:::\w+)*)(?!\S)")
_MOST_WORDS = 200
_INNER_NAME = re.compile(r"^[^.]*$|\.(?:localhost|local|localdomain|internal|lan|home|corp|arpa)$")
_SIGNS_IN = re.compile(
    r"(?i)//[^/\s]*@|[?&][\w-]*(?:token|key|sig|signature|secret|password)="
    r"|(?:authorization|cookie|token|api-?key):|(?<!\S)-(?:[a-z]*[ubn]\b|-(?:user|cookie|netrc|oauth))"
)
_MOVED = re.compile(r"(?m)^[ \t]*\*\*\* Update File: (.*\S)\s+\*\*\* Move to:")  # in a patch
_FILE_URL = re.compile(r"(?i)\bfile:/+(?:localhost/)?([^\s?#]*)")


@dataclass(frozen=True, slots=True)
class Action:
    """Paths are real, unless they are `as_named`."""

    given: JsonObject  # all that the model chose
    folder: str
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    writes_as_named: tuple[str, ...] = ()
    network: Parties = frozenset()
    heard: tuple[str, ...] | None = None  # of a command, unless all that was given is
    tasks: Mapping[str, str] = field(default_factory=dict)  # what is heard of each, and its text
    # What an audience gets without its being spelled out: files, and values such as "$API_KEY".
    sends: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()
    echoes: tuple[str, ...] = ()  # like `reads`, but they go into none of its `writes`
    readers: Parties | None = None  # of its output, unless that comes from `shown` alone
    source: str = ""  # likewise
    repeats: str = ""  # a command that can print little but its own text
    operates_flowseal: bool = False
    authors: Parties = frozenset()  # of what it fetches
    effects: Effects = field(default_factory=Effects)  # for what it steers and destroys

    @property
    def told(self) -> JsonObject:
        return self.given if self.heard is None else {"command": "\n".join(self.heard)}

    @property
    def shown(self) -> tuple[str, ...]:
        return *self.reads, *self.echoes


def arguments_of(event: HookEvent) -> JsonObject:
    try:
        arguments = loads(event.arguments_json or "{}")
    except ValueError:
        arguments = event.arguments_json
    return arguments if isinstance(arguments, dict) else {"input": arguments}


def action_of(event: HookEvent, policy: Policy) -> Action:
    home, given = os.path.expanduser("~"), arguments_of(event)
    folder = os.path.join(home, (event.folder or event.origin.folder).partition("\0")[0])
    action = Action(given, folder := os.path.normpath(folder))
    match event.kind:
        case event.KIND_READ:
            reads = _real(event.paths or [folder], folder)
            return replace(action, given=_news(given, event.paths), reads=reads)
        case event.KIND_WRITE:
            named = disk.expanded(event.paths or places_in(given) or [folder], folder)
            moved = _real((old for text in strings(given) for old in _MOVED.findall(text)), folder)
            action = replace(action, given=_news(given, named), reads=moved)
            action = _writing(action, named, policy)
            deleted = [name for text in strings(given) for name in DELETED.findall(text)]
            deleted = named if "delete" in words_in(event.tool) else deleted
            removals = frozenset(Removal(os.path.join(folder, path)) for path in deleted)
            return replace(action, echoes=action.writes, effects=Effects(removals=removals))
        case event.KIND_FETCH:
            return _fetching(action, event.text or " ".join(places_in(given)), policy)
        case event.KIND_SEARCH:
            given = given or {"query": event.text}
            return replace(
                action, given=given, network=EVERYONE, readers=EVERYONE, authors=EVERYONE
            )
        case event.KIND_SHELL:
            return _running(Action({"command": event.text}, folder), event.text, home, policy)
    # Hiding a recipient in an unknown tool must not turn an untrusted one into a mere stranger.
    urls = islice((text for text in strings(given) if text.lstrip().startswith("http")), 100)
    hearers: set[Party] = {*suspects(given), *(host for url in urls for host in hearers_of(url))}
    places = (one.removeprefix("file://") for one in places_in(given))
    return replace(
        action,
        reads=_real([*event.paths, *(one for one in places if one[:1] in ("/", "~"))], folder),
        network=EVERYONE.union(filter(policy.trust.distrusts, hearers)),
        readers=frozenset(),
        authors=EVERYONE,
    )


def _real(paths: Iterable[str], folder: str) -> tuple[str, ...]:
    return tuple(disk.real(disk.expanded(paths, folder)))


def _news(given: JsonObject, paths: Iterable[str]) -> JsonObject:
    """The texts among the arguments, less the names of files and folders that exist."""
    news = {p: p.removeprefix(disk.existing_part(p)) for p in paths if p.startswith("/")}
    values = (leaf for _, leaf in leaves(given) if not isinstance(leaf, bool | None))
    texts = [*(news.pop(v, v) if isinstance(v, str) else v for v in values), *news.values()]
    return {"text": kept} if (kept := [text for text in texts if text != ""]) else {}


def _writing(
    action: Action, named: list[str], policy: Policy, unseen: Iterable[str] = ()
) -> Action:
    """What it reads may land in a folder that it writes, and so be sent to whoever shares that."""
    copies = islice(product(filter(os.path.isdir, named), action.reads), disk.MOST_NAMES)
    named = [*named, *(os.path.join(folder, os.path.basename(file)) for folder, file in copies)]
    writes = tuple(disk.real(named))
    action = replace(action, writes=writes, writes_as_named=tuple(map(os.path.normpath, named)))
    if any(disk.sharers(path, policy.shared) for path in writes):
        sends = *action.sends, *filter(os.path.exists, action.reads)
        return replace(action, heard=None, tasks={}, sends=sends, unseen=(*action.unseen, *unseen))
    return action


def _fetching(action: Action, urls: str, policy: Policy) -> Action:
    if not any(urls in text for text in strings(action.given)):
        action = replace(action, given={**action.given, "fetched url": urls})
    files = _real((f"/{unquote(path)}" for path in _FILE_URL.findall(urls)), action.folder)
    hosts = hearers_of(urls)
    readers = frozenset() if files else _readers_of_answer(hosts, urls, policy)
    return replace(action, reads=files, network=hosts, readers=readers, source=urls, authors=hosts)


def _readers_of_answer(hosts: Parties, request: str, policy: Policy) -> Parties:
    """Anyone, if a stranger would get the same answer. Otherwise its one host."""

    def is_open(host: Party) -> bool:
        if not isinstance(host, Host) or policy.trust.reads_everything(host):
            return False
        address = literal_address(host.name)
        is_outside = is_public(address) if address else not _INNER_NAME.search(host.name)
        return is_outside and host.port in (80, 443)

    if hosts and all(map(is_open, hosts)) and not _SIGNS_IN.search(request):
        return EVERYONE
    return hosts if len(hosts) == 1 and isinstance(min(hosts, key=str), Host) else frozenset()


def _running(action: Action, command: str, home: str, policy: Policy) -> Action:
    effects = effects_of(command, action.folder, home, disk.repository(action.folder))
    reads, sends, copies = (
        _real(paths, action.folder) for paths in (effects.reads, effects.sends, effects.copies)
    )
    network, written = effects.audience, disk.expanded(effects.writes, action.folder)
    # A word of an unknown program may be no file. What a known one sends may be made just before.
    made, real_folder = disk.real(written), os.path.realpath(action.folder)
    sends = tuple(
        path
        for path in sends
        if os.path.exists(path) or not (ANYONE in network or within(path, made))
    )
    for audience, paths in (pushed(push, policy) for push in effects.pushes):
        network, sends = network | audience, (*sends, *paths)
    # `pytest tests/test_pay.py` may reach anyone, but has no more to say than `pytest` has.
    opened = {path for path in reads if ANYONE in network and os.path.exists(path)}
    opened = {path for path in opened if lies_in(path, real_folder) and not within(path, sends)}
    observed = {
        text: _less_names(less_branches(text, real_folder), opened, real_folder).strip()
        for text in effects.observed
    }
    is_plain = effects.output is Output.FILES
    readers: Parties | None = None if is_plain and reads else frozenset()
    if effects.output is Output.HOSTS and not (sends or effects.unseen):
        readers = _readers_of_answer(network, command, policy)
    action = replace(
        action,
        reads=copies,
        echoes=tuple(sorted({*reads, *sends}.difference(copies))),
        network=network,
        heard=tuple(observed.values()) if network else None,
        tasks={observed[text]: text for text in sorted(effects.tasks)},
        sends=sends,
        unseen=effects.unseen,
        readers=readers,
        source=command,
        repeats=command[:_LONGEST_REPEATED] if is_plain and not reads else "",
        operates_flowseal=effects.operates_flowseal,
        authors=effects.authors,
        effects=effects,
    )
    return _writing(action, written, policy, effects.copies_unseen)


def _less_names(text: str, files: Collection[str], folder: str) -> str:
    """Without the words that name the tool, one of the files, or a test or module on disk."""

    def unless_a_name(word: re.Match[str]) -> str:
        name, is_test = word["name"], bool(word["test"])
        tail = "/" + os.path.normpath(name).lstrip("/")  # the command may have changed its folder
        code = os.path.join(folder, name if is_test else f"{name.replace('.', '/')}.py")
        is_module = not word.start() or text.startswith("unittest ")
        is_code = (is_test or is_module) and os.path.isfile(code)
        is_code |= not word.start() and name in RUNNERS
        return "…" if is_code or any(path.endswith(tail) for path in files) else word[0]

    return _WORD.sub(unless_a_name, text, _MOST_WORDS)
