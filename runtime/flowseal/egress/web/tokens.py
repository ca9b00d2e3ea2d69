"""The access tokens of one sandbox's login. The broker is asked for each request, and renews."""

from dataclasses import replace
from http import HTTPStatus

from flowseal.egress.custody import Custody
from flowseal.egress.web.heads import Refused
from flowseal.sandbox.network.messages import NoToken
from flowseal.sandbox.network.terms import Secret

_REMEMBERED = 3


class Tokens:
    def __init__(self, custody: Custody) -> None:
        self._custody = custody
        self.secrets = list(custody.terms.secrets)
        """Those of the terms, and then the latest tokens, since an open stream may repeat any."""
        self._rejected = ""

    async def fill(self, secret: Secret) -> Secret:
        """With the value that it has now. Raises Refused."""
        if not secret.is_login:
            return secret
        assert self._custody.borrow
        rejected = self._rejected
        token = await self._custody.borrow(rejected)
        if self._rejected == rejected:
            self._rejected = ""
        if isinstance(token, NoToken):
            status = HTTPStatus.UNAUTHORIZED if token.lasting else HTTPStatus.SERVICE_UNAVAILABLE
            raise Refused(token.reason, token.fix, status)
        if (filled := replace(secret, value=token)) not in self.secrets:
            self.secrets.append(filled)
            del self.secrets[len(self._custody.terms.secrets) : -_REMEMBERED]
        return filled

    def reject(self, secret: Secret) -> None:
        """The host has answered 401, so the next request gets another token."""
        if secret.is_login and secret == self.secrets[-1]:
            self._rejected = secret.value
