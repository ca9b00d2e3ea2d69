"""Follows a script as the shell would, with values that may have holes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from flowseal.flow.commands.starting import start
from flowseal.flow.commands.syntax import (
    MAX_DEPTH,
    Command,
    Script,
    Substitution,
    Unreadable,
    Variable,
    Word,
    parse,
)
from flowseal.flow.commands.trace import Trace
from flowseal.flow.commands.words import (
    HARMLESS,
    HOLE,
    NOTHING,
    Call,
    Value,
    joined,
    made_from,
    options_of,
)

MAX_FOLDERS = 16

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(\[[^]]*+\])?(\+?)=")
_HARMLESS = re.compile(
    r"[#?$!0-]|RANDOM|SECONDS|LINENO|PIPESTATUS|E?UID|PPID|USER|LOGNAME|HOSTNAME|SHELL|LANG|TERM"
    r"|OSTYPE|PATH"
)
_NAMES_A_ROUTE = re.compile(r"(?i:(https?|all|ftp)_proxy)|CURL_HOME|WGETRC|GIT_(SSH|DIR|CONFIG).*")
_NAMES_A_COMMAND = re.compile(r"\w*(PAGER|EDITOR|_COMMAND|_EXTERNAL_DIFF)|LESSOPEN")


@dataclass(slots=True)
class _Scope:
    folders: frozenset[str]
    variables: dict[str, Value] = field(default_factory=dict)

    def copy(self) -> "_Scope":
        return _Scope(self.folders, dict(self.variables))

    def allow_for(self, other: "_Scope") -> None:
        """Either this or the other may be how things stand."""
        self.folders |= other.folders
        if len(self.folders) > MAX_FOLDERS:
            self.folders = frozenset({"/" + HOLE})
        for name, value in other.variables.items():
            if (own := self.variables.setdefault(name, value)) != value:
                self.variables[name] = made_from(own, value)


class Shell:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.scope = _Scope(frozenset({trace.project}))
        self.scope.variables = {"HOME": Value(trace.home), "TMPDIR": Value("/tmp")}
        self.functions: dict[str, Script] = {}
        self.depth = 0
        # What the holes in the text being run are made from.
        self.holes = NOTHING
        # What `exec` has opened, which any later command may read or write.
        self.opened = NOTHING
        self.sinks: list[Value] = []
        # Each >(…) whose input is yet to be written.
        self.listeners: list[tuple[Value, Script]] = []

    def run(self, code: Value, call: Call, shares_scope: bool = False) -> Value:
        """Run text as a script, with the arguments, input and folders of `call`."""
        self.trace.spend(len(code.text) // 8 * bool(self.depth))
        try:
            script = parse(code.text)
        except Unreadable:
            return self.trace.doubt(joined([code, *call.arguments, call.input], " "), call.folders)
        outer, self.holes = self.holes, code
        with self.subshell(not shares_scope):
            self.scope.folders = call.folders
            if call.arguments:
                self.bind(call.arguments)
            output = self.script(script, call.input)
        self.holes = outer
        return output

    def start(self, words: list[Value], piped: Value, folders: frozenset[str]) -> Value:
        """Run words as a program, after any assignments among them."""
        self.trace.spend(40 + sum(4 + word.size() for word in words) + piped.size())
        count = next((n for n, w in enumerate(words) if not _ASSIGNMENT.match(w.text)), len(words))
        with self.subshell(0 < count < len(words)):
            for word in words[:count]:
                self.assign(word)
            if count == len(words):
                return NOTHING
            call = Call(words[count].text, words[count + 1 :], piped, folders)
            heard = len(self.trace.sent)
            output = self.builtin(call) or start(self.trace, self, words[count], call)
            if len(self.trace.sent) > heard:
                self.trace.sent += [Value(word.text) for word in words[:count]]
            return output

    @contextmanager
    def subshell(self, is_apart: bool = True) -> Iterator[None]:
        self.depth += 1
        self.trace.spend(len(self.scope.variables))
        if self.depth > 3 * MAX_DEPTH:
            raise Unreadable
        outer = self.scope
        self.scope = outer.copy() if is_apart else outer
        yield
        self.scope = outer
        self.depth -= 1

    def script(self, script: Script, piped: Value) -> Value:
        outputs = []
        # How things stood wherever the present chain of && and || may have stopped.
        stops: list[_Scope] = []
        for at, (operator, pipeline) in enumerate(script):
            following = script[at + 1][0] if at + 1 < len(script) else ";"
            if operator == "||":
                self.allow_for(stops)
            if operator in ("&&", "||") or following == "||":
                stops.append(self.scope.copy())
            flowing = piped
            for command in pipeline:
                with self.subshell(len(pipeline) > 1 or following == "&"):
                    flowing = self.command(command, flowing)
            outputs.append(flowing)
            if following not in ("&&", "||"):
                self.allow_for(stops)
                stops = []
        self.trace.spend(sum(output.size() for output in outputs))
        return joined(outputs)

    def allow_for(self, others: list[_Scope]) -> None:
        for other in others:
            self.trace.spend(sum(value.size() for value in other.variables.values()))
            self.scope.allow_for(other)

    def command(self, command: Command, piped: Value) -> Value:
        trace, folders, waiting = self.trace, self.scope.folders, len(self.listeners)
        words: list[Value] = []
        assigns = True
        for word in command.words:
            named = bool(isinstance(word[0], str) and _ASSIGNMENT.match(word[0]))
            declares = bool(words) and words[0].text in ("export", "local", "declare", "readonly")
            assigns &= named
            words += self.fields(word, piped, splits=not (named and (assigns or declares)))
        inputs, targets = [], []
        for redirection in command.redirections:
            operator, value = redirection.operator, self.whole(redirection.word, piped)
            if operator.startswith("<<"):
                inputs.append(value)
            elif not (operator.endswith("&") and re.fullmatch(r"\d*-?", value.text)):
                inputs += [trace.read([value], folders)] if "<" in operator else []
                targets += [value] if ">" in operator else []
        piped = joined([*(inputs or [piped]), self.opened])
        if command.kind:
            output = self.compound(command, words, piped)
        elif words == [Value("exec")]:
            self.opened, output = piped, NOTHING
            self.sinks += targets
        else:
            output = self.start(words, piped, folders) if command.words else piped
        trace.write(targets + self.sinks, folders, output)
        while len(self.listeners) > waiting:
            name, script = self.listeners.pop()
            output = joined([output, self.script(script, trace.read([name], folders))])
        # Which descriptor was redirected is not followed, so the output may also flow on.
        return output

    def compound(self, command: Command, words: list[Value], piped: Value) -> Value:
        kind, bodies = command.kind, command.bodies
        if kind == "function":
            self.functions[words[0].text] = bodies[0]
            return NOTHING
        if kind in ("(", "{"):
            with self.subshell(kind == "("):
                return self.script(bodies[0], piped)
        outputs = []
        if kind == "for":
            items = words[1:] or [NOTHING]
            # A second round shows what one round leaves for the next.
            for item in items * 2 if len(items) == 1 else items:
                is_range = re.fullmatch(r"\{\d+\.\.\d+\}", item.text)
                self.scope.variables[words[0].text if words else ""] = (
                    HARMLESS if is_range else item
                )
                outputs.append(self.script(bodies[0], piped))
        else:
            for body in bodies * 2 if kind == "while" else bodies:
                before = self.scope.copy()
                outputs.append(self.script(body, piped))
                self.allow_for([before])
        return made_from(*outputs)

    def builtin(self, call: Call) -> Value | None:
        name, arguments, variables = call.name, call.arguments, self.scope.variables
        if name in self.functions:
            self.bind(arguments)
            return self.script(self.functions[name], call.input)
        if name in ("cd", "pushd", "popd"):
            places = options_of(arguments, "").operands or [variables["HOME"]]
            goes_back = name == "popd" or places[0].text == "-"
            place = variables.get("OLDPWD", HARMLESS) if goes_back else places[0]
            variables["OLDPWD"] = self.variable("PWD")
            self.scope.folders = self.trace.paths(place.text, call.folders) or call.folders
        elif name == "pwd":
            return self.variable("PWD")
        elif name in ("export", "local", "declare", "typeset", "readonly"):
            if not any([self.assign(word) for word in arguments]):  # noqa: C419
                return self.trace.hidden("the environment")
        elif name in ("read", "mapfile", "readarray"):
            for word in [*arguments, Value("REPLY"), Value("MAPFILE")]:
                variables[word.text] = made_from(call.input)
        elif name == "printf" and arguments[1:] and arguments[0].text == "-v":
            variables[arguments[1].text] = made_from(*arguments[2:])
        elif name == "set" and arguments:
            self.bind(options_of(arguments, "-o").operands)
        elif name in ("eval", "trap"):
            code = joined(arguments if name == "eval" else arguments[:1], " ")
            return self.run(code, replace(call, arguments=[]), shares_scope=name == "eval")
        else:
            return None
        return NOTHING

    def bind(self, arguments: list[Value]) -> None:
        everything = joined(arguments, " ")
        self.scope.variables |= {str(n): word for n, word in enumerate(arguments, 1)}
        self.scope.variables |= {"@": everything, "*": everything}

    def assign(self, word: Value) -> bool:
        if not (found := _ASSIGNMENT.match(word.text)):
            return False
        name, value = found[1], replace(word, text=word.text[found.end() :])
        if found[2] or found[3]:
            value = joined([self.scope.variables.get(name, NOTHING), value], " ")
        self.scope.variables[name] = value
        self.trace.rerouted |= bool(_NAMES_A_ROUTE.fullmatch(name))
        if _NAMES_A_COMMAND.fullmatch(name):
            self.run(value, Call(name, [], NOTHING, self.scope.folders))
        return True

    def variable(self, name: str) -> Value:
        if name == "PWD":
            return Value(min(self.scope.folders)) if len(self.scope.folders) == 1 else HARMLESS
        if _HARMLESS.fullmatch(name) and name not in self.scope.variables:
            return HARMLESS
        if name not in self.scope.variables:
            self.scope.variables[name] = self.trace.hidden(f"${name}")
        return self.scope.variables[name]

    def whole(self, word: Word, piped: Value) -> Value:
        return joined(self.fields(word, piped, splits=False))

    def fields(self, word: Word, piped: Value, splits: bool) -> list[Value]:
        fields: list[list[Value]] = [[]]
        for part in word:
            if isinstance(part, str):
                fields[-1].append(self.holes.spelled(part))
                self.trace.spend(fields[-1][-1].size())
                continue
            is_list = isinstance(part, Variable) and (part.name == "@" or part.modifier == ["[@]"])
            value = self.expansion(part, piped)
            self.trace.spend(value.size())
            if not splits or (part.quoted and not is_list):
                fields[-1].append(value)
                continue
            for at, piece in enumerate(re.split(r"\s+", value.text)):
                self.trace.spend(4)
                fields += [[]] if at else []
                fields[-1] += [value.spelled(piece)] if piece else []
        return [joined(parts) for parts in fields if parts]

    def expansion(self, part: Variable | Substitution, piped: Value) -> Value:
        if isinstance(part, Variable):
            value = self.variable(part.name)
            if part.modifier in ([], ["[@]"], ["[*]"]):
                return value
            modifier = self.whole(part.modifier, piped)
            if default := re.match(r":?[-=]", modifier.text):
                if value.text and HOLE not in value.text:
                    return value
                modifier = modifier.spelled(modifier.text[default.end() :])
            return made_from(value, modifier)
        name = Value(f"/dev/fd/{self.trace.steps}")
        if part.kind == ">":
            self.listeners.append((name, part.script))
            return name
        with self.subshell():
            output = self.script(part.script, piped)
        if part.kind == "$":
            return replace(output, text=output.text.rstrip("\n"))
        self.trace.write([name], self.scope.folders, output)
        return name
