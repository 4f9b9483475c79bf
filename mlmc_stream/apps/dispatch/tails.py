"""Heavy tails: each path is calm or stormy, by one of a few equally likely scales of its noise."""

import numpy as np
from scipy.special import ndtr, ndtri

from mlmc_stream.apps.dispatch.case import Uncertainty
from mlmc_stream.core.arrays import Floats

REGIMES = 8
_QUANTILES = ndtri((np.arange(REGIMES) + 0.5) / REGIMES)
_HEAVINESS = np.linspace(0, 1, 21)


def regime_scales(heaviness: Floats) -> Floats:
    """The regimes, on a new first axis: a mean square of 1, and a log with about that deviation."""
    scales: Floats = np.exp(np.multiply.outer(_QUANTILES, heaviness))
    scales /= np.sqrt((scales**2).mean(axis=0))
    return scales


def fit_heaviness(scores: Floats) -> float:
    """From E|z| ÷ √E z², which a few outliers move far less than they do the kurtosis."""
    ratio = np.abs(scores).mean() / np.sqrt(np.mean(scores**2) + 1e-300)
    ratios = np.sqrt(2 / np.pi) * regime_scales(_HEAVINESS).mean(axis=0)
    return float(np.interp(-ratio, -ratios, _HEAVINESS))


def clipped_moments(
    centre: Floats, deviations: Floats, capacity: Floats
) -> tuple[Floats, Floats, Floats]:
    """The mean and variance of a value clipped to [0, capacity], and its chance of being inside.

    The regimes are on the first axis of `deviations`.
    """
    deviations = np.maximum(deviations, 1e-9)

    def above(bound: Floats | float) -> tuple[Floats, Floats, Floats]:
        """The chance of passing the bound, and the first two moments of the excess."""
        ahead = centre - bound
        z = ahead / deviations
        chance = ndtr(z)
        excess = ahead * chance + deviations * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
        square = ahead * excess + deviations**2 * chance
        return chance.mean(axis=0), excess.mean(axis=0), square.mean(axis=0)

    (inside, first, second), (outside, over, over_squared) = above(0.0), above(capacity)
    mean = first - over
    return mean, second - over_squared - 2 * capacity * over - mean**2, inside - outside


def before_clipping(
    mean: Floats, deviation: Floats, scales: Floats, capacity: Floats
) -> tuple[Floats, Floats]:
    """The centre and deviation that give about these once the value is clipped to [0, capacity].

    Clipping them as they are would add wind that is not there on calm days, and narrow its spread.
    """
    centre, wider = mean, deviation
    for attempt in range(5):
        got, variance, inside = clipped_moments(centre, scales * wider, capacity)
        step = (mean - got) / np.maximum(inside, 0.01)
        centre = np.clip(centre + step, mean - 3 * wider, mean + 3 * wider)
        if attempt < 2:  # The last attempts are left to the mean, which matters more.
            wider = wider * np.clip(deviation / np.sqrt(np.abs(variance) + 1e-12), 1, 1.15)
    return centre, wider


def deviation_of(noise: Uncertainty) -> Floats:
    """Of each factor at each instant, before clipping."""
    deviation: Floats = noise.spread * warmth(noise.decay, len(noise.mean))
    return deviation


def warmth(decay: Floats, instants: int) -> Floats:
    """The deviation of z, which starts from 0, at each instant."""
    return np.sqrt(1 - decay ** (2 * np.arange(1, instants + 1)[:, None]))


def point_forecast(noise: Uncertainty) -> Floats:
    """The expected MW of each factor at each instant."""
    deviations, room = noise.scales * deviation_of(noise), noise.high - noise.low
    return noise.low + clipped_moments(noise.mean - noise.low, deviations, room)[0]
