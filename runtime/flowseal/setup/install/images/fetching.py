"""Asks a registry for an image. It runs in the installer's sandbox, and checks every digest."""

import hashlib
import json
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from oras.auth import get_auth_backend

from flowseal.places.images import CONFIG, HUB, Reference
from flowseal.setup.install.images.job import (
    BLOBS,
    DIGEST,
    JOB,
    MAX_BYTES,
    MAX_LAYERS,
    REFERRED,
    Refused,
    is_loopback,
)

_ACCEPTED = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_DOCUMENT_BYTES = 4 << 20
_MAX_INDEXES = 4
_SILENCE_SECONDS = 60


class _Session(requests.Session):
    """`insecure`: the registry itself needs no TLS."""

    insecure = False

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        url = urlsplit(str(request.url))
        if url.scheme == "http" and "Authorization" in request.headers and not self.insecure:
            raise Refused(f"its registry asks for your login at {url.hostname} without TLS")
        if is_loopback(url.netloc):
            options["proxies"] = {}
        try:
            return super().send(request, **options | {"timeout": _SILENCE_SECONDS})
        except requests.ConnectionError as error:
            if error.request is request:
                Path(REFERRED).write_text(f"{url.scheme}://{url.netloc}")
            raise


class _Repository:
    def __init__(self, image: Reference, login: list[str], insecure: bool) -> None:
        self._image, self._login = image, login
        self._session = _Session()
        self._session.insecure = insecure
        self._headers = {"Accept": ", ".join(_ACCEPTED), "Accept-Encoding": "identity"}
        host = f"registry-1.{HUB}" if image.registry == HUB else image.registry
        scheme = "http" if insecure and self._answers_in_plain(host) else "https"
        self._url = f"{scheme}://{host}/v2/{image.repository}"

    def _answers_in_plain(self, host: str) -> bool:
        try:
            with self._session.get(f"http://{host}/v2/", stream=True) as answer:
                return answer.status_code != 400
        except requests.ConnectionError:
            return False

    def _get(self, path: str) -> requests.Response:
        def ask() -> requests.Response:
            url = f"{self._url}/{path}"
            return self._session.get(url, headers=self._headers, stream=True, verify=verify)

        verify, registry = not self._session.insecure, self._image.registry
        if (answer := ask()).status_code == 401:
            is_bearer = answer.headers.get("WWW-Authenticate", "").lower().startswith("bearer")
            if is_bearer or self._login:
                kind = "token" if is_bearer else "basic"
                backend = get_auth_backend(kind, self._session, tls_verify=verify)
                if self._login:
                    backend.set_basic_auth(*self._login)
                self._headers, _ = backend.authenticate_request(answer, self._headers)
                answer = ask()
        if answer.status_code in (401, 403):
            whom = "your login" if self._login else "anyone without a login"
            raise Refused(
                f"{registry} has no such image for {whom}. Check its name, or run `docker login "
                f"{registry}`. An image that you built must be pushed to a registry first"
            )
        if answer.status_code == 404:
            raise Refused(f"{registry} does not have it. Check its name, and its tag or digest")
        if answer.status_code != 200:
            raise Refused(f"{registry} answered with HTTP status {answer.status_code}. Try later")
        return answer

    def chunks(self, kind: str, name: str, most: int) -> Iterator[bytes]:
        """They are good only if the iteration ends without an error."""
        digest, size = hashlib.sha256(), 0
        with self._get(f"{kind}/{name}") as answer:
            for chunk in answer.iter_content(1 << 20):
                if (size := size + len(chunk)) > most:
                    raise Refused(f"{name} is larger than its stated size or the limit")
                digest.update(chunk)
                yield chunk
        stated = name if ":" in name else answer.headers.get("Docker-Content-Digest", "")
        if stated.startswith("sha256:") and stated != f"sha256:{digest.hexdigest()}":
            raise Refused(f"what the registry sent for {name} does not match its digest")

    def document(self, kind: str, name: str) -> bytes:
        return b"".join(self.chunks(kind, name, _DOCUMENT_BYTES))


def _digest(descriptor: dict[str, Any]) -> str:
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest := str(descriptor["digest"])):
        raise Refused("a part of it has no SHA-256 digest, so it cannot be checked")
    return digest


def _require_ours(platforms: list[dict[str, Any]]) -> int:
    """The first that this machine runs. One that does not say is taken to fit."""
    machine = _ARCHITECTURES.get(platform.machine(), platform.machine())
    named = [f"{p.get('os') or 'linux'}/{p.get('architecture') or machine}" for p in platforms]
    if f"linux/{machine}" not in named:
        offered = ", ".join(name[:30] for name in dict.fromkeys(named[:10]))
        raise Refused(f"it is built for {offered or 'nothing'}, and this is linux/{machine}")
    return named.index(f"linux/{machine}")


def _pull(repository: _Repository, manifest: dict[str, Any]) -> None:
    for _ in range(_MAX_INDEXES):
        if (entries := manifest.get("manifests")) is not None:
            ours = entries[_require_ours([one.get("platform") or {} for one in entries])]
            manifest = json.loads(repository.document("manifests", _digest(ours)))
    layers = manifest["layers"]
    sizes = [max(int(layer["size"]), 0) for layer in layers]
    if len(layers) > MAX_LAYERS or sum(sizes) > MAX_BYTES:
        raise Refused(f"it has over {MAX_LAYERS} layers or {MAX_BYTES >> 30} GiB")
    config = repository.document("blobs", _digest(manifest["config"]))
    _require_ours([json.loads(config)])
    Path(CONFIG).write_bytes(config)
    Path(BLOBS).mkdir(exist_ok=True)
    for number, (layer, size) in enumerate(zip(layers, sizes, strict=True)):
        with open(f"{BLOBS}/{number:04}", "wb") as file:
            file.writelines(repository.chunks("blobs", _digest(layer), size))


def main() -> None:
    job = json.loads(Path(JOB).read_bytes())
    image = Reference(*job["image"])
    try:
        repository = _Repository(image, job["login"], job["insecure"])
        top = repository.document("manifests", image.digest or image.tag or "latest")
        Path(DIGEST).write_text(f"sha256:{hashlib.sha256(top).hexdigest()}")
        if job["pull"]:
            _pull(repository, json.loads(top))
    except Refused as error:
        sys.exit(f"{error}.")
    except requests.exceptions.SSLError:
        sys.exit(
            f"TLS with {image.registry} failed. If it has an authority of its own, put that in "
            f"/etc/docker/certs.d/{image.registry}/ca.crt or name it in SSL_CERT_FILE."
        )
    except requests.RequestException as error:
        # Its text would quote the URL, which may be signed.
        sys.exit(f"{image.registry} did not answer ({type(error).__name__}). Check the network.")
    except OSError as error:
        sys.exit(f"it cannot be saved: {error.strerror}.")
    except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError, RecursionError):
        sys.exit("the registry's answer is not that of an OCI or Docker image.")
