"""What a policy sets for its sandboxes. This is all that `sandbox` knows of a policy."""

import re
from dataclasses import dataclass
from typing import Literal

Mode = Literal["required", "auto", "off"]

MIB = 1 << 20

# Stands for one of a server's secrets, in its command or its variables.
SECRET = re.compile(r"\{secret:(\w+)\}", re.ASCII)


@dataclass(frozen=True)
class Layers:
    """The layers that can be switched. Namespaces and limits always apply."""

    seccomp: Mode = "required"
    landlock: Mode = "auto"
    ebpf: Mode = "auto"


@dataclass(frozen=True)
class Limits:
    """Bytes of memory, processes (a thread counts as one), and bytes of scratch disk."""

    memory: int = 1024 * MIB
    processes: int = 256
    scratch: int = 256 * MIB
