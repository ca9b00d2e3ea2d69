"""Reaches a broker that asks who is calling: over TLS, or on its `people.sock`."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import grpc

from flowseal.frontends.client.channel import OPTIONS, Metadata, explain, open_channel
from flowseal.messages.errors import BrokerUnavailable, FlowsealError, SessionRevoked, UsageError
from flowseal.wire import metadata

MAX_CREDENTIAL_BYTES = 24 << 10
_URL = re.compile(r"grpcs://(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::([0-9]{1,5}))?/?", re.IGNORECASE)
_OPTIONS = (
    *OPTIONS,
    # A broker that is paused or cut off closes nothing, so it is given up after 20 s of silence.
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 15_000),  # which is gRPC's time limit for connecting
)


@dataclass(frozen=True, slots=True)
class Remote:
    """`credential` is asked before each call, so a stream follows one that is renewed."""

    name: str
    open: Callable[[], grpc.Channel]
    credential: Callable[[], str] = field(repr=False)

    def metadata(self, session: str = "") -> Metadata:
        try:
            named = ((metadata.SESSION, session.encode()),) if session else ()
        except UnicodeError:
            raise UsageError("A session's name must be UTF-8.") from None
        return ((metadata.CREDENTIAL, f"Bearer {self.credential()}"), *named)

    def explain(self, error: grpc.RpcError) -> FlowsealError:
        code, details = error.code(), error.details() or error.code().name
        if code == grpc.StatusCode.UNAUTHENTICATED:
            return SessionRevoked(details)
        if code == grpc.StatusCode.UNIMPLEMENTED:
            return FlowsealError(f"{self.name} is no broker's gRPC port, or is of another version.")
        # A load balancer that loses the broker may reset the stream, which gRPC calls INTERNAL.
        if code != grpc.StatusCode.INTERNAL and not isinstance(
            explained := explain(error), BrokerUnavailable
        ):
            return explained
        cause = details.rpartition("last error: ")[2].rstrip(".")
        if "CERTIFICATE_VERIFY_FAILED" in details:
            cause = "its certificate is not trusted. Name its authority in FLOWSEAL_CA_FILE"
        elif "Hostname Verification" in details or "not in peer certificate" in details:
            cause = "its certificate is for another name. Use that name in FLOWSEAL_URL"
        return BrokerUnavailable(f"No answer from the broker at {self.name}: {cause}.")


def on_socket(path: Path, credential: Callable[[], str]) -> Remote:
    return Remote(str(path), partial(open_channel, path), lambda: _checked(credential()))


def find_remote(state: object = None, token: str | None = None) -> Remote | None:
    """The broker at FLOWSEAL_URL, unless the caller itself has named a state folder."""
    if state is not None or not (url := os.environ.get("FLOWSEAL_URL", "").strip()):
        return None
    found = _URL.fullmatch(url)
    if not found or not 0 < int(found[2] or 443) < 65536:
        # It is not quoted, since a token may have been put in it.
        raise UsageError(
            "FLOWSEAL_URL is not of the form grpcs://HOST:PORT. Give the broker's --listen port. "
            "There is no way to connect without TLS."
        )
    address = f"{found[1]}:{found[2] or 443}"
    trusted = grpc.ssl_channel_credentials(_authorities())
    credential = _credential(token)
    credential()
    opening = partial(grpc.secure_channel, f"dns:///{address}", trusted, _OPTIONS)
    return Remote(f"grpcs://{address}", opening, credential)


def _credential(token: str | None) -> Callable[[], str]:
    file = os.environ.get("FLOWSEAL_TOKEN_FILE", "").strip()
    named = os.environ.get("FLOWSEAL_TOKEN", "").strip()
    if file and named and not token:
        raise UsageError("FLOWSEAL_TOKEN and FLOWSEAL_TOKEN_FILE are both set. Unset one.")
    if given := token or named:
        return partial(_checked, given)
    if not file:
        raise UsageError("FLOWSEAL_URL is set, so FLOWSEAL_TOKEN or FLOWSEAL_TOKEN_FILE must be.")
    path, last = Path(os.path.expanduser(file)).absolute(), ""

    def read() -> str:
        nonlocal last
        # A file that is rewritten in place is empty for a moment.
        if not (last := _text("FLOWSEAL_TOKEN_FILE", path).strip() or last):
            raise UsageError(f"FLOWSEAL_TOKEN_FILE {path} is empty. Put a token in it.")
        return _checked(last)

    return read


def _checked(credential: str) -> str:
    credential = credential.strip().removeprefix("Bearer ")
    if len(credential) > MAX_CREDENTIAL_BYTES:
        raise UsageError(f"A token may be {MAX_CREDENTIAL_BYTES >> 10} KiB. Get a smaller one.")
    if not (credential.isascii() and credential.isprintable()):
        raise UsageError("The token has characters that no token has. Copy it again.")
    return credential


def _authorities() -> bytes | None:
    """Only those of FLOWSEAL_CA_FILE, if it is set. With None, gRPC has a list of its own."""
    from flowseal.sandbox.network.trust import authorities, certificates_in

    if not (file := os.environ.get("FLOWSEAL_CA_FILE", "").strip()):
        return authorities(None) or None
    path = Path(os.path.expanduser(file))
    if not (listed := certificates_in(_text("FLOWSEAL_CA_FILE", path).encode())):
        raise UsageError(f"FLOWSEAL_CA_FILE {path} holds no certificate. Name a PEM file.")
    return listed


def _text(variable: str, path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(4 << 20)
    except OSError as error:
        raise UsageError(f"{variable} {path}: {error.strerror}.") from None
    return data.decode("utf-8-sig", "replace")
