"""SQLite as a database across a network behaves: other tasks run during every statement."""

import asyncio
import random

from flowseal.state.sqlite.engine import Sqlite


class Suspending(Sqlite):
    def __init__(self, path, seed=0, **options):
        super().__init__(path, **options)
        self._random = random.Random(seed)

    async def _pause(self):
        for _ in range(self._random.randint(1, 3)):
            await asyncio.sleep(0)

    async def _run(self, sql, values=()):
        await self._pause()
        return await super()._run(sql, values)

    async def _run_each(self, sql, rows):
        rows = list(rows)
        await self._pause()
        await super()._run_each(sql, rows)
