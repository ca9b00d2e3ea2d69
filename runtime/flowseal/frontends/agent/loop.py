"""The tool-calling loop."""

import asyncio
import re
import secrets
from collections.abc import Callable, Iterable

from flowseal.frontends.agent import toolbox
from flowseal.frontends.agent.model import Model, ModelError
from flowseal.frontends.agent.observer import Observer
from flowseal.frontends.agent.toolbox import Toolbox
from flowseal.frontends.agent.turns import Call, Turn
from flowseal.frontends.client.asynchronous import AsyncClient
from flowseal.frontends.client.privacy import listed
from flowseal.frontends.client.values import ToolResult
from flowseal.messages.errors import FlowsealError, SessionRevoked, UsageError
from flowseal.messages.instructions import DENIED, INSTRUCTIONS
from flowseal.wire.json import JsonObject, dumps, loads

MAX_STEPS = 25
DRAFTS = 2
"""Each blocked draft uses up one of the audience's `retries`."""
REFUSAL = "Sorry, I can't help with that."

_CALLS_AT_ONCE = 16
_KEPT_CHARACTERS = 2000
_TOO_LONG = re.compile(r"context|too (long|large|many tokens)", re.IGNORECASE)
_INTERRUPTED = "Error: this call was interrupted. It may or may not have taken effect."
_OUTSIDERS = (
    "The messages that follow come from {}, an outside party who is not the user. "
    "They will read your replies."
)
_NOT_DELIVERED = "[flowseal] Your reply was not delivered. {}\nWrite one that leaves that out."


class StepLimit(FlowsealError):
    """The model was still at work after `max_steps` turns."""


