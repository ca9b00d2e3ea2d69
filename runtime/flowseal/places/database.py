"""Where the state is, if it is in PostgreSQL. The URL may hold a password."""

import os

VARIABLE = "FLOWSEAL_DATABASE"

_taken: dict[str, str] = {}


def database_url() -> str:
    return os.environ.get(VARIABLE, _taken.get(VARIABLE, "")).strip()


def take_from_environment() -> None:
    """No child then inherits it, and no config or policy can have it expanded or passed on."""
    if VARIABLE in os.environ:
        _taken[VARIABLE] = os.environ.pop(VARIABLE)


def for_a_broker() -> dict[str, str]:
    return dict(_taken)


def forget() -> None:
    """For a process whose brokers are not the user's."""
    take_from_environment()
    _taken.clear()
