"""The kinds of database that can be custodians, and how egress logs in to one for a tool."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

# `database` is any other kind.
PORTS = {"postgres": 5432, "mysql": 3306, "redis": 6379, "mongodb": 27017, "database": None}
LOGGED_IN_TO = ("postgres", "mysql", "redis")

TLS_MODES = ("disable", "prefer", "require", "verify-ca", "verify-full")
METHODS = ("none", "password", "md5", "scram-sha-256")
_CHOICES = {
    "sslmode": TLS_MODES,
    "channel_binding": ("disable", "prefer", "require"),
    "require_auth": METHODS,
}


@dataclass(frozen=True, slots=True)
class Login:
    """`secret` names the password. The rest have libpq's meanings."""

    user: str
    secret: str | None = None
    sslmode: str = "prefer"
    channel_binding: str = "prefer"
    require_auth: tuple[str, ...] = ()

    def gives_password(self, *, verified: bool, loopback: bool) -> bool:
        """Whether a host that asks for the password itself gets it, and not only a proof."""
        return verified or loopback or self.sslmode == "disable" or "password" in self.require_auth


def login_of(scheme: str, user: str, secret: str | None, options: Mapping[str, str]) -> Login:
    """Each ValueError continues a sentence, and quotes no value."""
    known = _CHOICES if scheme == "postgres" else {"sslmode": TLS_MODES}
    if scheme == "redis":  # it cannot be asked whether it has TLS
        known = {"sslmode": tuple(mode for mode in TLS_MODES if mode != "prefer")}
    for key, value in options.items():
        if key not in known:
            raise ValueError(f"has a URL with an unknown option. It takes {', '.join(known)}.")
        if not set(value.split(",") if key == "require_auth" else [value]) <= set(known[key]):
            raise ValueError(f"has a URL with an unknown {key}. Use {', '.join(known[key])}.")
    if not user.isprintable() or not (user or scheme == "redis"):
        raise ValueError(f"has a URL with no usable user name. Write {scheme}://USER@HOST.")
    return Login(
        user,
        secret,
        options.get("sslmode", "disable" if scheme == "redis" else "prefer"),
        options.get("channel_binding", "prefer"),
        tuple(filter(None, options.get("require_auth", "").split(","))),
    )


def custodian_url(
    scheme: str, host: object, user: str, secret: str | None, options: Mapping[str, str]
) -> str:
    password = f":{{secret:{secret}}}" if secret else ""
    query = "&".join(f"{key}={value}" for key, value in options.items())
    return f"{scheme}://{quote(user, safe='')}{password}@{host}{'?' if query else ''}{query}"
