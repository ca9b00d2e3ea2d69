"""Settles a draft's version and command, which takes the registry and an installation."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from flowseal.places.packages import Package
from flowseal.policy.reading.profiles import profiles
from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.draft import Draft
from flowseal.setup.importing.runners import Wanted
from flowseal.setup.importing.variables import REFERENCE
from flowseal.setup.install.installer import Installer
from flowseal.setup.install.settings import text_of


async def pin(draft: Draft, installer: Installer, locks: Mapping[str, str]) -> None:
    """Raises InstallError, SandboxError or Untakeable."""
    table = draft.table
    profile = profiles().get(table.get("profile", ""), {})
    if (wanted := draft.wanted) and wanted.registry == "image":
        package = _exact(wanted) or await installer.resolve("image", wanted.name, "")
        await installer.install(package)
        table["package"] = str(package)
    elif wanted:
        package = _exact(wanted) or await _chosen(wanted, profile.get("package"), installer)
        usual = tuple(profile.get("companions", ()))
        package = replace(package, companions=tuple(dict.fromkeys(usual + wanted.companions)))
        package = replace(package, lock=locks.get(package.key, ""))
        await installer.install(package)
        if str(package) != profile.get("package"):
            table["package"] = str(package)
            if profile:
                draft.notes.append(
                    f"The profile was tested with {profile['package']}. To use that version, "
                    "remove `package` and run `flowseal install`."
                )
        if package.companions != usual:
            table["companions"] = list(package.companions)
        if not profile:
            table["command"] = [_command_of(package, wanted), *table.pop("args")]
    _name_secrets(draft)


def _exact(wanted: Wanted) -> Package | None:
    joint = "" if wanted.registry == "pypi" else "@"
    with suppress(ValueError):
        return Package.parse(f"{wanted.registry}:{wanted.name}{joint}{wanted.versions}")
    return None


async def _chosen(wanted: Wanted, tested: str | None, installer: Installer) -> Package:
    if tested and wanted.versions in ("", "latest") and "[" not in wanted.name:
        return Package.parse(tested)
    return await installer.resolve(wanted.registry, wanted.name, wanted.versions)


def _command_of(package: Package, wanted: Wanted) -> str:
    """The one that was named, else the package's only one, else the one with its name."""
    own_name = wanted.name.partition("[")[0].rpartition("/")[2]
    offered = _commands(package, own_name)
    choices = [wanted.command] if wanted.command else [own_name, *offered[: len(offered) == 1]]
    for name in choices:
        if "/" not in name and (package.folder / "bin" / name).exists():
            return name
    raise Untakeable(
        f"{package} has no command {choices[0]}. Name one of its own ({', '.join(offered)}), "
        "with `npx -p` or `uvx --from`."
    )


def _commands(package: Package, own_name: str) -> list[str]:
    if package.registry == "npm":
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            manifest = package.folder / "node_modules" / package.name / "package.json"
            scripts = json.loads(text_of(manifest))["bin"]
            by_script = {script: name for name, script in reversed(scripts.items())}
            return [name.rpartition("/")[2] for name in by_script.values()]
        return [own_name]
    prefix = re.sub(r"[-_.]+", "_", own_name).lower() + "-"
    records = package.folder.glob("lib/*/site-packages/*.dist-info/RECORD")
    text = "".join(text_of(r) for r in records if r.parent.name.lower().startswith(prefix))
    return re.findall(r"(?m)^\.\./\.\./\.\./bin/([^,/]+),", text)


def _name_secrets(draft: Draft) -> None:
    table = draft.table
    named = partial(REFERENCE.sub, r"{secret:\1}")
    for key in table.keys() & {"command", "args"}:
        names = REFERENCE.findall(" ".join(table[key]))
        if any(draft.secrets[name].get("expose") for name in names):
            draft.notes.append(
                "It takes a token as an argument. Unless it is a Python or Node script, other "
                "users of this machine can read that. If it can take a variable, use that instead."
            )
        table[key] = list(map(named, table[key]))
    for name, value in table.get("env", {}).items():
        table["env"][name] = named(value)
