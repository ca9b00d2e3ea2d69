"""Signs owners' links.

A tool that reads the sender's mail can read a link, and hand it to the agent in any disguise. So a
link is spent before any such result is given out, and can then only have a new one mailed.
"""

import hmac
import json
import re

from flowseal.broker.servers.secrets import Secrets
from flowseal.state.consents import Request
from flowseal.state.tables import State

_SIGNATURE_CHARACTERS = 48
_PIECE = 16
_LINK = re.compile(rf"([0-9]{{1,15}})-([0-9a-f]{{{_SIGNATURE_CHARACTERS}}})")


class Links:
    _key: bytes

    def __init__(self, state: State, secrets: Secrets) -> None:
        self._state, self._consents, self._secrets = state, state.consents, secrets

    async def load(self) -> None:
        self._key = await self._consents.signing_key()
        async with self._state.snapshot():
            self._state.followers["links"] = self._mask_all
            await self._mask_all()

    def close(self) -> None:
        self._state.followers.pop("links", None)

    async def _mask_all(self) -> None:
        """Whichever broker mailed them."""
        for request in await self._consents.standing():
            for number in range(request.links):
                self._masked_path(request, number)

    async def renew(self, request: Request) -> str:
        """The path of a new link, which spends any before it."""
        return self._masked_path(request, await self._consents.renew_link(request.id) - 1)

    async def request_at(self, link: str) -> tuple[Request, bool] | None:
        """The request that a link was mailed for, and whether the link is still unspent."""
        match = _LINK.fullmatch(link)
        if match is None or (request := await self._consents.find(int(match[1]))) is None:
            return None
        for number in range(request.links):
            if hmac.compare_digest(match[2], self._signature(request, number)):
                return request, request.link_is_live and number == request.links - 1
        return None

    def ticket(self, request: Request) -> str:
        """Is on the page and in no mail, so whoever has opened the page may take their time."""
        return self._signature(request, -1)

    def _masked_path(self, request: Request, number: int) -> str:
        """In pieces too, so that it stays out of the logs when a tool wraps or encodes it."""
        signature = self._signature(request, number)
        pieces = (signature[at : at + _PIECE] for at in range(0, len(signature), _PIECE))
        path = f"/consent/{request.id}-{signature}"
        for part in (path, *pieces):
            self._secrets.withhold(part, "consent link withheld")
        return path

    def _signature(self, request: Request, number: int) -> str:
        signed = [request.id, str(request.owner), str(request.destination), request.records]
        signed += [request.asked, number] if number else [request.asked]
        digest = hmac.digest(self._key, json.dumps(signed).encode(), "sha256")
        return digest.hex()[:_SIGNATURE_CHARACTERS]
