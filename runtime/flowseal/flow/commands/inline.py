"""Code that is given to an interpreter in the command itself."""

import re

from flowseal.flow.commands import programs
from flowseal.flow.commands.addresses import ADDRESS, addresses_in
from flowseal.flow.commands.senders import runner, sender
from flowseal.flow.commands.trace import Trace
from flowseal.flow.commands.words import HOLE, Call, Value, joined, made_from, options_of
from flowseal.flow.parties import ANYONE

_LOCAL_MODULES = frozenset(
    """__future__ argparse ast base64 binascii collections configparser copy csv dataclasses
    datetime decimal difflib enum fnmatch functools glob gzip hashlib html io itertools json math
    operator os pathlib pprint random re secrets shlex shutil sqlite3 statistics string struct sys
    tarfile tempfile textwrap time tomllib typing unicodedata uuid yaml zipfile zlib assert crypto
    fs path readline util strict warnings""".split()  # noqa: SIM905
)
_NETWORK_MODULE = re.compile(
    r"\b(urllib\d?|requests|httpx|aiohttp|https?2?|socket|ssl|tls|net|dns|dgram|\w{3,6}(?<=tp)lib"
    r"|imaplib|xmlrpc|websockets?|ws|paramiko|boto3|pycurl|grpc|axios|undici|got|node-fetch"
    r"|nodemailer|open-uri|webbrowser|LWP)\b",
    re.I,
)
_NETWORK_CALL = re.compile(
    r"\bfetch *+\(|\b(https?|net|dns|dgram|tls)\.\w++\(|WebSocket|XMLHttpRequest|Net::|LWP|HTTP::"
    r"|Socket\b|\bsocket *+\(|fsockopen|curl_init|open_connection|Deno\.connect"
)
_STARTS_OTHERS = re.compile(
    r"\b(system|popen|(?:posix_)?spawn\w*|exec[lv]?p?e?|execSync|eval|__import__|import_module|qx"
    r"|shell_exec|passthru|subprocess|child_process|Command|getattr)\b"
)
_STRING = re.compile(
    r"""'''.*?(?:'''|\Z)|\"\"\".*?(?:\"\"\"|\Z)|'(?:\\.|[^'\\\n])*+'?|"(?:\\.|[^"\\\n])*+"?""", re.S
)
_PYTHON_IMPORT = re.compile(r"\bfrom ++([\w.]++) ++import\b|\bimport ++([\w., ]++)")
_OTHER_IMPORT = re.compile(
    r"""\b(?:require|import|from)[ (]*+['"](?:node:)?([^'"\n]*+)|\buse ++([\w:]++)"""
)
_ACTS = re.compile(
    r"\b(?:post|put|patch|delete|send\w*|upload\w*|data *+=|body *+:)|urlopen\([^,()]*+,(?! *time)",
    re.I,
)
_REMOVES = re.compile(r"\b(?:rmtree|os\.remove\w*|unlink\w*|rmdir\w*|rmSync|rm_rf?|rm(?= *+\())\b")
_ENVIRONMENT = re.compile(r"environ\b|getenv|dotenv|\.env\b(?!['\"])|\bENV\b|_ENV\b")


def inline(trace: Trace, call: Call, code: Value) -> Value:
    text, folders = code.text, call.folders
    trace.spend(len(text) // 4)
    trace.execute(code)
    bare = _STRING.sub("''", text)
    if call.name in ("python", "pypy"):
        found = [a or b for a, b in _PYTHON_IMPORT.findall(bare)]
        modules = {item.split()[0] for items in found for item in items.split(",") if item.strip()}
    else:
        modules = {a or b for a, b in _OTHER_IMPORT.findall(text)}
        modules.update(w.text[2:] for w in call.arguments if w.text[:2] in ("-M", "-r"))
    roots = {re.split(r"[./]", module)[0] for module in modules}
    starts_others = bool(_STARTS_OTHERS.search(bare)) or (
        call.name in ("perl", "ruby", "php") and "`" in bare
    )
    is_local = roots <= _LOCAL_MODULES and not starts_others and HOLE not in text
    words = set(re.findall(r"[\w.~/*-]+", text)) if starts_others else set()
    trace.operates_flowseal |= "flowseal" in roots or any(
        re.fullmatch(r"(.*/bin/)?flowseal(\.[a-z_.]+)?", word) for word in words
    )
    names = {
        piece for piece in re.split("['\"`]", text)[1:-1] if re.fullmatch(r"[^\n(){}=]+", piece)
    }
    walks = re.search(r"walk|glob|listdir|iterdir|readdir|tar|zip|archive", bare) or starts_others
    names = {n for n in names | words if re.search(r"\w", n) or (walks and n in (".", "*", "~"))}
    if re.search(r"\bhome|HOME|expanduser", text):
        names |= {"~/" + name.lstrip("/") for name in names}
    files = [
        Value(name.lstrip("<@")) for name in sorted(names) if HOLE not in name and len(name) < 256
    ]
    if _REMOVES.search(bare) or not words.isdisjoint(programs.REMOVING):
        trace.remove(files or [Value(HOLE)], folders)
    if (
        _NETWORK_CALL.search(bare)
        or any(_NETWORK_MODULE.match(module) for module in modules - {"urllib.parse"})
        or ((not is_local or call.name == "php") and ADDRESS.search(text))
        or (starts_others and _NETWORK_MODULE.search(text))
        or any(word in programs.SENDERS or word in programs.CLIENTS for word in words)
    ):
        reads_environment = _ENVIRONMENT.search(text) or (starts_others and "$" in text)
        extra = [trace.hidden("the environment")] if reads_environment else []
        trace.send(joined([code, *extra]), [ANYONE])
        if _ACTS.search(text):
            trace.destinations += addresses_in(text) or [HOLE]
        return sender(trace, call, tuple(files))
    operands = [w for w in options_of(call.arguments, "").operands if w.text not in text]
    read = trace.read(files + operands, folders)
    output = made_from(trace.hidden(f"the output of {call.name}"), code, call.input, read)
    if any(re.match(r"-[a-z0-9]{0,5}i", word.text) for word in call.arguments):
        trace.write(operands, folders, made_from(code))
    if re.search(r"write|dump|copy|move|rename|unlink|remove|rmtree|file=", bare):
        trace.write(files, folders, output)
    if not is_local:
        runner(trace, call)
    return output
