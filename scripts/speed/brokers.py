"""A broker to measure, with a policy and a state folder of its own."""

import json
import re
import sys
from pathlib import Path

from scripts.speed.timing import Run

from flowseal import AsyncClient
from flowseal.frontends.client.admin import Admin
from flowseal.places.folders import StateFolder

PLAIN = [sys.executable, "-I", "-S", str(Path(__file__).with_name("plain.py"))]
# The custodian is never dialled. Naming one makes what `mail` returns private.
OFFICE = f"""
    trusted = ["*@family.example"]
    [servers.echo]
    command = {json.dumps(PLAIN)}
    prefix = "bare_"
    [servers.mail]
    command = {json.dumps(PLAIN)}
    custodians = ["tcp://mail.example:25"]
    tools.echo.kind = "read"
    tools.inbox = {{ kind = "read", records = "result.mails", owner = "sender" }}
    tools.send = {{ kind = "write", to = "args.to" }}
"""
NO_MODELS = 'declassifier.backend = "none"\n'


class Broker:
    """Started by its first client."""

    def __init__(self, run: Run, name: str, policy: str) -> None:
        (folder := run.folder / name).mkdir()
        self.policy, self.state = folder / "policy.toml", StateFolder(folder / "state")
        self.policy.write_text(policy)
        self.admin = Admin(self.state, None)
        self._stack = run.stack
        run.stack.callback(self.admin.stop)

    def command(self, *words: str) -> list[str]:
        places = f"--policy={self.policy}", f"--state={self.state.path}"
        return [sys.executable, "-m", "flowseal", *words, *places]

    async def session(self, name: str) -> AsyncClient:
        client = AsyncClient(name, self.policy, self.state.path)
        return await self._stack.enter_async_context(client)

    def mebibytes(self, field: str) -> float:
        """VmRSS for what the broker has now, VmHWM for the most that it has had."""
        status = Path(f"/proc/{self.admin.status().pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


async def call(client: AsyncClient, tool: str, **arguments: object) -> None:
    result = await client.call(tool, arguments)
    assert not result.is_error, result.text
