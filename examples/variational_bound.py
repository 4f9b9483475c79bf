"""A variational bound, with inner samples as the level.

An observation is y = x + z + noise, with z and the noise standard normal. Averaging p(y | z) over
2^l draws of z bounds the log likelihood from below, and the bound closes as the level grows.
"""

import numpy as np
from scipy.special import logsumexp, softmax

import mlmc_stream as ms


def bound(residuals):
    """The negative bound and its gradient, from the inner samples on the last axis."""
    logs = -(residuals**2 + np.log(2 * np.pi)) / 2
    loss = np.log(logs.shape[-1]) - logsumexp(logs, axis=-1)
    return loss, -(softmax(logs, axis=-1) * residuals).sum(axis=-1, keepdims=True)


def sample(x, level, n, rng, observations):
    residuals = rng.choice(observations, (n, 1)) - x[0] - rng.standard_normal((n, 2**level))
    fine, fine_gradient = bound(residuals)
    if level == 0:
        return ms.Pair(fine, fine_gradient=fine_gradient)
    # The coarse side is the mean over both halves of the inner samples.
    coarse, coarse_gradient = bound(np.stack(np.split(residuals, 2, axis=1)))
    return ms.Pair(fine, coarse, fine_gradient, coarse_gradient, replicas=2)


model = ms.Simulator(sample, cost=lambda level: 2**level)
problem = ms.Problem(model, x0=[0.0], data={"observations": np.array([0.2, 0.9, 1.3, 2.4])})
plan = ms.minimize(problem, tol=3e-3, seed=1)
print(plan)  # The optimum is the mean observation.
