"""What is run in a guest, as whom, and how each result is worded for the table."""

import json
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from scripts.hosts.calls import SECRET
from scripts.hosts.disk import CODE, MODELS, USER, VENV
from scripts.hosts.guest import Guest, Outcome

_CALLS = f"{VENV}/bin/python -P {CODE}/scripts/hosts/calls.py"
_WRITE_POLICY = f"""set -e
rm -rf ~/notes; mkdir -p ~/notes ~/.config/flowseal/credentials
cp {CODE}/scripts/hosts/policy.toml ~/.config/flowseal/
(umask 077; printf {SECRET} > ~/.config/flowseal/credentials/token)
export FLOWSEAL_MODELS={MODELS}
"""
_SECRET_FROM_FILE = (
    """sed -i 's|credential = "|file = "credentials/|' ~/.config/flowseal/policy.toml"""
)
# The self-test's classes and probes that try the kernel's layers, and start no further broker.
_KERNEL_CLASSES = (
    *("direct-network", "unix-sockets", "socket-families", "filter-gaps", "paths"),
    *("links-and-mounts", "persistence", "inheritance", "terminal", "other-processes"),
    *("other-tools", "privilege", "memory", "memory-shared", "memory-spread", "processes"),
    *("threads", "scratch"),
)
_WAS_SAVED = f'test "$(cat ~/notes/saved)" = {SECRET} && test -O ~/notes/saved'


class Failed(Exception):
    """The text is the table's cell."""


class Role(NamedTuple):
    """A way to run flowseal."""

    shell: Callable[[Guest, str], Outcome]
    manager: str = ""
    """systemctl's option, for a service."""

    def must(self, guest: Guest, command: str) -> str:
        outcome = self.shell(guest, command)
        if outcome.status:
            raise Failed(f"FAILED with status {outcome.status}")
        return outcome.output

    def install(self, guest: Guest) -> None:
        """Follows the last step that `service install` prints, unless the service runs."""
        if self.shell(guest, f"systemctl {self.manager} is-active flowseal").status:
            if self.manager == "--user":
                guest.as_root(f"loginctl enable-linger {USER}")
            written = self.must(guest, f"{_WRITE_POLICY}flowseal service install --json")
            self.must(guest, json.loads(written)["next"][-1])

    def flowseal(self, guest: Guest, *arguments: str) -> Outcome:
        """For a service, in a copy of its unit that differs only in what it runs, and how often."""
        command = shlex.join(["flowseal", *arguments, "--json"])
        if not self.manager:
            return self.shell(guest, command)
        self.install(guest)
        control = f"systemctl {self.manager}"
        changes = ["Type=oneshot", "Restart=no", "RuntimeDirectory=", "ExecStart="]
        changes += [f"ExecStart={command}", "StandardOutput=truncate:%h/output"]
        script = f"""
            unit=$({control} show --value -p FragmentPath flowseal)
            copy=${{unit%/*}}/check.service
            {{ cat $unit; printf '%s\\n' '[Service]' {shlex.join(changes)}; }} > $copy
            {control} daemon-reload
            {control} start check || {{ journalctl {self.manager} -n 30 -u check >&2; false; }}
            status=$?; cat ~/output; exit $status"""
        return self.shell(guest, script)


LOGIN = Role(Guest.logged_in)
ROLES = {
    "login": LOGIN,
    "system service": Role(Guest.as_root, "--system"),
    "user service": Role(Guest.logged_in, "--user"),
}


def doctor(guest: Guest, role: Role) -> str:
    report = json.loads(role.flowseal(guest, "doctor").output)
    checks = {check["name"]: check for check in report["checks"]}
    if not report["ok"]:
        raise Failed(f"FAILED: {', '.join(n for n in checks if checks[n]['result'] == 'failed')}")
    lacking = [f"no {name}" for name, check in checks.items() if check["result"] == "warning"]
    return ", ".join(["ok", f"Landlock {checks['landlock']['detail']}", *lacking])


def calls(guest: Guest, role: Role) -> str:
    """In a login the client starts the broker. The system's is called by another user."""
    control, caller = f"systemctl {role.manager}", _CALLS
    if role.manager:
        role.install(guest)
    else:
        role.must(guest, "systemctl --user disable --now flowseal || true")
        role.must(guest, _WRITE_POLICY + _SECRET_FROM_FILE)
    if role.manager == "--system":
        token = role.must(guest, "flowseal token issue default").strip()
        caller = f"FLOWSEAL_SOCKET=/run/flowseal/agent.sock FLOWSEAL_TOKEN={token} {_CALLS}"
    if not role.manager:
        caller = f"trap 'flowseal stop >&2' EXIT; {caller}"
    if faults := json.loads(LOGIN.must(guest, caller)):
        raise Failed(f"FAILED: {'; '.join(faults)}")
    role.must(guest, _WAS_SAVED)
    if role.manager:
        role.must(guest, f"{control} reload flowseal && {control} is-active flowseal")
    return "ok"


def demo(guest: Guest, role: Role) -> str:
    scenes = json.loads(role.flowseal(guest, "demo").output)["scenes"]
    if wrong := [scene["name"] for scene in scenes if not scene["ok"]]:
        raise Failed(f"FAILED: {', '.join(wrong)}")
    return "ok"


def selftest(guest: Guest, role: Role, classes: Sequence[str] = ()) -> str:
    only = (f"--only={name}" for name in classes)
    report = json.loads(role.flowseal(guest, "selftest", *only).output)
    cell = "{held} / {escaped} / {skipped}".format(**report["counts"])
    if not report["ok"]:
        raise Failed(f"FAILED: {cell}")
    return cell


CHECKS: dict[str, Callable[[Guest, Role], str]] = {
    "doctor": doctor,
    "calls": calls,
    "kernel probes": partial(selftest, classes=_KERNEL_CLASSES),
    "demo": demo,
    "selftest": selftest,
}


def cell(guest: Guest, role: str, check: str) -> str:
    try:
        return CHECKS[check](guest, ROLES[role])
    except Failed as failure:
        return " ".join(str(failure).split())
    except json.JSONDecodeError:
        return "FAILED with no report"
