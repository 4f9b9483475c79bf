"""A policy gradient by likelihood ratio, with the horizon as the level.

Each period the policy acts with the chance x. Acting costs 0.5, and acting or resting twice in a
row costs 1. Costs are discounted over an endless horizon, of which level l sees 4·2^l periods.
"""

import numpy as np

import mlmc_stream as ms


def sample(x, level, n, rng, discount):
    periods = 4 * 2**level
    acts = rng.random((periods + 1, n)) < x[0]
    costs = discount ** np.arange(periods)[:, None] * (0.5 * acts[1:] + (acts[1:] == acts[:-1]))
    # A cost is weighted by the slope of the log likelihood of all actions up to it.
    scores = np.cumsum((acts - x[0]) / (x[0] * (1 - x[0])), axis=0)[1:]
    values, slopes = np.cumsum(costs, axis=0), np.cumsum(costs * scores, axis=0)[..., None]
    if level == 0:
        return ms.Pair(values[-1], fine_gradient=slopes[-1])
    half = periods // 2 - 1
    return ms.Pair(values[-1], values[half], slopes[-1], slopes[half])


model = ms.Simulator(sample, cost=lambda level: 2**level)
problem = ms.Problem(model, x0=[0.8], bounds=[(0.05, 0.95)], data={"discount": 0.7})
plan = ms.minimize(problem, tol=3e-3, seed=1)
print(plan)  # The optimum is 3/8.
