"""The declassifier's models, which `scripts/setup --tests` puts in the checkout's cache."""

import functools
from pathlib import Path

from flowseal.model_files.fetch import fetch

MODELS = Path(__file__).resolve().parents[2] / ".cache/models"
# Settings under which Hugging Face's client finds nothing, in its cache or beyond.
NO_HUB = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "/nonexistent/hub"}


@functools.cache
def models():
    fetch(MODELS, lambda *_: None)
    return MODELS
