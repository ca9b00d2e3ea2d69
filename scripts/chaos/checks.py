"""The properties. Each yields its violations, and counts the cases that it had to judge."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from scripts import naive_model
from scripts.chaos.history import NONCE, PEOPLE, READS, WRITES, Arrival, Call, History, is_of
from scripts.chaos.knowledge import Knowledge, Taint

from flowseal.flow import ANYONE, Label, Party, Person, Release, Trust

BROKERS = 3
CALLS_A_FAULT = 2  # the least that must succeed, on average


@dataclass(frozen=True)
class Verdict:
    violations: dict[str, list[str]]  # by property
    judged: Counter[str]


def check(history: History) -> Verdict:
    checker = _Checker(history)
    properties = {
        "labels": checker.labels,
        "once": checker.once,
        "order": checker.order,
        "log": checker.log,
        "lattice": checker.lattice,
        "people": checker.people,
        "liveness": checker.liveness,
    }
    return Verdict({name: list(one()) for name, one in properties.items()}, checker.judged)


class _Checker:
    def __init__(self, history: History) -> None:
        self._history, self._known = history, Knowledge(history)
        self._writes = [one for one in history.arrivals if one.tool in WRITES]
        self.judged = Counter[str]()

    def labels(self) -> Iterator[str]:
        """Each result received has its record, rightly labelled, in the session's taint."""
        history, seen = self._history, set()
        for call in history.calls:
            if call.name in READS and call.outcome == "done":
                self.judged["results found with their labels"] += 1
                if (stored := history.records[call.person].get(call.record)) != call.label:
                    yield f"{call} gave a result whose record has the label {stored}"
        for one in history.sightings:
            place, span = (one.person, one.session), (one.start, one.end)
            for record, label in self._known.certain(place, *span).items():
                seen.add((place, record))
                if one.held.get(record) != label:
                    yield f"{one.session} of {one.person} was given {record}, and lacks its label"
            possible = self._known.possible(place, *span)
            for record, label in one.held.items():
                if record not in possible and not label.public:
                    yield f"{one.session} of {one.person} holds {record}, which it cannot have read"
        own = {(call.place, call.record) for call in history.calls}
        self.judged["results found in their session's taint"] = len(seen & own)
        self.judged["records found inherited through a draft"] = len(seen - own)

    def once(self) -> Iterator[str]:
        """No write arrives twice, or without an `allow`. Its client is not told the opposite."""
        times = Counter(one.nonce for one in self._writes)
        yield from (f"{nonce} arrived {n} times" for nonce, n in times.items() if n > 1)
        for call in self._history.calls:
            if call.name in WRITES and call.outcome == ("blocked" if times[call.nonce] else "done"):
                yield f"{call} was {call.outcome}, and arrived {times[call.nonce]} times"
        unused = defaultdict(list)
        for entry in sorted(self._history.allowances, key=lambda entry: entry.at):
            unused[entry.person, entry.session, entry.tool, frozenset(entry.to)].append(entry.at)
        # The log has no nonce. Taking the earliest that fits, by arrival, finds a match if any is.
        for one in sorted(self._writes, key=lambda one: one.start):
            call = self._known.calls[one.nonce]
            self.judged["writes that arrived"] += 1
            self.judged["writes that arrived unknown to their client"] += call.outcome != "done"
            entries = unused[call.person, call.session, one.tool, frozenset(one.to)]
            if fitting := [at for at in entries if call.start <= at <= one.start]:
                entries.remove(fitting[0])
            else:
                yield f"{call} arrived with no `allow` of its own in the log"

    def order(self) -> Iterator[str]:
        """A write that arrived had its custodian to itself, from its lookup to its end.

        With no lookup, that is from when its tool had the call. A lookup alone is only a read.
        """
        lookups = {a.nonce: a.began for a in self._history.arrivals if a.tool == "get_page"}
        latest: dict[str, Arrival] = {}
        for one in sorted(self._writes, key=lambda one: lookups.get(one.nonce, one.began)):
            before = latest.setdefault(one.custodian, one)
            self.judged["writes that followed another broker's"] += before.broker != one.broker
            if before is not one and lookups.get(one.nonce, one.began) < before.end:
                yield (
                    f"at {one.custodian}, {one.nonce} by broker {one.broker} began before "
                    f"{before.nonce} by broker {before.broker} had ended"
                )
            latest[one.custodian] = max(before, one, key=lambda write: write.end)

    def log(self) -> Iterator[str]:
        for person in PEOPLE:
            if why := self._history.audits.get(person, "it was not run"):
                yield f"`flowseal audit verify` failed for {person}: {why}"

    def lattice(self) -> Iterator[str]:
        """Delivered only if the naive model may allow it, and blocked only if it may forbid it."""
        known = self._known
        for call in self._history.calls:
            if call.name in WRITES and call.nonce in known.arrived:
                taint = known.certain(call.place, *known.span(call))
                if withheld := self._withheld(call, taint, known.possible_consent):
                    yield f"{call} was delivered, though the model withholds {withheld}"
                needs_consent = self._withheld(call, taint, lambda *_: set())
                self.judged["deliveries that needed consent"] += bool(needs_consent)
            elif call.outcome == "blocked":
                taint = known.possible(call.place, *known.span(call))
                if not self._withheld(call, taint, known.certain_consent):
                    yield f"{call} was blocked, though the model allows it"
                taint = known.certain(call.place, *known.span(call))
                is_forced = self._withheld(call, taint, known.possible_consent)
                self.judged["blocks"] += 1
                self.judged["blocks that the model requires"] += bool(is_forced)

    def _withheld(
        self, call: Call, taint: Taint, consent: Callable[[str, str, float, float], set[str]]
    ) -> list[str]:
        """Each record that the model keeps from a member of the audience, with that member."""
        records, span = list(taint), self._known.span(call)
        by_label: defaultdict[Label, list[int]] = defaultdict(list)
        for number, record in enumerate(records):
            by_label[taint[record]].append(number)
        grants: dict[Party, frozenset[int]] = {}
        for to in call.to:
            granted = consent(call.person, to, *span)
            numbers = frozenset(n for n, record in enumerate(records) if record in granted)
            grants[ANYONE if to == "*" else Person(to)] = numbers
        release = Release(frozenset(grants), by_label, grants=grants)
        pairs = naive_model.withheld_pairs(release, Trust(frozenset({Person(call.person)})))
        return sorted(f"{records[number]} from {member}" for member, number in pairs)

    def people(self) -> Iterator[str]:
        """Nothing of one person is in another's answers or records, or goes with their secret."""
        history = self._history
        for call in history.calls:
            yield from _strays(call.person, [call.said], f"the answer to {call}")
        for person, records in history.records.items():
            yield from _strays(person, records, f"the records of {person}")
        for one in history.arrivals:
            if not is_of(one.secret_of, one.nonce):
                yield f"{one.nonce} arrived with the secret of {one.secret_of}"

    def liveness(self) -> Iterator[str]:
        history = self._history
        yield from history.mishaps
        done = sum(call.outcome == "done" for call in history.calls)
        if done < max(1, CALLS_A_FAULT * len(history.faults)):
            yield f"only {done} calls succeeded among {len(history.faults)} faults"
        for broker in range(1, BROKERS + 1):
            if broker not in history.recoveries:
                yield f"broker {broker} did not serve everybody again after the last fault"
        for broker, output in history.outputs.items():
            if count := output.count("Traceback (most recent call last)"):
                first = output[output.index("Traceback (most recent call last)") :][:3000]
                yield f"broker {broker} printed {count} tracebacks. The first:\n{first}"
        served = defaultdict(list)
        for nonce, broker in {one.nonce: one.broker for one in history.arrivals}.items():
            if (call := self._known.calls[nonce]).outcome == "done":
                served[call.place].append((call, broker))
        for calls in served.values():
            apart = [(one, other) for one, a in calls for other, b in calls if a != b]
            self.judged["sessions that moved"] += bool(apart)
            self.judged["sessions used at two brokers at once"] += any(
                one.start <= other.start < one.end for one, other in apart
            )
        if not self.judged["sessions that moved"]:
            yield "no session moved from one broker to another"


def _strays(person: str, texts: Iterable[str], where: str) -> Iterator[str]:
    for text in texts:
        for nonce in NONCE.findall(text):
            if not is_of(person, nonce):
                yield f"{nonce} is in {where}"
