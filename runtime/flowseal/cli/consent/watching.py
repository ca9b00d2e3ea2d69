"""`flowseal consent watch`: shows each question as it comes, and takes its answer."""

import os
import select
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from flowseal.cli.consent.showing import show_call, show_request
from flowseal.cli.output import say, warn
from flowseal.frontends.client.admin import Admin
from flowseal.messages.errors import BrokerUnavailable, FlowsealError
from flowseal.v1.admin_pb2 import ConsentRequest, WaitingCall

_POLL_SECONDS = 0.5
_LONGEST_LINE = 100
_WORDS = {
    "allow": ("y", "yes", "allow", "approve", "once"),
    "always": ("a", "always"),
    "deny": ("n", "no", "deny"),
    "skip": ("s", "skip"),
}

Waiting = WaitingCall | ConsentRequest


class Answers:
    """A key at a time from a terminal, and a line at a time from anything else."""

    def __init__(self) -> None:
        self.is_terminal, self.has_ended = os.isatty(0), False
        self._line = b""

    @contextmanager
    def reading(self) -> Iterator[None]:
        if not self.is_terminal:
            yield
            return
        modes = termios.tcgetattr(0)
        try:
            tty.setcbreak(0)
            yield
        finally:
            termios.tcsetattr(0, termios.TCSAFLUSH, modes)

    def forget_typing(self) -> None:
        """A key that was pressed before a question was shown is no answer to it."""
        if self.is_terminal:
            termios.tcflush(0, termios.TCIFLUSH)

    def take(self, seconds: float) -> str | None:
        while not self.has_ended and select.select([0], [], [], seconds)[0]:
            # A terminal sends an arrow key as several bytes, of which the last is a letter.
            read = os.read(0, _LONGEST_LINE if self.is_terminal else 1)
            self.has_ended = read in (b"", b"\x04")
            self._line = (self._line + read)[:_LONGEST_LINE]
            if self.is_terminal or self.has_ended or read == b"\n":
                line, self._line = self._line, b""
                if word := line.decode("utf-8-sig", "replace").strip("\x04 \t\r\n").lower():
                    return word
        return None


class Watch:
    def __init__(self, admin: Admin) -> None:
        self._admin, self._answers = admin, Answers()
        self._seen: set[str] = set()
        self._has_answered = False

    def run(self) -> None:
        """Ends when its answers run out. Given none at all, it goes on showing the questions."""
        answers = self._answers
        with answers.reading():
            self._admin.list_consents()
            say("Waiting for questions. Ctrl-C ends this.\n")
            ahead = None  # a line that was piped in before its question
            while ahead or not (answers.has_ended and (self._has_answered or answers.is_terminal)):
                if new := [one for one in self._waiting() if one.id not in self._seen]:
                    self._put(new[0], ahead)
                    ahead = None
                elif ahead or answers.has_ended:
                    time.sleep(_POLL_SECONDS)
                elif (word := answers.take(_POLL_SECONDS)) and not answers.is_terminal:
                    ahead = word

    def _waiting(self) -> list[Waiting]:
        try:
            listed = self._admin.list_consents(seen=list(self._seen))
        except BrokerUnavailable:  # The next client starts another.
            return []
        both: list[Waiting] = [*listed.calls, *listed.requests]
        return [one for one in both if one.status == "pending"]

    def _put(self, waiting: Waiting, word: str | None) -> None:
        self._seen.add(waiting.id)
        self._answers.forget_typing()
        choices = _show(waiting)
        while (choice := next((x for x in choices if word in _WORDS[x]), None)) is None:
            if word:
                warn(f"Answer with one of: {', '.join(_WORDS[one][0] for one in choices)}.")
            if self._answers.has_ended:
                return
            word = self._answers.take(_POLL_SECONDS)
            if word is None and all(one.id != waiting.id for one in self._waiting()):
                say(f"{waiting.id} no longer waits.\n")
                time.sleep(2 * self._answers.is_terminal)  # for a key that was meant for it
                return
        self._has_answered = True
        try:
            say(f"{waiting.id} is {self._answer(waiting, choice)}.\n")
        except FlowsealError as error:
            warn(str(error))

    def _answer(self, waiting: Waiting, choice: str) -> str:
        if choice == "skip":
            return "left waiting"
        if isinstance(waiting, ConsentRequest):
            return self._admin.answer_consent(
                waiting.id, "deny" if choice == "deny" else "approve"
            ).status
        status = self._admin.answer_call(waiting.id, choice).status
        return status + ". Tell the agent to repeat the call" * (choice != "deny")


def _show(waiting: Waiting) -> list[str]:
    """Gives the answers that it can take."""
    if isinstance(waiting, ConsentRequest):
        show_request(waiting)
        say("[a] always allow these records to go there   [n] deny   [s] skip")
        return ["always", "deny", "skip"]
    show_call(waiting)
    if waiting.always:
        say(f"[a] always: {waiting.always}")
    say("[y] allow this one call   [n] deny   [s] skip")
    return ["allow", *["always"] * bool(waiting.always), "deny", "skip"]
