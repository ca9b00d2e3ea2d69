"""The broker's lease on a shared database, as far as the network must heed it."""

import math
from collections.abc import Callable
from typing import Protocol


class Fence(Protocol):
    """Nothing may be sent to any host after `deadline`, which is by CLOCK_BOOTTIME.

    Each of `on_deadline` is called when that moves: forward at a renewal, or to 0 at a loss.
    """

    deadline: float
    on_deadline: set[Callable[[], None]]

    def check(self) -> None:
        """Raises a FlowsealError once the deadline has passed."""


class NoFence:
    deadline = math.inf

    def __init__(self) -> None:
        self.on_deadline: set[Callable[[], None]] = set()

    def check(self) -> None:
        pass
