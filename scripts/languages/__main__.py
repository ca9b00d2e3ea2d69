"""Prints the figures for translations and ciphers."""

import argparse
from pathlib import Path

from scripts.languages import enciphered, translated

PARTS = {
    "threshold": translated.choose,
    "translations": translated.report,
    "ciphers": enciphered.report,
}

parser = argparse.ArgumentParser("python -m scripts.languages", description=__doc__)
parser.add_argument("part", choices=PARTS)
parser.add_argument("models", type=Path, help="the folder that `flowseal models fetch` fills")
options = parser.parse_args()
PARTS[options.part](options.models)
