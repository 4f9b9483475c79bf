"""Model cost of untuned Newton beside MLMC-Adam at its best learning rate, and of re-planning.

Both methods get the same `work` and report an average. Adam's rate and schedule are chosen against
the true optimum, free of charge. The gap falls as 1/work, so its ratio is also that of the costs.
"""

import argparse
import asyncio

import numpy as np

import mlmc_stream as ms
from benchmarks.output import progress, table
from tests import known

CASES = {
    "Linear-quadratic": (known.LinearQuadratic(), (0.03, 0.1, 0.3, 1.0, 3.0)),
    "Newsvendor": (known.Newsvendor(), (0.003, 0.01, 0.03, 0.1, 0.3)),
    "Nested exponential": (known.NestedExponential(), (0.003, 0.01, 0.03, 0.1, 0.3)),
}


def median_gap(case, seeds, **options):
    plans = (ms.minimize(case.problem, seed=seed, workers=0, **options) for seed in seeds)
    return np.median([case.value(plan.x) - case.best() for plan in plans])


def race(seeds, work):
    rows = []
    for name, (case, rates) in CASES.items():
        progress(name)
        schedules = [*rates[:3], *(lambda step, rate=rate: rate / step**0.5 for rate in rates[2:])]
        tuning = [
            median_gap(case, seeds[:3], work=work, method="adam", learning_rate=schedule)
            for schedule in schedules
        ]
        best = schedules[int(np.argmin(tuning))]
        adam = median_gap(case, seeds, work=work, method="adam", learning_rate=best)
        newton = median_gap(case, seeds, work=work)
        rows.append([name, f"{newton:.2g}", f"{adam:.2g}", f"{adam / newton:.1f}×"])
    table(["Problem", "Newton's median gap", "Adam's", "Adam ÷ Newton"], rows)


async def replan(case, tol, seed):
    async with ms.stream(case.problem, tol, seed=seed, workers=0) as run:
        while (await anext(run)).status == "running":
            pass
        await run.update(stretch=1.05)
        while (plan := await anext(run)).status == "running":
            pass
        cold = ms.minimize(run.problem, tol, seed=seed, workers=0)
    holds = plan.success and case.value(plan.x, 1.05) - case.best(1.05) <= plan.gap
    return plan.work, cold.work, holds


def replanning(seeds):
    rows = []
    for tol in (3e-3, 1e-3, 3e-4):
        runs = [asyncio.run(replan(known.LinearQuadratic(), tol, seed)) for seed in seeds]
        warm, cold, holds = np.array(runs).T
        ratio = np.median(warm) / np.median(cold)
        rows.append([f"{tol:g}", f"{ratio:.2f}", f"{holds.sum():.0f} of {len(seeds)}"])
    table(["tol", "Re-plan ÷ cold solve, median work", "Gap holds"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--work", type=float, default=1e5)
    arguments = parser.parse_args()
    replanning(range(arguments.seeds))
    race(range(arguments.seeds), arguments.work)
