"""Reads the policy's secrets, and keeps their values out of what a tool says.

A mask tells the agent that the text under it was a secret. So wherever the agent could have chosen
that text itself, as a guess, there is none.
"""

import base64
import codecs
import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple
from urllib.parse import quote, quote_plus, unquote

from flowseal.broker.servers.logins import Lender
from flowseal.flow import Host
from flowseal.flow.values import strings
from flowseal.messages.errors import FlowsealError
from flowseal.places.logins import Login
from flowseal.policy.connection_strings import THIS_MACHINE, addresses_in, read_connection
from flowseal.policy.model import Policy, SecretSource, Server
from flowseal.policy.requests import ARGUMENT, RequestRule
from flowseal.sandbox.network.terms import Secret, Terms
from flowseal.wire.json import Json

MAX_BYTES = 64 << 10
# A shorter value would be found in ordinary text, and masking it there would give it away.
SHORTEST_MASKED = 6
UNGUESSABLE = 16  # characters
TOKENS_MASKED = 12  # the latest of each login, which gets new ones without end
LOGIN_VARIABLE = "FLOWSEAL_LOGIN"  # where the bridge looks for its placeholder


class MissingSecret(FlowsealError):
    """A server cannot start without it. The message never holds a value."""


class _Mask(NamedTuple):
    value: str
    name: str
    told_by: str  # what an agent that sends this spelling must know: the value, or one line


class Secrets:
    """A secret is read each time that a sandbox starts, so a rotated one is picked up."""

    def __init__(self) -> None:
        self._masks: dict[str, _Mask] = {}  # by spelling
        self._supplied: set[str] = set()  # what an agent has itself put in a call
        self._exposed: set[tuple[str, str]] = set()  # each server's own values
        self._lenders: dict[str, Lender] = {}
        self._tokens: dict[str, list[str]] = {}  # by server, the oldest first

    def learn(self, policy: Policy) -> None:
        """Before any tool speaks, since another server may read a copy from a file."""
        for source in policy.secret_sources:
            with suppress(MissingSecret):
                self.read(source)
        for lender in filter(None, map(self.lender, policy.servers.values())):
            lender.read()

    def lender(self, server: Server) -> Lender | None:
        """Only if the policy was loaded with the login, since labels depend on that."""
        if not (server.oauth and server.oauth.login):
            return None
        known = self._lenders.get(server.name)
        if known is None or known.server.oauth != server.oauth:
            known = self._lenders[server.name] = Lender(server, partial(self._hide, server.name))
        known.server = server
        return known

    def _hide(self, server: str, login: Login) -> None:
        known = self._tokens.setdefault(server, [])
        for value in filter(None, (login.client_secret, login.refresh_token, login.access_token)):
            if value in known:
                known.remove(value)
            else:
                self.withhold(value, f"login to {server}")
            known.append(value)
        while len(known) > TOKENS_MASKED:
            old = known.pop(0)
            self._masks = {text: mask for text, mask in self._masks.items() if mask.value != old}

    def for_sandbox(self, server: Server) -> tuple[dict[str, str], Terms]:
        """The variables that the tool gets, and the terms on which it reaches its hosts."""
        env, held = {}, []
        for source in server.secrets:
            value = self.read(source)
            if source.expose:
                self._exposed.add((server.name, value))
            env[source.name] = value if source.expose else f"flowseal-{token_hex(16)}"
            if not source.expose:
                held.append(Secret(source.name, value, env[source.name], source.hosts))
        if server.oauth and server.oauth.login:
            env[LOGIN_VARIABLE] = placeholder = f"flowseal-{token_hex(16)}"
            hosts = frozenset({server.oauth.host})
            held.append(Secret("its login", "", placeholder, hosts, is_login=True))
        schemes = {custodian.host: custodian.scheme for custodian in server.custodians}
        guarded = guarded_requests(server)
        return env, Terms(
            schemes, server.requests, tuple(held), server.ca_file, guarded, server.logins
        )

    def overhear(self, arguments: Json) -> None:
        self._supplied.update(self._masks[found].told_by for found in self._found_in(arguments))

    def masked(self, value: Json) -> Json:
        """For the operator: the JSON value, or text, with a name in place of each secret."""
        return self._masking(self._found_in(value), value)

    def masked_for_agent(self, server: Server, value: Json) -> Json:
        """Masks what the server was given, and what it may have found but nobody could guess."""
        has_a_source = server.reach.own_label() is not None

        def is_masked(mask: _Mask) -> bool:
            came_across = has_a_source and len(mask.value) >= UNGUESSABLE
            is_own = (server.name, mask.value) in self._exposed
            return (is_own or came_across) and self._supplied.isdisjoint((mask.value, mask.told_by))

        found = self._found_in(value)
        return self._masking([one for one in found if is_masked(self._masks[one])], value)

    def _found_in(self, value: Json) -> list[str]:
        folded = "\n".join(strings(value)).lower() if self._masks else ""
        return [spelling for spelling in self._masks if spelling in folded]

    def _masking(self, spellings: Collection[str], value: Json) -> Json:
        if not spellings:
            return value
        names = {spelling: f"[{self._masks[spelling].name}]" for spelling in spellings}
        longest_first = sorted(spellings, key=len, reverse=True)
        pattern = re.compile("|".join(map(re.escape, longest_first)), re.IGNORECASE)

        def mask(node: Json) -> Json:
            if isinstance(node, dict):
                return {mask(key): mask(item) for key, item in node.items()}
            if isinstance(node, list):
                return [mask(item) for item in node]
            if isinstance(node, str):
                return pattern.sub(lambda found: names.get(found[0].lower(), "[secret]"), node)
            return names.get(str(node), node)

        return mask(value)

    def withhold(self, value: str, name: str) -> None:
        """From now on this value is masked, as it is or in a common encoding."""
        # Without regard to case, because a host name that holds one is reported in lower case.
        long_enough = (s.lower() for s in _spellings(value) if len(s) >= SHORTEST_MASKED)
        if len(value) >= SHORTEST_MASKED:
            # A key may be logged line by line, and anybody knows its first line.
            lines = (line for line in value.splitlines() if len(line) >= 32)
            self._masks |= {line.lower(): _Mask(value, name, line) for line in lines}
            self._masks |= dict.fromkeys(long_enough, _Mask(value, name, value))

    def read(self, source: SecretSource) -> str:
        value = _value_of(source)
        value = _password_in(value, source) if source.in_url else value
        self.withhold(value, f"secret {source.name}")
        return value


