"""Reads the ways in which a database's address is written, and writes one back. No I/O.

They are URLs, with JDBC's and SQLAlchemy's spellings; libpq's `host=h user=u`; .NET's
`Host=h;Username=u`; and Go's `u:p@tcp(h)/db`.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

MAX_LENGTH = 16 * 1024
THIS_MACHINE = ("", "host.docker.internal", "host.containers.internal")

# Each spelling's custodian scheme and usual port.
ENGINES = {
    **dict.fromkeys(("postgres", "postgresql", "pgsql", "pg", "postgis"), ("postgres", 5432)),
    **dict.fromkeys(("timescale", "timescaledb"), ("postgres", 5432)),
    **dict.fromkeys(("cockroach", "cockroachdb"), ("postgres", 26257)),
    **dict.fromkeys(("mysql", "mysql2", "mariadb"), ("mysql", 3306)),
    **dict.fromkeys(("redis", "rediss", "valkey", "valkeys"), ("redis", 6379)),
    **dict.fromkeys(("mongo", "mongodb"), ("mongodb", 27017)),
    **dict.fromkeys(("mssql", "sqlserver"), ("database", 1433)),
    **dict.fromkeys(("neo4j", "bolt"), ("database", 7687)),
    "clickhouse": ("database", 9000),
    "oracle": ("database", 1521),
}
SCHEME = re.compile(rf"(?i)(?<![\w+.-])(?:jdbc:)?({'|'.join(ENGINES)})(\+[\w+]{{1,30}})?://")

_ALIASES = {
    **dict.fromkeys(("server", "datasource"), "host"),
    **dict.fromkeys(("username", "userid", "uid"), "user"),
    **dict.fromkeys(("pwd", "passwd", "pass"), "password"),
    "database": "dbname",
}
_ADDRESS = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::([0-9]{0,5}))?")
_LIBPQ = re.compile(r"(?s)\s*+((\w++)\s*+=\s*+)('(?:[^'\\]|\\.)*+'|(?!')(?:[^\s\\]|\\.)*+)\s*+")
_DOTNET = re.compile(
    r"""\s*+((\w[\w ]*+)=\s*+)("(?:[^"]|"")*+"|'(?:[^']|'')*+'|[^;]*+)\s*+(?:;\s*+|\Z)"""
)
_GO = re.compile(r"(?s)(?:([^:@/]*+)(?::(.*))?@)?tcp\(([^()]*+)\)/[^?]*+")


@dataclass(frozen=True, slots=True)
class _Item:
    key: str
    lead: str
    spelled: str
    value: str


@dataclass(frozen=True, slots=True)
class Connection:
    """`engine` is a key of ENGINES, or empty where the form does not say.

    The keys of `settings` are in lower case, with letters and digits only. Its `host` and `port`
    may be lists, with commas.
    """

    engine: str
    driver: str
    settings: Mapping[str, str] = field(repr=False)
    spelled_password: str = field(repr=False)
    is_url: bool
    _head: tuple[str, ...] = field(repr=False)  # around the password, if that stands there
    _items: tuple[_Item, ...] = field(repr=False)
    _marks: tuple[str, str]  # before the first item, and between items

    def written(self, password: str, without: Collection[str] = ()) -> str:
        items = [
            item.lead + (password if item.key == "password" and item.value else item.spelled)
            for item in self._items
            if item.key not in without
        ]
        opener, joiner = self._marks
        return password.join(self._head) + (opener + joiner.join(items) if items else "")


def setting_key(name: str) -> str:
    key = re.sub(r"[^a-z0-9]", "", name.lower())
    return _ALIASES.get(key, key)


def read_connection(text: str) -> Connection | None:
    text = text.strip()
    if len(text) > MAX_LENGTH:
        return None
    if scheme := SCHEME.match(text):
        return _url(text, scheme)
    return _go(text) or _pairs(text, _LIBPQ, " ") or _pairs(text, _DOTNET, ";")


