"""Splits a package runner's own options from the command that it runs."""

import re
from collections.abc import Collection

from flowseal.setup.importing.configs import Untakeable

Options = list[tuple[str, str]]

_OTHER_SOURCE = re.compile(
    r"--(registry|userconfig|index|index-url|default-index|extra-index-url|find-links|pip-args"
    r"|with-editable|with-requirements|env-file|call|overrides|constraints?)|-[icf]"
)
_TAKES_A_VALUE = re.compile(
    r"--(package|from|spec|with|python|directory|project|cache|cache-dir|loglevel|prefix|color"
    r"|refresh-package|reinstall-package|upgrade-package|prerelease|python-preference|extra|group"
    r"|link-mode|exclude-newer|resolution|index-strategy|config-file|node-options)|-[pwPC]"
)
# Those that change what runs, and have no counterpart in a policy.
_LOST = re.compile(
    r"--(python|prerelease|extra|all-extras|group|exclude-newer|resolution|config-file"
    r"|node-options|bun)"
)


def split_options(
    words: list[str], notes: list[str], followed: Collection[str] = ()
) -> tuple[Options, list[str]]:
    """`followed` are those with a value that the caller deals with."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-"):
        option, equals, value = rest.pop(0).partition("=")
        if option == "--":
            break
        if _OTHER_SOURCE.fullmatch(option) and option not in followed:
            raise other_source(option)
        if not equals and rest and (_TAKES_A_VALUE.fullmatch(option) or option in followed):
            value = rest.pop(0)
        if _LOST.fullmatch(option):
            notes.append(f"Its runner's option {option} was not carried over.")
        options.append((option, value))
    return options, rest


def other_source(setting: str) -> Untakeable:
    return Untakeable(
        f"its {setting} changes what is installed. Remove it; a registry belongs in your .npmrc, "
        "pip.conf or uv.toml."
    )


def values(options: Options, *names: str) -> list[str]:
    return [value for option, value in options if option in names]


def companions(options: Options) -> list[str]:
    lists = values(options, "--with", "-w")
    return [one.strip() for text in lists for one in re.split(r",(?![^\[]*\])(?= *\w)", text)]
