"""Parses the part of Bash that people write. Anything else is `Unreadable`."""

import re
from dataclasses import dataclass, field

MAX_DEPTH = 24
MAX_TOKENS = 20_000
MAX_MARK = 256


class Unreadable(Exception):
    """The command is malformed, or beyond a limit."""


@dataclass(frozen=True, slots=True)
class Variable:
    name: str
    # What follows the name in braces, as in ${name:-word}.
    modifier: "Word"
    quoted: bool


@dataclass(frozen=True, slots=True)
class Substitution:
    # "$" for $(…) and backticks, "<" or ">" for a process.
    kind: str
    script: "Script"
    quoted: bool


Word = list[str | Variable | Substitution]


@dataclass(slots=True)
class Redirection:
    operator: str
    # A file's name, or for "<<" and "<<<" the input itself.
    word: Word


@dataclass(slots=True)
class Command:
    # "" for a simple command, else "(", "{", "if", "while", "for" or "function".
    kind: str = ""
    words: list[Word] = field(default_factory=list)
    bodies: list["Script"] = field(default_factory=list)
    redirections: list[Redirection] = field(default_factory=list)


# Each pipeline, with the operator before it.
Script = list[tuple[str, list[Command]]]

_END = r"(?=[\s;&|()<>]|\Z)"
_BLANK = re.compile(r"(?:[ \t\r]|\\\r?\n)*+(?:#[^\n]*)?")
_OPENER = re.compile(rf"\(\(?|(?:\{{|\[\[|if|while|until|for|select|case){_END}")
_CLOSER = re.compile(rf"\)|;;&?|;&|(?:\}}|then|elif|else|fi|do|done|esac){_END}|\Z")
_PREFIX = re.compile(r"(?:!|time(?: -p)?)[ \t]+")
_FUNCTION = re.compile(r"function +([\w:.-]++)(?: *\(\))?|([\w:.-]++) *\(\)")
_SEPARATOR = re.compile(r"&&|\|\||;(?![;&])|&")
_PIPE = re.compile(r"\|(?!\|)&?")
_REDIRECTION = re.compile(r"\d{0,4}(<<<|<<-?|&>>?|>>|>\||<>|[<>]&|[<>](?!\())")
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]")
_BRACED = re.compile(r"#?(!?\w+|[@*#?$!-])")
_ARRAY = re.compile(r"(\w++\+?=)\(")
_ANSI = re.compile(r"((?:[^'\\]|\\.)*+)'", re.S)
_BACKTICKS = re.compile(r"((?:[^`\\]|\\.)*+)`", re.S)
_SINGLE = re.compile(r"([^']*)'")
_IN = re.compile(rf"in{_END}")
_TEST_OPERATOR = re.compile(r"[&|()<>]+")
# The runs of plain text in a bare word, and before each closing character.
_PLAIN = {
    None: re.compile(r"""[^ \t\r\n;&|()<>\\$`'"]+"""),
    '"': re.compile(r'[^\\$`"]+'),
    "}": re.compile(r"""[^\\$`'"}]+"""),
    ")": re.compile(r"""[^\\$`'"()]+"""),
    "": re.compile(r"[^\\$`]+"),
}


def parse(text: str) -> Script:
    return _Parser(text, 0, [MAX_TOKENS]).whole()


