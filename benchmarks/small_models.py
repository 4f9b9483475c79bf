"""Small problems, as a user would write them beside a problem file."""

import numpy as np

import mlmc_stream as ms


def call():
    model = ms.SDE(
        initial=lambda x: 100.0,
        drift=lambda t, s, x: 0.05 * s,
        diffusion=lambda t, s, x: 0.2 * s,
        loss=lambda s, x: np.exp(-0.05) * np.maximum(s - 100, 0),
    )
    return ms.Problem(model)


def newsvendor():
    def sample(x, level, n, rng):
        demand = rng.lognormal(0.0, 0.3, n)
        slope = 1 - 2.0 * (demand > x[0])
        return ms.Pair(x[0] - 2 * np.minimum(x[0], demand), fine_gradient=slope[:, None])

    return ms.Problem(ms.Simulator(sample, max_level=0), [0.5], [(0, 5)], convex=True)
