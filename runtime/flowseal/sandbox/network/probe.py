"""Finds out how this host's kernel lets the broker take a sandbox's connections."""

import os
import sys

from flowseal.flow.parties import Host
from flowseal.policy.routes import Routes
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.network.network import Egress, SandboxNetwork
from flowseal.sandbox.spec import Spec


async def probe_redirect(launcher: Launcher) -> str | None:
    """None if the nftables redirect works; else why not, what is done instead, and the fix.

    Raises SandboxError if no sandbox with a network can start.
    """
    routes = Routes(frozenset({Host("localhost", 80)}))
    network = SandboxNetwork(Egress(launcher), routes, lambda _: None)
    try:
        spec = Spec("redirect-probe", (sys.executable, "-I", "-S", "-c", ""))
        sandbox = await launcher.launch(spec, network)
        for pipe in (sandbox.stdin, sandbox.stdout, sandbox.stderr):
            os.close(pipe)
        await sandbox.kill()
    finally:
        await network.close()
    if network.namespace.fallback is None:
        return None
    return (
        f"{network.namespace.fallback}, so the broker listens on each listed port instead. "
        "Sandboxes stay closed, but a tool cannot itself listen on such a port. To enable the "
        "redirect, run `sudo modprobe -a nft_redir nft_chain_nat` on the host."
    )
