"""Both ends of a TLS connection that the broker listens in on.

Towards a tool the broker is the host, by a certificate from its own authority. That authority
lasts as long as the process, its key is never written anywhere, and only sandboxes trust it.
"""

import os
import ssl
import time
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from flowseal.flow.hosts import canonical_host, literal_address
from flowseal.flow.parties import Host
from flowseal.messages.errors import FlowsealError
from flowseal.policy.routes import LOOPBACK_NAMES
from flowseal.sandbox.kernel import memfd_create

_DAY = timedelta(days=1)
_RENEW_SECONDS = 12 * 3600
_PEM = serialization.Encoding.PEM


class BadAuthorities(FlowsealError):
    """A server's `ca_file` cannot be used."""


def authority_pem() -> bytes:
    """The certificate that a sandbox must trust."""
    return _authority()[1].public_bytes(_PEM)


def server_context(host: Host) -> ssl.SSLContext:
    """Answers a tool as `host`. A handshake that names another host fails."""
    return _server_context(host.name, int(time.time() // _RENEW_SECONDS))


@cache
def client_context(ca_file: str | None) -> ssl.SSLContext:
    """Checks a host's name and chain against this machine's authorities and `ca_file`.

    The context is shared, so it must not be changed. It offers no ALPN, which means HTTP/1.1.
    """
    context = ssl.create_default_context()
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # OpenSSL lets SSL_CERT_FILE and SSL_CERT_DIR replace the system's store. Here they add to it.
    paths = ssl.get_default_verify_paths()
    if paths.cafile != paths.openssl_cafile and os.path.isfile(paths.openssl_cafile):
        context.load_verify_locations(cafile=paths.openssl_cafile)
    if paths.capath != paths.openssl_capath and os.path.isdir(paths.openssl_capath):
        context.load_verify_locations(capath=paths.openssl_capath)
    if ca_file is not None:
        try:
            with open(ca_file, encoding="ascii", errors="ignore") as file:
                context.load_verify_locations(cadata=file.read() or "empty")
        except OSError as error:
            cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise BadAuthorities(
                f"`ca_file` {ca_file} cannot be used ({cause}). Name a PEM file of certificates."
            ) from None
    return context


@lru_cache(maxsize=256)
def _server_context(name: str, period: int) -> ssl.SSLContext:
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
    # OpenSSL takes a key only by path, and this one has no file behind it.
    with open(memfd_create("leaf"), "wb", buffering=0) as file:
        file.write(_leaf(names))
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


@cache
def _authority() -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _subject(f"flowseal broker {os.urandom(4).hex()}")
    certificate = (
        _builder(name, name, key, 3650 * _DAY)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(authority=True), critical=True)
        .sign(key, hashes.SHA256())
    )
    return key, certificate


def _leaf(names: tuple[str, ...]) -> bytes:
    """A key and its certificate, as PEM."""
    signer, authority = _authority()
    key = ec.generate_private_key(ec.SECP256R1())
    alternatives = [
        x509.DNSName(name)
        if (address := literal_address(name)) is None
        else x509.IPAddress(address)
        for name in names
    ]
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = (
        _builder(_subject("flowseal relay"), authority.subject, key, 2 * _DAY)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(authority=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
        .add_extension(issuer, critical=False)
        .sign(signer, hashes.SHA256())
    )
    secret = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return secret + certificate.public_bytes(_PEM)


def _subject(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _DAY)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _usage(*, authority: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
