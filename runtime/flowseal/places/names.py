"""The policy's and the state folder's paths as text, for a hook, which has no time for pathlib."""

import os


def xdg(variable: str, fallback: str) -> str:
    """flowseal's folder under an XDG base directory. The standard ignores relative values."""
    base = os.environ.get(variable, "")
    return f"{base if os.path.isabs(base) else os.path.expanduser(f'~/{fallback}')}/flowseal"


def policy(given: str | os.PathLike[str] | None) -> str:
    """The policy named by an argument or by FLOWSEAL_POLICY, or nothing."""
    name = os.path.expanduser(given or os.environ.get("FLOWSEAL_POLICY", ""))
    return name if os.path.isabs(name) or not name else os.path.join(os.getcwd(), name)


def state(given: str | os.PathLike[str] | None) -> str:
    name = given or os.environ.get("FLOWSEAL_STATE") or xdg("XDG_STATE_HOME", ".local/state")
    return os.path.realpath(os.path.expanduser(name))
