"""Checks an OIDC access token, and reads from it who the person is and what they may do."""

import time
from dataclasses import dataclass

import jwt

from flowseal.broker.network.issuer_keys import ALGORITHMS, IssuerKeys
from flowseal.flow import Person, fold
from flowseal.flow.people import parse_people
from flowseal.messages.errors import SessionRevoked
from flowseal.wire.json import JsonObject

APPROVE_SCOPE, SPEAK_SCOPE = "flowseal:approve", "flowseal:speak"
_CLOCK_SKEW_SECONDS = 60  # for a token that is not valid yet, and never for one that has expired
# Keycloak's `typ` and Cognito's `token_use`, for what is signed with the same keys.
_OTHER_KINDS = ("id", "refresh", "offline", "logout")
# `xms_edov` is Entra's: whether the owner of the address's domain is verified.
_VERIFIED = ("email_verified", "xms_edov")
_EXPIRED = "has expired. Get a new one"


@dataclass(frozen=True, slots=True)
class Subject:
    person: Person
    approves: bool
    speaks: bool


async def subject_of(token: str, keys: IssuerKeys, audience: str) -> Subject:
    """Raises SessionRevoked for a bad token, and any other FlowsealError if it cannot tell."""
    try:
        header = jwt.get_unverified_header(token)
    except (jwt.PyJWTError, RecursionError):
        raise _refused("is no JWT. Have the sign-in service issue access tokens as JWTs") from None
    if (algorithm := header.get("alg")) not in ALGORITHMS:
        raise _refused(f"is not signed with one of {', '.join(ALGORITHMS)}")
    for key in await keys.matching(algorithm, header.get("kid")):
        try:
            claims = jwt.decode(
                token,
                key,
                [algorithm],
                options={"require": ["exp", "iss", "aud"]},
                audience=audience,
                issuer=keys.name,
                leeway=_CLOCK_SKEW_SECONDS,
            )
        except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
            continue
        except jwt.ExpiredSignatureError:
            raise _refused(_EXPIRED) from None
        except jwt.InvalidAudienceError:
            raise _refused("is for another audience. Get one that is for this broker") from None
        except (jwt.PyJWTError, RecursionError, TypeError, OverflowError) as error:
            raise _refused(f"is not valid ({str(error)[:100]})") from None
        return _subject(claims)
    raise _refused("is not signed by this broker's sign-in service")


def _subject(claims: JsonObject) -> Subject:
    if int(claims["exp"]) <= time.time():
        raise _refused(_EXPIRED)
    if any(str(claims.get(key)).lower() in _OTHER_KINDS for key in ("typ", "token_use")):
        raise _refused("is an ID token or the like. Give the access token")
    if "cnf" in claims:
        raise _refused("is bound to a key, which the broker cannot check. Get a bearer token")
    if any(str(claims.get(key, True)).lower() != "true" for key in _VERIFIED):
        raise _refused("has an address that is not verified. Verify it with the sign-in service")
    email = claims.get("email")
    people = parse_people(email) if isinstance(email, str) else None
    person = next(iter(people.persons), None) if people else None
    # Two accounts must never be read as one person, so no other spelling is put right.
    if person is None or not person.domain or person.key != fold(str(email)):
        raise _refused("has no plain address as `email`. Have the sign-in service add that claim")
    scopes = _scopes(claims)
    return Subject(Person(person.key), APPROVE_SCOPE in scopes, SPEAK_SCOPE in scopes)


def _scopes(claims: JsonObject) -> list[object]:
    """RFC 9068 has words in `scope`. Entra has them in `scp`, and Okta has a list there."""
    given = claims.get("scope", claims.get("scp"))
    if isinstance(given, str):
        return list(given.split(" "))
    return given if isinstance(given, list) else []


def _refused(cause: str) -> SessionRevoked:
    return SessionRevoked(f"The access token {cause}.")
