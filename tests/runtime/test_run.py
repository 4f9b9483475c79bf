"""`ms.stream`."""

import asyncio
import itertools
import math
import threading
import time

import numpy as np
import pytest

import mlmc_stream as ms
from mlmc_stream.apps.dispatch.factory import dispatch
from tests.runtime.pools import until
from tests.runtime.toys import last_plan, quadratic, slow

QUICK = {"work": 3e4, "seed": 1, "workers": 0}


@pytest.mark.parametrize("workers", [0, 1])
async def test_an_update_wakes_an_idle_stream(workers):
    async with ms.stream(quadratic(), **QUICK | {"workers": workers}) as run:
        first = await last_plan(run)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(run), 0.1)
        assert await run.update(target=-3.0) == 1
        warm = await anext(run)
        second = await last_plan(run)
    assert (first.version, warm.version, second.version) == (0, 1, 1)
    assert [first.x[0], warm.x[0], second.x[0]] == pytest.approx([2, 2, -3], abs=0.15)
    assert second.fun == pytest.approx(1, abs=0.2)
    assert second.work <= QUICK["work"]


async def test_a_slow_reader_gets_the_newest_plan():
    async with ms.stream(quadratic(), **QUICK) as run:
        await until(lambda: run.plan and run.plan.status != "running")
        assert await anext(run) is run.plan


async def test_a_burst_of_updates_gives_plans_for_the_last_one_only():
    async with ms.stream(quadratic(), **QUICK) as run:
        await anext(run)
        versions = await asyncio.gather(*(run.update(target=i / 10) for i in range(50)))
        assert versions == list(range(1, 51))
        assert (await anext(run)).version == 50
        if run.plan.status == "running":
            await last_plan(run)
    assert run.plan.x == pytest.approx([4.9], abs=0.15)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"traget": 1}, "did you mean"),
        ({"target": "a"}, "number"),
        ({"target": math.nan}, "finite"),
    ],
)
async def test_a_bad_update_changes_nothing(changes, words):
    async with ms.stream(quadratic(), **QUICK) as run:
        with pytest.raises(ms.InputError, match=words):
            await run.update(**changes)
        plan = await last_plan(run)
        assert (run.version, run.problem.data) == (0, {"target": 2.0})
    assert plan.x.tolist() == ms.minimize(quadratic(), **QUICK).x.tolist()


def resizing(target, carry):
    size = int(target)

    def on_update(target):
        return ms.Revision(resizing(target, carry), lambda x: carry(x, int(target)))

    limits = {"x0": np.zeros(size), "bounds": [(-10, target - 0.5)] * size}
    return quadratic(target=target, on_update=on_update, **limits)


async def test_an_update_may_change_the_bounds_and_the_variables():
    async with ms.stream(resizing(2.0, np.resize), **QUICK) as run:
        assert (await last_plan(run)).x == pytest.approx([1.5] * 2, abs=0.05)
        await run.update(target=3.0)
        assert (await anext(run)).x == pytest.approx([1.5] * 3, abs=0.05)
        await run.update(target=1.0)
        assert (await last_plan(run)).x == pytest.approx([0.5], abs=0.05)


async def test_an_update_whose_x_cannot_be_carried_over_is_refused():
    async with ms.stream(resizing(2.0, lambda x, size: x), **QUICK) as run:
        with pytest.raises(ms.InputError, match="carried over must be 3 numbers"):
            await run.update(target=3.0)
        assert (await last_plan(run)).version == 0


async def test_an_outage_takes_a_unit_out_of_the_plan_and_back():
    async with ms.stream(dispatch(hours=4), work=4e3, seed=1, workers=0, deadline=1e-3) as run:
        megawatts = (await last_plan(run)).details["schedule"]["mw"]
        largest = max(megawatts, key=lambda unit: sum(megawatts[unit]))
        await run.update(outages=[largest])
        for plan in (await anext(run), await last_plan(run)):
            assert not any(plan.details["schedule"]["mw"][largest])
        with pytest.raises(ms.InputError, match="Unknown unit"):
            await run.update(outages=["no such unit"])
        await run.update(outages=[])
        assert any((await last_plan(run)).details["schedule"]["mw"][largest])


async def test_a_failed_solve_is_raised_and_tried_again_on_new_data():
    def sample(x, level, n, rng, scale):
        return ms.Pair((x[0] - 1 / scale + rng.standard_normal(n)) ** 2)

    problem = ms.Problem(ms.Simulator(sample, max_level=0), [0.0], [(-5, 5)], data={"scale": 0})
    async with ms.stream(problem, **QUICK) as run:
        with pytest.raises(ms.ModelError, match="ZeroDivisionError"):
            await anext(run)
        await run.update(scale=1)
        assert (await last_plan(run)).x == pytest.approx([1], abs=0.15)


