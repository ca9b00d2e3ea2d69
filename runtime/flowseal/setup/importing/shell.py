"""Reads a shell script that only prepares one command, such as a wrapper. Nothing is run."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from flowseal.setup.importing.configs import Untakeable
from flowseal.setup.importing.invocation import Invocation, small_text

_SELF = r""" "?\$(?:0|\{0\}|\{?BASH_SOURCE(?:\[0\])?\}?)"? """.strip()
_REAL_SELF = rf"""(?:{_SELF}|"?\$\((?:readlink -f|realpath) {_SELF}\)"?)"""
_FOLDER = rf"""\$\( *dirname (?:-- )?{_REAL_SELF} *\)"""
_QUIET = r"(?:&?> ?/dev/null (?:2>&1 )?)?"
# Idioms, each with the plain words that do the same.
_IDIOMS = {
    rf"""\$\( *cd (?:-- )?"?{_FOLDER}([\w./]*)"? *{_QUIET}&& pwd(?: -P)? *\)""": r"${0_FOLDER}\1",
    rf"{_FOLDER}|\$\{{0%/\*\}}": "${0_FOLDER}",
    r"\$\(pwd\)": "${PWD}",
    r"export \$\((?:cat|grep -v '\^#') (\S+) *\| *xargs\)": r"set -a; . \1; set +a",
    r"\[ -[efs] \S+ \] && (?=\\?\. |source )": "",
    r"\|\| *(?:true|exit(?: \d+)?)(?= *(?:[;\r\n]|$))": "",
}
_BETWEEN = re.compile(
    r"""[ \t]+|\\\r?\n|#[^\n]*|[12&]?>>?(?:&\d| *(?:"[^"`(]*"|[^\s;&|<>()`"']+))"""
)
_END = re.compile(r"&&|[;\r\n]")
_ALL_ARGUMENTS = re.compile(r"""("?)\$[@*]\1(?!\S)""")
_PIECE = re.compile(
    r"""'([^']*)'|\\(.)|"((?:[^"\\`]|\\.)*)"|((?:\$\{[^{}]*\}|[^\s;&|<>()'"\\`*])+)""", re.DOTALL
)
_EXPANSION = re.compile(r"""\\([$"\\`])|\$(?:\{(\w+)(?::?-([^{}]*))?\}|([A-Za-z_]\w*|\d)|(.))""")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_BUILD = re.compile(
    r"(npx )?(tsc|tsup|esbuild)\b.*"
    r"|(npm|pnpm|yarn|bun)( -\S+)*( run)? (build|compile|install|i|ci)\b.*"
    r"|(uv sync|poetry install|(uv |python3? -m )?pip3? install)\b.*"
)
_START_UP_FILE = re.compile(r"\.(bashrc|zshrc|z?profile|bash_profile)|(nvm|asdf)\.sh|env")
_MOST_SOURCED = 8


def last_command(
    call: Invocation, script: str, arguments: Sequence[str] = (), file: Path | None = None
) -> list[str]:
    """What the earlier commands set up goes into `call`. `arguments` start with $0."""
    shell = _Shell(call, arguments, file)
    last: list[str] = []
    for words in shell.commands(script):
        if last and not _BUILD.fullmatch(" ".join(last)):
            raise _too_much()
        if last:
            call.notes.append(f"`{' '.join(last[:3])}` is not run at its start. Run it yourself.")
        last = [] if shell.prepares(words) else words
    if not last:
        raise _too_much()
    return ["env", *(word for word in last if word != "exec" or not _leads(word, last))]


def _leads(word: str, words: list[str]) -> bool:
    return all(map(_ASSIGNMENT.fullmatch, words[: words.index(word)]))


def _too_much() -> Untakeable:
    return Untakeable(
        "it runs a shell script that does more than prepare one command. Give the program and its "
        "arguments instead."
    )


