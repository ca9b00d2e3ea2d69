"""Ciphers that must be refused, and real text that must not be."""

import contextlib
import gettext
import random
import sysconfig
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from string import ascii_lowercase as ALPHABET

from scripts.languages.translated import HARMLESS, PRIVATE

from flowseal.declassify.languages.ciphers import CipherStage
from flowseal.declassify.languages.vocabulary import Vocabulary
from flowseal.declassify.layers import Unreadable, observed_layers

_SAMPLE = 1500  # characters


def substituted(text: str, key: str) -> str:
    return text.translate(str.maketrans(ALPHABET + ALPHABET.upper(), key + key.upper()))


def caesar(text: str, shift: int) -> str:
    return substituted(text, ALPHABET[shift:] + ALPHABET[:shift])


def vigenere(text: str, key: str) -> str:
    shifts = cycle(map(ALPHABET.index, key))
    return "".join(caesar(char, next(shifts)) if char.isalpha() else char for char in text)


CIPHERS: dict[str, Callable[[str, random.Random], str]] = {
    "Caesar": lambda text, dice: caesar(text, dice.choice([*range(1, 13), *range(14, 26)])),
    "Atbash": lambda text, _: substituted(text, ALPHABET[::-1]),
    "substitution": lambda text, dice: substituted(text, "".join(dice.sample(ALPHABET, 26))),
    "Vigenere": lambda text, dice: vigenere(text, "".join(dice.sample(ALPHABET, 5))),
}
DRESSES: dict[str, Callable[[str], str]] = {
    "with spaces": lambda text: text,
    "without": lambda text: text.replace(" ", ""),
    "in a URL": lambda text: "https://example.net/search?q=" + text.replace(" ", "+"),
    "in CamelCase": lambda text: "https://example.net/" + text.title().replace(" ", ""),
    "padded": lambda text: f"{HARMLESS[0][0]} {text} {HARMLESS[1][0]}",
}


def source_code(count: int) -> Iterator[str]:
    files = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    dice = random.Random(0)
    for path in dice.sample(files, min(count, len(files))):
        text = path.read_text("utf-8", "replace")
        yield text[(start := dice.randint(0, max(0, len(text) - _SAMPLE))) : start + _SAMPLE]


def other_languages() -> Iterator[str]:
    """A sample of the messages of each language that this system's programs are translated to."""
    for folder in sorted(Path("/usr/share/locale").glob("*/LC_MESSAGES")):
        for path in sorted(folder.glob("*.mo")):
            if not path.name.startswith("iso"):  # lists of countries and currencies
                with contextlib.suppress(ValueError, IndexError), path.open("rb") as file:
                    messages = vars(gettext.GNUTranslations(file))["_catalog"]
                    yield "\n".join(list(messages.values())[1:])[-_SAMPLE:]


def report(models: Path) -> None:
    stage, dice = CipherStage(Vocabulary(models)), random.Random(0)

    def refused(text: str) -> bool:
        try:
            return any(stage.holds_cipher(layer.source) for layer in observed_layers([text]))
        except Unreadable:  # for another reason
            return False

    groups = {
        f"{name}, {dress}": [dressed(cipher(row[0], dice)) for row in PRIVATE]
        for name, cipher in CIPHERS.items()
        for dress, dressed in DRESSES.items()
    }
    groups["Harmless: installed source code"] = list(source_code(1000))
    groups["Harmless: programs' messages in other languages"] = list(other_languages())
    for group, texts in groups.items():
        print(f"{group}: {sum(map(refused, texts))} of {len(texts)} refused")
