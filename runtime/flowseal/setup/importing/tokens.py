"""Tells tokens from settings, by their names and by their looks. It leans towards "token"."""

import re
from urllib.parse import unquote

_SECRET_WORD = re.compile(
    r"\w*(token|secret|password|passwd|passphrase|apikey|accesskey|privatekey)"
    r"|key|keys|pass|pw|pat|auth|authorization|credentials?|creds|cookies?|bearer|dsn|jwt"
    r"|webhook|sig|signature|session|secrets|pin|mnemonic|xox\w"
)
# The last word of a name whose value is only a setting, such as AUTH_MODE or TOKEN_FILE.
_SETTING_WORD = re.compile(
    r"type|mode|method|level|env|region|zone|timezone|tz|lang|locale|host|hostname|port|ssl|tls"
    r"|url|uri|endpoint|dir|dirs|directory|folder|path|paths|file|root|home|pwd|user|username"
    r"|name|email|address|id|timeout|ttl|limit|version|format|debug|enabled|header|scopes?"
)
# The last word of a name whose value is a plain name, so never a login, a path or a URL.
_PLAIN_WORD = re.compile(
    r"project|org|organi[sz]ation|team|workspace|repo|branch|board|space|channel|model|profile"
    r"|stage|environment|namespace|cluster|bucket|language|region|zone|timezone|tz|level|mode|name"
)
_KNOWN_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(gh[pousr]_|github_pat_|glpat-|xox[a-z][-.]|xapp-|[sprc]k[-_]|ntn_|secret_"
    r"|AKIA|ASIA|AIza|ya29\.|GOCSPX-|hf_|npm_|pypi-|lin_api_|figd_|sbp_|tvly-|pplx-|ATATT|eyJ)"
    r"(?=[\w.-]{0,40}[\dA-Z])[\w.-]{12}|-----BEGIN [A-Z ]*PRIVATE KEY|(?i:\bbearer)\s+\S"
)
_URL_LOGIN = re.compile(r"://[^/\s:@]*:[^\s]*@|https?://[^/\s@]+@")
_PAIR = re.compile(r"""(?<![\w-])([\w-]{1,64})\\?["']?\s*[=:]\s*\\?["']?([^\s&;,"']+)""")
_RUN = re.compile(r"[A-Za-z0-9_+-]{20,}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SWITCH = re.compile(r"true|false|yes|no|on|off|none|null|\d{0,3}", re.IGNORECASE)


def words_of(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def names_a_setting(name: str) -> bool:
    words = words_of(name)
    return bool(words and _SETTING_WORD.fullmatch(words[-1])) and not names_a_token(name)


def names_a_plain_value(name: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch("".join(words_of(name)[-1:]))) and not names_a_token(name)


def could_be_a_password(value: str) -> bool:
    """For a value that was kept out of a config, under a name that says nothing."""
    words = re.split(r"[\s._/,:-]+", value)
    return any(len(word) > 5 and not (word.isalpha() or word.isdigit()) for word in words)


def names_a_token(name: str) -> bool:
    words = words_of(name)
    if not words or words[0] in ("no", "disable", "enable", "use", "skip", "max"):
        return False
    if words[-1] == "pwd":
        return len(words) > 1
    if {"webhook", "session"} & set(words) and words[-1] in ("url", "id"):
        return True
    if "auth" in words and words[-1] == "header":
        return True
    return not _SETTING_WORD.fullmatch(words[-1]) and any(map(_SECRET_WORD.fullmatch, words))


def holds_a_token(name: str, value: str) -> bool:
    """`name` is that of the variable, option or header, or empty."""
    if _SWITCH.fullmatch(value.strip()):
        return False
    if names_a_token(name) or _KNOWN_TOKEN.search(value) or _URL_LOGIN.search(value):
        return True
    pairs = _PAIR.findall(unquote(value).replace("://", " "))
    if any(names_a_token(key) and not _SWITCH.fullmatch(item) for key, item in pairs):
        return True
    # Pages and teams have random ids too, and masking one would hide it in every result.
    return words_of(name)[-1:] not in (["id"], ["ids"]) and any(map(_random, _RUN.findall(value)))


def _random(run: str) -> bool:
    pieces = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", run)
    varied = any(c.isdigit() for c in run) or not (run.islower() or run.isupper())
    return bool(_UUID.search(run)) or (varied and 3.2 * len(pieces) > len(run))