class _Parser:
    def __init__(self, text: str, depth: int, tokens: list[int]) -> None:
        self.text, self.at, self.depth, self.tokens = text, 0, depth, tokens
        # Here-documents whose text starts on the next line.
        self.awaited: list[tuple[Redirection, str, bool]] = []

    def whole(self) -> Script:
        return self.script("")[0]

    def script(self, *closers: str) -> tuple[Script, str]:
        self.descend(1)
        script: Script = []
        operator = ";"
        while not (closer := self.skip(lines=True).take(_CLOSER)):
            pipeline = [self.command()]
            while self.skip().take(_PIPE):
                pipeline.append(self.skip(lines=True).command())
            script.append((operator, pipeline))
            operator = separator[0] if (separator := self.take(_SEPARATOR)) else ";"
        if closer[0] not in closers:
            raise Unreadable
        self.descend(-1)
        return script, closer[0]

    def command(self) -> Command:
        while self.take(_PREFIX):
            self.skip()
        if named := self.take(_FUNCTION):
            self.descend(1)
            body = self.skip(lines=True).command()
            self.descend(-1)
            return Command("function", [[named[1] or named[2]]], [[(";", [body])]])
        opener = self.take(_OPENER)
        command = self.compound(opener[0]) if opener else Command()
        while True:
            if operator := self.skip().take(_REDIRECTION):
                command.redirections.append(self.skip().redirection(operator[1]))
            elif not opener and (word := self.array() or self.word()):
                command.words.append(word)
            elif opener or command.words or command.redirections:
                return command
            else:
                raise Unreadable

    def compound(self, opener: str) -> Command:
        if opener in ("(", "{"):
            return Command(opener, bodies=[self.script(")" if opener == "(" else "}")[0]])
        if opener == "((":
            return Command(words=[["test"], self.arithmetic()])
        if opener == "[[":
            words: list[Word] = [["test"]]
            while not self.skip(lines=True).eat("]]"):
                if not self.take(_TEST_OPERATOR):
                    words.append(self.required())
            return Command(words=words)
        if opener == "case":
            return self.case()
        if opener in ("for", "select"):
            return self.loop()
        bodies, closer = [], ""
        while closer not in ("fi", "done"):
            closers = ("then", "elif", "else", "fi") if opener == "if" else ("do", "done")
            body, closer = self.script(*closers)
            bodies.append(body)
        return Command("if" if opener == "if" else "while", bodies=bodies)

    def loop(self) -> Command:
        if self.skip().eat("(("):
            header = self.arithmetic()
            name = _NAME.search(str(header[0]))
            words: list[Word] = [[name[0] if name else "_"], [Variable("RANDOM", header, True)]]
        else:
            words = [self.required()]
            if not self.skip(lines=True).take(_IN):
                words.append([Variable("@", [], True)])
            else:
                while word := self.skip().word():
                    words.append(word)
        self.skip().eat(";")
        if self.script("do")[0]:
            raise Unreadable
        return Command("for", words, [self.script("done")[0]])

    def case(self) -> Command:
        command = Command("if", [self.skip().required()])
        if not self.skip(lines=True).take(_IN):
            raise Unreadable
        closer = ""
        while closer != "esac" and not self.skip(lines=True).eat("esac"):
            self.eat("(")
            while not self.skip().eat(")"):
                self.eat("|")
                command.words.append(self.skip().required())
            body, closer = self.script(";;", ";&", ";;&", "esac")
            command.bodies.append(body)
        return command

    def redirection(self, operator: str) -> Redirection:
        start = self.at
        redirection = Redirection(operator, self.required())
        if operator in ("<<", "<<-"):
            spelling = self.text[start : self.at]
            mark = re.sub(r"""['"\\]""", "", spelling)
            if len(mark) > MAX_MARK:
                raise Unreadable
            self.awaited.append((redirection, mark, mark == spelling))
            redirection.word = []
        return redirection

    def document(self, redirection: Redirection, mark: str, expands: bool) -> None:
        indent = "\t*" if redirection.operator == "<<-" else ""
        end = re.compile(rf"^{indent}{re.escape(mark)}(?:\r?\n|\Z|(?=\)))|\Z", re.M)
        found = end.search(self.text, self.at)
        assert found
        body, self.at = self.text[self.at : found.start()], found.end()
        redirection.word = _Parser(body, self.depth, self.tokens).parts("") if expands else [body]

    def array(self) -> Word:
        if not (start := self.take(_ARRAY)):
            return []
        word: Word = [start[1]]
        while not self.skip(lines=True).eat(")"):
            word += [*self.required(), " "]
        return word

    def required(self) -> Word:
        if word := self.word():
            return word
        raise Unreadable

    def word(self) -> Word:
        for kind in "<>":
            if self.eat(kind + "("):
                return [Substitution(kind, self.script(")")[0], True)]
        return self.parts(None)

    def parts(self, closer: str | None) -> Word:
        """Up to `closer`: None for the end of a bare word, and "" for the end of the text."""
        self.descend(1)
        quoted = closer in ('"', "")
        word: Word = []
        while not (closer and self.eat(closer)):
            if plain := self.take(_PLAIN[closer]):
                word.append(plain[0])
            elif self.eat("\\"):
                escaped = self.text[self.at : self.at + 1]
                self.at += len(escaped)
                if escaped != "\n":
                    stays = quoted and escaped not in f"$`\\{closer}"
                    word.append("\\" + escaped if stays else escaped)
            elif self.eat("$"):
                word += self.dollar(quoted)
            elif self.eat("`"):
                inner = re.sub(r"\\([$`\\])", r"\1", self.expect(_BACKTICKS))
                script = _Parser(inner, self.depth, self.tokens).whole()
                word.append(Substitution("$", script, quoted))
            elif self.eat("'"):
                word.append(self.expect(_SINGLE))
            elif self.eat('"'):
                word += ["", *self.parts('"')]
            elif closer == ")" and self.eat("("):
                word += self.parts(")")
            elif closer:
                raise Unreadable
            else:
                break
        self.descend(-1)
        return word

    def dollar(self, quoted: bool) -> Word:
        if self.eat("(("):
            return [Variable("RANDOM", self.arithmetic(), True)]
        if self.eat("("):
            return [Substitution("$", self.script(")")[0], quoted)]
        if self.eat("{"):
            return [Variable(self.expect(_BRACED), self.parts("}"), quoted)]
        if name := self.take(_NAME):
            return [Variable(name[0], [], quoted)]
        if not quoted and self.eat("'"):
            text = self.expect(_ANSI)
            if re.search(r"""\\[^\\'"abfnrtvx0-7]""", text.replace("\\\\", "")):
                return [text]
            try:
                raw = text.encode(errors="replace").decode("unicode_escape").encode("latin-1")
            except UnicodeError:
                raise Unreadable from None
            return [raw.decode(errors="replace")]
        return [] if not quoted and self.text.startswith('"', self.at) else ["$"]

    def arithmetic(self) -> Word:
        word = self.parts(")")
        if not self.eat(")"):
            raise Unreadable
        return word or [""]

    def skip(self, lines: bool = False) -> "_Parser":
        self.take(_BLANK)
        while lines and self.eat("\n"):
            awaited, self.awaited = self.awaited, []
            for document in awaited:
                self.document(*document)
            self.take(_BLANK)
        return self

    def expect(self, pattern: re.Pattern[str]) -> str:
        if found := self.take(pattern):
            return found[1]
        raise Unreadable

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.advance(found.end() - self.at)
        return found

    def eat(self, text: str) -> bool:
        if found := self.text.startswith(text, self.at):
            self.advance(len(text))
        return found

    def advance(self, length: int) -> None:
        self.at += length
        self.tokens[0] -= bool(length)
        if self.tokens[0] < 0:
            raise Unreadable

    def descend(self, levels: int) -> None:
        self.depth += levels
        if self.depth > MAX_DEPTH:
            raise Unreadable
