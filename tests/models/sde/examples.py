"""Models for the tests. Those with the same dynamics share their compiled steps."""

import numpy as np

import mlmc_stream as ms

RATE = 0.05
DISCOUNT = np.exp(-RATE)
START = [100.0, 0.2]


def black_scholes(loss, **options):
    """Geometric Brownian motion; x is the spot and the volatility."""
    return ms.SDE(
        lambda x: x[0], lambda t, s, x: RATE * s, lambda t, s, x: x[1] * s, loss, **options
    )


def call(s, x):
    return DISCOUNT * np.maximum(s - 100, 0)


def sample(problem, level, n, gradients=1, x=None, **stream):
    """The ramps of jumps are those for x0, wherever x is."""
    frozen = problem.model.freeze(problem.x0, problem.data, {})
    x = problem.x0 if x is None else x
    return problem.model.bind(problem.data, frozen)(x, level, n, ms.Stream(1, **stream), gradients)


def variance_rate(problem, levels=(3, 6), n=20_000):
    """β, from the corrections of two levels."""
    first, last = (
        np.var(np.atleast_2d(pair.fine).mean(axis=0) - pair.coarse)
        for pair in (sample(problem, at, n, 0) for at in levels)
    )
    return np.log2(first / last) / (levels[1] - levels[0])


def assert_telescopes(problem, level=1, n=200_000):
    """The coarse samples of a level are distributed like the fine ones of the level below."""
    below, above = (
        sample(problem, level - 1, n, 0).fine,
        sample(problem, level, n, 0, step=1).coarse,
    )
    for power in (1, 2):
        gap = (below - below.mean()) ** power - (above - below.mean()) ** power
        gap = np.atleast_2d(gap).mean(axis=0)
        assert abs(gap.mean()) <= 4 * gap.std() / np.sqrt(n)


def assert_estimates(problem, rmse, value=None, gradient=None):
    of, expected = ("value", value) if gradient is None else ("gradient", gradient)
    estimate = ms.estimate(problem, rmse, of, seed=1, workers=0)
    assert estimate.success
    assert np.linalg.norm(getattr(estimate, of) - np.array(expected)) <= 4 * rmse
    return estimate
