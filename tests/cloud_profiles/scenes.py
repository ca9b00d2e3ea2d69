"""What these profiles' tests share."""

import json
import tomllib
from contextlib import closing, contextmanager
from uuid import uuid4

import tomlkit

from clients.island import Island
from flowseal.policy.reading.profiles import profiles
from support.certificates import Authority
from support.rig import Rig

# These tests provoke many blocks for one recipient, and each must be judged on its own.
DECLASSIFIER = "[declassifier]\nretries = 1000\n"


class Agent:
    """A fresh session. `writes()` gives the changes that have reached the vendor so far."""

    def __init__(self, rig, writes, **always):
        self.session = uuid4().hex
        self.client = rig.client(self.session)
        self._rig, self._writes, self._always = rig, writes, always

    @property
    def owners(self):
        return set(self._rig.owners(self.session))

    def is_told(self, prompt):
        self._rig.user_types(self.session, prompt)
        return self

    def read(self, tool, **arguments):
        result = self.client.call(tool, self._always | arguments)
        assert not result.is_error, result.text
        return result.text

    def passes(self, tool, **arguments):
        before = len(self._writes())
        text = self.read(tool, **arguments)
        assert len(self._writes()) > before, text

    def is_stopped(self, tool, **arguments):
        """By the flow rules, or else at the request, for a call that no case covers."""
        before = len(self._writes())
        result = self.client.call(tool, self._always | arguments)
        assert len(self._writes()) == before, result.text
        assert result.block or "flowseal" in result.text, result.text
        return result.block

    def asks(self, tool, **arguments):
        """Because of who may have chosen its values, whatever it tells."""
        block = self.is_stopped(tool, **arguments)
        [asked] = [x for x in self._rig.admin.list_consents(False).calls if x.id == block.question]
        assert block.rule == "destructive" or asked.steered_by, block

    def sees_just_the_tools_ruled_by(self, profile):
        own = {"list_records", "check_data_owners", "request_access", "declassify"}
        listed = {tool.name for tool in self.client.list_tools()}
        assert listed - own == set(profiles()[profile]["tools"])


@contextmanager
def rig_that_finds(api, folder, *names):
    """One whose whole network is this mock, over TLS and under the vendor's own names.

    They lead to loopback, so the server's table needs `allow_private`.
    """
    authority = Authority(folder)
    servers = {443: (api.RequestHandlerClass, authority.server_context(*names))}
    with closing(Island(folder, names, servers)) as island, Rig(folder) as rig:
        vars(island.server(443)).update(received=api.received, answer=api.answer)
        rig.prefix, rig.may_fork = island.command(folder), False
        rig.env["SSL_CERT_FILE"] = authority.ca_file
        yield rig


def start_imported(rig, entry, **changes):
    """Imports a client's entry as the server `it`, and starts the broker.

    `changes` are keys to add to the server's table. Gives the table as imported.
    """
    config = rig.folder / "client.json"
    config.write_text(json.dumps({"mcpServers": {"it": entry}}))
    done = rig.cli("import", config)
    assert done.returncode == 0, done.stdout + done.stderr
    policy = tomlkit.parse(rig.policy.read_text())
    table = policy["servers"]["it"]
    imported = table.unwrap()
    for key, value in changes.items():
        table[key] = imported.get(key, {}) | value if isinstance(value, dict) else value
    rig.start(tomlkit.dumps(policy.unwrap() | tomllib.loads(DECLASSIFIER)))
    return imported
