"""The filter that an egress process adds to its sandbox's, before it takes any order.

A connection that the broker passes in belongs to the host's network, where no namespace or cgroup
of this process's holds it. The kernel would let it be disconnected and then aimed anywhere.
"""

import os
import socket

from flowseal.sandbox import kernel
from flowseal.sandbox.forkserver import seccomp
from flowseal.sandbox.forkserver.seccomp import Condition, Refusal

_MSG_FASTOPEN = 0x20000000
_AIMS = "it could aim a passed connection elsewhere"


REFUSALS = (
    *(Refusal(call, (), _AIMS) for call in ("connect", "bind", "listen")),
    Refusal("sendto", (Condition(3, (0,), among=False, mask=_MSG_FASTOPEN),), _AIMS),
    # These also pass descriptors, and dropping a socket that lingers would stall the broker.
    *(Refusal(call, (), _AIMS) for call in ("sendmsg", "sendmmsg")),
    Refusal(
        "setsockopt",
        (Condition(1, (socket.SOL_SOCKET, socket.IPPROTO_TCP), among=False),),
        "a routing header would send a passed connection's packets by way of another host",
    ),
)


def confine() -> None:
    """It applies to the calling thread and its heirs, so no other may have been started."""
    try:
        seccomp.install(seccomp.allow_list(kernel.MACHINE, REFUSALS))
    except OSError:
        # The kernel has no seccomp, and the policy lets sandboxes run without it.
        if os.environ["FLOWSEAL_SECCOMP"] != "off":
            raise
