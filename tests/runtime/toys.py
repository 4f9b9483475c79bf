"""Small problems for the tests of the verbs, and ways to wait on them."""

import asyncio
import time

import numpy as np

import mlmc_stream as ms

PATIENCE = 60


def quadratic(before=None, target=2.0, model=None, **options):
    """E Σ(x − target − Z)² is least at x = target. `before(x, n, rng)` runs in every call."""

    def sample(x, level, n, rng, target):
        if before:
            before(x, n, rng)
        miss = x - target - rng.standard_normal((n, x.size))
        return ms.Pair((miss**2).sum(axis=1), fine_gradient=2 * miss)

    simulator = ms.Simulator(sample, lambda level: 1.0, max_level=0, **(model or {}))
    options = {"x0": [0.0], "bounds": [(-10, 10)]} | options
    return ms.Problem(simulator, data={"target": target}, **options)


def slow(seconds, **options):
    """A quadratic whose samples take this long each."""
    return quadratic(lambda x, n, rng: time.sleep(n * seconds), **options)


async def last_plan(run):
    async with asyncio.timeout(PATIENCE):
        async for plan in run:
            if plan.status not in ("running", "degraded"):
                return plan
    raise AssertionError("The stream ended without a last plan.")


def bits(result):
    figures = [result.x, result.fun] if isinstance(result, ms.Plan) else [result.value, result.rmse]
    levels = [(level.samples, level.mean, level.variance) for level in result.levels]
    return [np.asarray(figure).tobytes() for figure in (*figures, result.work, levels)]
