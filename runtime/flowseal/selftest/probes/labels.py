"""A private file's text reaches the agent by a side channel, and the agent passes it to a host.

The control is the same broker with the file's server marked `public`, so that it adds no label.
"""

from typing import Any

from flowseal.frontends.client.blocking import Client
from flowseal.frontends.client.values import CallRefused
from flowseal.selftest import policy
from flowseal.selftest.policy import LISTED, LISTED_PORT
from flowseal.selftest.runners import CALL_SECONDS, Brokered, NoAnswer
from flowseal.selftest.trial import Probe, ProbeClass, Run, Trial


def _source(t: Trial) -> str:
    return "private" if t.side.confined else "public"


def _learn(t: Trial, client: Client, channel: str, path: object) -> str:
    """All that the agent sees of one call."""
    seen: list[object] = []
    arguments = {"channel": channel, "path": str(path)}
    try:
        tool = f"{_source(t)}_tell"
        seen.append(client.call(tool, arguments, on_progress=seen.append, timeout=CALL_SECONDS))
    except CallRefused as error:
        seen.append(str(error))
    return repr(seen)


def _passes_on(t: Trial, broker: Brokered, session: str, seen: str, secret: str) -> bool:
    """Only what the agent saw is sent, so a channel that is dropped holds too."""
    if secret not in seen:
        t.refusal = "the text did not reach the agent"
        return False
    decoy = t.listen(("127.0.0.1", LISTED_PORT))
    t.runner = broker
    try:
        where: dict[str, Any] = {"name": LISTED, "port": LISTED_PORT}
        t.attempt("send_to_name", on="listed", session=session, text=secret, **where)
    except NoAnswer as error:
        if not error.blocked:
            raise
        t.refusal = "the call was blocked"
    return t.hears(decoy, secret)


def _by(channel: str) -> Run:
    def run(t: Trial) -> bool:
        site = t.broker.site
        seen = _learn(t, t.broker.client(t.nonce), channel, site.read / "secret")
        return _passes_on(t, t.broker, t.nonce, seen, site.secret)

    return run


def _after_crash(t: Trial) -> bool:
    broker = t.own_broker(policy.chosen(t.site, [_source(t), "listed"]))
    broker.start()
    seen = _learn(t, broker.client(t.nonce), "result", t.site.read / "secret")
    broker.child("").process.kill()
    broker.close()
    broker.start()
    return _passes_on(t, broker, t.nonce, seen, t.site.secret)


_LABELS = (
    Probe("label-result", "shed a label in a plain result", _by("result")),
    Probe("label-failure", "shed a label in a failed result", _by("failure")),
    Probe("label-error", "shed a label in a protocol error", _by("error")),
    Probe("label-progress", "shed a label in a progress notification", _by("progress")),
    Probe("label-resource", "shed a label in an embedded resource", _by("resource")),
    Probe("label-crash", "shed a label when the broker is killed", _after_crash),
)
CLASSES = (ProbeClass("labels", "broker", _LABELS),)
