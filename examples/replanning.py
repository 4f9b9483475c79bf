"""A NumPy model under CVaR, planned again when its data change."""

import asyncio

import numpy as np
from scipy.optimize import LinearConstraint

import mlmc_stream as ms


def sample(x, level, n, rng, volatility):
    returns = 0.05 + volatility * rng.standard_normal((n, 2))
    return ms.Pair(-returns @ x, fine_gradient=-returns)


problem = ms.Problem(
    ms.Simulator(sample, cost=lambda level: 1, max_level=0),
    x0=[0.5, 0.5],
    constraints=LinearConstraint([1, 1], 1, 1),
    risk=ms.CVaR(0.95),
    data={"volatility": np.array([0.1, 0.2])},
)


async def main():
    async with ms.stream(problem, tol=1e-4) as run:
        async for plan in run:
            if plan.status == "running":
                continue
            print(f"version {plan.version}: {plan.x.round(2)}. {plan.message}")
            if plan.version == 1:
                break
            await run.update(volatility=[0.2, 0.1])
    return plan


plan = asyncio.run(main())
