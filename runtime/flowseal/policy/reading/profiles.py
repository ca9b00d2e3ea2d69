"""Fills in a server's table from its profile. The policy's own keys win."""

import copy
import hashlib
import re
import tomllib
from functools import cache
from typing import Any

from flowseal.flow.separation import USER
from flowseal.places.folders import xdg
from flowseal.places.images import ENTRYPOINT
from flowseal.places.paths import absolute
from flowseal.places.shipped import shipped
from flowseal.policy.reading.problems import Place, did_you_mean, quoted

Document = dict[str, Any]

# Merged name by name, so that a policy can add one variable or replace one rule.
_BY_NAME = ("env", "secrets", "limits", "tools", "places")
_ABOUT = "about"  # for people and for `flowseal import`; no key of a server
_OF_A_PROGRAM = ("command", "package", "companions", "secrets")  # not of a server at a URL
_IF_ON = re.compile(r"\{([A-Z][A-Z0-9_]*|places|image)\?([^{}]*)\}")
_PATH_IN = re.compile(r"\{([A-Z][A-Z0-9_]*)/\}")
_OFF = ("", "0", "false", "no")


@cache
def profiles() -> dict[str, Document]:
    files = sorted(shipped("tool_sandboxes").glob("*.toml"))
    read = {file.stem: tomllib.loads(file.read_text(encoding="utf-8")) for file in files}
    return {name: _with_templates(profile) for name, profile in read.items()}


def _with_templates(profile: Document) -> Document:
    """A rule with `like` starts from those of the profile's `templates`. Lookups add up."""
    templates = profile.pop("templates", {})

    def filled(rule: Document) -> Document:
        whole: Document = {}
        for part in (*(filled(templates[name]) for name in rule.get("like", ())), rule):
            lookups = whole.get("lookup", {}) | part.get("lookup", {})
            whole |= part | ({"lookup": lookups} if lookups else {})
        whole.pop("like", None)
        if "cases" in whole:
            whole["cases"] = {value: filled(case) for value, case in whole["cases"].items()}
        return whole

    if "tools" in profile:
        profile["tools"] = {name: filled(rule) for name, rule in profile["tools"].items()}
    return profile


def apply_profiles(top: Place, document: Document) -> None:
    """Works on the parsed file, before the schema. What is malformed is left for the schema."""
    servers = document.get("servers")
    for name, table in list(servers.items()) if isinstance(servers, dict) else ():
        if isinstance(table, dict) and _runs_an_image(table):
            table.setdefault("command", [ENTRYPOINT])
        if not (isinstance(table, dict) and isinstance(wanted := table.get("profile"), str)):
            continue
        place = top.at("servers", name)
        if (profile := profiles().get(wanted.strip().lower())) is None:
            fix = did_you_mean(wanted, profiles()) or f"Use one of: {', '.join(profiles())}."
            place.at("profile").error(f"cannot be {quoted(wanted)}. {fix}")
        else:
            if "{paths}" in profile["command"] and not (table.get("read") or table.get("write")):
                place.warn("can see no folder. List some in `read` or `write`.")
            profile = _with_switches(_with_paths(profile, table, place.folder), table)
            merged = _merged(profile, table)
            document["servers"][name] = _with_cache(place, name, merged, "people" in document)


def _runs_an_image(table: Document) -> bool:
    return str(table.get("package")).lstrip().startswith("image:")


def _merged(profile: Document, table: Document) -> Document:
    unused = _OF_A_PROGRAM if "url" in table else ()
    profile = {key: value for key, value in profile.items() if key not in (_ABOUT, *unused)}
    merged = profile | table
    for key in _BY_NAME:
        if isinstance(table.get(key), dict):
            merged[key] = profile.get(key, {}) | table[key]
    if "command" in table and "package" not in table:
        merged.pop("package", None)  # the user's own copy of the server
        merged.pop("companions", None)
    if _runs_an_image(table) and "companions" not in table:
        merged.pop("companions", None)
    # A variable is given in one way, and the policy's way wins.
    for own, other in (("env", "secrets"), ("secrets", "env")):
        if isinstance(table.get(own), dict) and isinstance(merged.get(other), dict):
            overruled = table[own].keys() - table.get(other, {}).keys()
            merged[other] = {k: v for k, v in merged[other].items() if k not in overruled}
    return merged


