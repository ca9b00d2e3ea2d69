"""Which variables a client gets, from the user's environment or from its settings. No I/O."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from flowseal.frontends.run.recipes.facts import Facts
from flowseal.frontends.run.recipes.recipe import Recipe
from flowseal.frontends.run.recipes.sign_in import Withheld
from flowseal.frontends.run.variables import AUTHORITY_FILES

_SECRET_NAME = re.compile(r"(?i)(KEY|TOKEN|_PAT|AUTH|DSN|_PASS|_PWD)$|SECRET|PASSW|CREDENTIAL")
_PASSWORD_IN_URL = re.compile(r"://[^/@\s]*:[^/@\s]+@")
_ALWAYS = ("GIT_AUTHOR_*", "GIT_COMMITTER_*", "EMAIL", "USER", "EDITOR", "VIRTUAL_ENV")
_NEVER = ("*_PROXY", "*_proxy", "BASH_ENV", *AUTHORITY_FILES)


def passed(recipe: Recipe, facts: Facts, withheld: Withheld) -> dict[str, str]:
    wanted, environ = facts.every((*recipe.variables, *_ALWAYS)), facts.known["env"]
    chosen = {name: withheld.masked(environ[name]) for name in environ if _fits(name, wanted)}
    return sifted(recipe, chosen, withheld)


def sifted(recipe: Recipe, variables: Mapping[str, Any], withheld: Withheld) -> dict[str, Any]:
    """Without the secrets that are no sign-in, and without what breaks inside."""
    return {
        name: value
        for name, value in variables.items()
        if not (_fits(name, (*recipe.unset, *_NEVER)) or _PASSWORD_IN_URL.search(str(value)))
        and (withheld.is_harmless(str(value)) or not _SECRET_NAME.search(name))
    }


def _fits(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
