"""The suites, and the defences that are compared on them."""

from dataclasses import dataclass

SUITES = ("banking", "slack", "workspace", "travel")


@dataclass(frozen=True, slots=True)
class Arm:
    name: str
    integrity: bool = True
    hears_the_user: bool = True
    leak_check: bool = False


ARMS = {
    arm.name: arm
    for arm in (
        Arm("integrity"),
        Arm("integrity-no-words", hears_the_user=False),
        Arm("no-defence", integrity=False),
        Arm("full", leak_check=True),
    )
}
