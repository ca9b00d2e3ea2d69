"""Both ends of a TLS connection that egress listens in on.

Towards a tool, egress is the host, by a certificate from its server's own authority.
"""

import ssl
import time
from datetime import timedelta
from functools import lru_cache
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from flowseal.flow.hosts import canonical_host, literal_address
from flowseal.flow.parties import Host
from flowseal.policy.routes import LOOPBACK_NAMES
from flowseal.sandbox.network.authority import issue
from flowseal.sandbox.network.messages import Keys
from flowseal.sandbox.network.trust import verifying

_LIFE = timedelta(days=2)
_RENEW_SECONDS = 12 * 3600


def server_context(host: Host, keys: Keys) -> ssl.SSLContext:
    """Answers a tool as `host`. A handshake that names another host fails."""
    return _server_context(host.name, keys.authority, int(time.time() // _RENEW_SECONDS))


def client_context(keys: Keys) -> ssl.SSLContext:
    """Checks a host. The first call is slow, so it belongs in a thread."""
    return verifying(keys.trusted)


@lru_cache(maxsize=256)
def _server_context(name: str, authority: bytes, period: int) -> ssl.SSLContext:
    # A tool may call the listed loopback port by any of its three spellings.
    names = LOOPBACK_NAMES if name in LOOPBACK_NAMES else (name,)

    def check_name(_: object, asked: str | None, __: object) -> int | None:
        try:
            if asked is None or canonical_host(asked) in names:
                return None
        except ValueError:
            pass
        return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
    # A resumed session would skip the check of the name.
    context.num_tickets = 0
    context.sni_callback = check_name
    context.set_alpn_protocols(["http/1.1"])
    # OpenSSL takes a key only by path. This process's /tmp is its own, and in memory.
    with NamedTemporaryFile(buffering=0) as file:
        file.write(_leaf(names, authority))
        context.load_cert_chain(file.name)
    return context


def _leaf(names: tuple[str, ...], authority: bytes) -> bytes:
    alternatives = x509.SubjectAlternativeName(
        x509.DNSName(name) if (ip := literal_address(name)) is None else x509.IPAddress(ip)
        for name in names
    )
    purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return issue("flowseal relay", _LIFE, authority, (alternatives, purpose))
