"""Where a command sends something, acts or grants access, and where it saves what it fetches.

Whoever chooses such a place steers the command (flow rule 11). A link that is only read is none.
"""

import posixpath
import re
from collections.abc import Iterable

from flowseal.flow.commands import programs
from flowseal.flow.commands.addresses import REMOTE, addresses_in
from flowseal.flow.commands.effects import Loss
from flowseal.flow.commands.trace import Trace
from flowseal.flow.commands.words import HOLE, Call, Options, Value, joined, options_of

_BODY = re.compile(r"-[dFT]$|--(?:data|json|form|upload|post|body)")
_READING_METHODS = ("GET", "HEAD", "OPTIONS")
_HEADER = re.compile(r"(?im)^(?:resent-)?(?:to|b?cc):.*(?:\n[ \t].*)*")
_HTTPIE_WRITES = re.compile(r"(?i:post|put|patch|delete)$|--raw|[\w.\[\]-]*(?::?=(?!=)|@)")
_GH_VALUED = """-R -X -f -F -H -q -t -b -D -p --repo --method --field --raw-field --header --jq
    --input --title --body --body-file --dir --visibility"""
_GH_READS = ("view", "list", "status", "diff", "checks", "watch", "clone", "download", "checkout")
_GH_GRANTS = re.compile(
    r"/(?:collaborators|invitations|members(?:hips)?|\w*keys|hooks|transfer)(?:/([^/?]+))?/?$"
)
_GH_TERMS = re.compile(r"(?:permission|role|title|name|active|read_only|events\W*)=")
_GH_REPOSITORY = re.compile(r"(?:https://[^/]+/(?:repos/)?|/?repos/)([^/{:]+/[^/]+)")


def of_client(trace: Trace, call: Call, options: Options, operands: list[Value]) -> None:
    if call.name in ("curl", "wget"):
        methods = {one.text.upper() for one in options.values("-X --request --method")}
        names = (name for name, _ in options.given if call.name == "curl" or name[1] == "-")
        has_body = any(map(_BODY.match, names)) and not options.has("-G --get")
        if has_body or methods.difference(_READING_METHODS):
            # The value of an option that is not known looks like an operand.
            words = operands + options.values("--proxy --connect-to --resolve")
            trace.steer([w for w in words if re.search("[.:\0]", w.text)] or operands)
        if options.has("-K --config"):
            trace.steer([Value(HOLE)])
    elif call.name in ("scp", "rsync"):
        for word in operands[-1:]:
            if (remote := REMOTE.match(word.text)) or word.text.startswith(HOLE):
                trace.steer([word if not remote or "://" in word.text else Value(remote[0][:-1])])
    elif not options.has("-z"):
        trace.steer(operands[:1])


def saved_by(trace: Trace, call: Call, options: Options, operands: list[Value]) -> list[Value]:
    """The files that curl or wget names after its links. A server may choose other names."""
    if call.name == "curl":
        saves = options.has("-O --remote-name --remote-name-all")
    else:
        saves = not options.has("-O --output-document --spider")
    if not saves:
        return []
    place = [Value("."), *options.values("-P --directory-prefix --output-dir")][-1]
    trace.downloads |= trace.paths(place.text, call.folders)
    names = (re.split("[?#]", word.text.split("://")[-1])[0].partition("/")[2] for word in operands)
    return [joined([place, Value(posixpath.basename(n) or "index.html")], "/") for n in names]


def clone_of(operands: list[Value]) -> list[Value]:
    """The folder that `clone SOURCE [FOLDER]` makes."""
    names = (re.split("[/:]", word.text.rstrip("/"))[-1] for word in operands[:1])
    return operands[1:2] or [Value(name.removesuffix(".git")) for name in names]


