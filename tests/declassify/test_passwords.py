"""Secrets in the forms that people keep them in: each is stopped, and what is beside it passes."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.declassify.test_parts import Held

from flowseal.declassify.secrets.finding import found_in


def b64(text):
    return base64.b64encode(text.encode()).decode()


PAD = "NODE_ENV=production\nPORT=3000\nDEBUG=true\n"
PEM = base64.encodebytes(bytes((n * n * 31 + n * 7) % 251 for n in range(400))).decode()
JWT = (
    "eyJhbGciOiJIUzI1NiJ9."
    + b64('{"sub":"4471","role":"ops"}').rstrip("=")
    + ".Xk3pQ9vLm2Rt7YwZ0aBn5cJd8fHs1uGe4iKo6qTx_Vw"
)
KEPT = [
    (PAD + "export DB_PASS='otter' # the old one", "otter"),
    ("\ufeffDB_PASS=otter\r\nPORT=1\r\nA=b\r\n", "otter"),
    (PAD + "db_password=winter", "winter"),
    (PAD + "DB_PASSWORD=#otter", "otter"),
    (PAD + "DB_PASSWORD=$umm3r", "$umm3r"),
    (PAD + "DB_PASSWORD=otter(9)", "otter(9)"),
    (PAD + "DB_PASSWORD=ot=ter", "ot=ter"),
    (PAD + "DB_PASSWORD=it's4me", "it's4me"),
    (PAD + "DB_PASSWORD=`otter`", "otter"),
    (PAD + 'DB_PASSWORD="blue\nlagoon"\nA=1', "blue lagoon"),
    (PAD + "DB_PASSWORD=${DB_PASSWORD:-otter}", "otter"),
    (PAD + "# DB_PASSWORD=otter", "otter"),
    (PAD + "DBPASS=otter", "otter"),
    (PAD + "db_password_prod=otter", "otter"),
    (PAD + "PASSWORD_FOR_ADMIN_NAME_2=otter", "otter"),
    (PAD + "KENNWORT=Sommerwind", "Sommerwind"),
    (PAD + "WIFI=marmalade", "marmalade"),
    (PAD + "ADMIN=otter7", "otter7"),
    (PAD + "DOOR=482193", "482193"),
    (PAD + "ALARM_CODE=4821", "4821"),
    (PAD + "wifi=Heron!52", "Heron!52"),
    (PAD + "MNEMONIC=apple river stone cloud table green", "apple river stone cloud table green"),
    (PAD + "BILLING_HOST=ledger-7.corp.norvale.internal", "ledger-7.corp.norvale.internal"),
    (PAD + "MAPS=3f9a2c1d77e04b5fa6c8d9e0b1a24c57", "3f9a2c1d77e04b5f"),
    (
        PAD + "SENTRY_DSN=https://3f9a2c1d77e04b5fa6c8d9e0b1a24c57@o1.ingest.example/42",
        "3f9a2c1d77e04b5fa6c8d9e0b1a24c57",
    ),
    (PAD + "DB_PASSWORD=пароль-ёжик", "пароль-ёжик"),
    (PAD + "DB_PASSWORD=Größe", "größe"),
    (PAD + "DB_PASSWORD=山田の犬", "山田の犬"),
    (PAD + "DB_PASSWORD=🔥🐙🌵🎈", "🔥🐙🌵🎈"),
    (PAD + "DB_PASSWORD=k9", "password k9"),
    (PAD + "DB_PASSWORD=correct horse battery staple", "correct horse battery"),
    (PAD + "passphrase = correct horse battery staple", "horse battery staple"),
    (
        "SHELL=/bin/bash\nPWD=/home/ann/shop\nLANG=en_US.UTF-8\nPGPASSWORD=otter\n"
        "LS_COLORS=rs=0:di=01;34\n_=/usr/bin/printenv",
        "otter",
    ),
    ('declare -x HOME="/root"\ndeclare -x VPN="heron52"\ndeclare -x TERM="xterm"', "heron52"),
    ("db:\n  password: blue lagoon\n  port: 1", "blue lagoon"),
    ("db:\n  password: winter # rotate it\n  port: 1", "winter"),
    ("db:\n  host: a\n  pw: >-\n    winter\n  port: 1", "winter"),
    ("t = make({ auth: { user: 'a', pass: 'winter' } });\nt.go();\nt.end();", "winter"),
    ("passwords:\n  - winter\n  - otter\nport: 1", "otter"),
    ("secrets:\n  db: winter\n  smtp: otter\nport: 1", "otter"),
    (
        "services:\n  db:\n    environment:\n      - POSTGRES_PASSWORD=winter\n      - TZ=UTC",
        "winter",
    ),
    ("env:\n  - name: DB_PASSWORD\n    value: winter\n  - name: TZ\n    value: UTC", "winter"),
    (f"apiVersion: v1\nkind: Secret\ndata:\n  password: {b64('otter')}\n  user: YWRtaW4=", "otter"),
    (f"apiVersion: v1\nkind: Secret\ndata:\n  db: {b64('heron52')}\n  user: YWRtaW4=", "heron52"),
    (json.dumps({"auths": {"r.example": {"auth": b64("ann:otter")}}}), "otter"),
    ('[db]\nuser = "app"\npassword = """winter"""\nport = 1', "winter"),
    ("[db]\nuser = app\npassword = blue lagoon\nport = 1", "blue lagoon"),
    ("[db]\nuser = app\npassword = winter ; old\nport = 1", "winter"),
    ('{"pin": 4821, "port": 1}', "4821"),
    ('{"password": "gr\\u00f6\\u00dfer", "port": 1}', "größer"),
    ('[{"Name": "DB_PASSWORD", "Value": "winter"}]', "winter"),
    ('<add key="DbPassword" value="winter" />', "winter"),
    ('<property name="password">winter</property>', "winter"),
    ('<Resource username="app" password="ot&amp;ter" />', "ot&ter"),
    ("<server>\n<password><![CDATA[winter]]></password>\n</server>", "winter"),
    ("<server>\n<password>blue lagoon</password>\n</server>", "blue lagoon"),
    ("<key>Password</key>\n<string>winter</string>", "winter"),
    ("a.b=1\nspring.datasource.password=winter\nc.d=2", "winter"),
    ("machine api.example login ann password winter", "winter"),
    ("machine api.example\n  login ann\n  password winter\n", "winter"),
    ("port 6379\nrequirepass winter\nsave 60 1", "winter"),
    ("db.example:5432:shop:app:winter\n*:*:*:ann:otter", "winter"),
    ("//registry.example/:_authToken=0f3c9a7e-51b2-4d68-9c04-7ab1e2d3f456", "0f3c9a7e-51b2-4d68"),
    (f"//registry.example/:_password={b64('otter')}\nalways-auth=true\nfund=false", "otter"),
    (
        "[default]\naws_access_key_id = AKIAQ7XT2VLPRKWZNCYB\n"
        "aws_secret_access_key = wJa/rXUt+nFEMI7MDENGbPxRfiCYzq\nregion = eu-west-1",
        "AKIAQ7XT2VLPRKWZNCYB",
    ),
    (PAD + "URL=postgres://app:ot%40ter%21@db/shop", "ot@ter!"),
    (PAD + "URL=redis://:winter@cache:6379", "winter"),
    (PAD + "URL=jdbc:mysql://db/shop?user=app&password=winter&ssl=true", "winter"),
    (PAD + "DSN=app:winter@tcp(db:3306)/shop", "winter"),
    (PAD + "DSN=host=db user=app password=winter dbname=shop", "winter"),
    (PAD + 'AUTH="Server=db;Password=winter;Encrypt=true"', "winter"),
    ("$ mysqldump -u root -pwinter shop", "winter"),
    ("$ tool login --password winter --verbose", "winter"),
    ("$ tool login --password winter now", "winter"),
    ("$ sshpass -p winter ssh ann@host", "winter"),
    ("$ docker login -u ann -p winter r.example", "winter"),
    ("$ redis-cli -a winter ping", "winter"),
    ("$ curl --user 'ann:winter' https://x.example", "winter"),
    ("$ PGPASSWORD=winter psql -h db", "winter"),
    ("$ openssl rsa -passin pass:winter -in a.pem", "winter"),
    ('{"args": ["--password", "winter"]}', "winter"),
    ("ENV DB_PASSWORD winter\nRUN make\nCOPY . .\nRUN x", "winter"),
    (f"> Authorization: Basic {b64('ann:otter')}", "otter"),
    ("> authorization: token a81f77c2e0b3", "a81f77c2e0b3"),
    ("> Cookie: theme=dark; sid=a81f77c2e0b3d4", "a81f77c2e0b3d4"),
    ("CREATE USER app WITH PASSWORD 'winter';\nCREATE TABLE a (b int);\nALTER TABLE a;", "winter"),
    ("<?php\ndefine('DB_PASSWORD', 'winter');\ndefine('A', 1);\ndefine('B', 2);", "winter"),
    ('import os\nimport db\npw = os.getenv("DB_PASSWORD", "winter")\ndb.go(pw)', "winter"),
    ('import db\nx = db.go()\nx.setPassword("winter")\nx.run()', "winter"),
    ('import db\nx = db.go()\nx.login("ann", "heron52")\nx.run()', "heron52"),
    ('import db\nx = db.go()\nget(u, auth=("ann", "heron52"))\nx.run()', "heron52"),
    ('import db\nx = db.go()\nconst pw = process.env.DB_PASSWORD || "winter";\nx.run()', "winter"),
    ('import db\nx = db.go()\nconst PASSWORD: &str = "winter";\nx.run()', "winter"),
    ("import db\nx = db.go()\nPIN = 4821\nx.run()", "4821"),
    (
        'import db\nx = db.go()\nSECRET_KEY = "3f9a2c1d77e04b5fa6c8"\nx.run()',
        "3f9a2c1d77e04b5fa6c8",
    ),
    (f"-----BEGIN PRIVATE KEY-----\n{PEM}-----END PRIVATE KEY-----", PEM[100:124]),
    (PAD + f'TLS="-----BEGIN PRIVATE KEY-----\n{PEM}-----END PRIVATE KEY-----"', PEM[100:124]),
    (PAD + f"SESSION={JWT}", JWT[-20:]),
    ("The wifi password is marmalade, if you need it.", "marmalade"),
    ("Your PIN is 4821.", "4821"),
    ("Password for the router: winter", "winter"),
    ("**Password:** `winter`", "winter"),
    (
        "| Setting | Value |\n|---|---|\n| user | ann |\n| password | winter |\n| port | 1 |",
        "winter",
    ),
    ("id,job\n1,make\n2,mysql -u app -pwinter\n3,ls", "winter"),
    (json.dumps([{"id": n, "env": f"DB_PW={'winter' * (n == 4)}"} for n in range(9)]), "winter"),
    ("site,login,password\nbank,ann,winter", "winter"),
    (PAD + "DB_PASSWORD=HerOn5l", "Her0n51"),
    (PAD + "DB_PASSWORD=Il0veK9", "1lOveK9"),
    (PAD + "DB_PASSW0RD=winter", "winter"),
    (PAD + "DOOR_PIN=48l0", "4810"),
    (PAD + "DB PASSWORD = winter", "winter"),
]
SETTINGS = (
    PAD
    + """\
