"""The error for a host that a tool did not reach, on either side of the egress channel."""

import os
import socket

from flowseal.flow.parties import Host
from flowseal.policy.routes import Denial

CONNECT_SECONDS = 30


class Unreached(Exception):
    """A connection was refused, could not be made, or broke."""

    def __init__(self, denial: Denial) -> None:
        super().__init__(str(denial))
        self.denial = denial


def failure(host: Host, what: str, error: OSError) -> Unreached:
    """The report for a host that the policy allows and the network let down."""
    if isinstance(error, socket.gaierror):
        cause = error.strerror
    else:
        cause = os.strerror(error.errno) if error.errno else f"no answer in {CONNECT_SECONDS} s"
    fix = "check the host and this machine's network, since the policy allows it"
    return Unreached(Denial(str(host), f"{what} ({cause})", fix))
