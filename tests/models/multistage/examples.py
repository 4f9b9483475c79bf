"""Nested risks whose values are known from closed forms or quadrature, to about 1e-7."""

import numpy as np
from scipy.optimize import LinearConstraint

import mlmc_stream as ms

FIXED_MIX = {"value": -81.7609934, "gradient": [18.7889776, 16.1802007], "threshold": -83.6303966}
MEAN_OF_INNER_CVAR = -92.203319
VOLATILITY = {"value": -71.3960668, "gradient": [5.61571885, 14.9083273], "threshold": -74.7935951}
VOLATILITY_OPTIMUM = {"x": [0.38994882, 0.235431375], "value": -73.8834327}
VOLATILITY_HESSIAN = np.array([[43.5611817, 7.73267915], [7.73267915, 69.8050788]])
LEVELS = (0.95, 0.9, 0.8, 0.75)
BEST_WEIGHTS = np.array(
    [
        [0.614707548, 0.220571811, 0.164720642],
        [0.589521226, 0.231582149, 0.178896625],
        [0.5428058, 0.252283659, 0.204910541],
        [0.516863273, 0.263926955, 0.219209772],
    ]
)
BEST_VALUES = {1: -97.6642754, 2: -96.4320167, 3: -96.4783264, 4: -97.00856}
EQUAL_WEIGHT_VALUES = {1: -96.7300615, 2: -94.868636, 3: -94.5885485, 4: -94.8882313}
TARGET = {"x": [0.276432761, 0.358184284, 0.365382954], "value": -82.3793006, "price": 1.01050796}

_NESTED = (ms.CVaR(0.95), ms.CVaR(0.9))
_MEANS, _DEVIATIONS = np.array([0.03, 0.06, 0.08]), np.array([0.08, 0.15, 0.22])
_ROOT = _DEVIATIONS[:, None] * np.linalg.cholesky([[1, 0.1, 0], [0.1, 1, 0.3], [0, 0.3, 1]])


def fixed_mix(risk=_NESTED, sampling="auto"):
    """A share x[t] in a lognormal asset, and the rest in cash."""
    model = ms.Multistage(
        initial=lambda x: 100.0,
        step=lambda t, s, z, x: s * (x[t] * np.exp(0.1 * z[0]) + (1 - x[t]) * np.exp(0.02)),
        loss=lambda s, x: -s,
        sampling=sampling,
    )
    return ms.Problem(model, [0.6, 0.6], bounds=[(0, 1)] * 2, risk=risk)


def volatility(sampling="auto"):
    """Two assets. A fall of the first in stage 1 raises its volatility in stage 2."""

    def step(t, s, z, x):
        wealth, deviation = s
        first = np.exp(0.08 + deviation * z[0])
        second = np.exp(0.03 + 0.12 * (0.1 * z[0] + np.sqrt(0.99) * z[1]))
        wealth = wealth * (x[t] * first + (1 - x[t]) * second)
        return wealth if t else (wealth, 0.16 * (1 - 0.6 * np.tanh(z[0])))

    model = ms.Multistage(lambda x: (100.0, 0.16), step, lambda s, x: -s, 2, 2, sampling)
    return ms.Problem(model, [0.5, 0.5], bounds=[(0, 1)] * 2, risk=_NESTED)


def _growth(weights, z):
    return weights @ np.exp(_MEANS + _ROOT @ z)


def three_assets(stages):
    """Weights for each stage, under an even mix of mean and CVaR at each."""
    model = ms.Multistage(
        initial=lambda x: 100.0,
        step=lambda t, s, z, x: s * _growth(x[3 * t : 3 * t + 3], z),
        loss=lambda s, x: -s,
        stages=stages,
        noise=3,
    )
    return ms.Problem(
        model,
        np.full(3 * stages, 1 / 3),
        bounds=[(0, 1)] * (3 * stages),
        constraints=LinearConstraint(np.kron(np.eye(stages), np.ones(3)), 1, 1),
        risk=[ms.CVaR(level, 0.5) for level in LEVELS[:stages]],
    )


def with_target():
    """The same weights for four stages: the least CVaR of final wealth whose mean is 134."""
    model = ms.Multistage(
        lambda x: 100.0, lambda t, s, z, x: s * _growth(x, z), lambda s, x: -s, stages=4, noise=3
    )
    return ms.Problem(
        model,
        np.full(3, 1 / 3),
        bounds=[(0, 1)] * 3,
        constraints=[LinearConstraint(np.ones(3), 1, 1), ms.RiskConstraint(ms.Mean(), -134.0)],
        risk=ms.CVaR(0.95),
    )