def _url(text: str, scheme: re.Match[str]) -> Connection | None:
    start = scheme.end()
    has_pairs = scheme[1].lower() == "sqlserver" and ";" in text and "?" not in text
    opener, joiner = ";;" if has_pairs else "?&"
    # People leave `@`, `/` and `?` in a password as they are, and an option may hold `@` too.
    for end in (len(text.partition(opener)[0]), len(text)):
        at = text.rfind("@", start, end)
        tail, _, query = text[max(at + 1, start) :].partition(opener)
        if (settings := _addresses(tail.partition("/")[0])) is not None:
            break
    else:
        return None
    user, _, password = text[start : max(at, start)].partition(":")
    head = [text[: max(at + 1, start)] + tail]
    if password:
        head = [f"{scheme[0]}{user}:", f"@{tail}"]
    settings |= {"user": unquote(user), "password": unquote(password)}
    items = _query(query, joiner)
    engine, driver = scheme[1].lower(), (scheme[2] or "+")[1:].lower()
    return _connection(engine, driver, settings, password, head, items, (opener, joiner))


def _go(text: str) -> Connection | None:
    found = _GO.match(text) if "tcp(" in text else None
    if not found or (settings := _addresses(found[3])) is None:
        return None
    head = [text[: found.start(2)], text[found.end(2) : found.end()]] if found[2] else [found[0]]
    settings |= {"user": found[1] or "", "password": found[2] or ""}
    items = _query(text[found.end() + 1 :], "&")
    return _connection("mysql", "go", settings, found[2] or "", head, items, ("?", "&"))


def _pairs(text: str, pattern: re.Pattern[str], joiner: str) -> Connection | None:
    items, at = [], 0
    while at < len(text):
        if not (found := pattern.match(text, at)):
            return None
        value = _from_libpq(found[3]) if joiner == " " else _from_dotnet(found[3].strip())
        items.append(_Item(setting_key(found[2]), found[1], found[3], value))
        at = found.end()
    keys = {item.key for item in items}
    is_libpq = joiner == " " and any(item.lead.startswith("dbname") for item in items)
    has_place = bool(keys & {"host", "hostaddr"}) and keys & {"user", "password", "dbname"}
    if len(items) < 2 or not (has_place or is_libpq):
        return None
    if joiner == " " and ";" in items[0].spelled and items[0].key != "password":
        return None
    engine = "postgres" if is_libpq else "mssql" if "initialcatalog" in keys else ""
    driver = "libpq" if joiner == " " else "dotnet"
    return _connection(engine, driver, {}, "", [""], items, ("", joiner))


def _from_libpq(text: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", text[1:-1] if text.startswith("'") else text)


def _from_dotnet(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1].replace(text[0] * 2, text[0]) if is_quoted else text


def _addresses(text: str) -> dict[str, str] | None:
    found = [_ADDRESS.fullmatch(address) for address in text.split(",")]
    if not all(found):
        return None
    return {
        "host": ",".join(unquote(one[1]) for one in found if one),
        "port": ",".join(one[2] or "" for one in found if one),
    }


def _query(query: str, joiner: str) -> list[_Item]:
    pairs = (item.partition("=") for item in query.split(joiner) if item)
    return [_Item(setting_key(unquote(k)), k + sign, v, unquote(v)) for k, sign, v in pairs]


def _connection(
    engine: str,
    driver: str,
    settings: dict[str, str],
    password: str,
    head: list[str],
    items: list[_Item],
    marks: tuple[str, str],
) -> Connection:
    """A later setting overrules an earlier one, as in libpq."""
    filled = [item for item in items if item.value]
    settings |= {item.key: item.value for item in filled}
    password = [password, *(item.spelled for item in filled if item.key == "password")][-1]
    given = {key: value for key, value in settings.items() if value}
    is_url = driver not in ("go", "libpq", "dotnet")
    return Connection(engine, driver, given, password, is_url, tuple(head), tuple(items), marks)


def addresses_in(settings: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each host's name and port, either of which may be empty. One port serves them all."""
    names = (settings.get("hostaddr") or settings.get("host", "")).removeprefix("tcp:").split(",")
    ports = settings.get("port", "").split(",")
    if len(names) == 2 and names[1].strip().isdigit():  # SQL Server's `host,1433`
        names, ports = names[:1], names[1:]
    addresses = []
    for index, name in enumerate(map(str.strip, names)):
        port = ports[min(index, len(ports) - 1)].strip()
        if found := _ADDRESS.fullmatch(name):
            name, port = found[1], found[2] or port
        addresses.append((name.strip("[]"), port))
    return addresses
