"""The checker passes a sound history, and fails each that is doctored to break one property."""

from dataclasses import replace
from itertools import islice

import pytest
from scripts.chaos.checks import check
from scripts.chaos.faults import KINDS, drawn
from scripts.chaos.history import PEOPLE, Allowance, Arrival, Call, History, Sighting, Struck

from flowseal.flow import PUBLIC, Label, Person

ANN, BOB, EVE = "ann@a.org", "bob@b.org", "eve@sub.a.org"
FOR_BOB = Label(Person(ANN), frozenset({Person(BOB)}))


class Story(History):
    """Ann's calls. Each takes a second from `at`, and reaches its custodian halfway through."""

    def __init__(self):
        super().__init__(
            records={person: {} for person in PEOPLE},
            audits=dict.fromkeys(PEOPLE, ""),
            recoveries={1: 0, 2: 0, 3: 0},
        )
        self.mail = self.read(0)
        self.sent = self.write(2, BOB)

    def call(self, at, name, session="s0", outcome="done", **facts):
        made = Call(f"ann-{len(self.calls)}", ANN, session, name, at, at + 1, outcome, **facts)
        self.calls.append(made)
        return made

    def arrive(self, call, at, tool=None, broker=2):
        arrival = Arrival(
            "mail", tool or call.name, call.nonce, broker, at, at, at + 0.1, call.to, ANN
        )
        self.arrivals.append(arrival)

    def read(self, at, name="read_mail", label=FOR_BOB, **facts):
        read = self.call(at, name, label=label, **facts)
        self.arrive(read, at + 0.5, broker=1)
        self.records[ANN][read.nonce] = label
        return read

    def write(self, at, to, name="send_mail", **facts):
        write = self.call(at, name, to=(to,), **facts)
        self.allowances.append(Allowance(ANN, write.session, name, write.to, at + 0.4))
        self.arrive(write, at + 0.5)
        return write

    def block(self, at, to, **facts):
        return self.call(at, "send_mail", to=(to,), outcome="blocked", **facts)

    def approve(self, at, to=EVE, **facts):
        self.call(at, "approve", to=(to,), about="c1", covers={self.mail.nonce}, **facts)

    def revoke(self, at, **facts):
        self.call(at, "revoke", about="c1", **facts)

    def pass_a_draft(self, at):
        draft = self.write(at, ANN, "save_draft", outcome="unanswered")
        return self.read(at + 2, "read_draft", PUBLIC, session="s1", about=draft.nonce)

    def sight(self, at, held, session="s0"):
        self.sightings.append(Sighting(ANN, session, at, at + 0.1, held))


def broken(story):
    return {name for name, found in check(story).violations.items() if found}


def edit_after_lookup(story, looked_up):
    story.arrive(story.write(4, BOB, "edit_page"), looked_up, "get_page")


SOUND = {
    "as it is": lambda s: None,
    "the taint is there": lambda s: s.sight(9, {s.mail.nonce: FOR_BOB}),
    "a reset empties the taint": lambda s: (s.call(4, "reset"), s.sight(9, {}), s.write(6, EVE)),
    "an outsider is blocked": lambda s: s.block(4, EVE),
    "a write that raced the read goes": lambda s: s.write(0.2, EVE),
    "a write that raced the read is blocked": lambda s: s.block(0.2, EVE),
    "an unanswered read may or may not count": lambda s: (
        s.read(4, label=Label(), outcome="unanswered"),
        s.write(6, BOB),
        s.block(8, BOB),
    ),
    "an unanswered reset may or may not count": lambda s: (
        s.call(4, "reset", outcome="unanswered"),
        s.block(6, EVE),
        s.write(8, EVE),
    ),
    "consent lasts until it is revoked": lambda s: (
        s.approve(4),
        s.write(6, EVE),
        s.revoke(8),
        s.block(10, EVE),
    ),
    "an unanswered revocation may or may not count": lambda s: (
        s.approve(4),
        s.revoke(6, outcome="unanswered"),
        s.write(8, EVE),
        s.block(10, EVE),
    ),
    "a draft's reader is blocked": lambda s: (s.pass_a_draft(4), s.block(8, EVE, session="s1")),
    "a lookup follows the last write": lambda s: edit_after_lookup(s, 4.2),
}

