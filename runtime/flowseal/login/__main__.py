"""Renews one login for the broker, which sends its order pickled on standard input."""

import asyncio
import os
import pickle
import sys

from flowseal.login.steps import Ended, Steps
from flowseal.messages.errors import FlowsealError

if __name__ == "__main__":
    *server, stale = pickle.load(sys.stdin.buffer)
    try:
        asyncio.run(Steps(*server).renew(stale))
    except (FlowsealError, OSError) as error:
        print(error, flush=True)
        os._exit(os.EX_NOPERM if isinstance(error, Ended) else 1)
    os._exit(0)  # calls are waiting, and there is nothing to put away
