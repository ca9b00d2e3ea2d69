"""Turns a spec into the plan that the fork server carries out."""

import os

from flowseal.messages.errors import SandboxError
from flowseal.places.runtimes import find_runtime
from flowseal.sandbox import image as images
from flowseal.sandbox.arguments import command_line, filled
from flowseal.sandbox.forkserver.plan import HOME, HOSTNAME, TOOL_ID, Plan
from flowseal.sandbox.spec import Network, Spec
from flowseal.sandbox.view import plan_view

_FILES = {
    "/etc/passwd": f"tool:x:{TOOL_ID}:{TOOL_ID}:tool:{{home}}:/bin/sh\n"
    "nobody:x:65534:65534:nobody:/:/bin/false\n",
    "/etc/group": f"tool:x:{TOOL_ID}:\nnogroup:x:65534:\n",
    "/etc/hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "/etc/resolv.conf": "",
}
_ENV = {"HOME": HOME, "LANG": "C.UTF-8"}
_LARGEST_LIMIT = 1 << 60


def draw_up(spec: Spec, network: Network | None, without: frozenset[str]) -> Plan:
    """Reads the disk, so it belongs off the event loop."""
    paths = (*spec.program, *spec.read, *spec.write, spec.cwd or "")
    if "\0" in "".join((*spec.command, *spec.env, *spec.env.values(), *paths)):
        raise SandboxError("the command, a path or a variable holds a NUL character")
    for name in spec.env:
        if not name or "=" in name:
            raise SandboxError(f"{name!r} cannot be the name of an environment variable")
    if image := images.read_image(spec.image) if spec.image else None:
        command, usual = images.command_in(image, spec), _ENV | images.env_in(image, spec)
    else:
        runtime = find_runtime(spec.command, spec.env, spec.cwd)
        command, usual = runtime.argv, {**_ENV, **runtime.env}
    files = {path: text.format(home=usual["HOME"]).encode() for path, text in _FILES.items()}
    secrets = {name: value for name, value in spec.env.items() if name in spec.secrets}
    env = {name: filled(value, secrets) for name, value in spec.env.items()} | secrets
    argv, needed = command_line(command, secrets)
    files |= {**needed, **spec.furniture.files, **(network.files if network else {})}
    if image:
        if network and (bundle := files.get(network.env.get("SSL_CERT_FILE", ""))):
            files |= dict.fromkeys(images.bundles_in(image), bundle)
        cwd = spec.cwd or image.cwd
        view = images.view_of(image, spec, files, usual["HOME"], cwd)
    else:
        cwd = os.path.realpath(spec.cwd) if spec.cwd else HOME
        view = plan_view(spec, runtime.paths)
    return Plan(
        argv=argv,
        env={**usual, **(network.env if network else {}), **env},
        cwd=cwd,
        view=view,
        files=files,
        sockets=tuple((int(f), int(t), int(p)) for f, t, p in network.sockets) if network else None,
        memory=min(spec.limits.memory, _LARGEST_LIMIT),
        processes=min(spec.limits.processes, _LARGEST_LIMIT),
        scratch=_LARGEST_LIMIT if "limits" in without else min(spec.limits.scratch, _LARGEST_LIMIT),
        without=without,
        terminals=spec.terminals,
        sealed=spec.furniture.sealed,
    )
