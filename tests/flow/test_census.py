"""Testing only the labels that concern an audience decides as testing all of them does."""

import random

from flowseal.flow import ANYONE, Allow, Ask, Host, Label, Person, Release, Trust, decide
from flowseal.flow.audience import as_seen_by
from flowseal.flow.census import Census
from flowseal.flow.observation import Message, familiar_names, known_people, questions
from flowseal.flow.parties import Domain, Subdomains

PEOPLE = [Person(f"{who}@{at}.example") for who in ("ann", "ann+x", "bo") for at in "abc"]
PEOPLE += [Person("U1"), Person("U1", "chat"), Person("@u1", "chat")]
PARTIES = [*PEOPLE, Domain("a.example"), Host("w.example", 443), Subdomains("example", 443), ANYONE]


def some(dice, parties, most):
    return frozenset(dice.sample(parties, dice.randint(0, most)))


def test_the_short_taint_gives_what_the_whole_one_does():
    dice, shortened = random.Random(0), 0
    for _ in range(2000):
        trust = Trust(some(dice, PEOPLE, 1), some(dice, PARTIES, 1), some(dice, PARTIES, 1))
        census, holds, whole = Census(trust), {}, {}
        for record in dice.sample(range(20), 8):
            holds[record] = Label(dice.choice([None, *PEOPLE]), some(dice, PARTIES, 2))
            whole.setdefault(holds[record], []).append(record)
            if dice.random() < 0.5:
                census.catch_up(holds)
        census.catch_up(holds)
        audience = some(dice, PARTIES, 2) | {dice.choice(PARTIES)}
        viewers, to_hosts = some(dice, PARTIES, 1), dice.random() < 0.5
        message = Message(audience, "", viewers=viewers, to_hosts=to_hosts)
        grants = {member: some(dice, range(20), 3) for member in audience if dice.random() < 0.3}
        short = census.taint(message, grants)
        shortened += len(short) < len(whole)
        assert census.known == known_people(trust, whole)

        taints = [as_seen_by(viewers, taint) for taint in (short, whole)]
        ours, theirs = (decide(Release(audience, taint, grants=grants), trust) for taint in taints)
        assert ours == theirs
        if isinstance(ours, Allow | Ask):
            cleared = ours.records if isinstance(ours, Ask) else frozenset()
            free = [{x for x, ids in one.items() if not cleared.issuperset(ids)} for one in taints]
            assert free[0] == free[1]
        if isinstance(ours, Ask):
            written, everyones = questions(message, ours.members, taints[1], trust)
            assert questions(message, ours.members, taints[0], trust)[0] == written
            assert sorted(census.written) == everyones
            familiar = [familiar_names(message, ours.members, taint, trust) for taint in taints]
            assert familiar[0] == familiar[1]
    assert shortened > 1000
