"""A model behind an OpenAI-compatible endpoint. Asking again is safe, since it runs no tool."""

import asyncio
import ipaddress
import random
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, cast
from urllib.parse import urlsplit

import httpx2
import openai

from flowseal.frontends.agent import endpoint
from flowseal.frontends.agent.observer import Observer
from flowseal.frontends.agent.turns import BadTurn, Turn, TurnReader
from flowseal.messages.errors import FlowsealError
from flowseal.messages.terminal import printable
from flowseal.wire.json import Json, JsonObject, dumps, loads

TRIES = 5
LONGEST_WAIT_SECONDS = 60

_STREAM = re.compile(r"\bstream(ing)?\b", re.IGNORECASE)
_EFFORT = re.compile(r"reasoning[_. ]effort", re.IGNORECASE)
_EFFORTS = ("none", "medium", "low", "minimal", "high")
_STATUSES = {
    401: "refused the key; check OPENAI_API_KEY",
    403: "refused access; check OPENAI_API_KEY and --model",
    404: "has no such model or path; check --model and --base-url, which often ends in /v1",
    429: "is over its rate limit or quota",
}


class ModelError(FlowsealError):
    """`summary` leaves out the endpoint's own words, which may quote the conversation."""

    def __init__(self, summary: str, detail: str = "", status: int | None = None) -> None:
        super().__init__(f"{summary} It said: {printable(detail[:500])}" if detail else summary)
        self.summary, self.detail, self.status = summary, detail, status


class Model:
    """`base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY."""

    def __init__(
        self,
        name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        first_wait: float = 0.5,
        silence_seconds: float = 600,
        reasoning_effort: str | None = None,
    ) -> None:
        self.name = name
        url = endpoint.base_url(base_url)
        self._key = endpoint.api_key(api_key, url)
        self._place = urlsplit(url).netloc.rpartition("@")[2]
        self._first_wait, self._silence_seconds = first_wait, silence_seconds
        self._streams, self._effort = True, reasoning_effort
        self._efforts_tried = None if reasoning_effort else set[str]()  # None: the user's choice
        self._client = openai.AsyncOpenAI(
            api_key=self._key or "unused",
            base_url=url,
            timeout=openai.Timeout(silence_seconds, connect=15),
            max_retries=0,
            # A redirect, or a proxy before a local endpoint, would show records to another host.
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False, trust_env=not _is_loopback(urlsplit(url).hostname or "")
            ),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._client.close()

    async def complete(self, messages: Sequence[Mapping[str, Json]]) -> str:
        """The model's words, with no tools offered. Raises ModelError."""
        return (await self.turn(messages)).text

    async def turn(
        self,
        messages: Sequence[Mapping[str, Json]],
        tools: Sequence[JsonObject] = (),
        observer: Observer | None = None,
    ) -> Turn:
        """A whole turn or ModelError, never a part of one. It streams if somebody observes."""
        # The round trip replaces lone surrogates, which the SDK cannot send.
        messages = loads(dumps([dict(message) for message in messages]))
        tries = 0
        while True:
            stream = self._streams and observer is not None
            wait: float | None = self._first_wait * 2**tries * random.uniform(1, 1.25)
            try:
                return await self._ask(messages, tools, stream, observer or Observer())
            except openai.APIStatusError as error:
                status, detail = error.status_code, _message_of(error)
                if stream and status in (400, 422) and _STREAM.search(detail):
                    self._streams = False
                    continue
                problem = _STATUSES.get(status, f"answered with HTTP status {status}")
                if status in (400, 422) and _EFFORT.search(detail):
                    if self._try_another_effort(detail):
                        continue
                    problem = "refused the reasoning effort; set another with --reasoning-effort"
                failure = self._error(problem, detail, status)
                wait = _wait_after(error, wait)
            except BadTurn as error:
                failure = self._error(str(error), error.detail)
                wait = wait if error.passing else None
            except (openai.APIConnectionError, httpx2.RequestError) as error:
                if isinstance(error.__cause__, httpx2.ReadTimeout) or isinstance(
                    error, httpx2.ReadTimeout
                ):
                    raise self._error(f"was silent for {self._silence_seconds:g} s") from None
                failure = self._error("could not be reached, or hung up; check --base-url")
            tries += 1
            if wait is None or tries == TRIES:
                raise failure
            if observer:
                observer.retry(failure.summary, wait)
            await asyncio.sleep(wait)

    def _try_another_effort(self, complaint: str) -> bool:
        """Some models take tools only with no reasoning, and others need an effort named."""
        if self._efforts_tried is None:
            return False
        left = [one for one in _EFFORTS if one not in self._efforts_tried]
        named = (one for one in left if re.search(rf"\b{one}\b", complaint))
        self._effort = next(named, next(iter(left), None))
        self._efforts_tried.update(filter(None, [self._effort]))
        return self._effort is not None

    async def _ask(
        self, messages: Any, tools: Sequence[JsonObject], stream: bool, observer: Observer
    ) -> Turn:
        reader = TurnReader()
        async with self._client.chat.completions.with_streaming_response.create(
            model=self.name,
            messages=messages,
            tools=cast(Any, tools) or openai.omit,
            stream=stream,
            reasoning_effort=cast(Any, self._effort) or openai.omit,
            extra_headers={} if self._key else {"Authorization": openai.omit},
        ) as response:
            async for data in response.iter_bytes():
                if text := reader.feed(data):
                    observer.text(text)
                if reader.done:
                    break
        text, turn = reader.finish()
        if text:
            observer.text(text)
        return turn

    def _error(self, problem: str, detail: str = "", status: int | None = None) -> ModelError:
        detail = detail.replace(self._key, "[key]") if len(self._key) >= 8 else detail
        return ModelError(f"The model at {self._place} {problem}.", detail, status)


def _message_of(error: openai.APIStatusError) -> str:
    body = error.body
    return str((body.get("message") if isinstance(body, dict) else None) or body or "")


def _wait_after(error: openai.APIStatusError, usual: float | None) -> float | None:
    """Seconds until the next try, or None if there should be none."""
    status = error.status_code
    if error.code == "insufficient_quota" or not (status in (408, 409, 429) or status >= 500):
        return None
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (asked := float(error.response.headers[header]) * unit) >= 0:
                return asked if asked <= LONGEST_WAIT_SECONDS else None
    return usual


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
