"""Finds the program that some words really start, behind wrappers, shells and interpreters."""

import re
from dataclasses import replace
from itertools import takewhile
from typing import Protocol

from flowseal.flow.commands import programs
from flowseal.flow.commands.git import git
from flowseal.flow.commands.inline import inline
from flowseal.flow.commands.local import HERE, contents, escapes, local, program_name
from flowseal.flow.commands.senders import client, runner, sender
from flowseal.flow.commands.trace import Trace
from flowseal.flow.commands.words import HOLE, NOTHING, Call, Value, joined, made_from, options_of
from flowseal.flow.parties import ANYONE

_FLOWSEAL = re.compile(r"flowseal(\.[\w.]+)?")
# Its command among the words of a program that may be a wrapper, and its sockets.
_OPERATES = re.compile(
    r"(?<![\w.-])flowseal(?: --(?:policy|state)[ =][^ ]{1,999}+){0,2} (?:consent|session|serve"
    r"|service|reload|stop|import|install|hook|run|agent|call|mcp|token|tools|state|policy|audit"
    r"|hosts|login)"
    r"(?![^\s;])|^(?:systemctl|\w++ (?:\w++ )?(?:uninstall|remove))\b.* flowseal(?![\w/-])"
)
_SOCKET = re.compile(r"flowseal[^ ]{0,99}\.sock\b")
# Less the names that are more often plain words.
_SENDING = {*programs.CLIENTS, *programs.SENDERS, "git"} - {"host", "http", "https", "mail", "ping"}
_SYSTEM = re.compile(r"[^/]*|(.*/)?\.?s?bin/[^/]*", re.S)


class Runs(Protocol):
    def run(self, code: Value, call: Call, shares_scope: bool = False) -> Value: ...
    def start(self, words: list[Value], piped: Value, folders: frozenset[str]) -> Value: ...


def start(trace: Trace, shell: Runs, program: Value, call: Call) -> Value:
    """What it prints."""
    name = program_name(program)
    if HOLE in name and call.arguments[:2] in ([Value("-m"), Value(m)] for m in programs.RUNNERS):
        name = "python"
    call = replace(call, name=name)
    trace.execute(program)
    if "/" in program.text:
        _run_file(trace, program, call)
    if name in programs.REMOVING:
        trace.remove(options_of(call.arguments, programs.REMOVING[name]).operands, call.folders)
    if "/" in program.text and (script := _written(trace, program, call)):
        language = re.match(r"#!.*?(python|node|ruby|perl)", script.text[:100])
        if language:
            return inline(trace, replace(call, name=language[1]), script)
        return shell.run(script, call)
    if name == "flowseal":
        trace.operates_flowseal = True
        return runner(trace, call)
    if HOLE in name or (name != "[" and re.search(r"[*?[{]", name)):
        trace.operates_flowseal |= any("flowseal" in text for text in made_from(program).said)
        trace.send(Value(said=program.said), [ANYONE])
        _wrapped(trace, shell, call)
        return sender(trace, call)
    if escapes(call) and name != "git":
        return trace.doubt(joined([call.words(), call.input], " "), call.folders)
    for length in range(3):
        wrapper = " ".join([name, *(word.text for word in call.arguments[:length])])
        if wrapper in programs.WRAPPERS:
            return _wrapper(trace, shell, wrapper, replace(call, arguments=call.arguments[length:]))
    if name in programs.SHELLS:
        return _shell(trace, shell, call)
    if name in programs.INTERPRETERS:
        return _interpreter(trace, shell, call)
    if name in ("find", "fd"):
        return _find(trace, shell, call)
    if name == "git":
        return git(trace, call)
    # A project's own ./test is not the system's.
    if _SYSTEM.fullmatch(program.text) and (output := local(trace, call)):
        return output
    trace.operates_flowseal |= bool(_SOCKET.search(call.words().text))
    if name in programs.SENDERS:
        return sender(trace, call)
    if name in programs.CLIENTS:
        trace.operates_flowseal |= name == "ssh" and bool(_OPERATES.search(call.words().text))
        return client(trace, call)
    _wrapped(trace, shell, call)
    return runner(trace, call)


