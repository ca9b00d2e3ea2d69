"""Which authorities are trusted: by a sandbox's programs, and by flowseal for their hosts."""

import json
import os
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from flowseal.messages.errors import SandboxError

_OURS = "/etc/flowseal-ca.pem"
_BUNDLE = "/etc/flowseal-ca-bundle.pem"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]*-----END CERTIFICATE-----")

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
# Chromium reads no bundle. It takes further authorities as a policy, from its maker's folder.
_BROWSER_POLICIES = tuple(
    f"/etc/{folder}/policies/managed/flowseal.json"
    for folder in ("chromium", "opt/chrome", "opt/chrome_for_testing", "opt/edge")
)

ENV = {"NODE_EXTRA_CA_CERTS": _OURS, "DENO_CERT": _OURS} | dict.fromkeys(_BUNDLE_VARIABLES, _BUNDLE)


class BadAuthorities(SandboxError):
    """A `ca_file` cannot be used."""


def files(authority: bytes, ca_file: str | None) -> Mapping[str, bytes]:
    """By path inside the sandbox. The system's own bundle is covered too, for wget and Go."""
    # A tool checks a host that is merely relayed for itself, so it needs `ca_file` as well.
    ours = certificates_in(authority) + listed_in(ca_file)
    found = [path for path in SYSTEM_BUNDLES if os.access(path, os.R_OK)][:1]
    bundle = ours + b"".join(certificates_in(Path(path).read_bytes()) for path in found)
    bare = [b"".join(one.split(b"-----")[2].split()).decode() for one in _CERTIFICATE.findall(ours)]
    policies = dict.fromkeys(_BROWSER_POLICIES, json.dumps({"CACertificates": bare}).encode())
    return {_OURS: ours, _BUNDLE: bundle, **dict.fromkeys(found, bundle), **policies}


def authorities(ca_file: str | None) -> bytes:
    """Who may vouch for a host, as PEM: this machine's authorities, and those of `ca_file`."""
    return _machines(ssl.get_default_verify_paths()) + listed_in(ca_file)


def client_context(ca_file: str | None) -> ssl.SSLContext:
    return verifying(authorities(ca_file))


@lru_cache(maxsize=8)
def verifying(trusted: bytes) -> ssl.SSLContext:
    """Checks a host's name and chain against these authorities.

    The context is shared, so it must not be changed. It offers no ALPN, which means HTTP/1.1.
    """
    context = ssl.create_default_context(cadata=trusted.decode())
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    return context


def certificates_in(pem: bytes) -> bytes:
    """Each certificate once, and nothing else, since a PEM file may hold a key too."""
    return b"".join(block + b"\n" for block in dict.fromkeys(_CERTIFICATE.findall(pem)))


@cache
def _machines(paths: ssl.DefaultVerifyPaths) -> bytes:
    # OpenSSL lets SSL_CERT_FILE and SSL_CERT_DIR replace the system's store. Here they add to it.
    places = [Path(file) for file in (paths.cafile, paths.openssl_cafile) if file]
    for folder in filter(None, {paths.capath, paths.openssl_capath}):
        places += Path(folder).glob("*.[0-9]")
    found = []
    for place in places:
        with suppress(OSError):
            found.append(place.read_bytes())
    return certificates_in(b"".join(found))


def listed_in(ca_file: str | None) -> bytes:
    if ca_file is None:
        return b""
    try:
        listed = certificates_in(Path(ca_file).read_bytes())
        ssl.create_default_context(cadata=listed.decode() or "none")
    except OSError as error:
        cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadAuthorities(
            f"`ca_file` {ca_file} cannot be used ({cause}). Name a PEM file of certificates"
        ) from None
    return listed