def _with_paths(profile: Document, table: Document, base: str) -> Document:
    """In `command` and `env`, {paths} is all the server's data paths and {path} is the first.

    An item that needs a path is left out if the server has none.
    """
    lists = (table.get(key) for key in ("write", "read"))
    listed = [path for paths in lists if isinstance(paths, list) for path in paths]
    paths = [absolute(path, base) for path in listed if isinstance(path, str) and "\0" not in path]
    if isinstance(mounts := table.get("mounts"), dict):
        moved = {absolute(str(host).replace("\0", ""), base): at for at, host in mounts.items()}
        paths = [moved.get(path, path) for path in paths]

    def filled(text: str) -> list[str]:
        if text == "~" and _runs_an_image(table):  # it has a home of its own
            return []
        if text == "{paths}":
            return paths
        if "{path}" in text:
            return [text.replace("{path}", path) for path in paths[:1]]
        return [text]

    command = [part for word in profile["command"] for part in filled(word)]
    env = {key: part for key, value in profile.get("env", {}).items() for part in filled(value)}
    return copy.deepcopy(profile) | {"command": command, "env": env}


def _with_switches(value: Any, table: Document) -> Any:
    """Anywhere in a profile, {NAME?text} is the text if the policy switches that variable on.

    {places?text} is the text if the policy lists any places, and {image?text} if it runs an image.
    {NAME/} is the path of the URL in that variable, with no last slash. A list loses an item that
    is left empty.
    """
    env, secrets = (table.get(key) for key in ("env", "secrets"))

    def path_in(found: re.Match[str]) -> str:
        url = str(env.get(found[1], "")) if isinstance(env, dict) else ""
        return re.sub(r"^[^/]*(//[^/]*)?|[?#].*", "", url.strip()).rstrip("/")

    def text_if_on(found: re.Match[str]) -> str:
        if found[1] == "places":
            return found[2] if table.get("places") else ""
        if found[1] == "image":
            return found[2] if _runs_an_image(table) else ""
        given = isinstance(env, dict) and env.get(found[1], "") not in _OFF
        return found[2] if given or (isinstance(secrets, dict) and found[1] in secrets) else ""

    if isinstance(value, dict):
        return {key: _with_switches(item, table) for key, item in value.items()}
    if isinstance(value, list):
        switched = ((item, _with_switches(item, table)) for item in value)
        return [new for old, new in switched if new or not old]
    return _PATH_IN.sub(path_in, _IF_ON.sub(text_if_on, value)) if isinstance(value, str) else value


def _with_cache(place: Place, name: str, table: Document, has_people: bool) -> Document:
    """In `env`, {cache} is a folder of this server's own. It is a data path like any other."""
    env, write = table["env"], table.get("write", [])
    if not (isinstance(env, dict) and isinstance(write, list) and "{cache}" in env.values()):
        return table
    digest = hashlib.sha256(ascii((place.folder, name)).encode()).hexdigest()[:16]
    folder = (
        xdg("XDG_CACHE_HOME", ".cache") / "servers" / (f"{digest}.people" if has_people else digest)
    )
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        place.warn(
            f"cannot keep its cache in {folder} ({error.strerror}), so each start fills it anew. "
            "Set XDG_CACHE_HOME to a folder that you can write.",
        )
        return table | {"env": {key: value for key, value in env.items() if value != "{cache}"}}
    folder = folder / USER if has_people else folder
    env = {key: str(folder) if value == "{cache}" else value for key, value in env.items()}
    return table | {"env": env, "write": [*write, str(folder)]}
