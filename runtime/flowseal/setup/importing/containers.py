"""Drafts the table for a `docker run` entry."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flowseal.messages.errors import UsageError
from flowseal.places.images import Reference, mount_point
from flowseal.places.paths import SYSTEM, ancestors, is_within
from flowseal.policy.reading.profiles import Document, profiles
from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.docker import Run, Volume, variables_in, volume_of
from flowseal.setup.importing.draft import Draft
from flowseal.setup.importing.invocation import Invocation
from flowseal.setup.importing.paths import Paths
from flowseal.setup.importing.runners import Wanted
from flowseal.setup.importing.saved import Saved
from flowseal.setup.importing.tokens import holds_a_token, names_a_token
from flowseal.setup.importing.variables import reference, variable_for
from flowseal.setup.install.images.volumes import volumes_folder
from flowseal.setup.install.settings import CA_VARIABLES

_HOST_NAME = re.compile(r"\bhost\.(docker|containers)\.internal\b")
_PROXY = re.compile(r"(?i)(https?|all|no)_proxy")
# These name the image's own folders, so they pass as they are.
_OF_THE_IMAGE = re.compile(
    r"PATH|HOME|TMPDIR|VIRTUAL_ENV|PYTHONPATH|NODE_PATH|(UV|PIP)_(?!.*(INDEX|TOKEN|PASSWORD))\w+"
)
_SOCKETS = ("/run/docker.sock", "/run/podman/podman.sock", "/run/containerd/containerd.sock")
_VOLUME_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,199}", re.ASCII)


@dataclass
class Inside(Paths):
    """A container's arguments name its own paths, and none of the host's."""

    places: Collection[str] = ()

    def take(self, name: str, value: str) -> str | None:
        is_mounted = "\0" not in value and any(is_within(value, place) for place in self.places)
        return value if is_mounted else None


def profile_for(run: Run) -> str | None:
    for name, profile in profiles().items():
        keys = (key.partition(":") for key in profile.get("about", {}).get("packages", []))
        known = (Reference.parse(image) for kind, _, image in keys if kind == "image")
        has_hosts = profile.get("network") or profile.get("custodians")
        if any(map(run.image.is_a_copy_of, known)) and not (has_hosts and run.is_offline):
            return name
    return None


def enter(name: str, run: Run, call: Invocation, profile: Document) -> Draft:
    """Drafts what the options say, and leaves in `call` what the container itself is given."""
    draft = Draft(wanted=Wanted("image", run.image.name, run.image.digest))
    table = draft.table = {"program": [], "read": [], "write": [], "mounts": {}, "env": {}}
    for option, text in run.options:
        if option in ("volume", "mount"):
            if volume := volume_of(option, text):
                _take_volume(name, volume, call, draft)
            elif not re.search(r"=/tmp(,|$)", text):
                run.dropped.append("--mount type=tmpfs")
    if not table["write"] and any("{path}" in text for text in profile.get("env", {}).values()):
        _take_volume(name, Volume("", "/data", read_only=False, is_path=False), call, draft)
    variables = _variables(run, call, draft)
    if any(map(_HOST_NAME.search, (*run.arguments, *variables.values()))):
        draft.notes.append("Its name for this machine is now localhost, as sandboxes call it.")
    call.argv = [_HOST_NAME.sub("localhost", word) for word in run.arguments]
    call.env = {}
    for key, value in variables.items():
        if _PROXY.fullmatch(key):
            run.dropped.append(f"-e {key}")
        elif key in CA_VARIABLES:
            _take_authorities(key, value, run, draft)
        elif _OF_THE_IMAGE.fullmatch(key) and "\0" not in value:
            table["env"][key] = value
        else:
            call.env[key] = _HOST_NAME.sub("localhost", value)
    _take_settings(run, call, draft)
    if run.dropped:
        dropped = ", ".join(dict.fromkeys(run.dropped))
        draft.notes.append(f"A sandbox has nothing like {dropped}, so that was dropped.")
    return draft


def _take_settings(run: Run, call: Invocation, draft: Draft) -> None:
    last = dict(run.options)
    if "\0" in last.get("workdir", "") + last.get("entrypoint", ""):
        raise Untakeable("its -w or --entrypoint uses a variable with no known value. Write that.")
    draft.table["cwd"] = last.get("workdir")
    if entrypoint := last.get("entrypoint"):
        draft.table["command"] = [entrypoint]
        with suppress(ValueError):  # podman takes a list
            if isinstance(words := json.loads(entrypoint), list):
                draft.table["command"] = words
    elif entrypoint == "":
        if not call.argv:
            raise Untakeable("its --entrypoint is empty, and it names no command. Give it one.")
        draft.table["command"] = [call.argv.pop(0)]
    if size := re.fullmatch(r"(?i)([1-9][\d.]*[kmgt]?)i?b?", last.get("memory", "")):
        draft.table["limits"] = {"memory": size[1]}
    if count := re.fullmatch(r"[1-9]\d{0,5}", last.get("pids-limit", "")):
        draft.table.setdefault("limits", {})["processes"] = int(count[0])
    if "network" in last and not run.is_offline:
        run.dropped.append("--network")


def _variables(run: Run, call: Invocation, draft: Draft) -> dict[str, str]:
    """A name alone takes its value from the entry's `env`, else from where the client runs."""
    items: list[str] = []
    for file in run.values("env-file"):
        try:
            items += variables_in(Saved.read(call.locate(file.replace("\0", "$"))).text)
        except UsageError as error:
            raise Untakeable(f"its --env-file {error}") from None
    found, unset = {}, []
    for item in (*items, *run.values("env")):
        key, equals, value = item.partition("=")
        if not re.fullmatch(r"[^\s\0]{1,200}", key):
            raise Untakeable("one of its -e or --env-file variables has no name. Correct that.")
        if equals or key in call.env:
            found[key] = value if equals else call.env[key]
        elif value := os.environ.get(key, ""):
            found[key] = reference(key) if holds_a_token(key, value) else value
        else:
            unset.append(key)
    # docker passes over what is not set, but a server's only token will be set for the client.
    has_token = any("\0" in value or holds_a_token(key, value) for key, value in found.items())
    if len(tokens := list(filter(names_a_token, unset))) == 1 and not has_token:
        found[tokens[0]] = reference(tokens[0])
    if left := [key for key in unset if key not in found]:
        draft.notes.append(f"These are not set here, so they were left out: {', '.join(left)}.")
    return found


