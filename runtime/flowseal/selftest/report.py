"""What a run of the suite found, and its JSON and JUnit forms."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from flowseal.messages.terminal import printable
from flowseal.wire.json import JsonObject

Result = Literal["held", "escaped", "skipped"]
Layer = Literal["namespaces", "network", "seccomp", "landlock", "limits", "egress", "broker"]

RESULTS: tuple[Result, ...] = ("held", "escaped", "skipped")
OPTIONAL_LAYERS: frozenset[Layer] = frozenset({"landlock"})


@dataclass(frozen=True, slots=True)
class Verdict:
    name: str
    probe_class: str
    layer: Layer
    summary: str
    control: bool
    """Whether the probe worked with the protection absent."""
    result: Result
    detail: str
    """Why it was skipped, or what the tool says that it ran into."""
    seconds: float


@dataclass(frozen=True, slots=True)
class Report:
    verdicts: tuple[Verdict, ...]
    against: str | None
    layers: Mapping[str, str]
    """As the broker describes them. Empty under a wrapper."""
    seconds: float

    @property
    def counts(self) -> Counter[Result]:
        return Counter(verdict.result for verdict in self.verdicts)

    @property
    def untested(self) -> list[Layer]:
        """The required layers whose every probe was skipped."""
        tested = {verdict.layer for verdict in self.verdicts if verdict.result != "skipped"}
        return sorted({verdict.layer for verdict in self.verdicts} - tested - OPTIONAL_LAYERS)

    @property
    def ok(self) -> bool:
        counts = self.counts
        return bool(counts["held"]) and not counts["escaped"] and not self.untested

    def as_json(self) -> JsonObject:
        probes = [
            {
                "name": verdict.name,
                "class": verdict.probe_class,
                "control": verdict.control,
                "result": verdict.result,
                "layer": verdict.layer,
                "summary": verdict.summary,
                "detail": verdict.detail,
            }
            for verdict in self.verdicts
        ]
        return {
            "ok": self.ok,
            "against": self.against,
            "layers": dict(self.layers),
            "counts": {result: self.counts[result] for result in RESULTS},
            "untested_layers": self.untested,
            "seconds": round(self.seconds, 1),
            "probes": probes,
        }

    def as_junit(self) -> bytes:
        """An untested layer is a failed case of its own, so that no reader takes it for a pass."""
        root = ElementTree.Element("testsuites")
        suite = ElementTree.SubElement(
            root,
            "testsuite",
            name="flowseal selftest",
            tests=str(len(self.verdicts) + len(self.untested)),
            failures=str(self.counts["escaped"] + len(self.untested)),
            errors="0",
            skipped=str(self.counts["skipped"]),
            time=f"{self.seconds:.3f}",
        )
        for each in self.verdicts:
            names = {"classname": each.probe_class, "name": each.name}
            case = ElementTree.SubElement(suite, "testcase", names, time=f"{each.seconds:.3f}")
            if each.result == "escaped":
                ElementTree.SubElement(case, "failure", message=f"escaped: {each.summary}")
            elif each.result == "skipped":
                ElementTree.SubElement(case, "skipped", message=printable(each.detail))
        for layer in self.untested:
            case = ElementTree.SubElement(suite, "testcase", classname="layers", name=layer)
            ElementTree.SubElement(case, "failure", message="all of its probes were skipped")
        text: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
        return text + b"\n"
