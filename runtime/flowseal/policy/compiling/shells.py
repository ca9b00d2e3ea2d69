"""Notices a program's command that would have a value read as code.

This catches mistakes in a policy. What a program can do with a value is bounded by its sandbox.
"""

import os
import re
import shutil
from collections.abc import Sequence

# Fixed text and the names of arguments in turn, with text at both ends.
Word = list[str]

_SHELL = re.compile(r"(r?ba|da|a|z|k|mk|lk|pdk|c|tc|fi|ya|po|pw|xon)?sh[\d.]*|nu|powershell")
_SHELL_CODE = re.compile(r"-[A-Za-z]*c[A-Za-z]*|--?[Cc]ommand(=.*)?", re.DOTALL)
_SHELL_OPTION_WITH_VALUE = re.compile(r"[-+][A-Za-z]*[oO]|--rcfile|--init-file")
# These join their arguments into a line for a shell.
_THROUGH_A_SHELL = frozenset({"ssh", "su", "runuser", "sg", "watch", "parallel", "script"})
_STARTS_ANOTHER = re.compile(
    r"env|timeout|nice|ionice|nohup|setsid|stdbuf|time|taskset|flock|sudo|doas|xargs|find|busybox"
    r"|uv|npx|poetry|pipenv|conda"
)
_SPLITS = {
    "env": re.compile(r"-[a-z]*S.*|--split-string.*", re.DOTALL),
    "flock": _SHELL_CODE,
    "npx": re.compile(r"-c|--call.*", re.DOTALL),
}
_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|php|lua)[\d.]*t?|node(js)?|bun|deno|Rscript")
_INLINE_CODE = re.compile(r"-[A-Za-z]*[ceEpr]|--eval|--print|eval")
_JOINED_CODE = re.compile(r"-[ceEr].*|--(eval|print)=.*", re.DOTALL)
_TAKES_A_SCRIPT = re.compile(r"[gmn]?awk|g?sed")


def code_fault(words: Sequence[Word], fed: bool) -> str | None:
    """The end of a sentence about the command, if it is at fault. `fed`: stdin is a value."""
    first = words[0][0]
    wrapped = _STARTS_ANOTHER.fullmatch(os.path.basename(first))
    for index, word in enumerate(words):
        if len(word) > 1:
            continue
        rest, runs = words[index + 1 :], index == 0 or bool(wrapped)
        names = [os.path.basename(word[0])]
        if index == 0:  # A link may give a shell any name.
            names.append(os.path.basename(os.path.realpath(shutil.which(first) or first)))
        for name in names:
            if _shell_reads_value(name, rest, fed, runs):
                return (
                    f"hands a value to a shell, through {name}. Run the program itself, or put "
                    "the shell code in a script that takes the value as an argument."
                )
            if runs and _splices_value(name, rest):
                return (
                    f"puts a value inside code for {name}, where it could add code of its own. "
                    "Pass it as a separate argument, or on `stdin`."
                )
    return None


def _shell_reads_value(name: str, rest: Sequence[Word], fed: bool, runs: bool) -> bool:
    valued = any(len(word) > 1 for word in rest)
    if not _SHELL.fullmatch(name):
        splits = name in _SPLITS and any(_SPLITS[name].fullmatch(word[0]) for word in rest)
        return runs and ((valued and splits) or (name in _THROUGH_A_SHELL and valued))
    reads_input = False
    for previous, word in zip([[""], *rest], rest, strict=False):
        if _SHELL_CODE.fullmatch(word[0]):
            return valued
        if len(word) > 1:
            return runs
        if not (word[0].startswith(("-", "+")) or _SHELL_OPTION_WITH_VALUE.fullmatch(previous[0])):
            return runs and fed and (reads_input or word[0].startswith(("/dev/", "/proc/")))
        reads_input = reads_input or bool(re.fullmatch(r"-[a-z]*s[a-z]*", word[0]))
    return runs and fed


def _splices_value(name: str, rest: Sequence[Word]) -> bool:
    """A word that is wholly one value is code by its author's choice, so it passes."""
    interpreter, scripted = _INTERPRETER.fullmatch(name), _TAKES_A_SCRIPT.fullmatch(name)
    operands = 0
    for previous, word in zip([[""], *rest], rest, strict=False):
        spliced = len(word) > 3 or (len(word) == 3 and bool(word[0] or word[2]))
        option = word[0].startswith("-")
        if interpreter:
            if spliced and (_INLINE_CODE.fullmatch(previous[0]) or _JOINED_CODE.fullmatch(word[0])):
                return True
            if previous[0] == "-m" or word[0].endswith((".py", ".js", ".pl", ".rb", ".php")):
                return False
        elif scripted:
            coded = previous[0] in ("-e", "--expression") or word[0].startswith(("-e", "--expr"))
            operand = not option and previous[0] not in ("-v", "-F")
            if spliced and (coded or (operand and not operands)):
                return True
            operands += operand
    return False
