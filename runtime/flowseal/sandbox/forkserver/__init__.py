"""Carries out a plan, with the standard library only. Start at `server`, then `init`.

| Job | Where |
|---|---|
| What passes to and from the broker | `plan`, `channel` |
| The layers | `identity`, `mounts`, `landlock`, `seccomp` with `syscalls`, `cgroups`, `ebpf` |
| What PID 1 checks while the tool runs | `watch`, `memory` |
| Reports of refused calls | `listener`, `unlisted`, `pacing` |
| What stands on the host meanwhile, and its removal | `placeholders`, `sweeper` |

Runs in: the fork server, and each sandbox's PID 1.
A bug here: can leak anything.
"""

import sys

# The package's own __init__ is skipped, since it may import more than the standard library.
_BOOTSTRAP = """import sys
package = sys.modules["flowseal"] = type(sys)("flowseal")
package.__path__ = [sys.argv[1]]
from flowseal.sandbox.forkserver.{module} import main
main(*sys.argv[2:])"""


def command_for(module: str) -> list[str]:
    """Runs the `main` of one of these modules, in a Python that sees no installed package."""
    package, code = __file__.rsplit("/", 3)[0], _BOOTSTRAP.format(module=module)
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code, package]
