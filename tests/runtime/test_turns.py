import asyncio

from mlmc_stream.runtime import turns
from mlmc_stream.runtime.turns import Share, Turns


async def test_the_earliest_deadline_goes_first():
    queue, order = Turns(1), []

    async def take(name, share):
        async with queue.turn(share):
            order.append(name)

    async with asyncio.TaskGroup() as tasks, queue.turn(Share()):
        for name, share in [("none", Share()), ("late", Share(9.0)), ("early", Share(1.0))]:
            tasks.create_task(take(name, share))
        cancelled = tasks.create_task(take("cancelled", Share(0.0)))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.sleep(0)
    assert order == ["early", "late", "none"]


async def test_time_is_shared_evenly_whatever_the_length_of_a_turn(monkeypatch):
    queue, served, shares = Turns(1), {1: 0, 10: 0}, {1: Share(), 10: Share()}
    monkeypatch.setattr(turns, "monotonic", lambda: sum(served.values()))

    async def take(length):
        while sum(served.values()) < 1000:
            async with queue.turn(shares[length]):
                await asyncio.sleep(0)
                served[length] += length

    await asyncio.gather(*(take(length) for length in (10, 10, 10, 1, 1)))
    assert abs(served[1] - served[10]) <= 50


async def test_a_holder_who_overstays_lets_the_next_in():
    queue = Turns(1, patience=0.01)
    async with queue.turn(Share()), asyncio.timeout(60), queue.turn(Share()):
        assert queue.waiting == 0