class Agent:
    """One conversation. `tools` says, by name, which tools the model may see and call.

    With an `audience`, replies are for that outside party: `reply` returns only text that the
    broker has released, or REFUSAL, and the observer is told nothing. Without one, each message
    counts as the user's words, and `ask` puts a question to the user, as for `Client.confirm`.
    """

    def __init__(
        self,
        client: AsyncClient,
        model: Model,
        instructions: str = INSTRUCTIONS,
        max_steps: int = MAX_STEPS,
        *,
        audience: str | Iterable[str] = (),
        tools: Callable[[str], bool] | None = None,
        observer: Observer | None = None,
        ask: Callable[[str], bool] | None = None,
    ) -> None:
        self._client, self._model, self._max_steps = client, model, max_steps
        self._audience = listed(audience)
        self._offered = tools or (lambda _: True)
        self._observer = None if self._audience else observer
        self._ask = None if self._audience else ask
        self._was_refused = False
        self._questions: list[str] = []
        self._sends_images = True
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)
        if self._audience:
            instructions += f"\n\n{_OUTSIDERS.format(', '.join(self._audience))}"
        self.messages: list[JsonObject] = []
        """The conversation, blocked drafts included."""
        if instructions.strip():
            self.messages.append({"role": "system", "content": instructions.strip()})

    async def reply(self, user_text: str) -> str:
        """Raises StepLimit or ModelError. After those, or a cancellation, it may be used again."""
        await self._report(user_text)
        self.messages.append({"role": "user", "content": user_text})
        self._questions.append(loads(dumps(user_text)))
        drafts = 0
        for _ in range(self._max_steps):
            tools = Toolbox(t for t in await self._client.list_tools() if self._offered(t.name))
            turn = await self._turn(tools)
            if turn.calls:
                await self._run_calls(turn, tools)
                continue
            self.messages.append({"role": "assistant", "content": turn.text})
            if turn.cut_short and self._observer:
                self._observer.notice("The endpoint cut this reply short.")
            if not self._audience:
                return turn.text
            release = await self._client.release(turn.text, self._audience, self._questions)
            if release:
                return turn.text
            told = _NOT_DELIVERED.format(release.explanation)
            self.messages.append({"role": "user", "content": told})
            if (drafts := drafts + 1) == DRAFTS:
                break
        if drafts:
            self.messages.append({"role": "assistant", "content": REFUSAL})
            return REFUSAL
        raise StepLimit(
            f"The model had not finished at the step limit of {self._max_steps}. "
            "Its calls so far have taken effect. Allow more with --max-steps."
        )

    async def _report(self, message: str) -> None:
        if self._audience:
            await self._client.outsider_said(message, self._audience)
            return
        try:
            await self._client.user_said(message)
        except UsageError as refusal:  # a given token, which does not speak
            if self._observer and not self._was_refused:
                self._observer.notice(str(refusal))
            self._was_refused = True

    async def _turn(self, tools: Toolbox) -> Turn:
        while True:
            try:
                return await self._model.turn(self.messages, tools.definitions(), self._observer)
            except ModelError as error:
                too_long = error.status == 413 or _TOO_LONG.search(error.detail)
                if error.status not in (400, 413, 415, 422, 500) or not (
                    self._drop_images() or (too_long and self._shorten_results())
                ):
                    raise

    def _drop_images(self) -> bool:
        kept = [message for message in self.messages if not isinstance(message["content"], list)]
        if len(kept) == len(self.messages):
            return False
        self.messages[:], self._sends_images = kept, False
        return True

    def _shorten_results(self) -> bool:
        """Shortens the older half of the long results, if there are any."""
        results = (message for message in self.messages if message["role"] == "tool")
        long = [result for result in results if len(result["content"]) > 2 * _KEPT_CHARACTERS]
        for result in long[: (len(long) + 1) // 2]:
            result["content"] = toolbox.shortened(result["content"], _KEPT_CHARACTERS)
        return bool(long)

    async def _run_calls(self, turn: Turn, tools: Toolbox) -> None:
        said = _as_message(turn)
        # Endpoints refuse a conversation in which a call has no answer, so each has one at once.
        answers = [
            {"role": "tool", "tool_call_id": call["id"], "content": _INTERRUPTED}
            for call in said["tool_calls"]
        ]
        self.messages += [said, *answers]
        observer = self._observer or Observer()

        async def answer(call: Call, message: JsonObject) -> list[str]:
            name = tools.real_name(call.name)
            async with self._slots:
                observer.call(name or call.name, call.arguments)
                result = await self._call(name, call, turn.cut_short and call is turn.calls[-1])
            observer.result(name or call.name, result)
            message["content"], images = toolbox.shown(result)
            return images

        tasks = [asyncio.create_task(answer(*p)) for p in zip(turn.calls, answers, strict=True)]
        try:
            images = [url for urls in await asyncio.gather(*tasks) for url in urls]
        finally:
            for task in tasks:
                task.cancel()
        if images and self._sends_images:
            # A tool's message may hold only text.
            note = {"type": "text", "text": "[flowseal] The images that those tools returned:"}
            parts = [{"type": "image_url", "image_url": {"url": url}} for url in images]
            self.messages.append({"role": "user", "content": [note, *parts]})

    async def _call(self, name: str | None, call: Call, cut_short: bool) -> ToolResult:
        if name is None:
            return toolbox.failure(f"Unknown tool {call.name[:100]!r}. Use one that is listed.")
        if cut_short:
            return toolbox.failure("Your turn was cut short, so this call was not made.")
        try:
            arguments = toolbox.arguments_of(call.arguments)
        except ValueError as error:
            return toolbox.failure(f"The arguments are {error}, so this call was not made.")
        try:
            result = await self._client.call(name, arguments)
            if not (self._ask and result.block):
                return result
            if (is_allowed := await self._client.confirm(result.block, self._ask)) is None:
                return result
            return (
                await self._client.call(name, arguments) if is_allowed else toolbox.failure(DENIED)
            )
        except SessionRevoked:
            raise
        except FlowsealError as error:
            return toolbox.failure(str(error))


def _as_message(turn: Turn) -> JsonObject:
    """The turn with its faults mended, since endpoints refuse to be sent them back."""
    calls: dict[str, JsonObject] = {}
    for call in turn.calls:
        number = call.id if call.id and call.id not in calls else f"call_{secrets.token_hex(8)}"
        try:
            arguments = dumps(toolbox.arguments_of(call.arguments)).decode()
        except ValueError:
            arguments = "{}"
        function = {"name": toolbox.api_name(call.name), "arguments": arguments}
        calls[number] = {"id": number, "type": "function", "function": function}
        if call.extra_content is not None:
            calls[number]["extra_content"] = call.extra_content
    message = {"role": "assistant", "content": turn.text or None, "tool_calls": [*calls.values()]}
    return message | {"reasoning_content": turn.reasoning} if turn.reasoning else message
