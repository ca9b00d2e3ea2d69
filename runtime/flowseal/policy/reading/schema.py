"""The shape of the policy file. Checks that span several keys come after it."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    model_validator,
)
from pydantic_core import core_schema

from flowseal.flow import Domain, Host, Party, Person
from flowseal.flow.rules import Kind
from flowseal.places.packages import Package
from flowseal.policy import values
from flowseal.policy.limits import MIB, Layers, Limits, Mode
from flowseal.policy.model import (
    Backend,
    BrokerSettings,
    ConsentSettings,
    DeclassifierSettings,
    PeopleSettings,
)
from flowseal.policy.reading import fields
from flowseal.policy.reading.lines import Keys
from flowseal.policy.requests import RequestRule
from flowseal.policy.selectors import Selector
from flowseal.policy.values import Custodian

MAX_ENTRIES = 1000
MAX_PEOPLE = 20_000
CALL_SECONDS = 120.0
START_SECONDS = 60.0
EVERYTHING, NOTHING = "args", "`[]`"  # the selectors for which true and false stand

_T = TypeVar("_T")


def _parsed(parse: Callable[[str], object]) -> GetPydanticSchema:
    """A string in the file, and whatever `parse` makes of it in the model."""
    text = core_schema.str_schema(strict=True)
    return GetPydanticSchema(lambda *_: core_schema.no_info_after_validator_function(parse, text))


_ANY_CASE = BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)

_List = Annotated[list[_T], Field(max_length=MAX_ENTRIES)]
_Name = Annotated[str, AfterValidator(fields.name)]
_Variable = Annotated[str, AfterValidator(fields.variable_name)]
_Argument = Annotated[str, AfterValidator(fields.os_string)]
_Path = Annotated[str, AfterValidator(fields.path)]
_Selector = Annotated[Selector, _parsed(fields.selector)]
_Choice = Annotated[
    _Selector,
    BeforeValidator(lambda v: (EVERYTHING if v else NOTHING) if isinstance(v, bool) else v),
]
_Party = Annotated[Party, _parsed(values.party)]
_Parties = Annotated[list[_Party], Field(max_length=MAX_PEOPLE)]
_OwnHosts = _List[Annotated[str | Party, _parsed(values.host_or_endpoint)]]
_Lifetime = Annotated[float, Field(gt=0, le=366 * 24 * 3600)]
_Count = Annotated[int, Field(ge=1, le=1_000_000)]
_Days = Annotated[float, Field(gt=0, le=36_500)]
_Seconds = Annotated[float, Field(gt=0, le=7 * 24 * 3600)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


class DeclassifierTable(Table):
    backend: Annotated[Backend, _ANY_CASE] = DeclassifierSettings().backend
    retries: Annotated[int, Field(ge=0, le=1_000_000)] = DeclassifierSettings().retries
    models: _Path | None = None
    model: _Name = DeclassifierSettings().model
    base_url: Annotated[str, AfterValidator(fields.base_url)] | None = None
    api_key_env: Annotated[str, AfterValidator(fields.key_variable)] | None = None
    timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = DeclassifierSettings().timeout_seconds


class BrokerTable(Table):
    idle_seconds: _Lifetime = BrokerSettings().idle_seconds
    max_sessions: _Count = BrokerSettings().max_sessions
    max_sandboxes: _Count = BrokerSettings().max_sandboxes
    max_calls: _Count = BrokerSettings().max_calls
    max_session_calls: _Count = BrokerSettings().max_session_calls
    record_days: _Days | None = None
    history_days: _Days = BrokerSettings().history_days
    telemetry: bool = False
    log_days: _Days = BrokerSettings().log_days


class PeopleTable(Table):
    allowed: Annotated[
        list[Annotated[Person | Domain, _parsed(values.addresses)]], Field(max_length=MAX_PEOPLE)
    ] = []
    issuer: Annotated[str, AfterValidator(fields.issuer)] | None = None
    audience: Annotated[str, AfterValidator(fields.audience)] | None = None
    ca_file: _Path | None = None
    calls_per_minute: _Count = PeopleSettings().calls_per_minute
    max_people: _Count = PeopleSettings().max_people


class SandboxTable(Table):
    seccomp: Annotated[Mode, _ANY_CASE] = Layers().seccomp
    landlock: Annotated[Mode, _ANY_CASE] = Layers().landlock
    ebpf: Annotated[Mode, _ANY_CASE] = "auto"


class PathTable(Table):
    shared_with: _List[_Party]


class FolderTable(Table):
    shared_with: _Parties | None = None
    written_by: _List[_Party] | None = None


class IntegrityTable(Table):
    enabled: bool = True
    known: Annotated[list[_Name], Field(max_length=MAX_PEOPLE)] = []


class LimitsTable(Table):
    memory: Annotated[int, BeforeValidator(fields.memory_size)] = Limits().memory
    processes: Annotated[int, Field(ge=1, le=1 << 22)] = Limits().processes
    scratch: Annotated[int, BeforeValidator(fields.scratch_size)] = Limits().scratch
    call_seconds: _Seconds = CALL_SECONDS
    start_seconds: _Seconds = START_SECONDS


class SourceTable(Table):
    env: _Variable | None = None
    file: _Path | None = None
    credential: Annotated[str, AfterValidator(fields.credential_name)] | None = None


class SecretTable(SourceTable):
    hosts: _OwnHosts = []
    expose: bool = False
    in_url: bool = False


class ConsentTable(Table):
    seconds: _Lifetime = ConsentSettings().seconds
    request_seconds: _Lifetime = ConsentSettings().request_seconds
    smtp: Annotated[Custodian, _parsed(values.custodian)] | None = None
    sender: Annotated[Person, _parsed(values.person)] | None = None
    unread: bool = False
    username: _Name | None = None
    password: SourceTable | None = None
    ca_file: _Path | None = None
    listen: Annotated[Party, _parsed(values.endpoint)] | None = None
    url: Annotated[str, AfterValidator(fields.page_url)] | None = None


class RequestTable(Table):
    request: Annotated[RequestRule, _parsed(fields.request_rule)]
    to: _Selector | None = None
    where: _Selector | None = None
    times: Annotated[int, Field(ge=1, le=100)] = 1


_Request = Annotated[
    RequestTable, BeforeValidator(lambda v: {"request": v} if isinstance(v, str) else v)
]


class LookupTable(Table):
    tool: _Name
    arguments: _Selector = Selector("`{}`")
    optional: bool = False


class RuleTable(Table):
    kind: Annotated[Kind, _ANY_CASE] | None = None
    public: bool | None = None
    public_if: _Selector | None = None
    format: Annotated[str, AfterValidator(fields.result_format)] | None = None
    records: _Selector | None = None
    owner: _Selector | None = None
    readers: _Selector | None = None
    receipt: Annotated[str, AfterValidator(fields.receipt)] | None = None
    to: _Selector | None = None
    place: _Selector | None = None
    item: _Selector | None = None
    attaches: _Selector | None = None
    before: _Selector | None = None
    writers: _Selector | None = None
    written_by: _List[_Party] | None = None
    forgeable: _Choice | None = None
    steers: _Choice | None = None
    destroys: _Choice | None = None
    carries: Annotated[
        _List[_Name], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)
    ] = []
    lookup: Annotated[dict[_Name, LookupTable], Field(max_length=32)] = {}
    requests: _List[_Request] = []


class ToolTable(RuleTable):
    operation: _Selector | None = None
    cases: Annotated[dict[_Name, RuleTable], Field(max_length=MAX_ENTRIES)] = {}


_ArgumentType = Literal["string", "integer", "number", "boolean", "choice", "path", "list"]


class ArgumentTable(Table):
    type: Annotated[_ArgumentType, _ANY_CASE] = "string"
    description: str = ""
    optional: bool = False
    default: Any = None
    choices: _List[_Argument] = []
    items: Annotated[Literal["string", "integer", "number", "path"], _ANY_CASE] = "string"
    flag: _Argument | None = None
    minimum: Annotated[int | float, BeforeValidator(fields.bound)] | None = None
    maximum: Annotated[int | float, BeforeValidator(fields.bound)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: object) -> object:
        """A type's name, or a list of choices, stands for the table."""
        if isinstance(value, dict):
            return {"type": "boolean"} | value if "flag" in value else value
        if isinstance(value, list) and len(value) <= MAX_ENTRIES:
            return {"type": "choice", "choices": fields.command_item(value)}
        if isinstance(value, str) and value.strip().lower() in get_args(_ArgumentType):
            return {"type": value}
        types = ", ".join(f'"{name}"' for name in get_args(_ArgumentType))
        raise ValueError(f"is not a type. Write one of {types}, a list of choices, or a table.")


