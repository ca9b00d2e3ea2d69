"""The HTTP requests that a custodian may be sent, and the headers that carry credentials."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import quote

from flowseal.flow import Host, Person
from flowseal.wire.json import JsonObject

# From {body, query} of a request to the people that it names; None if they are ambiguous.
Recipients = Callable[[JsonObject], frozenset[Person] | None]

ARGUMENT = re.compile(r"\{args\.(\w+)\}")  # in a path


@dataclass(frozen=True, slots=True)
class RequestRule:
    """`method` is upper-case or "*". `host` is a name, or a name and port; None is any custodian.

    In `path`, a `*` at the end stands for anything, and elsewhere for part of one segment.
    """

    method: str
    path: str
    host: str | Host | None = None
    recipients: Recipients | None = None
    # With this, the rule opens only for the request of this digest, which the host turned away.
    repeats: bytes | None = None
    times: int = 1  # that one call opens it
    # Whether {body, query} is as a call's `args` say. `opened_by` gives it those.
    where: Callable[..., bool] | None = None


def opened_by(arguments: JsonObject, rules: Iterable[RequestRule]) -> list[RequestRule]:
    """What one call may send. A rule stays shut if its path names an argument that is missing."""
    opened = []
    for rule in rules:
        given = [arguments.get(name) for name in ARGUMENT.findall(rule.path)]
        if all(type(one) in (str, int) and one != "" for one in given):
            # Escaped, so that an argument can be neither a wildcard nor two segments.
            path = ARGUMENT.sub(
                lambda m: quote(str(arguments[m[1]]), "", errors="replace"), rule.path
            )
            where = rule.where and partial(rule.where, args=arguments)
            opened += [replace(rule, path=path, where=where)] * rule.times
    return opened


# One vendor's word at most, because object stores keep `x-amz-meta-api-key` and its like.
_KEY_HEADER = re.compile(
    r"(?:x-)?(?:(?P<vendor>[a-z0-9]+)-)?"
    r"(?:(?:api|auth|access|secret|subscription|application|app|license)-?(?:key|token|secret)"
    r"|token|authorization|authentication|auth)"
    r"|ocp-apim-subscription-key|x-rapidapi-key|x-postmark-(?:server|account)-token"
    r"|x-amz-security-token|cf-access-client-secret"
)

# These tokens name a page, a lock or a request, and hosts keep or repeat them.
_NOT_VENDORS = frozenset(
    (
        *("meta", "metadata", "csrf", "xsrf", "idempotency", "request", "client", "trace"),
        *("correlation", "debug", "echo", "page", "next", "continuation", "sync", "lock"),
        *("upload", "consistency", "atlassian"),
    )
)


def is_key_header(name: str) -> bool:
    """Whether a header of this lower-case name carries a credential."""
    key = _KEY_HEADER.fullmatch(name)
    return key is not None and key["vendor"] not in _NOT_VENDORS


def header_name(name: bytes) -> str:
    """CGI and its heirs cannot tell `A_B` from `A-B`."""
    return name.decode("latin-1").lower().replace("_", "-").replace(".", "-")
