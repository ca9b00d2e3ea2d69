"""Runs in the guest, as root: takes shell commands from a virtual serial port, a JSON line each."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

_PORT = Path("/dev/virtio-ports/commands")


def answer(command: str, seconds: int) -> bytes:
    # Files and not pipes, which a daemon that the command starts would hold open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        bounded = ["timeout", "--kill-after=10", str(seconds), "bash", "-c", command]
        status = subprocess.call(bounded, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        output.seek(0)
        errors.seek(0)
        texts = [file.read().decode(errors="replace") for file in (output, errors)]
    return json.dumps([status, *texts]).encode() + b"\n"


def main() -> None:
    while not _PORT.exists():
        time.sleep(0.1)
    with _PORT.open("r+b", buffering=0) as port, open(port.fileno(), "rb", closefd=False) as lines:
        while True:
            if line := lines.readline():
                reply = answer(*json.loads(line))
                while reply:
                    reply = reply[port.write(reply) :]
            else:  # nobody is connected
                time.sleep(0.1)


if __name__ == "__main__":
    main()