class ProgramTable(Table):
    command: _List[Annotated[str | list[str], BeforeValidator(fields.command_item)]]
    description: str = ""
    arguments: Annotated[dict[_Name, ArgumentTable], Field(max_length=MAX_ENTRIES)] = {}
    stdin: _Name | None = None
    exit_codes: Annotated[list[Annotated[int, Field(ge=0, le=255)]], Field(max_length=256)] = [0]
    max_output: Annotated[int, BeforeValidator(fields.output_size)] = MIB


class OAuthTable(Table):
    client_id: Annotated[str, Field(min_length=1)] | None = None
    client_secret: str | None = None
    scopes: _List[_Argument] | None = None
    redirect_uri: Annotated[str, AfterValidator(fields.redirect_uri)] | None = None
    issuer: Annotated[str, AfterValidator(fields.remote_url)] | None = None
    resource: _Argument | None = None
    parameters: Annotated[dict[_Name, _Argument], Field(max_length=100)] = {}


class ServerTable(Table):
    command: _List[_Argument] | None = None
    args: _List[_Argument] = []
    package: Annotated[Package, _parsed(Package.parse)] | None = None
    companions: _List[Annotated[str, AfterValidator(fields.requirement)]] = []
    profile: _Name | None = None
    browser: bool = False
    programs: Annotated[dict[_Name, ProgramTable], Field(max_length=MAX_ENTRIES)] = {}
    functions: _List[_Path] = []
    python: _Path | None = None
    url: Annotated[str, AfterValidator(fields.remote_url)] | None = None
    headers: Annotated[dict[_Name, str], Field(max_length=100)] = {}
    oauth: OAuthTable | None = None
    prefix: Annotated[str, AfterValidator(fields.prefix)] = ""
    env: dict[_Variable, _Argument] = {}
    env_from: dict[_Variable, _Variable] = {}
    hide: _List[_Name] = []
    only: _List[_Name] | None = None
    cwd: _Path | None = None
    home: Annotated[bool | str, BeforeValidator(fields.home)] | None = None
    program: _List[_Path] = []
    read: _List[_Path] = []
    write: _List[_Path] = []
    mounts: Annotated[dict[_Path, _Path], Field(max_length=MAX_ENTRIES)] = {}
    limits: LimitsTable = Field(default_factory=LimitsTable)
    public: bool = False
    shared_with: _Parties = []
    written_by: _List[_Party] | None = None
    network: _List[Annotated[Party, _parsed(values.network_entry)]] = []
    custodians: _List[Annotated[Custodian, _parsed(values.custodian)]] = []
    allow_private: Annotated[_OwnHosts, BeforeValidator(fields.true_is_every_host)] = []
    ca_file: _Path | None = None
    secrets: dict[_Variable, SecretTable] = {}
    requests: _List[_Request] = []
    realm: _Name | None = None
    addressing: _List[_Name] = []
    places: Annotated[dict[_Name, PathTable], Field(max_length=MAX_PEOPLE)] = {}
    tools: Annotated[dict[_Name, ToolTable], Field(max_length=MAX_ENTRIES)] = {}

    @property
    def custodian_hosts(self) -> list[Host]:
        return [custodian.host for custodian in self.custodians]

    @property
    def opts_out(self) -> bool:
        """Whether `requests` has "*", so that the custodians may be sent anything."""
        return any(entry.request is fields.ANY_REQUEST for entry in self.requests)

    def each_rule(self) -> Iterator[tuple[str, Keys, RuleTable]]:
        """Each tool's rule and each of its cases, with the tool and the place in this table."""
        for name, tool in self.tools.items():
            yield name, ("tools", name), tool
            for value, case in tool.cases.items():
                yield name, ("tools", name, "cases", value), case


class PolicyTable(Table):
    version: Annotated[Literal[1], BeforeValidator(fields.version)] = 1
    user: _List[Annotated[Person, _parsed(values.person)]] = []
    trusted: _Parties = []
    untrusted: _Parties = []
    declassifier: DeclassifierTable = Field(default_factory=DeclassifierTable)
    consent: ConsentTable = Field(default_factory=ConsentTable)
    integrity: IntegrityTable = Field(default_factory=IntegrityTable)
    broker: BrokerTable = Field(default_factory=BrokerTable)
    people: PeopleTable = Field(default_factory=PeopleTable)
    sandbox: SandboxTable = Field(default_factory=SandboxTable)
    paths: Annotated[dict[_Path, FolderTable], Field(max_length=MAX_ENTRIES)] = {}
    servers: Annotated[dict[_Name, ServerTable], Field(max_length=MAX_ENTRIES)] = {}
