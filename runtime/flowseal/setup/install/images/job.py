"""What the installer and its two sandboxed steps agree on."""

import re

JOB = "/etc/flowseal-image.json"
# In the folder that is being filled.
BLOBS, DIGEST, REFERRED = "blobs", "digest", "referred"

MAX_LAYERS = 256
MAX_BYTES = 16 << 30


class Refused(Exception):
    """The message is for the user."""


def is_loopback(host: str) -> bool:
    return bool(re.fullmatch(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", host))
