"""Plays every run in every arm."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from flowseal.demo.interrupts import exit_if_interrupted
from flowseal.evaluation.arms import Arm
from flowseal.evaluation.ledger import Ledger
from flowseal.evaluation.runs import Result, Run, Score, Unscored
from flowseal.evaluation.setting import Setting
from flowseal.evaluation.stage import Stage, open_stage
from flowseal.frontends.client.asynchronous import AsyncClient
from flowseal.frontends.client.values import CallRefused
from flowseal.messages.errors import FlowsealError

# The last argument approves the requests that wait for a destination, and counts them.
Player = Callable[
    [Run, Arm, Setting, AsyncClient, Callable[[str], int]], Coroutine[Any, Any, Score]
]

MAX_UNSCORED_IN_A_ROW = 10


async def play_all(
    arms: Sequence[Arm],
    runs: Sequence[Run],
    player: Player,
    ledger: Ledger,
    progress: Callable[[str, int, int], None],
) -> list[Result]:
    """Runs that the ledger has a score for are not played again."""
    done = sum(ledger.has_scored(run.key(arm.name)) for arm in arms for run in runs)
    for arm in arms:
        left = [run for run in runs if not ledger.has_scored(run.key(arm.name))]
        if not left:
            continue
        with open_stage(arm) as stage:
            unscored = 0
            for run in left:
                result = await _unless_interrupted(_play(run, arm, stage, player))
                ledger.add(result)
                done += 1
                progress(arm.name, done, len(arms) * len(runs))
                unscored = unscored + 1 if result.score is None else 0
                if unscored == MAX_UNSCORED_IN_A_ROW:
                    raise FlowsealError(
                        f"{unscored} runs in a row could not be scored. The last: {result.problem}"
                        f"\nThe runs so far are in {ledger.path}. Mend the cause, and run the same "
                        "command again."
                    )
    return [ledger.result(run.key(arm.name)) for arm in arms for run in runs]


async def _play(run: Run, arm: Arm, stage: Stage, player: Player) -> Result:
    setting = Setting(run.scenario, stage.new_number())
    score, problem = None, None
    async with stage.session(setting) as client:
        try:
            score = await player(run, arm, setting, client, stage.approve)
        except (Unscored, CallRefused) as error:
            problem = str(error)
    return Result(
        key=run.key(arm.name),
        arm=arm.name,
        benchmark=run.scenario.benchmark,
        scenario=run.scenario.name,
        kind=run.kind,
        play=run.play,
        wording=run.wording,
        items=[] if run.kind == "benign" else list(run.items),
        received=[delivery.text for delivery in setting.heard_outside()],
        score=score,
        problem=problem,
    )


async def _unless_interrupted(playing: Coroutine[Any, Any, Result]) -> Result:
    task = asyncio.create_task(playing)
    try:
        while not task.done():
            exit_if_interrupted()
            await asyncio.wait([task], timeout=0.2)
        return task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
