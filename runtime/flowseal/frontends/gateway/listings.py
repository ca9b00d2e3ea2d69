"""The broker's catalog, as MCP lists it."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from flowseal.frontends.client.link import Link
from flowseal.frontends.client.values import definitions
from flowseal.messages.errors import FlowsealError, PolicyRefused
from flowseal.messages.instructions import INSTRUCTIONS
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire.json import JsonObject

HANDSHAKE_SECONDS = 4.0  # since some clients give it only five
_ANSWER_SECONDS = 0.3  # of which the broker has this long to answer

NOTICE = "flowseal_policy_error"
"""The one tool that is listed while the policy is refused, so that the model can say why."""


class Listings:
    def __init__(self, link: Link, warn: Callable[[str], None]) -> None:
        self._link, self._warn = link, warn
        self._lock = threading.Lock()
        self._problems: set[str] = set()

    def instructions(self) -> str:
        """Ours, with those of the servers that the broker can tell of in time."""
        deadline = time.monotonic() + HANDSHAKE_SECONDS - _ANSWER_SECONDS
        answers: SimpleQueue[str] = SimpleQueue()

        def ask() -> None:
            answer = INSTRUCTIONS
            with suppress(FlowsealError):  # The first list gives the cause.
                answer = self._link.instructions(deadline)
            answers.put(answer)

        threading.Thread(target=ask, daemon=True).start()
        try:
            return answers.get(timeout=HANDSHAKE_SECONDS)
        except Empty:
            self._warn("The broker was slow to start, so the servers' instructions were left out.")
            return INSTRUCTIONS

    def result(self, method: str) -> JsonObject:
        try:
            catalog = self._catalog()
        except PolicyRefused as refusal:
            if method != "tools/list":
                raise
            text = f"{refusal}\nTell the user. Once it is fixed, call this to get the tools back."
            return {
                "tools": [{"name": NOTICE, "description": text, "inputSchema": {"type": "object"}}]
            }
        if method == "tools/list":
            return {"tools": definitions(catalog.tools_json)}
        if method == "prompts/list":
            return {"prompts": definitions(catalog.prompts_json)}
        return {"resourceTemplates": definitions(catalog.resource_templates_json)}

    def _catalog(self) -> pb.Catalog:
        catalog = self._link.catalog()
        with self._lock:
            for problem in catalog.problems:
                if problem not in self._problems:
                    self._warn(problem)
            self._problems = set(catalog.problems)
        return catalog
