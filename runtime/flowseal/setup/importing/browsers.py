"""Fits the entry of a server that drives a browser to flow rule 7.

It reaches the web, so it can have none of the user's folders, logins or running browsers.
"""

import os
import shlex
from collections.abc import Collection

from flowseal.places.browsers import find_browser
from flowseal.policy.compiling.browsers import (
    OUTSIDE,
    PROGRAM,
    VARIABLES,
    choose_browser,
    is_not_chromium,
    plain,
    take_options,
)
from flowseal.policy.reading.profiles import Document
from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.draft import Draft
from flowseal.setup.importing.invocation import Invocation

_LEFT_OUT = {
    ("outputdir", "logfile", "workspace", "filesystemroot", "filepaths"): (
        "a server that reaches the web gets none of your folders. What it saves comes back in its "
        "results"
    ),
    ("userdatadir", "profiledirname", "storagestate", "secrets", "secretsfile"): (
        "it could send your logins to any site. Each session's browser starts signed out"
    ),
    ("usagestatistics", "performancecrux"): "its telemetry is always off",
    (*OUTSIDE, "cdpheader", "cdpheaders", "wsheaders", "extensiontoken"): (
        "your own browser is outside the sandbox. It starts another, which has no window"
    ),
}
_CODE = ("config", "initscript", "initpage")


def take_settings(call: Invocation, draft: Draft) -> tuple[list[str], list[str]]:
    """Takes out what would pass for data. Gives the options to put back, and the code in them."""
    for names, reason in _LEFT_OUT.items():
        if taken := _take(call, names):
            draft.notes.append(f"{', '.join(dict(taken))} is left out: {reason}.")
    options, code = [], []
    for _, name in _take(call, ["browser"]):
        if is_not_chromium(name):
            draft.notes.append("Only Chromium runs in a sandbox, so it gets that instead.")
            _take(call, PROGRAM)
            continue
        options.append(f"--browser={name}")
    for names in PROGRAM, _CODE:
        for option, value in _take(call, names):
            if "\0" in value:
                raise Untakeable(f"its {option} uses a variable. Write the path in full.")
            path = value
            if "/" in value or names is _CODE:
                path = str(call.locate(value))
            if option.startswith(VARIABLES):
                option = f"--{option.removeprefix(VARIABLES).lower().replace('_', '-')}"
            options.append(f"{option}={path}")
            code += [path] if names is _CODE else []
    if downloads := call.env.pop("PLAYWRIGHT_BROWSERS_PATH", ""):
        browser = find_browser(downloads=os.path.expanduser(downloads))
        is_chosen = any(plain(one.partition("=")[0]) in PROGRAM for one in options)
        options += [f"--executable-path={browser}"] if browser and not is_chosen else []
    for name in "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR":
        call.env.pop(name, None)
    call.cwd = call.workspace = None
    return options, code


def complete(
    name: str, profile: Document, draft: Draft, arguments: list[str], code: list[str]
) -> None:
    draft.table["program"] += code
    if not draft.wanted:  # the user's own copy has not the profile's command
        arguments += [word for word in profile["command"][1:] if word not in arguments]
    browser, lack = choose_browser(arguments[:], draft.table["env"], "/")
    draft.notes.append(f"It {lack}" if lack else f"It runs {browser}, with no window.")
    draft.notes.append(
        "It reaches only public sites. To add your development server, run "
        f"`flowseal hosts {shlex.quote(name)} --accept localhost:3000` with its port."
    )


def _take(call: Invocation, names: Collection[str]) -> list[tuple[str, str]]:
    variables = [name for name in call.env if name.startswith(VARIABLES) and plain(name) in names]
    return [(name, call.env.pop(name)) for name in variables] + take_options(call.argv, names)
