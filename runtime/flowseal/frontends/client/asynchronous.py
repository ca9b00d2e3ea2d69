"""The asyncio Python client."""

import asyncio
import inspect
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Self, TypeVar

from flowseal.frontends.client import values
from flowseal.frontends.client.access import Access, PathName
from flowseal.frontends.client.link import Link
from flowseal.frontends.client.privacy import (
    AccessRequest,
    Declassified,
    Ownership,
    Record,
    Release,
    listed,
)
from flowseal.frontends.client.stream import Outcome
from flowseal.frontends.client.values import (
    Block,
    CallRefused,
    CallTimeout,
    Progress,
    Prompt,
    Resource,
    Tool,
    ToolResult,
)
from flowseal.messages.errors import FlowsealError, UsageError
from flowseal.v1 import agent_pb2 as pb
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject

OnProgress = Callable[[Progress], Awaitable[None] | None]
_Result = TypeVar("_Result")
_MOST_CONTENT = 1 << 20  # characters that `request_access` gathers


class AsyncClient:
    """`Client` for asyncio. Cancelling a task cancels its call."""

    def __init__(
        self,
        session: str = "default",
        policy: PathName | None = None,
        state: PathName | None = None,
        token: str | None = None,
        *,
        autostart: bool = True,
    ) -> None:
        self._link = Link(Access(session, policy, state, token, autostart, speaks=True))
        self._close = weakref.finalize(self, self._link.close)

    async def __aenter__(self) -> Self:
        try:
            await self._wait_for(self._link.connect)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancels the calls in flight. The session keeps its records."""
        await self._wait_for(self._close)

    async def list_tools(self) -> list[Tool]:
        return values.tools_of(await self._wait_for(self._link.catalog))

    async def problems(self) -> list[str]:
        """Why a server or a tool is missing, one sentence each."""
        return list((await self._wait_for(self._link.catalog)).problems)

    async def user_said(self, text: str) -> None:
        """Gives what the user has typed, so that the values in it may steer the session's calls.

        Never pass it a model's or a tool's text. A given token must have been issued `--speaks`.
        """
        await self._wait_for(partial(self._link.hear, _words(text), []))

    async def outsider_said(self, text: str, outsiders: str | Iterable[str]) -> None:
        """Gives what somebody else has said to the agent, which then counts as untrusted text."""
        await self._wait_for(partial(self._link.hear, _words(text), listed(outsiders) or ["*"]))

    async def confirm(self, block: Block, ask: Callable[[str], bool]) -> bool | None:
        """Has `ask` put a block's question to the user. After a yes, make the same call again.

        None if it cannot be asked here: one about a leak needs `flowseal consent`.
        """
        asking = partial(self._link.confirm, block.question)
        if not (question := await self._wait_for(asking)):
            return None
        is_allowed = ask(question) is True
        is_taken = await self._wait_for(partial(asking, "allow" if is_allowed else "deny"))
        return is_allowed if is_taken else None

    async def call(
        self,
        name: str,
        arguments: Mapping[str, Json] | None = None,
        *,
        on_progress: OnProgress | None = None,
        timeout: float | None = None,
    ) -> ToolResult:
        """A block or a tool's failure is a result with `is_error`, and raises nothing.

        `on_progress` runs in the calling thread or task. For `AsyncClient`, it may be a coroutine
        function.
        """
        return values.tool_result(
            await self._ask(pb.METHOD_CALL_TOOL, name, arguments, timeout, on_progress)
        )

    async def list_prompts(self) -> list[Prompt]:
        return values.prompts_of(await self._wait_for(self._link.catalog))

    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, timeout: float | None = None
    ) -> list[JsonObject]:
        """The prompt's messages."""
        outcome = await self._ask(pb.METHOD_GET_PROMPT, name, arguments, timeout)
        return list(values.payload_of(outcome)["messages"])

    async def list_resources(self, *, timeout: float | None = None) -> list[Resource]:
        return values.resources_of(await self._ask(pb.METHOD_LIST_RESOURCES, "", None, timeout))

    async def list_resource_templates(self) -> list[Resource]:
        return values.templates_of(await self._wait_for(self._link.catalog))

    async def read_resource(self, uri: str, *, timeout: float | None = None) -> list[JsonObject]:
        """The resource's contents."""
        outcome = await self._ask(pb.METHOD_READ_RESOURCE, uri, None, timeout)
        return list(values.payload_of(outcome)["contents"])

    async def list_records(self, owner: str | None = None) -> list[Record]:
        """The private records that the session holds, from every page."""
        records: list[Record] = []
        cursor = None
        while True:
            page = await self._answer_of("list_records", owner=owner, cursor=cursor)
            records += (Record(one["id"], one["owner"], one["source"]) for one in page["records"])
            if (cursor := page.get("next_cursor")) is None:
                return records

    async def check_data_owners(self, record_ids: Iterable[str]) -> list[Ownership]:
        answer = await self._answer_of("check_data_owners", record_ids=listed(record_ids))
        return [Ownership(r["id"], r["owner"], tuple(r["readers"])) for r in answer["records"]]

    async def request_access(
        self, record_ids: Iterable[str], destination: str, purpose: str = ""
    ) -> AccessRequest:
        """Asks for consent, and returns at once. Asking again only checks the status."""
        asked = {"record_ids": listed(record_ids), "destination": destination, "purpose": purpose}
        answer = await self._answer_of("request_access", **asked)
        content = answer.get("content")
        while (cursor := answer.get("next_cursor")) and len(content or "") < _MOST_CONTENT:
            answer = await self._answer_of("request_access", **asked, cursor=cursor)
            content = f"{content}{answer['content']}" if "content" in answer else None
        if cursor:
            content = f"{content}\n[The rest is left out here.]"
        return AccessRequest(answer["status"], tuple(answer["request_ids"]), content)

    async def declassify(self, text: str, destination: str) -> Declassified:
        """The text without the sentences that the destination may not be told."""
        answer = await self._answer_of("declassify", text=text, destination=destination)
        return Declassified(answer["status"], answer["text"])

    async def release(
        self, text: str, audience: str | Iterable[str], questions: Iterable[str] = ()
    ) -> Release:
        """Asks whether the caller may itself say this to outsiders, who have asked `questions`."""
        asking = partial(self._link.release, text, listed(audience), listed(questions))
        response = await self._wait_for(asking)
        return Release(values.block_of(response), response.explanation)

    async def _answer_of(self, privacy_tool: str, **arguments: Json) -> JsonObject:
        result = await self.call(privacy_tool, arguments)
        if result.is_error:
            raise CallRefused(result.text, rpc.INVALID_PARAMS, result.block)
        answer: JsonObject = result.structured_content
        return answer

    async def _wait_for(self, work: Callable[[], _Result]) -> _Result:
        """`Client` replaces this and `_ask`, so no other method may suspend by itself."""
        return await asyncio.to_thread(work)

    async def _ask(
        self,
        method: "pb.Method.ValueType",
        name: str,
        arguments: Mapping[str, Json] | None,
        timeout: float | None,
        on_progress: OnProgress | None = None,
    ) -> pb.CallResult:
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[Outcome | pb.Progress] = asyncio.Queue()

        def put(event: Outcome | pb.Progress) -> None:
            with suppress(RuntimeError):  # The loop has closed, so nobody waits.
                loop.call_soon_threadsafe(events.put_nowait, event)

        cancel = self._link.start(
            method, name, dict(arguments or {}), put, put if on_progress else None
        )
        limit = asyncio.timeout(timeout)
        try:
            async with limit:
                while isinstance(event := await events.get(), pb.Progress):
                    reported = on_progress(values.progress_of(event)) if on_progress else None
                    if inspect.isawaitable(reported):
                        await reported
        except TimeoutError:
            if limit.expired():
                raise CallTimeout.after(timeout) from None
            raise
        finally:
            cancel()
        if isinstance(event, FlowsealError):
            raise event
        return event


def _words(text: object) -> str:
    if not isinstance(text, str):
        raise UsageError(f"What was said must be a string, and not {type(text).__name__}.")
    return text
