"""What the user lets a confined agent have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flowseal.sandbox.network.terms import Terms
from flowseal.sandbox.spec import Furniture


@dataclass(frozen=True, slots=True)
class Outfit:
    """What a client's recipe adds."""

    env: Mapping[str, str] | None = None
    """In place of the providers' variables."""
    urls: Sequence[tuple[str, str]] = ()
    """The model's, each after the words for where it is set."""
    terms: Terms = field(default_factory=Terms)
    furniture: Furniture = field(default_factory=Furniture)
    history: Mapping[str, str] = field(default_factory=dict)
    """Paths inside, each with its place in the session's home. A folder ends in a slash."""
    code: tuple[str, ...] = ()
    """Shown read-only, unless the policy keeps it from the agent."""
    reserved: tuple[str, ...] = ()
    """Read-only, even if missing."""
    settings: tuple[str, ...] = ()
    """Hidden, except for what is named inside."""
    private: tuple[str, ...] = ()
    quiet: tuple[str, ...] = ()
    expiry: float | None = None
    """Of the sign-in. `renewal` says what to do then."""
    renewal: str = ""


@dataclass(frozen=True, slots=True)
class Request:
    """Paths and hosts are as the user wrote them."""

    command: tuple[str, ...]
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    model_urls: Mapping[str, str] = field(default_factory=dict)
    """By the variable that holds each, such as OPENAI_BASE_URL."""
    takes_input: bool = True
    speaks: bool = False
    """Whether it is believed about the user's words. Never if its model can run code there."""
    outfit: Outfit = field(default_factory=Outfit)
