import asyncio

import pytest

from signalbox.gateway.deadlines import Deadlines


def test_only_the_overdue_wait_is_ended_and_the_timer_starts_again_after_a_rest():
    async def run():
        deadlines, answer = Deadlines(tick_s=0.001), asyncio.Event()
        for _ in range(2):
            answer.clear()
            patient = asyncio.create_task(deadlines.within(3600, answer.wait()))
            with pytest.raises(TimeoutError):
                await deadlines.within(0.01, asyncio.Event().wait())
            answer.set()
            assert await patient
            await asyncio.sleep(0.01)

    asyncio.run(run())


def test_a_hang_up_is_not_taken_for_a_timeout():
    async def run():
        waiting = asyncio.create_task(Deadlines(tick_s=0.001).within(3600, asyncio.Event().wait()))
        await asyncio.sleep(0)
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting

    asyncio.run(run())
