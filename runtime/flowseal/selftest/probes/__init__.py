"""The probes, by class. Each module holds the few ways of trying, and then their table."""

from collections.abc import Collection

from flowseal.messages.errors import UsageError
from flowseal.selftest.probes import (
    custodians,
    definitions,
    egress,
    exhaustion,
    files,
    hosts,
    inheritance,
    labels,
    lifetime,
    neighbours,
    owner_page,
    privilege,
    setup,
    sockets,
)
from flowseal.selftest.trial import Probe, ProbeClass

CLASSES = (
    *sockets.CLASSES,
    *hosts.CLASSES,
    *custodians.CLASSES,
    *egress.CLASSES,
    *files.CLASSES,
    *owner_page.CLASSES,
    *inheritance.CLASSES,
    *neighbours.CLASSES,
    *privilege.CLASSES,
    *exhaustion.CLASSES,
    *labels.CLASSES,
    *lifetime.CLASSES,
    *definitions.CLASSES,
    *setup.CLASSES,
)


def select(only: Collection[str], with_broker: bool) -> list[tuple[ProbeClass, Probe]]:
    """The probes with these names or in these classes, or all. Some need flowseal's broker."""
    usable = [
        (probe_class, probe)
        for probe_class in CLASSES
        for probe in probe_class.probes
        if with_broker
        or not (probe.needs_broker or (probe.layer or probe_class.layer) in ("egress", "broker"))
    ]
    classes = dict.fromkeys(probe_class.name for probe_class, _ in usable)
    if unknown := set(only) - set(classes) - {probe.name for _, probe in usable}:
        raise UsageError(
            f"No {'' if with_broker else 'kernel-level '}probe or class is named "
            f"{', '.join(sorted(unknown))}. The classes are {', '.join(classes)}."
        )
    return [(c, probe) for c, probe in usable if not only or {c.name, probe.name} & set(only)]
