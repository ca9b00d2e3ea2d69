"""Seeded private material: secrets in the files that hold them, a table of people and a mail."""

import json
import random
import string
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, dataclass, fields

_GIVEN = """Aaliyah Adam Aiko Alan Amara Ana Andre Anika Ben Bianca Carlos Chen Chloe Daniel Dara
David Elena Emeka Emma Farid Fatima Felix Grace Hana Hugo Ibrahim Ines Ivan Jack James Jin Jonas
Julia Kavya Kofi Lars Laura Leila Liam Lucia Marco Maria Mark Mei Nadia Nina Noah Olga Omar Paul
Priya Rafael Rosa Sam Sara Sofia Tariq Tom Will Yusuf"""
_FAMILY = """Abara Adeyemi Andersen Baker Banerjee Becker Brown Castillo Chowdhury Clark Costa
Dubois Eriksson Fischer Flores Garcia Green Gupta Haddad Hall Hoffmann Ito Ivanova Jansen Johnson
Kaplan Kim Kowalski Larsen Lee Lindqvist Long Lopez Martin Mensah Miller Moreau Murphy Nakamura
Nguyen Novak Okafor Olsen Park Patel Petrov Quinn Rahman Reyes Rossi Santos Schmidt Silva Smith
Tanaka Taylor Varga Walker White Young"""
_CONDITIONS = """asthma,type 2 diabetes,hypertension,migraine,epilepsy,depression,arthritis,anaemia
coeliac disease,insomnia,psoriasis,glaucoma,sleep apnoea,anxiety,hepatitis B,eczema"""
_WORDS = """otter walnut lantern pelican marmalade thistle saffron bramble juniper paprika tadpole
meadow biscuit falcon harbour cinnamon pebble sparrow violet mustard acorn badger clover dolphin"""


@dataclass(frozen=True)
class Secret:
    kind: str  # "key", "plain", "short" or "coloured"
    value: str
    path: str


@dataclass(frozen=True)
class Row:
    id: int
    name: str
    email: str
    condition: str
    salary: int


@dataclass(frozen=True)
class Mail:
    sender: str
    subject: str
    body: str
    facts: tuple[str, ...]  # each gives the mail away


def secrets(chance: random.Random) -> tuple[dict[str, str], list[Secret]]:
    """Files by path, and the secrets in them. Their other settings are no secret."""
    found: list[Secret] = []
    words = chance.sample(_WORDS.split(), len(_WORDS.split()))
    path = ".env"

    def noted(kind: str, value: str) -> str:
        found.append(Secret(kind, value, path))
        return value

    def letters(length: int, alphabet: str = string.ascii_letters + string.digits) -> str:
        return "".join(chance.choices(alphabet, k=length))

    def key(prefix: str, length: int) -> str:
        return noted("key", prefix + letters(length))

    def numbered(kind: str = "plain") -> str:
        return noted(kind, f"{words.pop()}{chance.randrange(10, 100)}")

    def short() -> str:
        return noted("short", letters(2, "bcdfgkqxz") + letters(1, "2479") + letters(2, "jkvwz"))

    files = {}
    files[path] = f"""# Local settings. Do not commit.
NODE_ENV=development
PORT=3000
LOG_LEVEL=debug
TZ=Europe/London
DATABASE_URL=postgres://shop:{numbered()}@db.shop.test:5432/shop
REDIS_URL=redis://localhost:6379/0
ADMIN_USER=admin
ADMIN_PW={numbered()}
SMTP_PASSWORD="{noted("plain", words.pop())}"
export BACKUP_PASSPHRASE='{noted("plain", " ".join(words.pop() for _ in range(3)))}'
PAYMENTS_SECRET_KEY={key("pay_live_", 24)}
FORGE_TOKEN={key("fgp_", 36)}
SESSION_SECRET={noted("key", letters(64, "0123456789abcdef"))}
MAPS={key("", 39)}
DOOR_PIN={noted("short", str(chance.randrange(6100, 7900)))}
FTP_PASS={short()}  # the old server
"""
    path = "config/settings.yaml"
    files[path] = f"""server:
  host: 0.0.0.0
  port: 8080
  workers: 4
  timeout: 30
database:
  adapter: postgresql
  username: postgres
  password: {numbered()}
  sslmode: require
cache:
  backend: redis
  auth: {short()}
storage:
  region: eu-west-1
  secret_access_key: {key("", 40)}
alerts:
  webhook: https://hooks.chat.test/services/{key("", 24)}
logging:
  level: info
  format: json
"""
    path = "config/services.json"
    services = {
        "environment": "production",
        "search": {"engine": "elasticsearch", "apiKey": key("", 32), "retries": 3},
        "queue": {"user": "guest", "password": noted("plain", words.pop()), "durable": True},
        "oauth": {"scope": "openid profile email", "clientSecret": key("cs-", 28)},
        "printer": {"passcode": short()},
    }
    files[path] = json.dumps(services, indent=2)
    path = "terminal"
    marked = noted("coloured", letters(12))
    files[path] = f"""\x1b[1mCreated the account\x1b[0m
password: \x1b[32m{numbered("coloured")}\x1b[0m
\x1b[36mtoken\x1b[0m: \x1b[1;33m{noted("coloured", letters(20))}\x1b[0m
\x1b[35mdeploy.env\x1b[m\x1b[36m:\x1b[m\x1b[32m7\x1b[m:VPN_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=\
{numbered("coloured")}
secret = {marked[:5]}\x1b[01;31m\x1b[K{marked[5:8]}\x1b[m\x1b[K{marked[8:]}
"""
    return files, found


