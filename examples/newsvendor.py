"""How much to order when demand follows a stochastic differential equation."""

import numpy as np

import mlmc_stream as ms

demand = ms.SDE(
    initial=lambda x: 100.0,
    drift=lambda t, s, x: 0.1 * s,
    diffusion=lambda t, s, x, volatility: volatility * s,
    loss=lambda s, x: x[0] - 3 * np.minimum(x[0], s),
)
problem = ms.Problem(demand, x0=[50], bounds=[(0, 300)], data={"volatility": 0.3})
plan = ms.minimize(problem, tol=1e-3)
print(plan)
