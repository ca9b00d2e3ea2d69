"""`flowseal serve`."""

import gc
import logging
import os
import resource
from pathlib import Path
from typing import Annotated, Any

import typer

from flowseal.cli.options import PolicyOption, StateOption
from flowseal.places.folders import StateFolder, policy_path


def _option(name: str, metavar: str, help: str, **bounds: Any) -> Any:
    variable = f"FLOWSEAL_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", metavar=metavar, envvar=variable, help=help, **bounds)


def serve(
    socket: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also listen here, for other users' agents.")
    ] = None,
    listen: Annotated[str, _option("listen", "HOST:PORT", "Serve gRPC over TLS.")] = "",
    mcp: Annotated[str, _option("mcp", "HOST:PORT", "Serve MCP over HTTPS.")] = "",
    monitor: Annotated[str, _option("monitor", "HOST:PORT", "Serve probes and metrics.")] = "",
    tls_cert: Annotated[Path | None, _option("tls-cert", "FILE", "The chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "FILE", "Its key, as PEM.")] = None,
    drain_seconds: Annotated[
        int, _option("drain-seconds", "N", "For calls in flight at a stop.", min=1, max=86400)
    ] = 10,
    policy: PolicyOption = None,
    state: StateOption = None,
) -> None:
    """Run the broker in the foreground. SIGHUP reloads the policy, and SIGTERM stops it."""
    # The broker forks only to exec, so gRPC's fork handlers have nothing to protect.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    gc.disable()  # importing leaves no garbage, and clients are waiting
    from flowseal.broker import serve as broker
    from flowseal.broker.network.ports import read_ports
    from flowseal.policy.load import load_policy

    gc.freeze()
    gc.enable()
    ports = read_ports(listen, mcp, monitor, tls_cert, tls_key)
    if tls_key:  # from where it is hidden from every sandbox
        os.environ["FLOWSEAL_TLS_KEY"] = str(tls_key.expanduser().absolute())
    folder = StateFolder.find(state)
    loaded = load_policy(policy_path(policy), folder)
    logging.basicConfig(format="%(asctime)s flowseal: %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    log = logging.getLogger("flowseal")
    log.setLevel(logging.INFO)
    for warning in loaded.warnings:
        log.warning("%s", warning)
    # Each sandbox costs about ten descriptors, and each relayed connection two.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    broker.serve(
        loaded,
        folder,
        shared_socket=socket and socket.absolute(),
        ports=ports,
        drain_seconds=drain_seconds,
    )