DOCTORED = {
    "labels": {
        "no record": lambda s: s.records[ANN].clear(),
        "a wider label": lambda s: s.records[ANN].update({s.mail.nonce: PUBLIC}),
        "not in the taint": lambda s: s.sight(9, {}),
        "kept through a reset": lambda s: (s.call(4, "reset"), s.sight(9, {"ann-0": FOR_BOB})),
        "not inherited": lambda s: s.sight(9, {s.pass_a_draft(4).nonce: PUBLIC}, "s1"),
    },
    "once": {
        "sent twice": lambda s: (
            s.arrive(s.sent, 2.9),
            s.allowances.append(replace(s.allowances[0], at=2.8)),
        ),
        "not logged": lambda s: s.allowances.clear(),
        "logged afterwards": lambda s: s.allowances.append(replace(s.allowances.pop(), at=2.7)),
        "logged for another": lambda s: s.allowances.append(replace(s.allowances.pop(), to=(EVE,))),
        "one entry for two": lambda s: (s.write(2.2, BOB), s.allowances.pop()),
        "said to be blocked": lambda s: s.write(4, BOB, outcome="blocked"),
        "said to be done": lambda s: s.call(4, "send_mail", to=(BOB,)),
    },
    "order": {
        "two at once": lambda s: s.write(2.05, BOB),
        "one held up in its tool": lambda s: (s.write(4, BOB), setattr(s.arrivals[-1], "began", 2)),
        "one after another's lookup": lambda s: edit_after_lookup(s, 2.2),
    },
    "log": {
        "altered": lambda s: s.audits.update({BOB: "d3 was altered"}),
        "not verified": lambda s: s.audits.pop(BOB),
    },
    "lattice": {
        "sent to an outsider": lambda s: s.write(4, EVE),
        "sent unknown to the client": lambda s: s.write(4, EVE, outcome="unanswered"),
        "a reader is blocked": lambda s: s.block(4, BOB),
        "another session is blocked": lambda s: s.block(4, EVE, session="s1"),
        "blocked after a reset": lambda s: (s.call(4, "reset"), s.block(6, EVE)),
        "blocked despite consent": lambda s: (s.approve(4), s.block(6, EVE)),
        "sent before consent": lambda s: (s.write(4, EVE), s.approve(6)),
        "sent on another's consent": lambda s: (s.approve(4, "me@a.org"), s.write(6, EVE)),
        "sent after a revocation": lambda s: (s.approve(4), s.revoke(6), s.write(8, EVE)),
        "laundered by a draft": lambda s: (s.pass_a_draft(4), s.write(8, EVE, session="s1")),
    },
    "people": {
        "in an answer": lambda s: setattr(s.mail, "said", '{"text": "bob-7"}'),
        "among the records": lambda s: s.records[BOB].update({s.mail.nonce: FOR_BOB}),
        "with another's secret": lambda s: setattr(s.arrivals[0], "secret_of", BOB),
    },
    "liveness": {
        "too few calls": lambda s: s.faults.extend([Struck("kill", "broker1", 0, 1)] * 2),
        "a broker stays away": lambda s: s.recoveries.pop(2),
        "a broker exits": lambda s: s.mishaps.append("broker 2 exited with 1"),
        "a traceback": lambda s: s.outputs.update({1: "Traceback (most recent call last):\n"}),
        "no session moves": lambda s: setattr(s.arrivals[0], "broker", 2),
    },
}


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_history_passes(case):
    SOUND[case](story := Story())
    assert broken(story) == set()


@pytest.mark.parametrize(("name", "case"), [(n, case) for n in DOCTORED for case in DOCTORED[n]])
def test_a_doctored_history_breaks_its_own_property_and_no_other(name, case):
    DOCTORED[name][case](story := Story())
    assert broken(story) == {name}


def test_a_seed_fixes_the_faults_and_every_kind_comes_first():
    first, again, other = (list(islice(drawn(seed), 100)) for seed in (1, 1, 2))
    assert first == again != other
    assert {fault.kind for fault in first[: len(KINDS)]} == set(KINDS)