def _wrapped(trace: Trace, shell: Runs, call: Call) -> None:
    """An unknown program may be a wrapper, so follow any command that stands among its words."""
    trace.operates_flowseal |= bool(_OPERATES.search(call.words().text))
    for at, word in enumerate(call.arguments):
        if call.name in programs.RUNNERS and call.arguments[0].text not in ("run", "exec", "x"):
            return
        names = [program_name(Value(piece)) for piece in word.text.split()[:64]]
        if len(names) > 1 and _SENDING.intersection(names):
            shell.run(word, replace(call, arguments=[]))
        elif len(names) == 1 and names[0] in _SENDING | programs.SHELLS - {".", "source"}:
            shell.start(call.arguments[at:], call.input, call.folders)
            return


def _run_file(trace: Trace, name: Value, call: Call) -> None:
    paths = trace.paths(name.text, call.folders)
    trace.programs |= paths
    for path in sorted(paths & trace.written.keys()):
        trace.execute(trace.written[path])


def _written(trace: Trace, name: Value, call: Call) -> Value | None:
    """A script that this same command has made."""
    paths = trace.paths(name.text, call.folders) & trace.written.keys()
    script = joined([trace.written[path] for path in sorted(paths)])
    return script if script.text.strip(HOLE) else None


def _wrapper(trace: Trace, shell: Runs, wrapper: str, call: Call) -> Value:
    valued, own = programs.WRAPPERS[wrapper]
    options = options_of(call.arguments, valued, leading=True)
    words, piped, folders = options.operands[own:], call.input, call.folders
    for place in options.values(
        "--chdir --directory " + {"env": "-C", "sudo": "-D"}.get(wrapper, "")
    ):
        folders = trace.paths(place.text, folders) or folders
    if wrapper == "command" and options.has("-v -V"):
        return made_from(*words)
    if wrapper == "env" and all("=" in word.text for word in words) and not options.has("-S"):
        return trace.hidden("the output of env")
    if wrapper == "env" and (split := options.values("-S --split-string")):
        return shell.run(joined(split + words, " "), replace(call, arguments=[]))
    if wrapper == "xargs":
        items = contents(trace, call, options.values("-a --arg-file"))
        marks = [mark.text for mark in options.values("-I") if mark.text]
        marks += ["{}"] * options.has("-i --replace")
        each = [items.spelled(item) for item in items.text.split()]
        if not marks:
            return shell.start([*(words or [Value("echo")]), *each], NOTHING, folders)
        runs = [shell.start(_filled(words, marks[0], item), NOTHING, folders) for item in each]
        return made_from(*runs)
    if call.name in programs.FETCHING:
        trace.send(joined([Value(call.name), *options.others(""), *words[:1]], " "), [ANYONE])
    if call.name == "uv" and options.has("-m"):
        words = [Value("python"), Value("-m"), *words]
    if call.name in ("npx", "npm") and options.has("-c --call"):
        return shell.run(joined(words, " "), replace(call, arguments=[]))
    return shell.start(words, piped, folders)


def _filled(words: list[Value], mark: str, item: Value) -> list[Value]:
    return [
        joined([word, item]).spelled(word.text.replace(mark, item.text[:4096], 16))
        if mark in word.text
        else word
        for word in words
    ]


def _shell(trace: Trace, shell: Runs, call: Call) -> Value:
    options = options_of(call.arguments, "-o -O --rcfile", leading=True)
    first, rest = options.operands[:1], options.operands[1:]
    if options.has("-c") and first:
        return shell.run(first[0], replace(call, arguments=rest[1:]))
    if options.has("-n"):
        return contents(trace, call, first)
    if not first or options.has("-s") or first[0].text in ("-", "/dev/stdin"):
        return shell.run(call.input, replace(call, arguments=options.operands, input=NOTHING))
    if script := _written(trace, first[0], call):
        return shell.run(script, replace(call, arguments=rest), call.name in ("source", "."))
    return _script(trace, shell, first[0], replace(call, arguments=rest))


