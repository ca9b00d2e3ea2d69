"""The files and variables by which a sandbox's programs come to trust the broker's CA."""

import os
import re
from collections.abc import Mapping

from flowseal.egress.tls import authority_pem
from flowseal.messages.errors import SandboxError

_OURS = "/etc/flowseal-ca.pem"
_BUNDLE = "/etc/flowseal-ca-bundle.pem"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")

# Debian, Alpine and Arch; Fedora and RHEL; the rest.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
)
# Each of these replaces a program's authorities, so the bundle has the system's too.
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)

ENV = {"NODE_EXTRA_CA_CERTS": _OURS, "DENO_CERT": _OURS} | dict.fromkeys(_BUNDLE_VARIABLES, _BUNDLE)


def files(ca_file: str | None) -> Mapping[str, bytes]:
    """By path inside the sandbox. The system's own bundle is covered too, for wget and Go."""
    # A tool checks a host that is merely relayed for itself, so it needs `ca_file` as well.
    ours = authority_pem() + (_certificates(ca_file) if ca_file else b"")
    found = [path for path in SYSTEM_BUNDLES if os.access(path, os.R_OK)][:1]
    bundle = ours + b"".join(map(_certificates, found))
    return {_OURS: ours, _BUNDLE: bundle, **dict.fromkeys(found, bundle)}


def certificates_in(pem: bytes) -> bytes:
    """Each certificate once, and nothing else, since a PEM file may hold a key too."""
    return b"".join(block + b"\n" for block in dict.fromkeys(_CERTIFICATE.findall(pem)))


def _certificates(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return certificates_in(file.read())
    except OSError as error:
        raise SandboxError(
            f"cannot read the authorities in {path}: {error.strerror}. Name a PEM file in `ca_file`"
        ) from None