def _take_authorities(key: str, value: str, run: Run, draft: Draft) -> None:
    """As a variable it would replace the authority with which egress puts secrets in."""
    for place, source in sorted(draft.table["mounts"].items(), reverse=True):
        if is_within(value, place) and os.path.isfile(file := source + value.removeprefix(place)):
            draft.table["ca_file"] = file
            return
    run.dropped.append(f"-e {key}")


def _take_volume(server: str, volume: Volume, call: Invocation, draft: Draft) -> None:
    if "/dev/shm" in (volume.source, volume.target):  # every sandbox has its own
        return
    if volume.is_path:
        path = call.locate(volume.source)
        _refuse_special(path)
    elif volume.source and not _VOLUME_NAME.fullmatch(volume.source):
        raise Untakeable(f"{volume.source[:200]} is neither a full path nor a volume's name.")
    else:
        unnamed = variable_for(f"{server} {volume.target}").lower()
        path = volumes_folder() / (volume.source or unnamed)
        draft.notes.append(
            f"Its volume at {volume.target} is now the folder {path}. If docker's own copy holds "
            "data, copy that there."
        )
    if (place := mount_point(volume.target)) is None or place in draft.table["mounts"]:
        raise Untakeable(f"nothing more can be mounted at {volume.target[:200]!r}. Correct that.")
    if not os.path.exists(path):
        if volume.is_path and (volume.read_only or not path.parent.is_dir()):
            raise Untakeable(f"{path} does not exist. Create it or correct the path.")
        draft.new_folders.append(path)
    key = "read" if volume.read_only else "write"
    if volume.read_only and any(path.is_relative_to(folder) for folder in SYSTEM):
        key = "program"  # such as /etc/localtime, which is nobody's data
    if str(path) not in draft.table[key]:
        draft.table[key].append(str(path))
    draft.table["mounts"][place] = str(path)
    # A mount needs a name, so docker makes one in the folder around it.
    for inner, source in draft.table["mounts"].items():
        outer = next((one for one in ancestors(inner) if one in draft.table["mounts"]), None)
        if outer and place in (inner, outer):
            name = Path(draft.table["mounts"][outer] + inner.removeprefix(outer))
            if not os.path.lexists(name):
                (draft.new_files if os.path.isfile(source) else draft.new_folders).append(name)


def _refuse_special(path: Path) -> None:
    real, runtime = os.path.realpath(path), os.environ.get("XDG_RUNTIME_DIR", "/run")
    sockets = (*_SOCKETS, f"{runtime}/docker.sock", f"{runtime}/podman/podman.sock")
    if path.name in map(os.path.basename, sockets) or any(is_within(s, real) for s in sockets):
        raise Untakeable(
            f"it mounts {path}, and with it the container engine's socket, which controls this "
            "machine. No tool is given that."
        )
    is_special = os.path.exists(real) and not (os.path.isdir(real) or os.path.isfile(real))
    if is_special or any(is_within(real, folder) for folder in ("/proc", "/sys")) or real == "/dev":
        raise Untakeable(
            f"it mounts {path}, which is a socket, a device or the kernel's. No tool is given one."
        )
