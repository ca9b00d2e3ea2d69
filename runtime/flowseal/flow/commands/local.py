"""What a program that stays on this machine reads, writes and prints."""

import posixpath
import re
from itertools import pairwise

from flowseal.flow.commands import programs
from flowseal.flow.commands.addresses import REMOTE
from flowseal.flow.commands.trace import Trace
from flowseal.flow.commands.words import HARMLESS, Call, Value, joined, made_from, options_of

HERE = Value(".")
_INPUT = ("-", "/dev/stdin", "/dev/fd/0")
_PATCHED = re.compile(r"^\*\*\* (?:\w++ File|Move to): ([^\r\n]+)", re.M)
DELETED = re.compile(r"^[ \t]*+\*\*\* Delete File: *+([^\r\n]*\S)", re.M)  # by a patch
_SED_PATTERNS = re.compile(
    r"(?<![a-zA-Z])[sy]([^\w\s\\])(?:(?:\\.|(?!\1).){0,999}+\1){2}|/(?:\\.|[^/\\\n]){0,999}+/"
    r"|(?<=[aic]\\)\n.*"
)
_SED_RUNS = re.compile(r"(?:^|[;{}\n])[\d$,! gpiI]{0,32}+e(?:[\s;}gp]|$)")
_SED_FILES = re.compile(r"(?:^|[;{}\n])[\d$,! gpiI]{0,32}+([rRwW]) ++([^\n]+)")
_AWK_RUNS = re.compile(r"\bsystem\b|\|&|\| *+getline|\bprintf?\b[^;{}|]{0,999}+\|(?!\|)")


def escapes(call: Call) -> bool:
    options = programs.ESCAPES.get(call.name, "").split()
    return any(
        word.text.partition("=")[0] in options or word.text[:2] in options
        for word in call.arguments
    )


def local(trace: Trace, call: Call) -> Value | None:
    """What it prints, or None if it is not known to be local."""
    name, folders = call.name, call.folders
    operands = options_of(call.arguments, "").operands
    if name in programs.SILENT:
        if "kill" in name:
            words = made_from(call.words())
            trace.operates_flowseal |= any("flowseal" in text for text in words.said)
        if name == "mkdir":
            trace.folders.update(*(trace.paths(word.text, folders) for word in operands))
        if name == "mktemp":
            trace.scratch.add(made_from(*call.arguments))
        return made_from(*call.arguments) if name in ("date", "mktemp") else HARMLESS
    if name == "echo" and not any("\\" in w.text or w.text[:1] == "-" for w in call.arguments):
        return joined([joined(call.arguments, " "), Value("\n")])
    if name in programs.ECHOING:
        return made_from(call.input, *call.arguments)
    if name in programs.INSPECTING:
        return made_from(trace.hidden(f"the output of {name}"), call.input, *call.arguments)
    if name in programs.LISTING:
        return trace.look(operands or [HERE], folders)
    if name in programs.CHANGING:
        content = call.input if name == "tee" else made_from(call.input)
        trace.write(operands or [HERE] * (name == "patch"), folders, content)
        return content
    if name in ("apply_patch", "applypatch"):
        patch = joined([*call.arguments, call.input], "\n")
        trace.write(map(patch.spelled, _PATCHED.findall(patch.text)), folders, made_from(patch))
        trace.remove(map(patch.spelled, DELETED.findall(patch.text)), folders)
        return made_from(patch)
    if name in programs.COPYING:
        options = options_of(call.arguments, "-t -m --target-directory")
        return copy(trace, call, [*options.operands, *options.values("-t --target-directory")])
    if name in programs.FILTERS:
        return _filter(trace, call)
    return _reader(trace, call) if name in programs.READING else None


def copy(trace: Trace, call: Call, operands: list[Value]) -> Value:
    sources, target = operands[:-1] or operands, operands[-1:]
    content = contents(trace, call, sources)
    trace.write(operands if call.name == "mv" else target, call.folders, content)
    if call.name in ("mv", "ln") and target:
        trace.move(operands[:-1], target[0], call.folders)
    return made_from(*operands)


def contents(trace: Trace, call: Call, names: list[Value]) -> Value:
    files = [name for name in names if name.text not in _INPUT]
    piped = [call.input] if not files or len(files) < len(names) else []
    return joined([*piped, trace.read(files, call.folders)])


