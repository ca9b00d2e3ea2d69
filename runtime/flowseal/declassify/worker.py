"""The process that holds the index. It reads requests on stdin and answers on stdout.

Each judgement has a thread, so a slow one delays no other. One more thread indexes records ahead
of need; a judgement indexes for itself whichever of its records that thread has not reached.
"""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from flowseal.declassify.shared import messages
from flowseal.declassify.shared.interface import Outcome, Referral, Verdict
from flowseal.declassify.stages import LocalStages
from flowseal.flow import Content, RecordId


class Worker:
    def __init__(self, stages: LocalStages, answers: BinaryIO) -> None:
        self._stages = stages
        self._answers = answers
        self._writing = threading.Lock()
        self._waiting: dict[RecordId, tuple[Content, threading.Lock]] = {}
        self._backlog: queue.SimpleQueue[RecordId] = queue.SimpleQueue()

    def serve(self, requests: BinaryIO) -> None:
        threading.Thread(target=self._work_ahead, daemon=True).start()
        self._write(messages.READY)
        while request := messages.read_request(requests):
            if isinstance(request, messages.Judge):
                threading.Thread(target=self._answer, args=(request,), daemon=True).start()
                continue
            for record, content in request.records:
                self._waiting[record] = (content, threading.Lock())
                self._backlog.put(record)

    def _work_ahead(self) -> None:
        while True:
            # The record stays waiting, so the judgement that needs it meets the error again.
            with contextlib.suppress(Exception):
                self._index([self._backlog.get()])

    def _index(self, records: Iterable[RecordId]) -> None:
        for record in records:
            if entry := self._waiting.get(record):
                content, indexing = entry
                with indexing:
                    if record in self._waiting:
                        self._stages.add(record, content)
                        del self._waiting[record]
                        self._write(b"%s%d\n" % (messages.INDEXED, record))

    def _answer(self, request: messages.Judge) -> None:
        try:
            self._index(sorted(request.records.intersection(self._waiting.copy())))
            if request.refer:
                answer = self._stages.refer(request.records, request.observation)
            else:
                answer = Referral(self._stages.judge(request.records, request.observation))
        except Exception as error:
            # Only the type: an exception's message may quote the text.
            reason = f"the declassifier failed with {type(error).__name__}"
            answer = Referral(Verdict(Outcome.FAILED, stage="worker", reason=reason))
        self._write(messages.encode_answer(request.ticket, answer))

    def _write(self, line: bytes) -> None:
        with self._writing:
            self._answers.write(line)
            self._answers.flush()


def main() -> None:
    # numpy gives up the interpreter lock often. At the default of 5 ms a turn, a small check
    # would spend most of its time getting the lock back from a large one.
    sys.setswitchinterval(0.0002)
    stages = LocalStages(Path(os.environ["FLOWSEAL_MODELS"]))
    Worker(stages, sys.stdout.buffer).serve(sys.stdin.buffer)
    os._exit(0)
