"""Builds the broker's parts, and takes them down in the reverse order."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from flowseal.broker.calls.pipeline import Pipeline
from flowseal.broker.calls.privacy_tools import PrivacyTools
from flowseal.broker.calls.refusing import Refusing
from flowseal.broker.calls.release import Gate
from flowseal.broker.calls.router import Router
from flowseal.broker.calls.write_order import Turns
from flowseal.broker.consent.owners import Owners
from flowseal.broker.consent.requests import Consent
from flowseal.broker.declassifier.backends import open_declassifier
from flowseal.broker.journal import Journal
from flowseal.broker.servers.catalog import Catalog
from flowseal.broker.servers.pins import Pins
from flowseal.broker.servers.secrets import Secrets
from flowseal.broker.servers.supervisor import Supervisor
from flowseal.broker.sessions.file_holdings import Tracing
from flowseal.broker.sessions.holdings import Holdings
from flowseal.broker.sessions.taint import Labelling
from flowseal.broker.telemetry import Telemetry
from flowseal.declassify.shared.interface import Declassifier
from flowseal.flow import RecordId
from flowseal.places.folders import StateFolder
from flowseal.policy.model import Policy
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network.probe import probe_redirect
from flowseal.state.tables import State


@dataclass(frozen=True)
class Broker:
    policy: Policy
    folder: StateFolder
    state: State
    journal: Journal
    layers: Mapping[str, str]
    declassifier: Declassifier
    holdings: Holdings
    tracing: Tracing
    supervisor: Supervisor
    catalog: Catalog
    pipeline: Pipeline
    consent: Consent
    router: Router


@dataclass(frozen=True)
class Variation:
    """How the self-test and the evaluation alter a broker of their own.

    No policy key, flag or variable leads here.
    """

    without: frozenset[str] = frozenset()  # sandbox layers
    gate: type[Gate] = Gate
    declassifier: Callable[[Declassifier], Declassifier] = lambda real: real


def _private_taint(state: State) -> Iterator[RecordId]:
    """What sessions held before a restart, and their first checks will need."""
    for session in filter(None, map(state.sessions.find, state.sessions.names())):
        for label, records in session.by_label.items():
            if not label.public:
                yield from records


@asynccontextmanager
async def open_broker(
    policy: Policy, folder: StateFolder, state: State, variation: Variation
) -> AsyncIterator[Broker]:
    """Everything that depends on the policy. The state outlasts it."""
    async with AsyncExitStack() as parts:
        state.stores.load()
        journal = Journal(state.log)

        launcher = Launcher(policy.layers, without=variation.without)
        parts.push_async_callback(launcher.close)
        await launcher.start()
        layers = dict(launcher.in_force)
        if any(server.routes.allowed for server in policy.servers.values()):
            layers["egress"] = await probe_redirect(launcher) or "relayed by an nftables redirect"

        declassifier = open_declassifier(policy.declassifier, state.records.contents, launcher)
        declassifier = variation.declassifier(declassifier)
        parts.push_async_callback(declassifier.close)
        await declassifier.start()
        declassifier.prepare(_private_taint(state))
        holdings = Holdings(state, declassifier)
        tracing = Tracing(policy.servers.values(), state, holdings)
        parts.push_async_callback(tracing.close)
        state.sessions.delete_ended()

        secrets = Secrets(policy)
        supervisor = Supervisor(policy, folder, launcher, secrets, tracing, journal)
        parts.push_async_callback(supervisor.close)
        pins = Pins(state.definitions, journal)
        catalog = Catalog(policy, supervisor, pins, state.definitions, journal)
        parts.push_async_callback(catalog.close)

        labelling = Labelling(policy, state, holdings, tracing, declassifier)
        refusing = Refusing(policy.trust, state, labelling, journal)
        gate = variation.gate(policy, state, declassifier, refusing)
        turns = Turns(policy.servers.values())
        pipeline = Pipeline(
            *(policy.trust, state, supervisor, gate, holdings, tracing),
            *(labelling, secrets, journal, pins, turns),
        )
        consent = Consent(policy, state, journal)
        if policy.consent.mail is not None:
            owners = Owners(policy, state, consent, gate, secrets, journal)
            parts.push_async_callback(owners.close)
            await owners.start(launcher, folder)
        telemetry = Telemetry() if policy.broker.telemetry else None
        if telemetry is not None:
            parts.push_async_callback(asyncio.to_thread, telemetry.close)
        own_tools = PrivacyTools(policy.trust, state, gate, refusing, labelling, consent)
        router = Router(catalog, pipeline, own_tools, telemetry)
        yield Broker(
            policy,
            folder,
            state,
            journal,
            layers,
            declassifier,
            holdings,
            tracing,
            supervisor,
            catalog,
            pipeline,
            consent,
            router,
        )
