"""What a program that can reach the network gives away, and to whom."""

import posixpath
import re
from dataclasses import replace

from flowseal.flow.commands import destinations, programs
from flowseal.flow.commands.addresses import (
    ADDRESS,
    REMOTE,
    addresses_in,
    host_at,
    host_of,
    is_loopback,
)
from flowseal.flow.commands.effects import Output
from flowseal.flow.commands.local import HERE, contents, copy
from flowseal.flow.commands.trace import Trace, within
from flowseal.flow.commands.words import HOLE, Call, Options, Value, joined, made_from, options_of
from flowseal.flow.parties import ANYONE, Party

_AFTER_A_SIGN = re.compile(r"(?:^|[=@<,])(?:(?:fileb?|open|gopen):(?://)?)?", re.I)
_ATTACHED = re.compile(r'[\w.\[\]-]*+=?[@<]"?([^;"]+)')
_PLAIN_SSH = re.compile(r"ssh$|(StrictHostKeyChecking|BatchMode|ConnectTimeout)=[\w-]+$")


def files_in(word: Value) -> list[Value]:
    """Each name that a word may give to a file: `f`, `@f`, `--option=f`, `-Tf`, `key=@f;type=x`."""
    if HOLE in word.text:
        return [name for text in word.said if HOLE not in text for name in files_in(Value(text))]
    text = word.text
    if len(text) > 1024 or ADDRESS.match(text):
        return []
    names = {text, text[2:] if re.match(r"-\w", text) else ""}
    for sign in [*_AFTER_A_SIGN.finditer(text)][:8]:
        names.add(re.split("[;,]", text[sign.end() :])[0])
    return [Value(name) for name in sorted(names) if name and not name.startswith("-")]


def sender(trace: Trace, call: Call, also: tuple[Value, ...] = ()) -> Value:
    """Gives anyone its words, its input and each file that it names."""
    unsent = f"{programs.OUTPUT_OPTIONS} {programs.UNSENT_OPTIONS}".split()
    if call.name == "gh":
        unsent += ["-q", "-t", "-b", "--body", "-D", "--dir", "--label", "--json", "--search"]
    words = [
        word
        for before, word in zip([HERE, *call.arguments], call.arguments, strict=False)
        if before.text not in unsent and word.text.partition("=")[0] not in unsent
    ]
    if call.name.endswith("ftp"):  # Its words and input are a script.
        words = [
            Value(name) for name in re.findall(r"[^\s;]+", joined([*words, call.input], " ").text)
        ]
    operands = options_of(words, "").operands
    verbs = {word.text for word in operands[:3]}
    targets = options_of(call.arguments, programs.OUTPUT_OPTIONS).values(programs.OUTPUT_OPTIONS)
    if verbs & {"clone", "download"} or (
        verbs & {"cp", "sync", "copy"}
        and REMOTE.match(operands[-2:][0].text)
        and not REMOTE.match(operands[-1].text)
    ):
        targets.append(words.pop(words.index(operands[-1])))
    if "clone" in verbs:
        targets += destinations.clone_of(operands[[w.text for w in operands].index("clone") + 1 :])
    destinations.of_sender(trace, call)
    trace.authors.add(ANYONE)
    files = trace.read([*also, *(name for w in words for name in files_in(w))], call.folders)
    sent = joined([call.words(), call.input, files], " ")
    # What one subcommand printed, such as an id, may go back to it.
    source = " ".join(["the output of", call.name, *(word.text for word in operands[:1])])
    trace.send(replace(sent, unseen=sent.unseen - {source}), [ANYONE])
    links = addresses_in(call.words().text)
    trace.links += links
    output = replace(trace.hidden(source), links=frozenset(links or [call.words().text]))
    trace.write(targets, call.folders, output)
    return output


def runner(trace: Trace, call: Call) -> Value:
    """A test or build tool, or an unknown program: anyone may hear its words."""
    options = options_of(call.arguments, f"{programs.OUTPUT_OPTIONS} {programs.UNSENT_OPTIONS}")
    verb = options.operands[0].text if options.operands else ""
    is_known = call.name in programs.RUNNERS
    outward = [
        word
        for word in call.arguments
        if (address := ADDRESS.search(word.text)) and not is_loopback(host_of(address[0]))
    ]
    installs = is_known and any(word.text in ("install", "add") for word in options.operands[:2])
    if verb in programs.PUBLISHING:
        return sender(trace, call, (HERE,) * (verb in programs.PUBLISHING[2:]))
    if outward and not installs:
        return sender(trace, call)
    if is_known and verb in programs.BROWSING:
        trace.authors.add(ANYONE)
    elif not is_known:
        destinations.of_remover(trace, call, options.operands, programs.DESTROYING)
    if call.name == "crontab" and not options.has("-l"):
        trace.steer([Value(call.name)])
    unsent = f"{programs.OUTPUT_OPTIONS} {programs.UNSENT_OPTIONS}"
    names = [n for w in options.operands + options.others(unsent) for n in files_in(w)]
    named = trace.read(names, call.folders)
    tests = options_of(call.arguments, "-k").values("-k") if call.name == "pytest" else []
    words = replace(call, arguments=[w for w in call.arguments if w not in tests]).words()
    # It inherits the environment whatever its words, so a variable among them adds nothing.
    heard = Value(f"{words.text} {call.input.text}".strip(), words.said, words.files)
    heard = replace(heard, unseen=joined(outward).unseen)
    if not is_known or verb == "run":
        private = {p for p in named.files | call.input.files if not _is_ordinary(trace, call, p)}
        heard = replace(heard, said=heard.said | call.input.said, files=heard.files | private)
    trace.start_task(heard)
    # It may print any file that it was given.
    given = Value(files=(named.files | words.files) - {trace.project})
    output = made_from(trace.hidden(f"the output of {call.name}"), call.input, given)
    trace.write(options.values(programs.OUTPUT_OPTIONS), call.folders, made_from(output, named))
    return output


