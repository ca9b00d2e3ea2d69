"""What a key's name says of its value."""

import re
from functools import lru_cache
from typing import Literal

from flowseal.declassify.rarity import english
from flowseal.declassify.shared.characters import words
from flowseal.declassify.spelling import spaced
from flowseal.declassify.vocabulary import ENVELOPE_FIELDS, SETTING_FIELDS, listed

Naming = Literal["password", "perhaps", "number", "description", ""]

_PASSWORD = listed("""
    pw pwd pass passwd password passphrase passcode secret pin psk otp cvv cvc codeword codename
    passwort kennwort wachtwoord contrasena senha passe
""")
# These also name things that are no secret, such as a dictionary's key or a lexer's token.
_PERHAPS = listed("""
    key keys token auth authorization credential credentials cookie salt dsn sig signature webhook
""")
_NUMBER = listed("code combination ssn account acct salary balance")
# as in PASSWORD_FILE or CACHE_DRIVER
_DESCRIPTION = (SETTING_FIELDS | ENVELOPE_FIELDS) | listed("""
    file path dir url uri name var field header prefix length min max ttl expiry required enabled
    policy hash hasher prompt label model region lang term theme editor provider connection store
    user username description title dtype arch branch tag
""")
_GLUED = re.compile(r"(?:pass(?:w(?:or)?d)?|secret|pwd?)$")

# Every key that names anything but a description holds one of these.
HINT = re.compile("|".join(sorted(_PASSWORD | _PERHAPS | _NUMBER | {"stringdata"})))


@lru_cache(maxsize=1 << 12)
def naming(key: str) -> Naming:
    key = re.sub("(?<=[Ww])0(?=[Rr])", "O" if key.isupper() else "o", key)  # as OCR may read it
    said = [word for word in words(spaced(key)) if not word.isdigit()]
    said = said[: said.index("for", 1)] if "for" in said[1:] else said
    last = said[-1] if said else ""
    if last in _PASSWORD or (_GLUED.search(last) and last not in english()):
        return "password"
    if last in _DESCRIPTION - {"main"}:
        return "description"
    if key.isupper() and not _PASSWORD.isdisjoint(said):
        return "password"
    if last in _PERHAPS or "password" in said or last.endswith(("apikey", "token")):
        return "perhaps"
    return "number" if last in _NUMBER else ""
