"""`flowseal status`, `flowseal reload` and `flowseal stop`."""

import time

from flowseal.cli.options import JsonOption, PolicyOption, StateOption
from flowseal.cli.output import say, say_json, say_table
from flowseal.cli.reports import admin, say_message
from flowseal.messages.errors import FlowsealError
from flowseal.places.folders import StateFolder

STOP_SECONDS = 60


def status(
    policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False
) -> None:
    """Show the sandboxes and the layers in force. Exits 3 with no broker, 1 with no database."""
    report = admin(policy, state).status()
    if json:
        say_message(report)
        return
    brokers = (
        f"{report.brokers} brokers share it" if report.brokers > 1 else "no other broker has it"
    )
    database = f"Database: {report.database} ({brokers})\n" if report.database else ""
    say(
        f"flowseal {report.version} is ready: process {report.pid}, "
        f"{report.usage.memory_mib:g} MiB, {report.usage.cpu_seconds:g} s of CPU\n"
        f"Policy: {report.policy_path}\nState: {report.state_path}\n{database}"
        f"Declassifier: {report.declassifier}\nIntegrity: {report.integrity.summary}\n"
    )
    say_table(["Layer", "In force"], sorted(report.layers.items()))
    say()
    servers = (
        (s.name, s.state, s.tools, "yes" if s.confined else "no", s.egress.memory_mib or "")
        for s in report.servers
    )
    say_table(["Server", "State", "Tools", "Confined", "Egress MiB"], servers)
    if report.sandboxes:
        say()
        rows = (
            (
                *(box.server, box.session or "(spare)", box.pid, box.calls_in_flight),
                *(box.usage.processes, box.usage.memory_mib, box.usage.cpu_seconds),
            )
            for box in report.sandboxes
        )
        say_table(["Sandbox", "Session", "PID", "Calls", "Processes", "MiB", "CPU s"], rows)
    for problem in (*(server.problem for server in report.servers), *report.warnings):
        if problem:
            say(f"\n{problem}")
    if report.recent:
        say("\nLately:")
    for event in report.recent:
        when = time.strftime("%b %d %H:%M:%S", time.localtime(event.time))
        say(f"  {when} {event.id} {event.text}")


def reload(
    policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False
) -> None:
    """Put the edited policy in force. If it is refused, the old one stays."""
    report = admin(policy, state).reload()
    if json:
        say_message(report)
    else:
        say("\n".join(["The policy is in force.", *(f"warning: {w}" for w in report.warnings)]))


def stop(policy: PolicyOption = None, state: StateOption = None, json: JsonOption = False) -> None:
    """End the broker, once the calls in flight have finished."""
    admin(policy, state).stop()
    folder = StateFolder.find(state)
    deadline = time.monotonic() + STOP_SECONDS
    while folder.is_claimed():
        if time.monotonic() > deadline:
            raise FlowsealError(
                f"The broker is still running after {STOP_SECONDS} s. Its process id is in "
                f"{folder.lock}; killing it loses no label."
            )
        time.sleep(0.02)
    if json:
        say_json({"stopped": True})
    else:
        say("The broker has stopped.")
