"""A server's certificate authority, by which its egress answers a tool as the tool's host.

Each server has its own, which only that server's sandboxes trust. Its key is never on disk.
"""

import os
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

_DAY = timedelta(days=1)
_PEM = serialization.Encoding.PEM


def new_authority() -> bytes:
    """A key and its certificate, as PEM."""
    return issue(f"flowseal egress {os.urandom(4).hex()}", 3650 * _DAY, None)


def issue(
    title: str, life: timedelta, issuer: bytes | None, extensions: Iterable[x509.ExtensionType] = ()
) -> bytes:
    """A new key and its certificate, as PEM. With no issuer, it is an authority."""
    key = signer = ec.generate_private_key(ec.SECP256R1())
    subject = signed_by = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, title)])
    if issuer is not None:
        loaded = serialization.load_pem_private_key(issuer, None)
        assert isinstance(loaded, ec.EllipticCurvePrivateKey)
        signer, signed_by = loaded, x509.load_pem_x509_certificate(issuer).subject
    authority, now = issuer is None, datetime.now(UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(signed_by)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _DAY)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(_usage(authority=authority), critical=True)
    )
    for extension in (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        *extensions,
    ):
        builder = builder.add_extension(extension, critical=False)
    secret = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return secret + builder.sign(signer, hashes.SHA256()).public_bytes(_PEM)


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
