"""Gathers what a command's programs read, write and send, and follows data through its files."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import filterfalse

from flowseal.flow.commands import programs
from flowseal.flow.commands.addresses import addresses_in, host_at
from flowseal.flow.commands.effects import Effects, Loss, Output, Push, Removal
from flowseal.flow.commands.syntax import Unreadable
from flowseal.flow.commands.words import HOLE, NOTHING, Value, joined, made_from, unseen
from flowseal.flow.parties import ANYONE, Party

MAX_STEPS = 400_000
MAX_PATH = 4096
MAX_DOUBTED_WORDS = 2_000
UNTOLD = "a place that is only known when the command runs"

_DEVICE = re.compile(r"/dev/(null|zero|u?random|tty|std(in|out|err)|fd/.*|(tcp|udp)/.*)", re.S)
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]*)/(.*)", re.S)
# A build or a test run may write its report anywhere by itself, so a redirection adds nothing.
_REPORT = re.compile(r"the output of (?!(env|envsubst|printenv|set|history)$)")
_BRACES = re.compile(r"\{([^{},]*+,[^{}]*+)\}")


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Trace:
    def __init__(self, project: str, home: str, repository: str) -> None:
        self.project, self.home, self.repository = project, home, repository
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self.audience: set[Party] = set()
        self.pushes: set[Push] = set()
        self.sent: list[Value] = []
        self.tasks: list[Value] = []  # those of `sent` that only start a program
        # What this command has put into each file, and into commits.
        self.written: dict[str, Value] = {}
        self.committed: list[Value] = []
        self.staged: frozenset[str] = frozenset()
        self.outputs: set[Output] = set()
        self.operates_flowseal = False
        # Whether it sets a proxy or a remote, so that a host's name no longer says who hears.
        self.rerouted = False
        self.steps = 0
        # Flow rule 11, as in `Effects`.
        self.authors: set[Party] = set()
        self.links: list[str] = []
        self.downloads: set[str] = set()
        self.destinations: list[str] = []
        self.recipients: list[str] = []
        self.remotes: list[str] = []
        self.programs: set[str] = set()
        self.removals: set[Removal] = set()
        self.losses: list[Loss] = []
        self.moves: set[tuple[str, str]] = set()
        self.folders: set[str] = set()
        self.scratch: set[Value] = set()  # what mktemp has printed

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise Unreadable

    def hidden(self, what: str) -> Value:
        self.outputs.add(Output.UNKNOWN)
        return unseen(what)

    def paths(self, name: str, folders: Iterable[str]) -> frozenset[str]:
        if not name or len(name) > MAX_PATH or "\n" in name:
            return frozenset()
        names, found = [name], set[str]()
        while names:
            name = names.pop()
            self.spend(10 + len(name) // 16)
            if braces := _BRACES.search(name):
                before, after = name[: braces.start()], name[braces.end() :]
                names += (before + choice + after for choice in braces[1].split(","))
            found.update(self._absolute(name, folder) for folder in folders)
        self.spend(5 * len(found))
        return frozenset(found)

    def _absolute(self, name: str, folder: str) -> str:
        if name.startswith("~"):
            user, slash, rest = name[1:].partition("/")
            name = (f"{self.home}/../{user}" if user else self.home) + slash + rest
        return "/" + posixpath.normpath(posixpath.join(folder, name)).lstrip("/")

    def look(self, names: Iterable[Value], folders: frozenset[str]) -> Value:
        found = [*names]
        paths = {p for name in found for p in self.paths(name.text, folders)}
        known = frozenset(path for path in paths if HOLE not in path)
        self.reads |= known
        if known != paths and not all(name.listed for name in found if HOLE in name.text):
            found.append(self.hidden("a path that is only known when it runs"))
        return made_from(Value(listed=known), *found)

    def read(self, names: Iterable[Value], folders: frozenset[str]) -> Value:
        """The contents of these files, one after another."""
        contents: list[Value] = []
        for name in names:
            is_plain = not (name.files or name.unseen)
            if name.listed and is_plain:
                contents += map(self._content, name.listed)
                continue
            for path in self.paths(name.text, folders):
                if HOLE not in path or (is_plain and path in self.written):
                    contents.append(self._content(path))
                else:
                    unknown = self.hidden("a file whose name is only known when it runs")
                    contents.append(made_from(unknown, name))
        self.spend(sum(content.size() for content in contents))
        return joined(contents)

    def _content(self, path: str) -> Value:
        self.spend(len(self.written))
        if socket := _SOCKET.fullmatch(path):
            self.send(Value(path), [host_at(socket[1], socket[2])])
            self.authors.add(host_at(socket[1], socket[2]))
        if re.match(r"/(proc|sys|dev)/", path) and not _DEVICE.fullmatch(path):
            return self.hidden(path)
        files = {path}
        # What gzip or gpg has made of a file is named after it.
        stem = re.sub(r"\.(gz|bz2|xz|zst|zip|gpg|asc)$", "", path)
        if stem in self.reads:
            files.add(stem)
        self.reads.add(path)
        others = [
            value
            for other, value in self.written.items()
            if other != path
            and (within(other, path) or within(path, other) or other == stem or _fits(other, path))
        ]
        own = self.written.get(path, Value(HOLE))
        whole = made_from(own, *others) if others else own
        return replace(whole, files=whole.files | _real(files))

    def write(self, names: Iterable[Value], folders: frozenset[str], content: Value) -> None:
        for name in names:
            self.writes |= name.listed
            for path in self.paths(name.text, folders) | name.listed:
                if socket := _SOCKET.fullmatch(path):
                    self.send(joined([Value(path), content], " "), [host_at(socket[1], socket[2])])
                    self.send(made_from(name), [])
                    self.destinations.append(socket[1])
                elif path != "/dev/null":
                    self.writes.add(path)
                    self.written[path] = joined([self.written.get(path, NOTHING), content])
                    self.spend(self.written[path].size())

    def send(self, value: Value, audience: Iterable[Party]) -> None:
        self.spend(value.size())
        self.sent.append(value)
        self.audience.update(audience)

    def steer(self, places: Iterable[Value]) -> None:
        self.destinations += (place.text for place in places)

    def execute(self, code: Value) -> None:
        """Whoever chooses the link that code comes from chooses what is done."""
        self.destinations += sorted(code.links)

    def remove(self, names: Iterable[Value], folders: frozenset[str]) -> None:
        for name in names:
            is_listed = name.listed and name.text == HOLE and not (name.files or name.unseen)
            if is_listed:
                self.removals.update(Removal(path, name.only) for path in name.listed)
            elif not self._is_scratch(name):
                self.removals.update(map(Removal, self.paths(name.text, folders)))

    def move(self, names: Iterable[Value], place: Value, folders: frozenset[str]) -> None:
        """What goes to a place that cannot be told may never be found again."""
        for name in names:
            olds = name.listed or self.paths(name.text, folders)
            for new in self.paths(place.text, folders):
                self.spend(len(olds))
                if _real([new]):
                    self.moves.update((old, new) for old in _real(olds))
                else:
                    self.remove([name], folders)

    def _is_scratch(self, name: Value) -> bool:
        is_below = re.fullmatch("\0(?:/[^\0]*)?", name.text) and ".." not in name.text
        return bool(is_below) and replace(name, text=HOLE) in self.scratch

    def start_task(self, words: Value) -> None:
        self.send(words, [ANYONE])
        self.tasks.append(words)

    def doubt(self, value: Value, folders: frozenset[str]) -> Value:
        """What is not understood can reach anyone, with every word that could be a file."""
        text = "\n".join([value.text, *value.said])
        bare = re.sub(r"""['"\\]""", "", text)
        words = {
            *re.findall(r"[\w.~/*?+-]+", f"{text} {bare}"),
            *re.findall(r"(?<!\S)-\w(\S+)", bare),
            *(piece for piece in re.split("['\"]", text) if "\n" not in piece),
        } - {""}
        unknown = set(re.findall(r"\$\{?[A-Za-z_]\w*|\b(?:printenv|env|ENVIRON)\b", text))
        if len(words) > MAX_DOUBTED_WORDS:
            unknown.add("the files of a command that is too long to follow")
        kept = [word for word in sorted(words) if len(word) <= MAX_PATH][:MAX_DOUBTED_WORDS]
        paths = _real(self._absolute(word, folder) for word in kept for folder in folders)
        self.reads |= paths
        self.writes |= paths
        self.operates_flowseal |= bool(re.search(r"(?<![\w.-])flowseal(?![\w/-])", bare))
        whole = joined([value, Value(files=paths, unseen=frozenset(unknown))])
        self.sent += [whole, *(self.written[path] for path in paths & self.written.keys())]
        self.audience.add(ANYONE)
        names = {posixpath.basename(word) for word in words}
        if not names.isdisjoint({*programs.CLIENTS, *programs.SENDERS, "push", "clone"}):
            self.authors.add(ANYONE)
            self.destinations += addresses_in(bare) or [HOLE]
        if not names.isdisjoint({*programs.REMOVING, "-delete"}):
            self.losses.append(Loss(HOLE))
        return made_from(whole, self.hidden("the output of a command that was not understood"))

    def effects(self) -> Effects:
        sent = joined([replace(value, text="") for value in self.sent])
        texts = [*(value.text for value in self.sent), *sorted(sent.said)]
        tasks = Counter(value.text for value in self.tasks if HOLE not in value.text)
        times = Counter(text.replace(HOLE, "") for text in texts)
        reads, sends = _real(self.reads), _real(sent.files | sent.listed)
        if self.rerouted and (self.audience or self.pushes):
            self.audience.add(ANYONE)
            sends |= {push.folder for push in self.pushes}
        outputs = self.outputs | ({Output.FILES} if reads or not self.outputs else set())
        stored = joined([replace(value, text="") for value in self.written.values()])
        untold = [Loss(HOLE)] * any(HOLE in one.path for one in self.removals)
        losses = (Loss(UNTOLD) if HOLE in one.name else one for one in self.losses + untold)
        return Effects(
            reads=reads,
            writes=_real(self.writes),
            copies=_real(stored.files),
            copies_unseen=tuple(sorted(filterfalse(_REPORT.match, stored.unseen))),
            audience=frozenset({ANYONE} if ANYONE in self.audience else self.audience),
            observed=tuple(dict.fromkeys(filter(None, (t.replace(HOLE, "") for t in texts)))),
            sends=sends,
            unseen=tuple(sorted(sent.unseen)),
            tasks=frozenset(text for text in tasks if tasks[text] == times[text]),
            pushes=frozenset(self.pushes),
            operates_flowseal=self.operates_flowseal,
            output=outputs.pop() if len(outputs) == 1 else Output.UNKNOWN,
            authors=frozenset({ANYONE} if self.rerouted and self.authors else self.authors),
            links=_told(self.links),
            downloads=_real(self.downloads),
            destinations=_told(self.destinations),
            recipients=_told(self.recipients),
            remotes=_told(self.remotes),
            programs=_real(self.programs),
            removals=frozenset(one for one in self.removals if HOLE not in one.path),
            losses=tuple(dict.fromkeys(losses)),
            moves=frozenset(self.moves),
            folders=_real(self.folders),
        )


def _told(places: Iterable[str]) -> tuple[str, ...]:
    """A link's host is what counts, if the rest of it cannot be told."""
    known = (re.sub("(?s)^(\\w+://[^/\0]+/[^\0]*)\0.*", r"\1", place) for place in places)
    return tuple(dict.fromkeys(UNTOLD if HOLE in place else place for place in known if place))


def _fits(path: str, pattern: str) -> bool:
    # Compiling is slow, and to take a long pattern for a match errs on the safe side.
    return bool(re.search(r"[*?[]", pattern)) and (len(pattern) > 256 or fnmatchcase(path, pattern))


def _real(paths: Iterable[str]) -> frozenset[str]:
    return frozenset(path for path in paths if HOLE not in path and not _DEVICE.fullmatch(path))
