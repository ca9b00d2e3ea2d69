"""Builds the broker's parts, and takes them down in the reverse order."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from flowseal.broker.calls.integrity import Integrity
from flowseal.broker.calls.pipeline import Pipeline
from flowseal.broker.calls.privacy_tools import PrivacyTools
from flowseal.broker.calls.release import Gate
from flowseal.broker.calls.router import Router
from flowseal.broker.calls.write_order import WriteOrder
from flowseal.broker.consent.desktop import Desktop
from flowseal.broker.consent.owners import Owners
from flowseal.broker.consent.requests import Consent
from flowseal.broker.declassifier.image_reader import ImageReader
from flowseal.broker.declassifier.keeping import Keeper
from flowseal.broker.declassifier.pictures import WithoutClearedPictures
from flowseal.broker.hooks.actions import Actions
from flowseal.broker.journal import Journal
from flowseal.broker.lasting import Lasting
from flowseal.broker.servers.catalog import Catalog
from flowseal.broker.servers.supervisor import Supervisor
from flowseal.broker.sessions.file_holdings import FileHoldings
from flowseal.broker.sessions.holdings import Holdings
from flowseal.broker.sessions.labelling import Labelling
from flowseal.broker.telemetry import Telemetry
from flowseal.declassify.shared.interface import Declassifier
from flowseal.places.folders import StateFolder
from flowseal.policy.model import Policy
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
    files: FileHoldings
    supervisor: Supervisor
    catalog: Catalog
    pipeline: Pipeline
    consent: Consent
    router: Router
    images: ImageReader
    actions: Actions


@dataclass(frozen=True)
class Variation:
    """How the self-test and the evaluation alter a broker of their own.

    No policy key, flag or variable leads here.
    """

    without: frozenset[str] = frozenset()  # sandbox layers
    gate: type[Gate] = Gate
    declassifier: Callable[[Declassifier], Declassifier] = lambda real: real


@asynccontextmanager
async def open_broker(
    policy: Policy,
    folder: StateFolder,
    state: State,
    variation: Variation,
    lasting: Lasting | None = None,
    last_step: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[Broker]:
    """Everything that depends on the policy. The state outlasts it, as does a given `lasting`.

    No sandbox is ended or started until all else, and then `last_step`, has succeeded.
    """
    async with AsyncExitStack() as parts:
        journal = Journal(state.log)
        if lasting is None:
            lasting = Lasting(folder, state, variation.without)
            parts.push_async_callback(lasting.close)

        launcher = await lasting.launcher(policy.layers)
        layers = dict(launcher.in_force)
        if any(server.routes.allowed for server in policy.servers.values()):
            layers["egress"] = await probe_redirect(launcher) or "relayed by an nftables redirect"

        async def borrow(keeper: Keeper) -> Declassifier:
            lent = await keeper.lend(policy.declassifier, policy.layers)
            return variation.declassifier(WithoutClearedPictures(lent, state.pictures))

        declassifier = await borrow(lasting.keeper)
        parts.push_async_callback(declassifier.close)
        await declassifier.start()
        declassifier.prepare(state.sessions.private_taint())
        # Clearing goes on over a reload, so it has a loan that does not end with the policy.
        await lasting.prepare(policy, await borrow(lasting.keeper))
        holdings, files = lasting.holdings, lasting.files
        secrets, supervisor = lasting.secrets, lasting.supervisor
        parts.push_async_callback(supervisor.pause)

        catalog = Catalog(policy, supervisor, state, journal)
        parts.push_async_callback(catalog.close)
        await catalog.recall(secrets)

        images = ImageReader(launcher)
        parts.push_async_callback(images.close)
        labelling = Labelling(policy, state, holdings, files, declassifier, images)
        gate = variation.gate(policy, state, declassifier, labelling, journal)
        write_order = WriteOrder(policy.servers.values(), state)
        integrity = Integrity(policy, state, catalog.described)
        pipeline = Pipeline(
            *(policy.trust, state, supervisor, gate, integrity, holdings, files),
            *(labelling, secrets, journal, catalog.pins, write_order),
        )
        parts.callback(setattr, pipeline, "is_in_force", False)
        await state.questions.load()
        consent = Consent(policy, state, journal, gate.asking)
        desktop = Desktop(policy)
        consent.questions.on_question = desktop.on_question
        consent.on_request.append(lambda request: desktop.notify())
        if policy.consent.mail is not None:
            owners = Owners(policy, state, consent, gate, secrets, journal)
            parts.push_async_callback(owners.close)
            await owners.start(launcher, folder)
        telemetry = Telemetry() if policy.broker.telemetry else None
        if telemetry is not None:
            parts.push_async_callback(asyncio.to_thread, telemetry.close)
        own_tools = PrivacyTools(policy.trust, state, gate, labelling, lasting.holdings, consent)
        router = Router(catalog, pipeline, own_tools, telemetry)
        if last_step is not None:
            await last_step()
        await lasting.adopt(policy)
        catalog.start()
        yield Broker(
            policy,
            folder,
            state,
            journal,
            layers,
            declassifier,
            holdings,
            files,
            supervisor,
            catalog,
            pipeline,
            consent,
            router,
            images,
            Actions(policy, folder, pipeline),
        )
