"""Finds the broker and holds the token, across the broker's restarts."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import grpc

from flowseal.frontends.client.autostart import ensure_broker
from flowseal.frontends.client.channel import Metadata, explain, open_channel, open_door
from flowseal.frontends.client.confined import confined_token
from flowseal.frontends.client.remote import Remote, find_remote
from flowseal.frontends.client.sign_in import SignIn
from flowseal.messages.errors import BrokerUnavailable, FlowsealError, UsageError
from flowseal.places.folders import StateFolder, named_policy
from flowseal.places.leases import Lease

PathName = str | os.PathLike[str]

_REVOKE_SECONDS = 2


class Access:
    """One token for life. Only a gateway's outlasts a reset, since it serves the next chat too."""

    def __init__(
        self,
        session: str = "default",
        policy: PathName | None = None,
        state: PathName | None = None,
        token: str | None = None,
        autostart: bool = True,
        roams: bool = False,
        speaks: bool = False,
        remote: Remote | None = None,
    ) -> None:
        """With `roams`, each call's origin chooses its session, unless a token is given.

        A `remote` broker, by default the one at FLOWSEAL_URL, goes by the credential alone.
        """
        self._session, self._roams, self._speaks = session, roams, speaks
        self._policy = named_policy(policy)
        self._state = StateFolder.find(state)
        self._confined = confined_token()
        self.remote = None if self._confined else remote or find_remote(state, token)
        self._token = (self._confined or token or os.environ.get("FLOWSEAL_TOKEN", "")).strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise UsageError("The token has characters that no token has. Copy it again.")
        self.given = bool(self._token or self.remote)
        named_socket = os.environ.get("FLOWSEAL_SOCKET")
        if named_socket and not self.given:
            raise UsageError("FLOWSEAL_SOCKET is set, so FLOWSEAL_TOKEN must be set too.")
        self._socket = Path(named_socket).absolute() if named_socket else self._state.agent_socket
        self._autostart = autostart and not named_socket
        self._lock = threading.Lock()
        self._released = False
        self._lease: Lease | None = None

    @property
    def session_to_confirm(self) -> str | None:
        """A session that the caller asked for, although a given token decides it."""
        is_named = self._session not in ("", "default")
        return self._session if self.given and is_named and not self.remote else None

    def open(self) -> tuple[grpc.Channel, Metadata]:
        if self.remote:
            metadata = self.metadata()
            return self.remote.open(), metadata
        channel = open_door() if self._confined else open_channel(self.reach()[0])
        return channel, self.metadata()

    def metadata(self) -> Metadata:
        if self.remote:
            return self.remote.metadata(self._session)
        return (("authorization", f"Bearer {self._token}"),)

    def explain(self, error: grpc.RpcError) -> FlowsealError:
        return self.remote.explain(error) if self.remote else explain(error)

    def reach(self) -> tuple[Path, str]:
        """The agent socket and the token, once a broker runs."""
        if self.remote:
            raise UsageError("This needs a broker on this machine. Unset FLOWSEAL_URL.")
        if self._autostart:
            ensure_broker(self._state, self._policy)
        if not self.given:
            self._sign_in()
        return self._socket, self._token

    def signed_in(self) -> tuple[SignIn, str] | None:
        """The socket that gave the token, and the token. None if it was given by somebody else."""
        return None if self.given else (SignIn(self._state, self._policy), self._token)

    def release(self) -> None:
        """Ends the token, if it is our own."""
        with self._lock:
            self._released = True
            token = "" if self.given else self._token
            if self._lease:
                self._lease.end()
        if token:
            with suppress(FlowsealError):
                SignIn(self._state, None, _REVOKE_SECONDS).close(token)

    def _sign_in(self) -> None:
        broker = SignIn(self._state, self._policy)
        if self._token or not self._policy:
            # A restarted broker must run the policy that this client began under, named or not.
            self._policy = broker.policy_path()
        if not self._token:
            self._token = broker.open(
                self._session, self._leased(), roams=self._roams, speaks=self._speaks
            )

    def _leased(self) -> int:
        with self._lock:
            if self._released:
                raise UsageError("This client is closed. Make a new one.")
            try:
                self._lease = self._lease or Lease(self._state.path)
            except OSError as error:
                raise BrokerUnavailable(
                    f"No broker can be used in {self._state.path}: {error.strerror}. "
                    "Check --state, or start one: flowseal serve"
                ) from None
            return self._lease.number