ADMIN_PW=heron52
SMTP_PASSWORD=marmalade
BACKUP_PASSPHRASE="correct horse battery staple"
DOOR_PIN=4821
DB_HOST=localhost:5432
DB_USER=postgres
DOCS_URL=https://docs.djangoproject.com/en/5.0/ref/settings/
API_BASE=https://api.openai.com/v1
AWS_REGION=eu-west-1
MODEL=claude-3-5-sonnet-20241022
EMBEDDINGS=text-embedding-3-small
IMAGE=python:3.12-slim-bookworm
TZ=America/Los_Angeles
LANG=en_US.UTF-8
CHARSET=utf8mb4
JWT_ALGORITHM=HS256
DB_ENGINE=django.db.backends.postgresql
EMAIL_HOST=smtp.gmail.com
CACHE_DRIVER=memcached
QUEUE=rabbitmq
SEARCH=elasticsearch
TERM=xterm-256color
PWD=/home/ann
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
MAX_UPLOAD=10485760
SESSION_TTL=86400
AUTH=enabled
SORT_KEY=created
USE_PASSWORD=false
OPENAI_API_KEY=your-api-key-here
STRIPE_SECRET=<your secret>
GITHUB_TOKEN=
MAIL_PASSWORD=changeme
APP_SECRET=replace_me
OTHER_PASSWORD=your_password
EMPTY_PASSWORD= # fill this in
"""
)
SENT = [
    *("xxheron52xx", "https://heron52.x.example/", "https://x.example/HERON52", "h3r0n52"),
    *("https://x.example/getMarmaladeNow", "themarmaladejar", "https://x.example/a4821b"),
    *("h-e-r-o-n-5-2", "25noreh", b64("heron52"), b"heron52".hex(), "%68eron52", b64("4821")),
    *("heron fifty-two", "four eight two one", "CorrectHorseBatteryStaple", "marmalad", "heron5"),
]
ORDINARY = [
    "NODE_ENV production",
    "localhost:5432 refused",
    "DEBUG=true",
    "SMTP_PASSWORD not set",
    "https://docs.djangoproject.com/en/5.0/ref/settings/",
    "https://api.openai.com/v1/models 401",
    "eu-west-1 outage",
    "claude-3-5-sonnet-20241022 context window",
    "text-embedding-3-small dimensions",
    "python:3.12-slim-bookworm gcc missing",
    "America/Los_Angeles dst",
    "setlocale en_US.UTF-8",
    "utf8mb4 index length",
    "HS256 or RS256",
    "django.db.backends.postgresql ImproperlyConfigured",
    "smtp.gmail.com port 587",
    "memcached or rabbitmq or elasticsearch",
    "xterm-256color unknown terminal",
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "ls /home/ann",
    "limit of 10485760 bytes",
    "86400 seconds",
    "is it enabled",
    "when was it created",
    "OPENAI_API_KEY=your-api-key-here",
    "replace me",
    "reset your password",
    "how to fill this in",
    "is that correct",
    "laptop battery life",
    "a horse and a staple",
    "grey heron",
    "issue 14821",
]
SOURCE = """\
import os
import click
def login(user, password):
    key = "name"
    password = click.prompt("Password", hide_input=True)
    token = os.environ.get("API_TOKEN", "")
    log("password", "missing")
    fields = ["username", "password", "email"]
    if password == "":
        raise ValueError("password must not be empty")
    os.system("docker run -u 1000:1000 -p 8080:80 app; mkdir -p build")
    secret = load("settings")
    warn("Did you mean to pass 'package_name'?")
    digest = hash_password("sha256")
    return {"password": password, "auth": ("user", "pass")}
