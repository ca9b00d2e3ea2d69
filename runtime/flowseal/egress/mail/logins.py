"""Which logins a host with secrets may be sent, and what stands for the placeholders. No I/O."""

import os
import re
from collections.abc import Iterable

from flowseal.egress.guesses import Guesses
from flowseal.egress.mail.masking import Mask
from flowseal.egress.mail.refusal import Refused
from flowseal.egress.mail.sasl import Login
from flowseal.flow import Host, includes
from flowseal.sandbox.network.terms import Secret

MAX_USER = 320

_NAMES_A_USER = re.compile(r"(USER|NAME|LOGIN|ACCOUNT|ADDRESS|MAIL|USER_?ID)(_?[0-9]+)?$")
_NAMES_A_PASSWORD = re.compile(r"PASS|PWD|TOKEN|SECRET|KEY|CREDENTIAL")
_CONTROL = re.compile(rb"[\0-\x1f\x7f]")


def is_user_name(secret: Secret) -> bool:
    """Servers log user names, and only the operator's name for a secret says that it is one."""
    name = secret.name.upper()
    return bool(_NAMES_A_USER.search(name)) and not _NAMES_A_PASSWORD.search(name)


class Keyring:
    """The secrets that one host may be sent. It is false if there are none."""

    def __init__(self, secrets: Iterable[Secret], host: Host) -> None:
        self._secrets = {s.placeholder.encode(): s for s in secrets if includes(s.hosts, host)}
        self._passwords = [s for s in self._secrets.values() if not is_user_name(s)]
        self.mask_passwords = Mask(self._passwords)
        # A user name is in every message that is read, so only a host's own remarks lose it.
        self.mask_all = Mask(self._secrets.values())
        self.guesses = Guesses(self._secrets.values())

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def unlock(self, login: Login) -> Login:
        """The login with each placeholder replaced. Raises Refused."""
        user, password = self._secrets.get(login.user), self._secrets.get(login.password)
        for secret in self._passwords:
            if secret.placeholder.encode() in login.user:
                raise Refused(
                    f"the tool gave {secret.name} as a user name, which a host may log",
                    "end the secret's name in _USER, if it is a user name",
                )
        if password is None and (self._passwords or user is None):
            names = " or ".join(secret.name for secret in self._passwords or self._secrets.values())
            raise Refused(
                "the tool logged in with credentials of its own",
                f"have it use the value of {names} unchanged",
            )
        if len(login.user) > MAX_USER or _CONTROL.search(login.user):
            raise Refused(
                f"the user name has a control character or over {MAX_USER} bytes",
                "correct the tool's user name",
            )
        return Login(
            _value(user) if user else login.user, _value(password) if password else login.password
        )


def _value(secret: Secret) -> bytes:
    return os.fsencode(secret.value)
