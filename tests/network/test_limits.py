"""The rates, apart from any broker."""

import asyncio
from contextlib import ExitStack, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowseal import SessionRevoked
from flowseal.broker.network import limits
from flowseal.broker.network.limits import OpenRequests, Rates, SignIns
from flowseal.messages.errors import TooMany


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(1, 10), st.lists(st.floats(0, 30), max_size=40))
def test_a_rate_allows_a_minutes_worth_at_once_and_says_how_long_to_wait(most, gaps):
    rates, now, taken = Rates(), 0, []
    for gap in gaps:
        now += gap
        if wait := rates.take("a", most, now):
            assert len(taken) >= most
            now += wait + 1e-6
            assert rates.take("a", most, now) == 0
        taken.append(now)
        for count, since in enumerate(reversed(taken), 1):
            assert count <= most + (now - since) * most / 60 + 1e-6
    assert rates.take("b", most, now) == 0


def test_open_requests_are_counted_for_each_person():
    requests = OpenRequests()
    with ExitStack() as held:
        for _ in range(limits.MAX_OPEN):
            held.enter_context(requests.one_more("a"))
        with pytest.raises(TooMany):
            held.enter_context(requests.one_more("a"))
        held.enter_context(requests.one_more("b"))
    assert "a" not in requests


async def test_failed_sign_ins_hold_up_new_credentials_and_no_known_one(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SIGNING_IN", 1)
    sign_ins, checked, timers = SignIns(), [], []

    async def sign_in(credential):
        with suppress(SessionRevoked):
            async with sign_ins.attempt(credential):
                checked.append(credential)
                if credential == "bad":
                    raise SessionRevoked

    await sign_in("known")
    await asyncio.sleep(0.01)
    with monkeypatch.context() as patch:
        patch.setattr(asyncio.get_running_loop(), "call_later", lambda *call: timers.append(call))
        for _ in range(limits.FAILURES_A_SECOND):
            await sign_in("bad")
    waiting = asyncio.create_task(sign_in("new"))
    await asyncio.sleep(0)
    with pytest.raises(TooMany):
        await sign_in("another")
    await sign_in("known")
    assert checked[-2:] == ["bad", "known"]
    seconds, release = timers[0]
    release()
    await waiting
    assert (seconds, checked[-1]) == (1, "new")
