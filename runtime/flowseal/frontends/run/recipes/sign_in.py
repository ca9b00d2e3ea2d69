"""Keeps a client's sign-in outside. The agent gets placeholders, which egress replaces. No I/O."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from secrets import token_hex

from flowseal.frontends.run.hosts import model_host
from flowseal.frontends.run.recipes.facts import Facts
from flowseal.frontends.run.recipes.recipe import Recipe
from flowseal.policy.requests import RequestRule, is_key_header
from flowseal.sandbox.network.terms import Secret, Terms

# A shorter one is a local model's dummy, a word that egress would mask in all that the model says.
_SHORTEST_KEY = 8
_SHORTEST_PART = 16
_HEADER = re.compile(r"(?m)^\s*([\w-]+):\s+(.*\S)")
_SCHEME = re.compile(r"(?i)^(?:bearer|token)\s+")


class Withheld:
    def __init__(self, recipe: Recipe, facts: Facts) -> None:
        model = next(one for one in recipe.models if all(map(facts.first, (one.when, one.urls[0]))))
        self.urls = [url.strip() for url in facts.every(model.urls)]
        self._requests, self._ca_file = recipe.requests, facts.first("{authorities}") or None
        self._sent = _keys(facts.every(recipe.sign_in if model.keys is None else model.keys))
        others = [key for one in recipe.models for key in one.keys or ()]
        keys = _keys(facts.every([*recipe.sign_in, *recipe.unsent, *others]))
        self._placeholders = {key: f"flowseal-{token_hex(16)}" for key in keys}
        for token in facts.every(recipe.unsigned):
            self._placeholders[token] = f"{token.rpartition('.')[0]}.flowseal"

    def masked(self, text: str) -> str:
        for key in sorted(self._placeholders, key=len, reverse=True):
            # A client may know a key again by its end.
            if len(text) >= _SHORTEST_PART and text != key and key.endswith(text):
                return self._placeholders[key][-len(text) :]
            text = text.replace(key, self._placeholders[key])
        return text

    def is_in(self, content: bytes) -> bool:
        return any(os.fsencode(key) in content for key in self._placeholders)

    def is_harmless(self, text: str) -> bool:
        return len(text) < _SHORTEST_KEY or text.strip() in self._placeholders.values()

    def terms(self, place: str) -> Terms:
        if not self._sent:
            return Terms(ca_file=self._ca_file)
        schemes = {model_host(place, url): url.partition(":")[0].lower() for url in self.urls}
        hosts = frozenset(schemes)
        rules = [
            RequestRule(method, f"/{path}", name)
            for method, _, target in (one.partition(" ") for one in self._requests)
            for name, _, path in [target.partition("/")]
        ]
        named = {rule.host for rule in rules}
        rules += [RequestRule("*", "/*", host) for host in hosts if host.name not in named]
        secrets = (Secret("the sign-in", key, self._placeholders[key], hosts) for key in self._sent)
        return Terms(schemes, tuple(rules), tuple(secrets), self._ca_file)

    def expiry(self, stated: str) -> float | None:
        """The first that a token gives of itself, or that is `stated` in milliseconds."""
        times = [int(stated) / 1000] if stated.isdecimal() and self._sent else []
        for key in self._sent:
            with suppress(ValueError, LookupError, TypeError):
                claims = json.loads(base64.urlsafe_b64decode(key.split(".")[1] + "=="))
                times.append(float(claims["exp"]))
        return min(times, default=None)


def _keys(texts: Iterable[str]) -> set[str]:
    keys = {_SCHEME.sub("", key.strip()) for text in texts for key in _credentials(text)}
    return {key for key in keys if len(key) >= _SHORTEST_KEY}


def _credentials(text: str) -> Iterator[str]:
    """A text is a key, or lines of headers of which some may hold one."""
    if not (headers := _HEADER.findall(text)):
        yield text
    yield from (value for name, value in headers if is_key_header(name.lower()))
