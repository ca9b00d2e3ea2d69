"""A conversation on stdin and stdout. Replies go to stdout, and all else to stderr."""

import asyncio
import signal
import sys
import termios
from collections.abc import Iterator
from contextlib import suppress

from flowseal.frontends.agent.loop import REFUSAL, Agent, StepLimit
from flowseal.frontends.agent.model import ModelError
from flowseal.frontends.agent.observer import Observer
from flowseal.frontends.client.values import ToolResult
from flowseal.messages.errors import FlowsealError
from flowseal.messages.terminal import printable

_LINE_CHARACTERS = 200


class Console(Observer):
    """`outsider` says that stdout is read by the agent's audience."""

    def __init__(self, outsider: bool) -> None:
        self._outsider = outsider
        self._mid_line = False

    def answer(self, runner: asyncio.Runner, agent: Agent, message: str) -> bool:
        """Whether the message got a reply. Raises what no later message would mend."""
        try:
            reply = runner.run(agent.reply(message))
        except FlowsealError as error:
            if self._outsider:
                self.text(REFUSAL)
            if not isinstance(error, ModelError | StepLimit):
                raise
            self.notice(
                error.summary if self._outsider and isinstance(error, ModelError) else str(error)
            )
            return False
        else:
            if self._outsider:
                self.text(reply)
            return not (self._outsider and reply is REFUSAL)
        finally:
            self._end_line()

    def converse(self, runner: asyncio.Runner, agent: Agent) -> bool:
        """Answers each line of stdin. At a terminal, Ctrl-C gives up only the current reply."""
        if not sys.stdin.isatty():
            lines = filter(None, (line.lstrip("\ufeff").strip() for line in sys.stdin))
            answered = [self.answer(runner, agent, line) for line in lines]
            return all(answered)
        self.notice("Ctrl-C stops a reply, and Ctrl-D ends the conversation.")
        for line in self._typed():
            try:
                self.answer(runner, agent, line)
            except KeyboardInterrupt:
                self.notice("Stopped. A call that had begun may have taken effect.")
        return True

    def confirm(self, question: str) -> bool:
        """Holds up the other calls, so that no two questions mix. Ctrl-C and Ctrl-D say no."""
        self._end_line()
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed ahead is no answer
            print(printable(question, keep="\n"), end=" [y/N] ", file=sys.stderr, flush=True)
            return sys.stdin.readline().strip().lower() in ("y", "yes")
        except (KeyboardInterrupt, termios.error):
            return False
        finally:
            signal.signal(signal.SIGINT, before)

    def text(self, piece: str) -> None:
        if shown := printable(piece.replace("\r", ""), keep="\n\t"):
            print(shown, end="", flush=True)
            self._mid_line = not shown.endswith("\n")

    def retry(self, problem: str, seconds: float) -> None:
        self.notice(f"{problem} Asking again in {seconds:.1f} s.")

    def call(self, tool: str, arguments: str) -> None:
        self.notice(_brief(f"  > {tool} {arguments}"))

    def result(self, tool: str, result: ToolResult) -> None:
        if (block := result.block) and block.rule in ("integrity", "destructive"):
            self.notice(_brief(f"  ! {tool} was blocked: a stranger's text may have asked for it"))
        elif block:
            whose, audience = ", ".join(block.owners), ", ".join(block.audience)
            self.notice(_brief(f"  ! {tool} was blocked: records of {whose}, to {audience}"))
        elif result.is_error:
            self.notice(_brief(f"  ! {tool} failed: {result.text}"))
        elif tool == "request_access" and result.structured_content.get("status") == "pending":
            self.notice("  ? A request awaits your answer. Run: flowseal consent list")
        if block and block.question:
            self.notice(f"  ? To see why, and to allow {block.question}: flowseal consent list")

    def notice(self, text: str) -> None:
        self._end_line()
        print(printable(text), file=sys.stderr, flush=True)

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            print(flush=True)

    def _typed(self) -> Iterator[str]:
        with suppress(ImportError):
            import readline  # noqa: F401  (importing it gives `input` line editing)
        while True:
            try:
                if line := input("> " if sys.stdout.isatty() else "").strip():
                    yield line
            except KeyboardInterrupt:
                self.notice("")
            except EOFError:
                self.notice("")
                return


def _brief(text: str) -> str:
    return text if len(text) <= _LINE_CHARACTERS else f"{text[:_LINE_CHARACTERS]}..."
