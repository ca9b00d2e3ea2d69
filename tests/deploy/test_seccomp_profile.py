"""The profile for a pod, which every sandbox within it inherits."""

import json

from deploy.cluster import DEPLOY
from flowseal.sandbox.forkserver.syscalls import ALLOWED
from flowseal.sandbox.kernel import NUMBERS

ONLY_FOR_ROOT = {"bpf", "clone3"}
THROUGH_THE_C_LIBRARY = {"sethostname", "mount"}  # the second only by `flowseal selftest`


def test_it_allows_what_tools_and_the_launcher_call_and_nothing_else():
    profile = json.loads((DEPLOY / "seccomp.json").read_text())
    assert profile["defaultAction"] == "SCMP_ACT_ERRNO"
    allowed = {name for rule in profile["syscalls"] for name in rule["names"]}
    assert allowed == {*ALLOWED, *NUMBERS, *THROUGH_THE_C_LIBRARY} - ONLY_FOR_ROOT