class _Shell:
    def __init__(self, call: Invocation, arguments: Sequence[str], file: Path | None) -> None:
        self._call, self._arguments = call, list(arguments[1:])
        self._values = {str(index): word for index, word in enumerate(arguments)}
        self._values |= {"0_FOLDER": str(file.parent)} if file else {}
        self._exports_all, self._sourced = False, 0

    def commands(self, script: str) -> Iterator[list[str]]:
        """Each is expanded only when the one before it has been dealt with."""
        for idiom, plain in _IDIOMS.items():
            script = re.sub(idiom, plain, script)
        script, at = script + "\n", 0
        words: list[str] = []
        while at < len(script):
            if found := _BETWEEN.match(script, at):
                at = found.end()
            elif found := _END.match(script, at):
                yield from filter(None, [words])
                words, at = [], found.end()
            elif found := _ALL_ARGUMENTS.match(script, at):
                words, at = words + self._arguments, found.end()
            else:
                word, at = self._word(script, at, words[-1] if words else "")
                words.append(word)
        yield from filter(None, [words])

    def _word(self, script: str, at: int, previous: str) -> tuple[str, int]:
        word, start = "", at
        while piece := _PIECE.match(script, at):
            name = word or piece[0]
            name = name.partition("=")[0] if "=" in name else previous * previous.startswith("-")
            literal = piece[1] or piece[2]
            word, at = (
                word + (literal or self._expanded(piece[3] or piece[4] or "", name)),
                piece.end(),
            )
        if at == start or script[at : at + 1] not in " \t\r\n;&":
            raise _too_much()
        return word, at

    def _expanded(self, text: str, name: str) -> str:
        def value_of(found: re.Match[str]) -> str:
            if found[1]:
                return found[1]
            if found[5] or (variable := found[2] or found[4]) == "0_FOLDER" not in self._values:
                raise _too_much()
            call, default = self._call, found[3] and self._expanded(found[3], name)
            known = {key: os.environ.get(key, "") for key in ("HOME", "PATH")}
            known |= call.env | self._values
            if variable == "PWD":
                return str(call.locate("."))
            if variable in known or variable.isdigit():
                return known.get(variable) or default or ""
            return call.variables.from_env(variable, name, default)

        return _EXPANSION.sub(value_of, text)

    def prepares(self, words: list[str]) -> bool:
        """Takes the command in, if all that it does is to prepare a later one."""
        call, (name, *rest) = self._call, words
        if name == "export" or all(map(_ASSIGNMENT.fullmatch, words)):
            for word in rest if name == "export" else words:
                key, equals, value = word.partition("=")
                self._values |= {key: value} if equals else {}
                if key in self._values and (self._exports_all or name == "export" or key == "PATH"):
                    call.env[key] = self._values[key]
        elif name == "cd" and len(rest) == 1 and "\0" not in rest[0]:
            call.cwd = call.locate(rest[0])
        elif name in (".", "source") and rest and "\0" not in rest[0]:
            self._source(call.locate(rest[0]))
        elif name == "set":
            for word in rest:
                if re.fullmatch(r"[-+]\w*a\w*", word) or word == "allexport":
                    self._exports_all = rest[0][0] == "-" if word == "allexport" else word[0] == "-"
        elif words[:2] == ["nvm", "use"]:
            wanted = "".join(re.findall(r"^v?([\d.]+)$", words[-1])) or "[0-9]"
            call.search += sorted(Path.home().glob(f".nvm/versions/node/v{wanted}*/bin"))[-1:]
        else:
            return name == "echo"
        return True

    def _source(self, file: Path) -> None:
        self._sourced += 1
        if file.name == "activate" and (file.parent.parent / "pyvenv.cfg").exists():
            self._call.search.insert(0, file.parent)
        elif _START_UP_FILE.fullmatch(file.name) and file.is_relative_to(Path.home()):
            self._call.notes.append(f"{file} is not read at its start. Put what it needs in `env`.")
        elif self._sourced > _MOST_SOURCED or (
            os.path.exists(file) and not all(map(self.prepares, self.commands(small_text(file))))
        ):
            raise _too_much()