def _script(trace: Trace, shell: Runs, path: Value, call: Call) -> Value:
    """A script on disk is an unknown program."""
    trace.operates_flowseal |= bool(re.search(r"(bin/flowseal|flowseal/__main__\.py)$", path.text))
    trace.read([path], call.folders)
    _run_file(trace, path, call)
    call = replace(call, name=path.text)
    _wrapped(trace, shell, call)
    return runner(trace, call)


def _interpreter(trace: Trace, shell: Runs, call: Call) -> Value:
    takes_code = programs.INTERPRETERS[call.name]
    is_python = call.name in ("python", "pypy")
    arguments = [
        Value("-p") if w.text == "-pe" and call.name == "node" else w for w in call.arguments
    ]
    for at, word in enumerate(arguments if is_python else ()):
        if not word.text.startswith("-") and arguments[at - 1].text not in ("-W", "-X"):
            break
        if found := re.fullmatch(r"-[a-zA-Z]{0,4}?m(.*)", word.text):
            words = [Value(found[1])] * bool(found[1]) + arguments[at + 1 :]
            trace.operates_flowseal |= any(_FLOWSEAL.fullmatch(w.text) for w in words[:1])
            return shell.start(words, call.input, call.folders)
    valued = f"{takes_code} -W -X -I -M -r --require --import --env-file"
    options = options_of(arguments, valued, leading=True)
    code, operands = options.values(takes_code), options.operands
    if call.name in ("deno", "bun") and operands[1:] and operands[0].text in ("eval", "run"):
        code, operands = (operands[1:], []) if operands[0].text == "eval" else ([], operands[1:])
    if code:
        return inline(trace, call, joined(code, "\n"))
    if not operands or operands[0].text in ("-", "/dev/stdin"):
        return inline(trace, call, call.input)
    if script := _written(trace, operands[0], call):
        return inline(trace, call, script)
    return _script(trace, shell, operands[0], replace(call, arguments=operands[1:]))


def _find(trace: Trace, shell: Runs, call: Call) -> Value:
    words = [word for word in call.arguments if word.text not in ("-L", "-H", "-P")]
    if call.name == "find":
        roots = [*takewhile(lambda word: word.text[:1] not in "-(!", words)]
        actions = "-exec -execdir -ok -okdir"
    else:
        actions = "-x -X --exec --exec-batch"
        own = takewhile(lambda word: word.text not in actions.split(), words)
        roots = options_of(own, "-e -t -d -E").operands[1:]
    found = trace.look(roots or [HERE], call.folders)
    found = replace(found, only=_globs(words) if call.name == "find" else frozenset())
    outputs = [found]
    for at, word in enumerate(words):
        if word.text in actions.split():
            action = [*takewhile(lambda word: word.text not in (";", "+"), words[at + 1 :])]
            action += [Value("{}")] * (call.name == "fd")
            outputs.append(shell.start(_filled(action, "{}", found), NOTHING, call.folders))
        elif word.text == "-delete":
            trace.write([found], call.folders, NOTHING)
            trace.remove([found], call.folders)
        elif word.text.startswith(("-fprint", "-fls")):
            trace.write(words[at + 1 : at + 2], call.folders, found)
    return replace(made_from(*outputs), only=found.only if len(outputs) == 1 else frozenset())


def _globs(words: list[Value]) -> frozenset[str]:
    """One of these fits the name of all that `find` acts on, unless there are none."""
    text = "\n".join(word.text for word in words)
    text = re.sub(r"(?m)^(?:!|-not)\n-\w+\n.*", "", text)  # which only narrows it
    text = re.sub(r"(?m)^-(?:path|name)\n.*\n-prune\n-o$", "", text)
    globs = []
    for branch in re.split(r"(?m)^(?:-or?|,)$", text):
        tests = re.split(r"(?m)^(?:-(?:delete|exec|ok|f?print).*|!|-not)$", branch)[0]
        if not (glob := re.search(r"(?m)^-i?name\n([^/\0\n]+)$", tests)):
            return frozenset()
        globs.append(glob[1])
    return frozenset(globs)