def _reader(trace: Trace, call: Call) -> Value:
    name, folders, arguments = call.name, call.folders, call.arguments
    if name == "tar" and arguments and arguments[0].text.isalpha():
        letters = sorted(arguments[0].text, key="f".__eq__)
        arguments = [Value("-" + "".join(letters)), *arguments[1:]]
    # A number after an option is its value.
    arguments = [
        word
        for before, word in pairwise([HERE, *arguments])
        if not (re.fullmatch(r"-\w", before.text) and re.fullmatch(r"[\d+,-]+", word.text))
    ]
    outputs = programs.OUTPUT_OPTIONS if name in ("sort", "openssl", "iconv", "zstd") else ""
    valued = {"tar": "-f -C -T --file --directory --exclude", "unzip": "-d", "openssl": "-in"}
    options = options_of(arguments, f"{outputs} {valued.get(name, '')}")
    sources = options.operands + options.others(f"{outputs} -C --directory --exclude -d")
    targets = options.values(outputs)
    if name == "tar":
        archives, places = options.values("-f --file"), options.values("-C --directory")
        if any(REMOTE.match(archive.text) for archive in archives):
            return trace.doubt(joined([call.words(), call.input], " "), folders)
        if options.has("-x --extract"):
            sources, targets = archives, places or [HERE]
        elif not options.has("-t --list"):
            below = [joined([p, o], "/") for p in places for o in options.operands]
            sources, targets = below or options.operands, archives
            if options.has("-T --files-from"):
                sources.append(contents(trace, call, options.values("-T --files-from")))
    elif name == "unzip" and not options.has("-l -p"):
        targets = options.values("-d") or [HERE]
    elif name == "zip":
        sources, targets = sources[1:], sources[:1]
    elif name == "dd":
        sources = [w.spelled(w.text[3:]) for w in arguments if w.text.startswith("if=")]
        targets = [w.spelled(w.text[3:]) for w in arguments if w.text.startswith("of=")]
    elif name in ("xxd", "uniq", "pdftotext", "split") and len(options.operands) == 2:
        sources, targets = options.operands[:1], options.operands[1:]
    content = contents(trace, call, sources)
    if name != "cat" or options.given:
        content = made_from(content, call.input)
    trace.write([target for target in targets if target.text != "-"], folders, content)
    return content


def _filter(trace: Trace, call: Call) -> Value:
    name, folders = call.name, call.folders
    options = options_of(call.arguments, programs.FILTERS[name])
    scripts, files = options.values("-e --regexp --expression"), options.operands
    from_files = options.values("-f --file")
    if name in ("jq", "yq"):
        # An option such as --arg takes two words, so any word may be the script or a file.
        scripts, unsure = files, options.has("--arg --argjson --rawfile --slurpfile -f")
        files = [word for word in files if word != HERE] if unsure else files[1:]
    elif not (scripts or from_files or options.has("--files")):
        scripts, files = files[:1], files[1:]
    script = joined(scripts, "\n")
    recurses = options.has("-r -R --recursive") if "grep" in name else name == "rg"
    if recurses and not files and (name != "rg" or not call.input.text):
        files = [HERE]
    if ("grep" in name or name == "rg") and options.has("-l -L --files --files-with-matches"):
        return made_from(trace.look(files, folders), call.input, script)
    inputs = [contents(trace, call, files), trace.read(from_files, folders), *call.arguments]
    targets = files if options.has("-i --in-place") and name in ("sed", "yq", "gawk") else []
    runs = False
    trace.spend(len(script.text) * (20 if name == "sed" or "awk" in name else 0))
    if name == "sed":
        commands = _SED_PATTERNS.sub("", script.text)
        runs = bool(_SED_RUNS.search(commands))
        for command, path in _SED_FILES.findall(commands):
            inputs.append(trace.read([Value(path)], folders))
            targets = targets + [Value(path)] * (command in "wW")
    elif "awk" in name:
        runs = bool(_AWK_RUNS.search(re.sub(r'"(?:\\.|[^"\\])*+"?', "", script.text)))
        runs |= "/inet" in script.text
        if re.search("ENVIRON|getline", script.text):
            inputs.append(trace.hidden(f"what {name} reads"))
        targets = targets + [Value(p) for p in re.findall(r'> *+"([\w./-]++)"', script.text)]
    elif name in ("jq", "yq") and re.search(r"\$ENV|(?<![.\w])(str)?env\b", script.text):
        inputs.append(trace.hidden("the environment"))
    output = made_from(*inputs)
    if runs:
        return trace.doubt(output, folders)
    # A file that is edited in place gains the script's text, and nothing of the other files.
    trace.write(targets, folders, made_from(script) if targets == files else output)
    return output


def program_name(word: Value) -> str:
    """Without its folder or version."""
    name = posixpath.basename(word.text)
    found = re.fullmatch(r"(python|pypy|pip)[\d.]*|([\w-]+)(?:@|==|\[).*", name)
    return found[1] or found[2] if found else name
