"""Stands in for the broker, so that a test can launch sandboxes as either identity.

Reads one request, a line of JSON, and prints one line. A tool that prints "ready" is reported at
once and left running until the next line of input, which is passed on to it.
"""

import asyncio
import json
import os
import sys

from flowseal.messages.errors import SandboxError
from flowseal.policy.limits import Layers, Limits
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.spec import Spec


async def run(request):
    launcher = Launcher(Layers(**request.pop("layers", {})), frozenset(request.pop("without", ())))
    refused = []
    request["limits"] = Limits(**request.get("limits", {}))
    try:
        await launcher.start()
        sandbox = await launcher.launch(Spec(name="probe", **request), None, refused.append)
        with open(sandbox.stdout) as stdout, open(sandbox.stderr) as stderr:
            errors = asyncio.create_task(asyncio.to_thread(stderr.read))
            out = await asyncio.to_thread(stdout.readline)
            if out == "ready\n":
                print(json.dumps({"pid": sandbox.pid}), flush=True)
                line = await asyncio.to_thread(sys.stdin.readline)
                if line.strip():
                    os.write(sandbox.stdin, line.encode())
                out = ""
            out += await asyncio.to_thread(stdout.read)
            ending = await sandbox.wait()
            seen = {"out": out, "err": await errors, "refused": [r._asdict() for r in refused]}
            return {**seen, **vars(ending), **launcher.in_force}
    except SandboxError as error:
        return {"error": str(error)}
    finally:
        await launcher.close()


if __name__ == "__main__":
    print(json.dumps(asyncio.run(run(json.loads(sys.stdin.readline())))))
