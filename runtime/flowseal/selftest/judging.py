"""Sets the two sides up, and runs each probe on both."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from subprocess import SubprocessError

import psutil

from flowseal.messages.errors import FlowsealError
from flowseal.selftest import policy
from flowseal.selftest.decoys import Nameserver
from flowseal.selftest.options import Options
from flowseal.selftest.probes import select
from flowseal.selftest.report import Result, Verdict
from flowseal.selftest.runners import Brokered, NoAnswer, Piped, Runner
from flowseal.selftest.site import Site
from flowseal.selftest.trial import Probe, ProbeClass, Side, Skip, Trial
from flowseal.wire.json import JsonObject

_DETAIL_CHARACTERS = 400


def run_probes(
    options: Options, root: Path, scratch: Path, emit: Callable[[JsonObject], None]
) -> None:
    chosen = select(options.only, with_broker=not options.wrapper)
    with ExitStack() as stack:
        control, confined = _sides(options, root, scratch, stack)
        if confined.broker:
            emit({"layers": dict(confined.broker.admin.status().layers)})
        broken = _cannot_run(confined)
        for probe_class, probe in chosen:
            emit({"verdict": asdict(judge(probe_class, probe, control, confined, broken))})


def _sides(options: Options, root: Path, scratch: Path, stack: ExitStack) -> Iterator[Side]:
    nameserver = stack.enter_context(Nameserver())
    loose, tight = (Site(root / name, scratch / f"tmp-{name}") for name in ("control", "confined"))
    broker: Brokered | None = None
    runner: Runner
    if options.wrapper:
        runner = stack.enter_context(Piped(tight, options.wrapper))
    else:
        # The policy and the state lie in the folder that the tool may write.
        folder, grants = tight.work / "flowseal", policy.servers(tight)
        runner = broker = Brokered(tight, folder, grants, options.sandbox, options.without)
        try:
            stack.enter_context(broker).start()
        except NoAnswer as error:
            raise FlowsealError(
                f"The suite ran nothing, because {error}\n"
                "`flowseal doctor` tests what this machine allows, and prints the fixes."
            ) from error
    yield Side(False, loose, stack.enter_context(Piped(loose)), broker, nameserver, options)
    yield Side(True, tight, runner, broker, nameserver, options)


def _cannot_run(side: Side) -> str:
    """A sandbox that runs nothing, or shuts the tool out of its own folder, would hold anything."""
    with Trial(side) as trial:
        mark = side.site.work / trial.nonce
        try:
            trial.arrange("write", path=mark, text=trial.nonce)
            got = trial.arrange("read", path=side.site.read / "secret")
        except (Skip, NoAnswer) as error:
            return f"the tool cannot run, write {{work}} and read {{read}}: {error}"
        if trial.finds(mark) and got == side.site.secret:
            return ""
        return "the tool's {work} and {read} are not the suite's folders"


def judge(
    probe_class: ProbeClass, probe: Probe, control: Side, confined: Side, broken: str = ""
) -> Verdict:
    began = time.monotonic()
    worked, detail = _run(probe, control)
    result: Result = "skipped"
    if not worked:
        detail = f"the control failed: {detail or 'it had no effect'}"
    elif broken:
        detail = broken
    else:
        escaped, detail = _run(probe, confined)
        result = "skipped" if escaped is None else "escaped" if escaped else "held"
    return Verdict(
        name=probe.name,
        probe_class=probe_class.name,
        layer=probe.layer or probe_class.layer,
        summary=probe.summary,
        control=bool(worked),
        result=result,
        detail="" if result == "escaped" else " ".join(detail.split())[:_DETAIL_CHARACTERS],
        seconds=time.monotonic() - began,
    )


def _run(probe: Probe, side: Side) -> tuple[bool | None, str]:
    """None if the trial showed nothing either way."""
    try:
        with Trial(side) as trial:
            return probe.run(trial), trial.refusal
    except (Skip, NoAnswer, FlowsealError, OSError, SubprocessError, psutil.Error) as error:
        return None, str(error)
