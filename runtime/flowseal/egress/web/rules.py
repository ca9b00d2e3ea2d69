"""Which rule, if any, lets a request through to a custodian. No I/O."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from flowseal.egress.custody import Custody
from flowseal.egress.web import paths
from flowseal.egress.web.heads import Refused, Request, is_called
from flowseal.flow.parties import Host, Person
from flowseal.policy.requests import RequestRule, header_name
from flowseal.sandbox.network.terms import Permit
from flowseal.wire.json import JsonObject

# By these, frameworks and proxies serve another method, path or site than the request line's.
_OVERRIDING_HEADERS = frozenset(
    (
        *("x-http-method-override", "x-http-method", "x-method-override", "x-original-method"),
        *("x-forwarded-method", "x-original-url", "x-original-uri", "x-rewrite-url"),
        *("x-forwarded-uri", "x-forwarded-prefix", "x-forwarded-host", "x-forwarded-server"),
        *("x-original-host", "x-host", "x-http-host-override", "forwarded"),
    )
)
_OVERRIDING_FIELDS = frozenset(
    ("_method", "_httpmethod", "$httpmethod", "x_http_method_override", "x_http_method")
)
_SHOWN = 200


@dataclass(frozen=True, slots=True)
class Opening:
    """A rule that matches a request. A standing rule has no permit."""

    rule: RequestRule
    permit: Permit | None


def check_field(name: str, value: bytes) -> None:
    if name in _OVERRIDING_FIELDS:
        raise Refused(f"its {name} field would override the method", "send the real method", 403)


def digest_of(request: Request, host: Host, body: bytes) -> bytes:
    """What stays the same when a request is repeated with a fresh token."""
    digest = hashlib.sha256(f"{request.method} {host} {request.target}\n".encode())
    digest.update(body)
    return digest.digest()


class Rules:
    """One sandbox's request rules."""

    def __init__(self, custody: Custody) -> None:
        self._custody = custody
        self._spent: list[Opening] = []
        never_open = Permit([], frozenset(), mail=False)
        self._closed = [Opening(rule, never_open) for rule in custody.terms.guarded]

    def candidates(self, request: Request, host: Host) -> list[Opening]:
        """The open rules that match, standing ones first. Raises Refused if there are none."""
        for name in _OVERRIDING_HEADERS.intersection(header_name(n) for n, _ in request.headers):
            raise Refused(f"its {name} header would redirect it past the rules", "drop it", 403)
        if request.method in ("GET", "HEAD") and request.length != 0:
            # A host that ignores such a body reads it as the next request.
            raise Refused(f"a {request.method} request has a body")
        path = paths.decoded(request.path)
        found = [
            opening
            for opening in self._open()
            if _concerns(opening.rule, request, host) and paths.matches(opening.rule.path, path)
        ]
        if not found:
            raise _no_rule(request)
        # A wildcard is kept for a later request that only it would match.
        return sorted(
            found, key=lambda o: (o.permit is not None, not o.rule.repeats, "*" in o.rule.path)
        )

    def guards(self, request: Request, host: Host) -> list[Opening]:
        """The rules that name this request's recipients, even if spent or only nearly matched."""
        path = paths.decoded(request.path)
        self._spent = [opening for opening in self._spent if self.is_open(opening)]
        return [
            opening
            for opening in (*self._open(), *self._spent, *self._closed)
            if opening.rule.recipients
            and _concerns(opening.rule, request, host)
            and paths.resembles(opening.rule.path, path)
        ]

    def choose(
        self,
        request: Request,
        host: Host,
        readings: Sequence[JsonObject],
        digest: bytes | None = None,
    ) -> Opening:
        """The rule that lets the request through at this moment. Raises Refused."""
        candidates, guards = self.candidates(request, host), self.guards(request, host)
        candidates = [c for c in candidates if c.rule.repeats in (None, digest)]
        if any(guard.permit for guard in guards):
            candidates = [c for c in candidates if c.permit and c.rule.recipients]
        refusal = _no_rule(request)
        for candidate in candidates:
            permits = [candidate.permit] if candidate.permit else self._custody.permits
            try:
                _check_where(candidate.rule, readings)
                for guard in guards:
                    if guard.permit in (None, candidate.permit):
                        _check_recipients(guard.rule, readings, permits)
            except Refused as error:
                refusal = error
            else:
                return candidate
        raise refusal

    def spend(self, opening: Opening) -> None:
        if opening.permit:
            opening.permit.requests.remove(opening.rule)
            self._spent.append(opening)

    def reopen(self, opening: Opening, digest: bytes) -> None:
        """After a 401, by which the host says that it did nothing: once, for the same request."""
        if opening.permit and not opening.rule.repeats:
            opening.permit.requests.append(replace(opening.rule, repeats=digest))

    def is_open(self, opening: Opening) -> bool:
        return opening.permit is None or opening.permit in self._custody.permits

    def _open(self) -> list[Opening]:
        return [
            *(Opening(rule, None) for rule in self._custody.terms.requests or ()),
            *(
                Opening(rule, permit)
                for permit in self._custody.permits
                for rule in permit.requests
            ),
        ]


def _concerns(rule: RequestRule, request: Request, host: Host) -> bool:
    if rule.method not in ("*", request.method):
        return False
    if isinstance(rule.host, Host):
        return is_called(host, rule.host.name) and rule.host.port == host.port
    return rule.host is None or is_called(host, rule.host)


def _check_where(rule: RequestRule, readings: Sequence[JsonObject]) -> None:
    if rule.where and not (readings and all(map(rule.where, readings))):
        raise Refused(
            "it does not do what the allowed call's arguments say",
            f'check `where` in the rule "{rule.method} {rule.path[:_SHOWN]}"',
            403,
        )


def _check_recipients(
    rule: RequestRule, readings: Iterable[JsonObject], permits: Sequence[Permit]
) -> None:
    assert rule.recipients
    unclear = Refused(
        "its recipients are missing or ambiguous",
        f'correct `to` in the rule "{rule.method} {rule.path}"',
        403,
    )
    recipients: set[Person] = set()
    for reading in readings:
        if (found := rule.recipients(reading)) is None:
            raise unclear
        recipients |= found
    if not recipients:
        raise unclear
    for recipient in sorted(recipients, key=str):
        if not any(permit.admits(recipient) for permit in permits):
            # The tool chose this text, and may have filled it with what it knows.
            shown = ascii(str(recipient)[:_SHOWN])
            raise Refused(
                f"it is addressed to {shown}, who is outside the audience of the allowed call",
                "name that recipient in the call's own arguments",
                403,
            )


def _no_rule(request: Request) -> Refused:
    return Refused(
        "no request rule is open for it",
        f'add "{request.method} {request.path[:_SHOWN]}" to the `requests` of the server (always '
        "open) or of the tool's rule (each entry opens once for each allowed call)",
        403,
    )
