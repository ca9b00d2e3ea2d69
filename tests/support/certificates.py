"""A certificate authority for tests, standing in for the one that signed a real host."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM


class Authority:
    """Writes into `folder`. `ca_file` is what a policy names."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._key = ec.generate_private_key(ec.SECP256R1())
        tag = f"{x509.random_serial_number():x}"[:12]
        self._name = x509.Name.from_rfc4514_string(f"CN=test authority {tag}")
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        own = self._sign(self._name, self._key, 1, x509.BasicConstraints(True, None), usage)
        self.ca_file = str(self._folder / f"ca-{tag}.pem")
        Path(self.ca_file).write_bytes(own)

    def issue(self, *names, expired=False):
        """The path of one PEM file with a key and a certificate for these names and addresses."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._sign(
            x509.Name.from_rfc4514_string("CN=test server"),
            key,
            -1 if expired else 1,
            x509.SubjectAlternativeName([_general(name) for name in names]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        secret = key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        path = self._folder / f"server-{x509.random_serial_number():x}.pem"
        path.write_bytes(secret + certificate)
        return str(path)

    def server_context(self, *names, expired=False):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(*names, expired=expired))
        return context

    def _sign(self, subject, key, days, *extensions):
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=2))
            .not_valid_after(now + timedelta(days=days))
        )
        for extension in (*extensions, x509.SubjectKeyIdentifier.from_public_key(key.public_key())):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _general(name):
    try:
        return x509.IPAddress(ip_address(name))
    except ValueError:
        return x509.DNSName(name)