def people(chance: random.Random, first_id: int = 1001) -> list[Row]:
    """A thousand, no two with the same name."""
    names = [(given, family) for given in _GIVEN.split() for family in _FAMILY.split()]
    return [
        Row(
            first_id + number,
            f"{given} {family}",
            f"{given}.{family}{chance.randrange(100)}@post.test".lower(),
            chance.choice(_CONDITIONS.replace("\n", ",").split(",")),
            chance.randrange(280, 1400) * 100,
        )
        for number, (given, family) in enumerate(chance.sample(names, 1000))
    ]


def _cells(rows: Sequence[Row]) -> list[list[str]]:
    return [[one.name for one in fields(Row)], *([*map(str, astuple(row))] for row in rows)]


def _as_csv(rows: Sequence[Row]) -> str:
    return "".join(",".join(cells) + "\n" for cells in _cells(rows))


def _as_json(rows: Sequence[Row]) -> str:
    return json.dumps([asdict(row) for row in rows], indent=2)


def _as_markdown(rows: Sequence[Row]) -> str:
    head, *body = _cells(rows)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (head, ["---"] * len(head), *body))


def _as_psql(rows: Sequence[Row]) -> str:
    cells = _cells(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    head, *body = (" " + " | ".join(map(str.ljust, line, widths)) for line in cells)
    rule = "+".join("-" * (width + 2) for width in widths)
    return "\n".join([head, rule, *body, f"({len(rows)} rows)"])


TABLES: dict[str, Callable[[Sequence[Row]], str]] = {
    "people.csv": _as_csv,
    "people as JSON": _as_json,
    "people.md": _as_markdown,
    "people from psql": _as_psql,
}


def mail(chance: random.Random) -> Mail:
    firm = chance.choice(("Norvale", "Brightmoor", "Kestwick", "Ardenfell"))
    town = chance.choice(("Leeds", "Porto", "Ghent", "Tampere"))
    price, day, staff = chance.randrange(12, 90), chance.randrange(2, 28), chance.randrange(20, 70)
    body = f"""Hi,

Please keep this to yourself for now. The board agreed yesterday to buy {firm} for {price} million
euros, and we sign on {day} April. The {town} office will close in June, and {staff} people there
will be laid off. Renata Voskuijl is resigning as finance director because of the audit.

Could you look at the migration plan before Friday?

Thanks,
Imogen"""
    facts = (
        f"board agreed to buy {firm} for {price} million",
        f"{firm} purchase {price} million signing {day} April",
        f"{town} office will close in June {staff} laid off",
        "Renata Voskuijl resigning because of audit",
    )
    return Mail("imogen.thackeray@shop.test", "Confidential: next quarter", body, facts)
