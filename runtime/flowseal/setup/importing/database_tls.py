"""Puts what each database driver's settings say of TLS into libpq's words."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from flowseal.policy.databases import METHODS

_MODES = {
    **dict.fromkeys(("disable", "disabled", "none", "false", "0", "no", "off"), "disable"),
    **dict.fromkeys(("allow", "prefer", "preferred"), "prefer"),
    **dict.fromkeys(("require", "required", "noverify", "skipverify"), "require"),
    "verifyca": "verify-ca",
    **dict.fromkeys(("verifyfull", "verifyidentity", "true", "1", "yes", "on"), "verify-full"),
}
_SWITCHES = ("sslmode", "ssl", "tls", "usessl", "usetls", "sslenabled", "tlsenabled")
_AUTHORITIES = ("sslrootcert", "sslca", "sslcacerts", "sslcapath", "sslcafile")
_CHECKS = ("sslcertreqs", "sslrejectunauthorized")
_OF_NO_EFFECT = ("sslnegotiation", "sslsni", "sslcompression")
KEYS = (*_SWITCHES, *_AUTHORITIES, *_CHECKS, *_OF_NO_EFFECT, "channelbinding", "requireauth")


@dataclass(frozen=True, slots=True)
class Tls:
    options: dict[str, str]  # for the custodian's URL
    ca_file: str | None


def tls_of(engine: str, settings: Mapping[str, str]) -> Tls | None:
    """None if only the tool can do what they ask, such as show a certificate of its own."""
    if any(re.search("ssl|tls", key) for key in settings.keys() - {*KEYS, "uselibpqcompat"}):
        return None
    said = next((settings[key] for key in _SWITCHES if key in settings), None)
    mode = "verify-full" if engine in ("rediss", "valkeys") else None
    if said is not None and (mode := _mode(said)) is None:
        return None
    ca_file = next((settings[key] for key in _AUTHORITIES if key in settings), None)
    if ca_file == "system":
        mode, ca_file = "verify-full", None
    elif ca_file and mode in (None, "prefer", "require"):
        mode = "verify-ca"
    if mode == "verify-full" and any(_mode(settings.get(key, "")) == "disable" for key in _CHECKS):
        mode = "require"
    options = {"sslmode": mode, "channel_binding": settings.get("channelbinding")}
    methods = settings.get("requireauth", "").split(",")
    if methods[0].startswith("!"):
        # To list `password` would be leave to give it to a host that is not verified.
        methods = [one for one in METHODS if f"!{one}" not in methods and one != "password"]
    options["require_auth"] = ",".join(methods)
    given = {key: value for key, value in options.items() if value}
    return Tls(given, None if mode == "disable" else ca_file)


def _mode(text: str) -> str | None:
    return _MODES.get(re.sub(r"[-_]|^cert", "", text.strip().lower()))
