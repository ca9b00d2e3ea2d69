"""Turns a server's policy into its sandbox's spec, with what flow rule 7 hides and protects."""

from dataclasses import replace
from pathlib import Path

from flowseal.broker.servers import homes
from flowseal.flow.stores import folders_of
from flowseal.places.folders import StateFolder
from flowseal.policy.compiling.private_parts import beside_writable
from flowseal.policy.guarded import code_paths, hidden_paths
from flowseal.policy.model import Policy, Server
from flowseal.sandbox.spec import Spec


def specs_for(policy: Policy, state: StateFolder) -> dict[str, Spec]:
    hidden, code = hidden_paths(policy, state), code_paths(policy)
    return {
        server.name: Spec(
            name=server.name,
            command=server.command,
            env=server.env,
            secrets=tuple(secret.name for secret in server.secrets),
            cwd=server.cwd,
            program=server.code,
            image=server.image,
            mounts=server.mounts or {},
            read=server.read,
            write=server.write,
            resolved=server.resolved,
            limits=server.limits,
            hidden=hidden,
            hidden_unless_listed=(
                *_foreign_data(server, policy),
                *(part.path for part in server.reach.hidden),
            ),
            private_parts=(
                *(p for p in _foreign_data(server, policy) if p in policy.private_parts),
                *(part.path for part in server.reach.hidden),
            ),
            lots=policy.lots,
            does_without=True,
            read_only=tuple(sorted(code)),
        )
        for server in policy.servers.values()
    }


def for_view(spec: Spec, server: Server) -> Spec:
    """From the usual spec, that of `Server.unhidden` or `Server.live`."""
    seen = folders_of(server.reach) if server.view == "unhidden" else set()
    unfixed = beside_writable(server.reach) if server.view == "live" else seen
    return replace(
        homes.furnished(spec, server),
        read=server.read,
        write=server.write,
        hidden_unless_listed=tuple(p for p in spec.hidden_unless_listed if p not in seen),
        private_parts=tuple(p for p in spec.private_parts if p not in unfixed),
    )


def _foreign_data(server: Server, policy: Policy) -> tuple[str, ...]:
    """Other servers' data and private parts, which a program folder around them must not expose."""

    def data(owner: Server) -> set[Path]:
        return {Path(owner.resolved[path]) for path in owner.read + owner.write}

    own = data(server)
    foreign = set(map(Path, policy.private_parts)).union(*map(data, policy.servers.values()))
    return tuple(sorted(str(p) for p in foreign if not any(p.is_relative_to(o) for o in own)))
