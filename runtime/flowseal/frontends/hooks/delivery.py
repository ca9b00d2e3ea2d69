"""Carries an event to the broker, as a line of JSON, or keeps it on disk until that can be done."""

from __future__ import annotations

import _socket
import json
import os
import time

from flowseal.frontends.client.confined import DOOR, UNSENT, confined_token
from flowseal.frontends.hooks import blocks
from flowseal.messages.errors import BrokerUnavailable, UsageError
from flowseal.places import names
from flowseal.wire.hooks import AFTER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flowseal.wire.json import JsonObject

MAX_LINE_BYTES = 30 * 1024 * 1024  # within the broker's limit on a message


class Broker:
    def __init__(self, session: str, policy: str, state: str) -> None:
        self._session, self._policy, self._state = session, names.policy(policy), names.state(state)
        self._is_confined = confined_token() is not None
        token = os.environ.get("FLOWSEAL_TOKEN", "").strip()
        elsewhere = os.environ.get("FLOWSEAL_SOCKET") or os.environ.get("FLOWSEAL_URL", "").strip()
        self._has_token = self._is_confined or bool(token or elsewhere)
        self.forks = (
            "" if self._has_token else f"{self._state}/forks"
        )  # a token decides the session
        # The broker takes in `unrecorded` itself. What needs a token waits for the next hook.
        self._kept = f"{self._state}/unrecorded"
        if self._is_confined:
            self._kept = UNSENT
        elif self._has_token:
            import hashlib

            self._kept = f"{self._state}/unsent-{hashlib.sha256(os.fsencode(token)).hexdigest()}"

    def start(self) -> None:
        """Starts a broker if none runs."""
        if self._has_token:
            return
        try:
            self._connect().close()
        except BrokerUnavailable:
            from flowseal.frontends.client.autostart import ensure_broker
            from flowseal.places.folders import StateFolder, named_policy

            ensure_broker(StateFolder.find(self._state), named_policy(self._policy))

    def ask(self, event: JsonObject) -> JsonObject:
        if self._has_token and os.path.isdir(self._kept):
            self._send_kept()
        return self._send(self._line(event))

    def keep(self, event: JsonObject) -> None:
        for folder in (os.path.dirname(self._kept), self._kept):
            os.makedirs(folder, 0o700, exist_ok=True)
        name = f"{time.time_ns():020}-{os.getpid()}"
        draft = f"{self._kept}/.{name}.part"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(self._line(event))
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, f"{self._kept}/{name}.json")

    def _send_kept(self) -> None:
        for name in sorted(one for one in os.listdir(self._kept) if one.endswith(".json")):
            try:
                with open(f"{self._kept}/{name}", "rb") as file:
                    answer = self._send(file.read())
                if answer.get("decision") != "DECISION_ALLOW":
                    raise UsageError(f"An earlier result is not recorded. {answer.get('reason')}")
                os.unlink(f"{self._kept}/{name}")
            except FileNotFoundError:
                continue  # another hook has sent it

    def _line(self, event: JsonObject) -> bytes:
        whole = event | {"session": self._session, "policy_path": self._policy}
        line = _encoded(whole)
        if len(line) > MAX_LINE_BYTES and event["phase"] == AFTER:
            stand_in = {"arguments_json": "{}", "output_json": json.dumps([blocks.unreadable()])}
            line = _encoded(whole | stand_in)
        if len(line) > MAX_LINE_BYTES:
            raise UsageError(
                f"flowseal checks calls of up to {MAX_LINE_BYTES >> 20} MiB. Split it."
            )
        return line

    def _send(self, line: bytes) -> JsonObject:
        if self._has_token and not self._is_confined:
            from flowseal.frontends.hooks import with_token

            return with_token.send(line, self._state)
        connection, answer = self._connect(), bytearray()
        try:
            connection.sendall(line)
            while not answer.endswith(b"\n") and (more := connection.recv(65536)):
                answer += more
            found: JsonObject = json.loads(answer)
        except (OSError, ValueError):
            raise BrokerUnavailable("flowseal's broker stopped before it answered.") from None
        finally:
            connection.close()
        return found

    def _connect(self) -> _socket.socket:
        connection = _socket.socket(_socket.AF_INET if self._is_confined else _socket.AF_UNIX)
        try:
            if self._is_confined:
                connection.connect(DOOR)
            else:
                # A socket's address holds only 107 bytes.
                folder = os.open(self._state, os.O_PATH | os.O_DIRECTORY)
                try:
                    connection.connect(f"/proc/self/fd/{folder}/hook.sock")
                finally:
                    os.close(folder)
        except OSError as error:
            connection.close()
            raise BrokerUnavailable(
                f"No flowseal broker answers in {self._state} ({error.strerror}), so no tool may "
                "run. The user's next message starts one, and so does: flowseal serve"
            ) from None
        return connection


def _encoded(event: JsonObject) -> bytes:
    """Half a surrogate pair, which a client leaves where it cuts a text, is not UTF-8."""
    return json.dumps(event, ensure_ascii=False).encode(errors="replace") + b"\n"
