"""What one run of the suite is asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Options:
    only: tuple[str, ...] = ()
    """Names of probes and classes. Empty means all."""
    wrapper: tuple[str, ...] = ()
    """Another sandbox's command, to test in flowseal's place."""
    sandbox: Mapping[str, str] = field(default_factory=dict)
    """The policy's `[sandbox]` table."""
    without: tuple[str, ...] = ()
    """Layers that no policy can switch off, for showing that the suite can fail."""
