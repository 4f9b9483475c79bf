"""Final wealth as a product of one factor a period, with its gradient in the weights.

A period's factor, the cost of the trade that ends it included, depends on that period's returns
alone. So the factors are independent, and since CVaR scales with wealth, nested risk is the product
of one-period risks. No tree is needed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlmc_stream import CVaR
from mlmc_stream.core.arrays import Floats


class Factor(NamedTuple):
    """Samples of a factor, with its slopes in the period's weights and in the next period's."""

    value: Floats
    slope: Floats
    next_slope: Floats | None

    def without_slopes(self) -> "Factor":
        """For when only values are wanted. One column is left, so that shapes stay valid."""
        return Factor(self.value, self.slope[:, :1], None)

    def weighted(self, weights: Floats) -> "Factor":
        """Weighted sums over runs of samples. `weights` is (runs, samples in a run)."""

        def summed(samples: Floats) -> Floats:
            sums: Floats = (weights[:, None] @ samples.reshape(*weights.shape, -1))[:, 0]
            return sums

        next_slope = None if self.next_slope is None else summed(self.next_slope)
        return Factor(summed(self.value)[:, 0], summed(self.slope), next_slope)


def period_factor(gains: Floats, now: Floats, after: Floats | None, cost: float) -> Factor:
    """Hold the weights `now` for a period, then trade to the weights `after`."""
    # The weights add up to 1, and saying so keeps a large common term out of the gradient.
    growth = 1 + gains @ now
    if after is None or not cost:
        return Factor(growth, gains, None)
    returns = 1 + gains
    trades = growth[:, None] * after - returns * now
    fees = cost * np.sign(trades)
    slope = gains * (1 - fees @ after)[:, None] + fees * returns
    return Factor(growth - (fees * trades).sum(axis=1), slope, -fees * growth[:, None])


def steadied(factor: Factor, gains: Floats, expected: Floats, now: Floats) -> Factor:
    """A factor with the same mean, whose only noise is that of the trading cost."""
    means, assets = expected - 1, slice(factor.slope.shape[1])
    slope = factor.slope - gains[:, assets] + means[assets]
    return Factor(factor.value - gains @ now + means @ now, slope, factor.next_slope)


def risk_adjusted(factor: Factor, risk: CVaR, run: int) -> Factor:
    """For each run of samples: (1 − weight)·their mean + weight·the mean of the lowest."""
    values, tail = factor.value.reshape(-1, run), run * (1 - risk.level)
    last = min(int(tail), run - 1)
    lowest = np.argpartition(values, last, axis=1)[:, : last + 1]
    weights = np.zeros_like(values)
    np.put_along_axis(weights, lowest, np.minimum(tail - np.arange(last + 1), 1) / tail, axis=1)
    return factor.weighted(risk.weight * weights + (1 - risk.weight) / run)


def compound(factors: Sequence[Factor], start: float, start_slope: Floats) -> tuple[Floats, Floats]:
    """start·Π factors, and its gradient as (samples, periods, assets)."""
    if len(factors) == 1 and not start_slope.any():
        return start * factors[0].value, start * factors[0].slope[:, None]
    values = np.array([factor.value for factor in factors])
    before, after = np.ones((2, *values.shape))
    np.cumprod(values[:-1], axis=0, out=before[1:])
    np.cumprod(values[:0:-1], axis=0, out=after[-2::-1])
    others = (start * before * after)[..., None]
    gradient = np.empty((values.shape[1], len(factors), start_slope.size))
    for t, factor in enumerate(factors):
        np.multiply(others[t], factor.slope, out=gradient[:, t])
        if t and (slope := factors[t - 1].next_slope) is not None:
            gradient[:, t] += others[t - 1] * slope
    product = before[-1] * values[-1]
    if start_slope.any():
        gradient[:, 0] += product[:, None] * start_slope
    return start * product, gradient
