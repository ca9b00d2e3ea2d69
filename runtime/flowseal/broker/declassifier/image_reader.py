"""Has private images read in a sandbox, which starts with the first and ends when idle.

The broker never decodes an image. One that is not read, for whatever reason, stays unreadable.
"""

import asyncio
import hashlib
import json
import logging
import os
import socket
from contextlib import AsyncExitStack

from flowseal.flow import Content
from flowseal.flow.images import with_images_read
from flowseal.messages.errors import FlowsealError
from flowseal.policy.limits import MIB, Limits
from flowseal.sandbox.launcher import Launcher
from flowseal.sandbox.own_code import command_for, import_roots
from flowseal.sandbox.spec import Spec

log = logging.getLogger(__name__)

MOST_IMAGES = 8  # of one result
LARGEST_IMAGE = 16 * MIB  # as base64
SECONDS = 60.0  # for one image
IDLE_SECONDS = 60.0

_LONGEST_ANSWER = MIB
_CHARACTERS_KEPT, _IMAGES_KEPT = 4 * MIB, 4096
_PACKAGES = ("flowseal", "rapidocr", "PIL", "cv2", "numpy", "onnxruntime")

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def _spec() -> Spec:
    homes = import_roots(_PACKAGES)
    return Spec(
        name="the image reader",
        command=command_for("flowseal.declassify.ocr", homes, site=True),
        env={"OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1", "MALLOC_ARENA_MAX": "2"},
        program=homes,
        limits=Limits(memory=2048 * MIB, processes=32, scratch=MIB),
    )


class ImageReader:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._process = AsyncExitStack()
        self._streams: _Streams | None = None
        self._turn = asyncio.Lock()
        self._idle: asyncio.Task[None] | None = None
        self._known: dict[bytes, str] = {}  # the text of recent images by hash, oldest first

    async def read(self, contents: list[Content]) -> list[Content]:
        """The contents, with the records of each private image that could be read in its place."""
        private = (one.image for one in contents if one.image and not one.label.public)
        texts = {}
        for number, image in enumerate(dict.fromkeys(private)):
            if number == MOST_IMAGES:
                log.warning("only the first %d images of a result were read", MOST_IMAGES)
                break
            try:
                texts[image] = await self._text_of(image)
            except (FlowsealError, OSError, ValueError, RecursionError) as error:
                why = f"it took over {SECONDS:.0f} s" if isinstance(error, TimeoutError) else error
                log.warning("an image stays unreadable: %s", why)
        return with_images_read(contents, texts) if texts else contents

    async def forget(self) -> None:
        """For an erasure: no text of an image may be kept, here or in the sandbox."""
        async with self._turn:
            self._known.clear()
            await self._end()

    async def close(self) -> None:
        if self._idle:
            self._idle.cancel()
        await self._end()

    async def _text_of(self, image: str) -> str:
        if len(image) > LARGEST_IMAGE:
            raise ValueError(f"it is larger than {LARGEST_IMAGE // MIB} MiB")
        known, name = self._known, hashlib.sha256(image.encode()).digest()
        if name in known:
            return known[name]
        async with self._turn:
            text = known[name] = known[name] if name in known else await self._ask(image)
            while len(known) > _IMAGES_KEPT or sum(map(len, known.values())) > _CHARACTERS_KEPT:
                del known[next(iter(known))]
        return text

    async def _ask(self, image: str) -> str:
        if self._idle:
            self._idle.cancel()
        try:
            async with asyncio.timeout(SECONDS):
                answers, requests = self._streams = self._streams or await self._launch()
                requests.write(f"{json.dumps(image)}\n".encode())
                if not (line := await answers.readline()):
                    raise ValueError("the image reader ended")
                answer = json.loads(line)
        except BaseException:
            await self._end()  # or a late answer would be taken for the next image's
            raise
        self._idle = asyncio.create_task(self._end_when_idle())
        match answer:
            case {"text": str(text)}:
                return text.encode(errors="replace").decode()
            case {"failed": str(why)}:
                raise ValueError(ascii(why[:100]))
        raise ValueError("the image reader gave a malformed answer")

    async def _launch(self) -> _Streams:
        ours, theirs = socket.socketpair()
        with theirs:
            answers, requests = await asyncio.open_unix_connection(sock=ours, limit=_LONGEST_ANSWER)
            self._process.callback(requests.transport.abort)
            sandbox = await self._launcher.launch(_spec(), streams=[theirs.fileno()] * 3)
        self._process.push_async_callback(sandbox.kill)
        for unused in (sandbox.stdin, sandbox.stdout, sandbox.stderr):
            os.close(unused)
        return answers, requests

    async def _end_when_idle(self) -> None:
        await asyncio.sleep(IDLE_SECONDS)
        async with self._turn:
            await self._end()

    async def _end(self) -> None:
        self._streams = None
        await self._process.pop_all().aclose()