class Unusual(BaseException):
    pass


@pytest.mark.parametrize("error", [KeyError, Unusual])
async def test_the_callers_exception_comes_out_as_itself(error):
    with pytest.raises(error):
        async with ms.stream(quadratic(), workers=0) as run:
            await anext(run)
            raise error


@pytest.mark.parametrize("leaves_by", ["end", "cancel"])
async def test_nothing_outlives_the_block(leaves_by):
    busy, calls = threading.Semaphore(), itertools.count()

    def note(x, n, rng):
        with busy:
            next(calls)
            time.sleep(0.02)

    tasks = asyncio.all_tasks()
    try:
        async with asyncio.timeout(None) as limit, ms.stream(quadratic(note), workers=0) as run:
            await anext(run)
            if leaves_by == "cancel":
                limit.reschedule(0)
                await asyncio.sleep(100)
    except TimeoutError:
        assert leaves_by == "cancel"
    assert busy.acquire(blocking=False)
    busy.release()
    count = next(calls)
    await asyncio.sleep(0.1)
    assert (next(calls), asyncio.all_tasks()) == (count + 1, tasks)
    assert len([plan async for plan in run]) <= 1
    with pytest.raises(ms.Error, match="closed"):
        await run.update(target=1.0)


async def test_a_deadline_is_met_by_the_last_plan_made_feasible_and_refined_afterwards():
    gate = threading.Event()

    def capped(target):
        bounds = [(-10, target)]
        return quadratic(lambda *_: gate.wait(60), target, bounds=bounds, on_update=capped)

    gate.set()
    async with ms.stream(capped(2.0), deadline=0.1, **QUICK) as run:
        await last_plan(run)
        gate.clear()
        await run.update(target=-1.0)
        carried = await anext(run)
        gate.set()
        refined = await last_plan(run)
    assert (carried.status, carried.version, carried.x.tolist()) == ("degraded", 1, [-1.0])
    assert math.isnan(carried.fun)
    assert refined.fun == pytest.approx(1, abs=0.2)


async def test_within_a_deadline_the_answer_is_an_improved_plan():
    async with ms.stream(quadratic(), deadline=50, **QUICK) as run:
        await last_plan(run)
        await run.update(target=-3.0)
        plan = await anext(run)
    assert plan.status != "degraded"
    assert plan.x[0] < 1.5


async def test_updates_faster_than_the_model_are_still_answered():
    async with ms.stream(slow(0.05), deadline=0.1, workers=0) as run:
        while not (run.plan and run.plan.version):
            await run.update(target=1.0)
            await asyncio.sleep(0.01)
            assert run.version < 3000
    assert run.plan.status == "degraded"


async def test_a_completed_update_keeps_the_past_in_the_data():
    def complete_update(changes, x):
        if changes["target"] > 5:
            raise ValueError("that is too far")
        return {"target": changes["target"] + round(x[0])}

    async with ms.stream(quadratic(complete_update=complete_update), **QUICK) as run:
        await last_plan(run)
        with pytest.raises(ms.InputError, match="refused: that is too far"):
            await run.update(target=6.0)
        await run.update(target=1.0)
        assert run.problem.data == {"target": 3.0}
        assert (await last_plan(run)).x == pytest.approx([3], abs=0.15)


@pytest.mark.parametrize("seed", range(3))
async def test_a_steady_plan_moves_only_to_save_enough(seed):
    # The objective is 1 + (x − target)², so a move of 0.05 saves 0.25% and one of 0.5 saves 20%.
    options = QUICK | {"method": "descent", "seed": seed}
    async with ms.stream(quadratic(steady=0.02), **options) as run:
        first = await last_plan(run)
        await run.update(target=2.05)
        kept = await last_plan(run)
        await run.update(target=2.5)
        moved = await last_plan(run)
    assert kept.x.tolist() == first.x.tolist() and kept.work <= QUICK["work"]
    assert kept.fun == pytest.approx(1 + (first.x[0] - 2.05) ** 2, abs=2 * kept.fun_error)
    assert moved.x == pytest.approx([2.5], abs=0.15)


async def test_a_steady_plan_is_not_held_at_its_first_move_by_noise():
    async def gap(seed, steady):
        problem = quadratic(x0=np.zeros(30), bounds=[(-10, 10)] * 30, steady=steady)
        async with ms.stream(problem, **QUICK | {"method": "descent", "seed": seed}) as run:
            await last_plan(run)
            await run.update(target=4.0)
            return (((await last_plan(run)).x - 4) ** 2).sum()

    held, free = [np.mean([await gap(seed, s) for seed in range(6)]) for s in (1e-7, None)]
    assert held < 1.5 * free  # The comparisons take some of the work.
