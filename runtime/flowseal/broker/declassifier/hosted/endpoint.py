"""One chat completion from an OpenAI-compatible endpoint. The only module that imports the SDK."""

import asyncio
import ipaddress
import json
import os
from urllib.parse import urlsplit

import openai
from openai.types.shared_params import ResponseFormatJSONSchema

from flowseal.broker.declassifier.hosted.prompt import SCHEMA, NoVerdict, Prompt
from flowseal.policy.model import DeclassifierSettings

LONGEST_REPLY = 1 << 20  # bytes

_FORMAT: ResponseFormatJSONSchema = {
    "type": "json_schema",
    "json_schema": {"name": "verdict", "strict": True, "schema": SCHEMA},
}
_FINISHED = ("stop", "eos", "eos_token", "end_turn", None)
_STATUSES = {
    401: "refused the key; check the variable that `declassifier.api_key_env` names",
    403: "refused access; check the key and `declassifier.model`",
    404: "has no such model or path; check `declassifier.model` and `declassifier.base_url`",
    429: "is over its rate limit or quota",
}


class Endpoint:
    def __init__(self, settings: DeclassifierSettings) -> None:
        self._settings = settings
        self._key = os.environ.get(settings.api_key_env or "OPENAI_API_KEY", "").strip()
        self._refused: frozenset[str] = frozenset()  # the options that this endpoint rejects
        self._host = urlsplit(settings.base_url).hostname or ""
        self._client = openai.AsyncOpenAI(
            api_key=self._key or "unused",
            base_url=settings.base_url,
            timeout=settings.timeout_seconds,
            max_retries=0,
            # A redirect, or a proxy before a local endpoint, would show records to another host.
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False, trust_env=not _is_loopback(self._host)
            ),
        )

    def key_problem(self) -> str:
        variable = self._settings.api_key_env
        if not self._key and (variable or self._host == "api.openai.com"):
            return f"the judge has no key; set {variable or 'OPENAI_API_KEY'} and start again"
        if not (self._key.isascii() and self._key.isprintable()):
            return "the judge's key holds a character that no key has; set it and start again"
        return ""

    async def complete(self, prompt: Prompt) -> tuple[str, int]:
        """The judge's words, and its server's count of the tokens read, or 0. Raises NoVerdict."""
        if problem := self.key_problem():
            raise NoVerdict(problem)
        seconds = self._settings.timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                body = await self._negotiate(prompt)
                return _words(body), _tokens_read(body)
        except (TimeoutError, openai.APITimeoutError):
            problem = f"did not answer within {seconds:g} s (`declassifier.timeout_seconds`)"
        except openai.APIStatusError as error:
            status = error.status_code
            problem = _STATUSES.get(status, f"answered with HTTP status {status}")
        except openai.APIConnectionError:
            problem = "could not be reached; check `declassifier.base_url`"
        raise NoVerdict(f"the judge {problem}")

    async def close(self) -> None:
        await self._client.close()

    async def _negotiate(self, prompt: Prompt) -> bytes:
        refused = self._refused
        while True:
            try:
                body = await self._post(prompt, refused)
            except openai.APIStatusError as error:
                if (option := _blamed(error)) is None or option in refused:
                    raise
                refused |= {option}
            else:
                self._refused = refused
                return body

    async def _post(self, prompt: Prompt, refused: frozenset[str]) -> bytes:
        body = bytearray()
        async with self._client.chat.completions.with_streaming_response.create(
            model=self._settings.model,
            messages=[
                {"role": "system", "content": prompt.instructions},
                {"role": "user", "content": prompt.data},
            ],
            response_format=openai.omit if "response_format" in refused else _FORMAT,
            temperature=openai.omit if "temperature" in refused else 0,
            extra_headers={} if self._key else {"Authorization": openai.omit},
        ) as response:
            async for chunk in response.iter_bytes():
                body += chunk
                if len(body) > LONGEST_REPLY:
                    raise NoVerdict("the judge's reply was too long to be a verdict")
        return bytes(body)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _blamed(error: openai.APIStatusError) -> str | None:
    """The option that the request may succeed without."""
    if error.status_code in (400, 422):
        return "temperature" if "temperature" in error.message else "response_format"
    named = "response_format" in error.message or "json_schema" in error.message
    return "response_format" if named and error.status_code in (500, 501) else None


def _tokens_read(body: bytes) -> int:
    usage = json.loads(body).get("usage")
    count = usage.get("prompt_tokens") if isinstance(usage, dict) else None
    return count if isinstance(count, int) else 0


def _words(body: bytes) -> str:
    try:
        [choice] = json.loads(body)["choices"]
        message, finish = choice["message"], choice.get("finish_reason")
        if message.get("refusal") or finish == "content_filter":
            raise NoVerdict("the judge refused to answer")
        if finish == "length":
            raise NoVerdict("the judge's reply was cut short")
        words = message["content"]
        if isinstance(words, str) and finish in _FINISHED and not message.get("tool_calls"):
            return words
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        pass
    raise NoVerdict("the judge's reply was not a verdict")
