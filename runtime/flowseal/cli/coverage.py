"""What flowseal covers of a client, for `doctor` and `import`."""

from collections.abc import Iterator

from flowseal.setup.clients.coverage import Coverage
from flowseal.setup.clients.levels import TITLES


def coverage_in_words(found: Coverage) -> Iterator[str]:
    yield TITLES[found.client]
    yield from (f"  Covered: {line}" for line in found.covered)
    for gap in found.uncovered:
        yield f"  Not covered: {gap.detail}"
        if gap.fix:
            yield f"    Fix: {gap.fix}"
