"""Compiles `browser = true`: the server runs behind an adapter that gives it the user's browser."""

import os
import re
import shutil
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from flowseal.messages.errors import SandboxError
from flowseal.places.browsers import browser_at, download_folders, find_browser, parts_of
from flowseal.places.paths import absolute
from flowseal.places.runtimes import find_runtime
from flowseal.policy.compiling.adapters import Adapter, adapter_for
from flowseal.policy.reading.problems import Place

# Options, as `take_options` spells them.
PROGRAM = ("executablepath", "e")
OUTSIDE = (
    *("cdpendpoint", "endpoint", "extension"),
    *("browserurl", "u", "wsendpoint", "w", "autoconnect"),
)
VARIABLES = "PLAYWRIGHT_MCP_"  # followed by an option's name

_INSTALL = (
    "Install Chromium or Chrome from a package other than a snap, or run "
    "`npx playwright install chromium`. Then run `flowseal stop`, so that the broker looks again."
)


def take_options(words: list[str], names: Collection[str]) -> list[tuple[str, str]]:
    """Removes these options, however they are spelled. Gives each as written, for each value."""
    taken, index = [], 0
    while index < len(words):
        option, equals, value = words[index].partition("=")
        if not (option.startswith("-") and plain(option.removeprefix("--no-")) in names):
            index += 1
            continue
        del words[index]
        values = [value] if equals else []
        while index < len(words) and not words[index].startswith("-"):
            values.append(words.pop(index))
        taken += [(option, value) for value in values or [""]]
    return taken


def _last(words: list[str], names: Collection[str], default: str = "") -> str:
    return [("", default), *take_options(words, names)][-1][1]


def plain(option: str) -> str:
    return re.sub("[-_]", "", option.removeprefix(VARIABLES)).lower()


def compile_browser(
    place: Place, command: Sequence[str], env: Mapping[str, str], cwd: str | None
) -> Adapter:
    words = list(command)
    for option, _ in take_options(words, OUTSIDE):
        place.error(
            f"has {option}, so it would drive a browser outside its sandbox, which can read your "
            "files and reach any host. Remove that option."
        )
    take_options(words, ["headless"])
    if is_not_chromium(name := _last(words[:], ["browser"])):
        place.warn(f"asks for {name}, but only Chromium runs in a sandbox, so it gets that.")
    browser, lack = choose_browser(words, env, cwd or place.folder)
    if lack:
        place.warn(lack)
    code, variables = parts_of(browser) if browser else [], {}
    # A package that is installed later needs Node too.
    for start in words, ["node"]:
        with suppress(SandboxError):
            runtime = find_runtime(start, env, cwd)
            code += runtime.paths
            variables = {key: value for key, value in runtime.env.items() if key not in env}
            break
    images = _last(words[:], ["imageresponses"], env.get(f"{VARIABLES}IMAGE_RESPONSES", ""))
    settings = {
        "browser": browser,
        "lack": lack and f"flowseal: this server {lack}",
        "env": variables,
        "images": images != "omit",
    }
    adapter = adapter_for([sys.executable, "-I", "-S"], "browsing", [settings, *words], code, [])
    # What another tool put in these would be taken for the browser, or a part of it, next time.
    searched = [*map(str, download_folders(env.get("PLAYWRIGHT_BROWSERS_PATH", "")))]
    searched += [os.path.dirname(browser)] if browser else []
    return replace(adapter, searched=tuple(searched))


def is_not_chromium(name: str) -> bool:
    return bool(re.search("(?i)firefox|webkit", name))


def choose_browser(words: list[str], env: Mapping[str, str], base: str) -> tuple[str | None, str]:
    """The browser, or else why there is none. The options that choose it are taken out."""
    given = _last(words, PROGRAM, env.get(f"{VARIABLES}EXECUTABLE_PATH", ""))
    name = _last(words, ["browser", "channel"]).lower()
    if given and not is_not_chromium(name):
        path = absolute(given, base) if "/" in given else shutil.which(given) or given
        browser = browser_at(path)
        fix = "Correct the path, or leave it out to use any browser that you have."
        return browser, "" if browser else f"names {path}, which is missing or is a snap. {fix}"
    channel = f"chrome-{name}" if name in ("beta", "dev", "canary") else name
    browser = find_browser(channel, env.get("PLAYWRIGHT_BROWSERS_PATH", ""))
    return browser, "" if browser else f"has no browser. {_INSTALL}"
