"""Reads a `docker run` command line. Nothing here runs docker."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from flowseal.places.images import Reference
from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.runners import stem

_ENGINES = ("docker", "podman", "nerdctl")
_LONG = (
    *("attach", "cpu-shares", "detach", "env", "hostname", "interactive", "label", "memory"),
    *("publish", "publish-all", "quiet", "tty", "user", "volume", "workdir"),
)
_SHORT = dict(zip("acdehilmpPqtuvw", _LONG, strict=True))
# Every other option takes a value.
_SWITCHES = re.compile(
    r"interactive|tty|rm|rmi|init|quiet|detach|privileged|read-only(-tmpfs)?|publish-all|replace"
    r"|no-(healthcheck|hosts|hostname)|oom-kill-disable|sig-proxy|disable-content-trust|env-host"
    r"|use-api-socket|http-proxy|tls-verify|unsetenv-all|passwd|rootfs"
)
_MAPPED = re.compile(r"env|env-file|volume|mount|workdir|entrypoint|memory|pids-limit|network")
# A sandbox does the same anyway, or it changes nothing for the server.
_NEEDLESS = re.compile(
    r"interactive|tty|rm|rmi|init|quiet|attach|name|label|read-only|pull|cap-drop|log-\w+|replace"
)
_BEYOND = re.compile(
    r"(privileged|use-api-socket|env-host|rootfs)=true|(cap-add|device[\w-]*|gpus|volumes-from)=.*"
    r"|(pid|ipc|uts|cgroupns|network)=(container|ns):.*|(pid|ipc|userns)=host"
    r"|security-opt=.*(unconfined|unmask).*"
)


@dataclass
class Run:
    image: Reference
    arguments: list[str]
    options: list[tuple[str, str]] = field(default_factory=list)
    """Those that have a place in the policy, in order, by their long names."""
    dropped: list[str] = field(default_factory=list)

    @property
    def is_offline(self) -> bool:
        return self.values("network")[-1:] == ["none"]

    def values(self, option: str) -> list[str]:
        return [value for name, value in self.options if name == option]


def read_run(argv: list[str]) -> Run | None:
    """None if the command is not a container engine's."""
    if (engine := stem(argv[0])) not in _ENGINES:
        return None
    words = argv[1 + (argv[1:2] == ["container"]) :]
    if words[:1] != ["run"]:
        raise Untakeable(
            f"it needs {engine}'s daemon, which would take it out of the sandbox. Only a plain "
            f"`{engine} run IMAGE` can be imported."
        )
    rest = words[1:]
    options = list(_options(rest))
    try:
        run = Run(Reference.parse("".join(rest[:1]).removeprefix("docker://")), rest[1:])
    except ValueError:
        raise Untakeable(
            f"`{engine} run` is given no valid image. Write its name in full."
        ) from None
    if run.image.registry == "localhost" and engine == "podman":
        raise Untakeable("its image is only in podman's own store. Push it to a registry first.")
    for name, value in options:
        if _BEYOND.fullmatch(f"{name}={value}"):
            raise Untakeable(
                f"its --{name} asks for rights over this machine that no tool is given. If it "
                "works without them, remove that option."
            )
        if (name, value) == ("detach", "true"):
            raise Untakeable("it runs detached, so it is no server on stdio. Give its `url`.")
        if _MAPPED.fullmatch(name):
            run.options.append((name, value))
        elif not _NEEDLESS.fullmatch(name) and value.partition(":")[0] not in ("false", "/tmp"):
            run.dropped.append(f"--{name}")
    return run


def _options(rest: list[str]) -> Iterator[tuple[str, str]]:
    """Takes them off the list."""
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        if word.startswith("--"):
            name, given, value = word[2:].partition("=")
            name = "network" if name == "net" else name
        else:
            name, value = _SHORT.get(word[1:2], ""), word[2:].removeprefix("=")
            given = word[2:]
            if _SWITCHES.fullmatch(name) and given[:1] not in ("", "="):
                rest.insert(0, f"-{given}")
                given = ""
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,40}", name):
            raise Untakeable("it has an option that `docker run` does not know. Correct that.")
        if _SWITCHES.fullmatch(name):
            value = "false" if given and value.lower() in ("false", "f", "0") else "true"
        elif not given:
            if not rest:
                raise Untakeable(f"its --{name} has no value. Give it one.")
            value = rest.pop(0)
        yield name, value


def variables_in(text: str) -> Iterator[str]:
    """The lines of an --env-file, whose quotes and trailing spaces are part of each value."""
    lines = (line.lstrip() for line in re.split(r"\r\n?|\n", text))
    return (line for line in lines if line and not line.startswith("#") and "\0" not in line)


@dataclass(frozen=True, slots=True)
class Volume:
    """`source` is a path on the host, a volume's name, or empty for a volume without one."""

    source: str
    target: str
    read_only: bool
    is_path: bool


def volume_of(option: str, text: str) -> Volume | None:
    """From a -v or a --mount. None for a tmpfs."""
    if "\0" in text:
        raise Untakeable(f"its --{option} uses a variable with no known path. Write it in full.")
    if re.search(r"(^|=)[A-Za-z]:\\", text):
        raise Untakeable(f"its --{option} names a Windows path. Give its path on this machine.")
    text = re.sub(r"(^|=)(\$HOME|~)(?=[/:,])", lambda m: m[1] + os.path.expanduser("~"), text)
    if option == "volume":
        source, target, *modes = text.split(":") if ":" in text else ("", text)
        read_only = not {"ro", "readonly"}.isdisjoint(",".join(modes).split(","))
        return Volume(source, target, read_only, "/" in source or source.startswith("."))
    parts = re.findall(r'"([^"]*)"|([^,]+)', text)
    pairs = ((quoted or plain).partition("=") for quoted, plain in parts)
    fields = {key.strip().lower(): value for key, _, value in pairs}

    def first(*keys: str, otherwise: str = "") -> str:
        return next((fields[key] for key in keys if key in fields), otherwise)

    if (kind := first("type", otherwise="volume")) == "tmpfs":
        return None
    if kind not in ("bind", "volume") or any("subpath" in key or "opt" in key for key in fields):
        raise Untakeable("its --mount is neither a plain bind nor a plain volume. Make it one.")
    read_only = first("ro", "readonly", otherwise="false").lower() not in ("false", "0")
    source, target = first("source", "src"), first("target", "dst", "destination")
    return Volume(source, target, read_only, kind == "bind")