def _is_ordinary(trace: Trace, call: Call, path: str) -> bool:
    """Whether it is a visible file of the project, a scratch file or part of the system."""
    folder, name = posixpath.split(path)
    if name.startswith(".") and path != trace.project:
        return False
    projects = [f for f in call.folders if "/." not in f and not within(trace.home, f)]
    places = (trace.project, *projects, "/usr", "/opt")
    return folder == "/tmp" or any(within(path, place) for place in places)


def client(trace: Trace, call: Call) -> Value:
    """A sender whose words say who hears."""
    known, folders = programs.CLIENTS[call.name], call.folders
    valued = f"{known.text} {known.sent} {known.used} {known.written} {known.port}"
    options = options_of(call.arguments, valued)
    operands = options.operands + options.values("--url")
    if call.name == "ssh":
        # What follows the host is a command for the other machine.
        before = options_of(call.arguments, valued, leading=True)
        after = options_of(before.operands[1:], valued, leading=True)
        options, operands = Options(before.given + after.given, []), before.operands[:1]
    listed = f"{known.flags} {valued}"
    is_plain = {name for name, _ in options.given} <= set(listed.split()) - {"-K", "--config"}
    is_web = call.name in ("curl", "wget")
    if call.name in ("ssh", "scp", "rsync"):
        settings = [v for v in options.values("-o -e --rsh") if not _PLAIN_SSH.match(v.text)]
        is_plain &= not settings
    names = options.values(known.sent) + [n for v in options.others(listed) for n in files_in(v)]
    for value in options.values(known.text):
        if attached := _ATTACHED.match(value.text):
            names += {value.spelled(part) for part in [attached[1], *attached[1].split(",")]}
    targets = [value for value in options.values(known.written) if value.text != "-"]
    port = "".join(value.text for value in options.values(known.port)[:1]) or "22"
    audience: list[Party]
    if call.name in ("scp", "rsync"):
        places = [REMOTE.match(word.text) for word in operands]
        is_plain &= not any(word.text.startswith(HOLE) for word in operands)
        if any(name.startswith("--del") for name, _ in options.given) and not any(places[-1:]):
            trace.remove(operands[-1:] * (not options.has("-n --dry-run")), folders)
        if is_plain and not any(places):
            return copy(trace, call, operands)
        audience = [host_at(place[1], port) for place in places if place]
        is_plain &= not any("::" in word.text or "://" in word.text for word in operands)
        if operands and (places[-1] or HOLE in operands[-1].text):
            names += [w for w, place in zip(operands[:-1], places, strict=False) if not place]
        else:
            targets += operands[-1:]
    elif is_web:
        on_disk = [word for word in operands if word.text.lower().startswith("file:")]
        names += [word.spelled(re.sub("^.{5}(//[^/]*)?", "", word.text)) for word in on_disk]
        audience = [host_of(word.text) for word in operands]
        targets += destinations.saved_by(trace, call, options, operands)
        is_plain &= not (call.name == "wget" and options.has("-i --input-file"))
    elif call.name == "ssh":
        audience = [host_at(word.text.rpartition("@")[2], port) for word in operands]
    else:
        audience = [host_at(operands[0].text, operands[1].text)] if len(operands) == 2 else []
    if not is_plain and call.name not in ("scp", "rsync"):
        names += [name for word in operands for name in files_in(word)]
    if any(value.text.startswith("%") for value in [*operands, *options.values("--variable")]):
        trace.send(trace.hidden("the environment"), [])
    audience = audience if is_plain and audience else [ANYONE]
    files = contents(trace, call, [*names, Value("-")])
    sent = joined([call.words(), files], " ")
    trace.send(sent, audience)
    trace.authors.update(audience)
    destinations.of_client(trace, call, options, operands)
    if is_web and is_plain:
        trace.outputs.add(Output.HOSTS)
        output = made_from(files)
    else:
        output = made_from(files, trace.hidden(f"the output of {call.name}"))
    links = [word.text for word in operands if is_web or word == operands[0]]
    trace.links += links
    output = replace(output, links=output.links.union(links))
    trace.write(targets, folders, output)
    return output
