"""Signs owners' links, and keeps them from the agent."""

import hmac
import json
import re

from flowseal.broker.secrets import Secrets
from flowseal.state.consents import Consents, Request

_SIGNATURE_CHARACTERS = 48
_PIECE = 12
_PATH = re.compile(rf".*/consent/([0-9]{{1,15}})-([0-9a-f]{{{_SIGNATURE_CHARACTERS}}})")


class Links:
    def __init__(self, consents: Consents, secrets: Secrets) -> None:
        self._consents, self._secrets = consents, secrets
        self._key = consents.signing_key()
        for request in consents.standing():
            if request.owner_sees:
                self.path(request)

    def path(self, request: Request) -> str:
        """From here on, no tool's output shows it.

        It is masked in pieces too, so that a mail tool that wraps or encodes it shows too little.
        """
        signature = self._signature(request)
        pieces = (signature[at : at + _PIECE] for at in range(0, len(signature), _PIECE))
        path = f"/consent/{request.id}-{signature}"
        for part in (path, *pieces):
            self._secrets.withhold(part, "consent link withheld")
        return path

    def request_at(self, path: str) -> Request | None:
        """The request that a link was mailed for, whatever has become of it."""
        match = _PATH.fullmatch(path)
        request = self._consents.find(int(match[1])) if match else None
        if match is None or request is None or not request.owner_sees:
            return None
        return request if hmac.compare_digest(match[2], self._signature(request)) else None

    def _signature(self, request: Request) -> str:
        signed = request.id, str(request.owner), str(request.destination), request.records
        digest = hmac.digest(self._key, json.dumps([*signed, request.asked]).encode(), "sha256")
        return digest.hex()[:_SIGNATURE_CHARACTERS]