def of_sender(trace: Trace, call: Call) -> None:
    name, words = call.name, call.arguments
    operands = options_of(words, _GH_VALUED if name == "gh" else "").operands
    verbs = [word.text for word in operands[:3]]
    if name == "aria2c" or {"clone", "download", "checkout", "get"}.intersection(verbs):
        places = options_of(words, "-D -d --dir").values("-D -d --dir") or [Value(".")]
        trace.downloads.update(*(trace.paths(place.text, call.folders) for place in places))
    if name in programs.SENDERS:
        of_remover(trace, call, operands, (*programs.DESTROYING, "rm", "rb", "remove"))
    if name in programs.MAILERS:
        options = options_of(words, "-s -a -A -r -f -F --subject --from --body")
        named = options.operands + options.others("-s -a -A -r -f -F --subject --from --body")
        headers = _HEADER.findall(_spelled(call.input))
        found = addresses_in(" ".join([*headers, *(word.text for word in named)]))
        hidden = [word for word in named if HOLE in word.text]
        trace.recipients += found
        trace.steer(hidden if found else options.operands or [Value(HOLE)])
    elif name == "gh":
        trace.steer(_of_gh(options_of(words, _GH_VALUED)))
    elif name in ("http", "https", "xh", "httpie"):
        if call.input.text or any(_HTTPIE_WRITES.match(word.text) for word in words):
            trace.steer([word for word in operands if not word.text.isalpha()][:1])
    elif name in ("sftp", "ftp", "lftp", "tftp", "telnet", "socat"):
        trace.steer(word for word in operands if re.search(r"\w[.@:]\w|\0", word.text))
    elif name not in programs.LOOKING and name not in programs.INTERPRETERS:
        # Of a program that is not known, a link may be only read. A person is written to.
        acts = name in programs.SENDERS or bool(set(verbs) & set(programs.PUBLISHING))
        if "cp" in verbs or "sync" in verbs or "copy" in verbs:
            words = [word for word in operands if word.text][-1:]
            trace.steer(w for w in words if REMOTE.match(w.text) and "://" not in w.text)
        elif {"ls", "list", "get", "describe", "download"}.intersection(verbs):
            return
        found = addresses_in(joined(words, " ").text)
        trace.steer(Value(one) for one in found if acts or "://" not in one)


def of_remover(trace: Trace, call: Call, operands: list[Value], verbs: Iterable[str]) -> None:
    """Such as `kubectl delete pod web`, whose last word names what is lost."""
    for at, word in enumerate(operands[:3]):
        if word.text.partition("-")[0] in verbs:
            things = operands[at + 1 :] or operands[:at] or [Value(call.name)]
            kinds = call.name in ("kubectl", "oc") and len(things) > 1
            trace.losses += (Loss(one.text) for one in things[kinds:])
            return


def _spelled(value: Value) -> str:
    return "\n".join([value.text, *sorted(value.said)]).replace("\\n", "\n")


def _of_gh(options: Options) -> list[Value]:
    """Whom it lets in, and the repository that it writes to if it names one."""
    words = [word.text for word in options.operands]
    fields = options.values("-f -F --field --raw-field")
    if words[:1] == ["api"]:
        methods = {one.text.upper() for one in options.values("-X --method")}
        if not (
            methods.difference(_READING_METHODS) if methods else fields or options.has("--input")
        ):
            return []
        if words[1:2] == ["graphql"]:
            return [Value(HOLE)] * any("mutation" in one.text for one in fields)
        if grant := _GH_GRANTS.search("".join(words[1:2])):
            given = [one.text.partition("=")[2] for one in fields if not _GH_TERMS.match(one.text)]
            return [*map(Value, [grant[1]] if grant[1] else given or [HOLE])]
    elif words[:1] == ["search"] or set(words[:2]).intersection(_GH_READS):
        return []
    elif "add" in words[1:3] and any(word.endswith("-key") for word in words[:2]):
        return options.operands[words.index("add") + 1 :] or [Value(HOLE)]
    named = (found[1] for word in words if (found := _GH_REPOSITORY.match(word)))
    return [*options.values("-R --repo --visibility"), *map(Value, named)]
