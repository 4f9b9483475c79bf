"""An elliptic PDE with a random coefficient, with the mesh as the level.

A rod is heated at the rate x: −(a u′)′ = x on (0, 1), with u(0) = 0 and u′(1) = 0. The conductivity
is a(p) = exp(z·p) for a normal z. The loss is (u(1) − 1)².
"""

import numpy as np
from scipy.linalg import solveh_banded

import mlmc_stream as ms


def end_temperature(z, cells):
    """u(1) for x = 1, by linear finite elements. All samples form one tridiagonal system."""
    stiffness = cells * np.exp(np.outer(z, (np.arange(cells) + 0.5) / cells))
    onward = np.pad(stiffness[:, 1:], ((0, 0), (0, 1)))
    bands = np.stack([(stiffness + onward).ravel(), -onward.ravel()])
    heat = np.tile(np.append(np.ones(cells - 1), 0.5) / cells, len(z))
    return solveh_banded(bands, heat, lower=True)[cells - 1 :: cells]


def sample(x, level, n, rng, spread):
    z = spread * rng.standard_normal(n)

    def solve(cells):
        u = end_temperature(z, cells)
        return (x[0] * u - 1) ** 2, (2 * (x[0] * u - 1) * u)[:, None]

    fine, fine_gradient = solve(2 ** (level + 1))
    coarse, coarse_gradient = solve(2**level) if level else (None, None)
    return ms.Pair(fine, coarse, fine_gradient, coarse_gradient)


model = ms.Simulator(sample, cost=lambda level: 2**level)
plan = ms.minimize(ms.Problem(model, x0=[1.0], data={"spread": 0.8}), tol=1e-4, seed=1)
print(plan)
