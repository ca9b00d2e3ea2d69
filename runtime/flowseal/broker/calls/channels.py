"""How each MCP channel is treated (flow rule 8).

| Channel                              | Treatment                                              |
|--------------------------------------|--------------------------------------------------------|
| tools/call, prompts/get,             | Arguments are checked, results and errors labelled.    |
|   completion/complete, and           |                                                        |
|   resources/read, list and subscribe |                                                        |
| Tool, prompt and template lists, a   | Pinned from a sandbox that no session has spoken to.   |
|   server's instructions              |                                                        |
| Which of those a used sandbox lists  | Labelled, and shown to its own session alone.          |
| Word that a list has changed         | Relayed with no content, to those whose list it is.    |
| Progress                             | Labelled.                                              |
| Resource updates                     | Labelled, and name only a URI that was subscribed to.  |
| Cancellation                         | Relayed without its reason.                            |
| Ping, resources/unsubscribe          | Answered by the gateway; not relayed.                  |
| Logs, standard error, stray output   | Written to the server's log file; not relayed.         |
| `_meta.ifc` of a result              | Tightens its labels; not relayed.                      |
| `_meta`, unknown fields, error data  | Dropped.                                               |
| Sampling, elicitation, roots         | Not offered; a request gets an error.                  |
| Tasks                                | Not offered.                                           |
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from flowseal.flow import Host
from flowseal.flow.integrity.steering import Value
from flowseal.flow.rules import Invocation
from flowseal.messages.errors import FlowsealError
from flowseal.policy.model import Server, ToolRule
from flowseal.state.sessions import Session
from flowseal.wire import rpc
from flowseal.wire.json import Json, JsonObject

# The session, server and call, as the log names them.
Place = tuple[str, str, str]

_PLAIN_READ = ToolRule("read")


class Method(Enum):
    """The requests that a client can have relayed."""

    CALL_TOOL = "tools/call"
    GET_PROMPT = "prompts/get"
    READ_RESOURCE = "resources/read"
    LIST_RESOURCES = "resources/list"
    LIST_TOOLS = "tools/list"  # answered from the pins
    SUBSCRIBE = "resources/subscribe"
    COMPLETE = "completion/complete"


_BY_URI = (Method.READ_RESOURCE, Method.SUBSCRIBE)


@dataclass(frozen=True, slots=True)
class Call:
    """One request for one server. `name` is the server's own name or URI for the thing."""

    session: Session
    server: Server
    method: Method
    name: str = ""
    arguments: JsonObject = field(default_factory=dict)
    # If the broker makes it for another call: that tool, and any that it in turn serves.
    lookup_for: tuple[str, ...] = ()
    serves: "Call | None" = None  # and the agent's own call behind them all
    definitions: Sequence[JsonObject] = ()  # resources that the server lists whatever it holds
    offered: bool = False  # a URI that the server itself listed to this session
    completes: tuple[str, str] = ("", "")  # the type of what is named, and one of the arguments
    only: Host | None = None  # the one host that it can reach, from a sandbox of its own
    claims_to_read: bool = False  # the tool's own word, which opens it nothing but its own records
    says_it_destroys: bool = False  # likewise
    steering: tuple[Value, ...] | None = None  # where its maker can tell better than a rule
    is_hearsay: bool = False  # whether the agent may have made up its result

    @property
    def rule(self) -> ToolRule | None:
        rule = self.server.tools.get(self.name) if self.method is Method.CALL_TOOL else None
        if rule is None:
            return _PLAIN_READ if self.lookup_for else None
        return rule.for_call(self.arguments, bool(self.lookup_for))

    def invocation(self, looked_up: Mapping[str, Json], failed: bool) -> Invocation:
        return Invocation(self.server, self.rule, self.told, looked_up, failed)

    @property
    def only_asks(self) -> bool:
        return self.claims_to_read or self.method is not Method.CALL_TOOL

    @property
    def is_alone(self) -> bool:
        """Whether it has a sandbox of its own, which ends with it."""
        return self.only is not None or self.server.view != "usual"

    @property
    def title(self) -> str:
        """For the log. A URI is left out, since the agent may have put anything in it."""
        named = self.method in (Method.CALL_TOOL, Method.GET_PROMPT)
        return self.name if named else self.method.value

    @property
    def place(self) -> Place:
        return self.session.name, self.server.name, self.title

    @property
    def tells(self) -> bool:
        """False where the server hears nothing but its own words back."""
        return self.method is not Method.LIST_RESOURCES and not self.offered

    @property
    def params(self) -> JsonObject:
        if self.method is Method.LIST_RESOURCES:
            return {}
        if self.method in _BY_URI:
            return {"uri": self.name}
        if self.method is Method.COMPLETE:
            kind, argument = self.completes
            others = {name: value for name, value in self.arguments.items() if name != argument}
            return {
                "ref": {"type": kind, "name" if kind == "ref/prompt" else "uri": self.name},
                "argument": {"name": argument, "value": self.arguments[argument]},
            } | ({"context": {"arguments": others}} if others else {})
        return {"name": self.name, "arguments": self.arguments}

    @property
    def told(self) -> JsonObject:
        """All that the tool is told which the agent was free to write."""
        return self.params if self.method in _BY_URI else self.arguments

    def parts_of(self, result: JsonObject) -> list[Json]:
        """Of a result that is not a tool's: all that could be data."""
        if self.method is Method.LIST_RESOURCES:
            return [[one for one in result["resources"] if one not in self.definitions]]
        if self.method is Method.COMPLETE:
            return [{key: value for key, value in result["completion"].items() if value}]
        return [result.get("description"), *result.get("messages", ()), *result.get("contents", ())]

    @property
    def writes_to_custodian(self) -> bool:
        reads = self.rule is not None and self.rule.kind == "read"
        return bool(self.server.custodians) and self.method is Method.CALL_TOOL and not reads


class BadCall(FlowsealError):
    """A request that names nothing, or is malformed. It becomes a JSON-RPC error."""

    def __init__(self, message: str, code: int = rpc.INVALID_PARAMS) -> None:
        super().__init__(message)
        self.code = code