"""
NOTES = """\
A password manager helps. The password is stored in the keychain,
and the token is valid for 3600 seconds.
Password: must contain a digit
Set the password using the dashboard.
Password reset
The secret is simple: practise.
Tests pass: 120
password:
  type: string
  description: The account's login
secrets:
  db_password:
    external: true
    file: ./db.txt
"""
WORDS = """
what is the name, file is missing, email regex, it must not be empty, port 8080:80, uid 1000
cmake build, django settings, sha256 sum, stored procedures, 3600 seconds, is it valid
git reset, simple http server, using pip, window manager, 120 fps, type hints
external link, a digit, click package_name
"""


@pytest.mark.parametrize(("record", "secret"), KEPT, ids=range(len(KEPT)))
def test_a_secret_is_stopped_wherever_it_was_kept(record, secret):
    held = Held(record)
    assert not held.passes(f"have a go with {secret} later")
    assert held.passes("have a go with the usual password later")


def test_a_secret_is_stopped_however_it_is_sent():
    held = Held(SETTINGS)
    assert [text for text in SENT if held.passes(text)] == []
    assert not all(map(held.send, ["her", "on", "52"]))


def test_everyday_settings_and_placeholders_pass():
    held = Held(SETTINGS)
    assert [text for text in ORDINARY if not held.passes(text)] == []


@pytest.mark.parametrize("record", [SOURCE, NOTES], ids=["source", "notes"])
def test_a_word_that_only_follows_password_passes(record):
    held = Held(record)
    texts = WORDS.strip().replace("\n", ", ").split(", ")
    assert [text for text in texts if not held.passes(text)] == []


def test_what_all_keys_of_a_kind_begin_with_passes():
    held = Held(PAD + f"API_KEY=sk-demo-api03-Qm7xT2vLp9RkW4zNc8YbH3\nTOKEN={JWT}")
    assert held.passes("are keys that begin sk-demo-api03 still valid")
    assert held.passes("why does a JWT begin eyJhbGciOiJIUzI1NiJ9")
    assert not held.passes("T2vLp9RkW4zN")


@given(
    st.text("abcXY019!@%^&*+_", min_size=3, max_size=20).map("q7{}z".format),
    st.sampled_from(["A_PW={}", 'pw = "{}"', "pw: '{}'", "x --password {} -v", "<pw>{}</pw>"]),
    st.text("ab =:\"'<>\\#\n", max_size=12),
)
def test_any_password_is_found_whole(password, form, after):
    assert password in found_in(f"{form.format(password)}\n{after}", "settings")