def guarded_requests(server: Server) -> tuple[RequestRule, ...]:
    rules = (rule for tool in server.tools.values() for rule in tool.variants)
    guarded = (request for rule in rules for request in rule.requests if request.recipients)
    return tuple(replace(one, path=ARGUMENT.sub("*", one.path)) for one in guarded)


def _value_of(source: SecretSource) -> str:
    try:
        value = os.environ.get(source.env, "") if source.env else _file_text(source)
        value.encode()
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
    except UnicodeError:
        cause = "is not UTF-8 text"
    else:
        if value.strip() and "\0" not in value and len(value) <= MAX_BYTES:
            return value.rstrip("\r\n")
        cause = "is not set or is empty"
        if value.strip():
            cause = f"holds a NUL or is over {MAX_BYTES >> 10} KiB"
    fix = "Set it where the broker starts, and restart it." if source.env else "Fix that."
    fix = "Ask the broker's operator to put yours there." if source.is_personal else fix
    raise MissingSecret(
        f"the secret {source.name} comes from {source.origin}, which {cause}. {fix}"
    )


def _password_in(text: str, source: SecretSource) -> str:
    """An exposed one goes back into a URL, and so keeps its spelling."""
    if (connection := read_connection(text)) is None:
        return text if source.expose else unquote(text)
    named = {name.lower().rstrip(".") for name, _ in addresses_in(connection.settings)}
    named = {"localhost" if name in THIS_MACHINE else name for name in named}
    hosts = {host.name for host in source.hosts if isinstance(host, Host)}
    if "password" not in connection.settings or not hosts <= named:
        raise MissingSecret(
            f"the secret {source.name} comes from {source.origin}, which now has no password or "
            "names another host. Correct it, or remove the server and import it again."
        )
    return connection.spelled_password if source.expose else connection.settings["password"]


def _file_text(source: SecretSource) -> str:
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    if source.file is None and not folder:
        raise OSError(0, "the broker was not started with LoadCredential=")
    path = source.file or Path(folder or "", source.credential or "")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        data = file.read(2 * MAX_BYTES + 4) or b""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig")


def _spellings(value: str) -> Iterator[str]:
    raw = value.encode()
    yield from (value, quote(value, safe=""), quote_plus(value), json.dumps(value)[1:-1], raw.hex())
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw).decode().rstrip("=")
        # Inside longer base64 it has three alignments, whose ends depend on its neighbours.
        for skip in range(3):
            yield encode(raw[skip : skip + (len(raw) - skip) // 3 * 3]).decode()
