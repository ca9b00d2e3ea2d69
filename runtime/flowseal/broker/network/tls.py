"""The listener's certificate, which is read again when its files change."""

import logging
from datetime import UTC, datetime
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from flowseal.broker.network.ports import Tls
from flowseal.messages.errors import UsageError

_MOST_BYTES = 1 << 20
_PEM = serialization.Encoding.PEM
_CURVES = (ec.SECP256R1, ec.SECP384R1)

log = logging.getLogger("flowseal")


def server_credentials(tls: Tls) -> grpc.ServerCredentials:
    """Raises a UsageError if the files are bad now. Later, bad ones leave the last pair in use."""
    seen, complaint = _read(tls), ""

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls this before each handshake, from a thread of its own."""
        nonlocal seen, complaint
        try:
            if (found := _read(tls)) == seen:
                return None
            seen = found
            configuration = _checked(tls, *found)
        except UsageError as error:
            if complaint != (complaint := str(error)):
                log.error("the old certificate stays in use: %s", error)
            return None
        complaint = ""
        log.info("the new certificate in %s is in use", tls.cert)
        return configuration

    first = _checked(tls, *seen)
    return grpc.dynamic_ssl_server_credentials(first, renewed)  # type: ignore[arg-type]  # None is no change


def _read(tls: Tls) -> tuple[bytes, bytes]:
    return _contents("--tls-cert", tls.cert), _contents("--tls-key", tls.key)


def _contents(option: str, path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MOST_BYTES).removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise UsageError(f"{option} {path}: {error.strerror}. Name a PEM file.") from None


def _checked(tls: Tls, chain_pem: bytes, key_pem: bytes) -> grpc.ServerCertificateConfiguration:
    """gRPC would say only that it cannot bind, or fail each handshake."""
    cert, key = f"--tls-cert {tls.cert}", f"--tls-key {tls.key}"
    try:
        chain = x509.load_pem_x509_certificates(chain_pem)
        public = chain[0].public_key()
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise UsageError(
            f"{cert} holds no certificate. Give the chain as PEM, with the server's own first."
        ) from None
    try:
        secret = serialization.load_pem_private_key(key_pem, None)
    except TypeError:
        raise UsageError(f"{key} has a passphrase. Remove it with `openssl pkey`.") from None
    except (ValueError, UnsupportedAlgorithm):
        raise UsageError(f"{key} holds no private key. Give the certificate's, as PEM.") from None
    if secret.public_key() != public:
        raise UsageError(f"{key} is not the key of the first certificate in {tls.cert}.")
    if not (
        (isinstance(secret, rsa.RSAPrivateKey) and secret.key_size >= 2048)
        or (isinstance(secret, ec.EllipticCurvePrivateKey) and isinstance(secret.curve, _CURVES))
    ):
        raise UsageError(f"{key} is of a kind not served. Use P-256, P-384, or RSA from 2048 bits.")
    if (end := chain[0].not_valid_after_utc) < datetime.now(UTC):
        raise UsageError(f"{cert} expired on {end:%Y-%m-%d}. Renew it.")
    plain = secret.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return grpc.ssl_server_certificate_configuration(
        [(plain, b"".join(one.public_bytes(_PEM) for one in chain))]
    )
