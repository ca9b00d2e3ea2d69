"""The synchronous Python client."""

import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from queue import Empty, SimpleQueue
from typing import Self

from flowseal.frontends.client import privacy, values
from flowseal.frontends.client.access import Access, PathName
from flowseal.frontends.client.link import Link, Outcome
from flowseal.frontends.client.privacy import (
    AccessRequest,
    Declassified,
    Ownership,
    Record,
    Release,
)
from flowseal.frontends.client.values import (
    CallTimeout,
    Progress,
    Prompt,
    Resource,
    Tool,
    ToolResult,
)
from flowseal.messages.errors import FlowsealError
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire.json import Json, JsonObject


class Client:
    """Calls tools through the broker, in one session. Threads may share it.

    With no `token` (or FLOWSEAL_TOKEN) it gets its own, and revokes it when closed. It starts a
    broker if none runs, unless `autostart` is false.
    """

    def __init__(
        self,
        session: str = "default",
        policy: PathName | None = None,
        state: PathName | None = None,
        token: str | None = None,
        *,
        autostart: bool = True,
    ) -> None:
        self._link = Link(Access(session, policy, state, token, autostart))
        self._close = weakref.finalize(self, self._link.close)

    def __enter__(self) -> Self:
        try:
            self._link.connect()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels the calls in flight. The session keeps its records."""
        self._close()

    def list_tools(self) -> list[Tool]:
        return values.tools_of(self._link.catalog())

    def problems(self) -> list[str]:
        """Why a server or a tool is missing, one sentence each."""
        return list(self._link.catalog().problems)

    def call(
        self,
        name: str,
        arguments: Mapping[str, Json] | None = None,
        *,
        on_progress: Callable[[Progress], None] | None = None,
        timeout: float | None = None,
    ) -> ToolResult:
        """A block or a tool's failure is a result with `is_error`, and raises nothing.

        `on_progress` runs in the calling thread.
        """
        return values.tool_result(
            self._ask(pb.METHOD_CALL_TOOL, name, arguments, timeout, on_progress)
        )

    def list_prompts(self) -> list[Prompt]:
        return values.prompts_of(self._link.catalog())

    def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, timeout: float | None = None
    ) -> list[JsonObject]:
        """The prompt's messages."""
        outcome = self._ask(pb.METHOD_GET_PROMPT, name, arguments, timeout)
        return list(values.payload_of(outcome)["messages"])

    def list_resources(self, *, timeout: float | None = None) -> list[Resource]:
        return values.resources_of(self._ask(pb.METHOD_LIST_RESOURCES, "", None, timeout))

    def list_resource_templates(self) -> list[Resource]:
        return values.templates_of(self._link.catalog())

    def read_resource(self, uri: str, *, timeout: float | None = None) -> list[JsonObject]:
        """The resource's contents."""
        outcome = self._ask(pb.METHOD_READ_RESOURCE, uri, None, timeout)
        return list(values.payload_of(outcome)["contents"])

    def list_records(self, owner: str | None = None) -> list[Record]:
        """The private records that the session holds, from every page."""
        records: list[Record] = []
        cursor = None
        while True:
            arguments = {"owner": owner, "cursor": cursor}
            page, cursor = privacy.page_of(self.call("list_records", arguments))
            records += page
            if cursor is None:
                return records

    def check_data_owners(self, record_ids: Iterable[str]) -> list[Ownership]:
        arguments = {"record_ids": privacy.listed(record_ids)}
        return privacy.owners_of(self.call("check_data_owners", arguments))

    def request_access(
        self, record_ids: Iterable[str], destination: str, purpose: str = ""
    ) -> AccessRequest:
        """Asks for consent, and returns at once. Asking again only checks the status."""
        ids = privacy.listed(record_ids)
        arguments = {"record_ids": ids, "destination": destination, "purpose": purpose}
        return privacy.request_of(self.call("request_access", arguments))

    def declassify(self, text: str, destination: str) -> Declassified:
        """The text without the sentences that the destination may not be told."""
        arguments = {"text": text, "destination": destination}
        return privacy.declassified_of(self.call("declassify", arguments))

    def release(
        self, text: str, audience: str | Iterable[str], questions: Iterable[str] = ()
    ) -> Release:
        """Asks whether the caller may itself say this to outsiders, who have asked `questions`."""
        request = text, privacy.listed(audience), privacy.listed(questions)
        return privacy.release_of(self._link.release(*request))

    def _ask(
        self,
        method: "pb.Method.ValueType",
        name: str,
        arguments: Mapping[str, Json] | None,
        timeout: float | None,
        on_progress: Callable[[Progress], None] | None = None,
    ) -> pb.CallResult:
        events: SimpleQueue[Outcome | pb.Progress] = SimpleQueue()
        deadline = None if timeout is None else time.monotonic() + timeout
        cancel = self._link.start(
            method, name, dict(arguments or {}), events.put, events.put if on_progress else None
        )
        try:
            while True:
                left = None if deadline is None else max(0, deadline - time.monotonic())
                try:
                    event = events.get(timeout=left)
                except Empty:
                    raise CallTimeout.after(timeout) from None
                if isinstance(event, pb.CallResult):
                    return event
                if isinstance(event, FlowsealError):
                    raise event
                if left == 0:
                    raise CallTimeout.after(timeout)
                if on_progress:
                    on_progress(values.progress_of(event))
        finally:
            cancel()
