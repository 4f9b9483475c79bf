"""The rates that a table of levels shows, and the cost of an estimate that they predict."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.allocation import best_base, optimal_samples
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.options import LEVEL_LIMIT
from mlmc_stream.core.protocols import Model
from mlmc_stream.core.rates import Rate, cautious_rate, fit_decay
from mlmc_stream.core.results import Level

_BIAS_SHARE = 0.5


def column(levels: Sequence[Level], name: str) -> Floats:
    return np.array([getattr(level, name) for level in levels], dtype=float)


def mean_sizes(levels: Sequence[Level]) -> tuple[Floats, Floats]:
    """The size of each level's mean net of its noise, and that noise."""
    noise = column(levels, "variance") / column(levels, "samples")
    return np.sqrt(np.maximum(column(levels, "mean") ** 2 - noise, 0)), np.sqrt(noise)


def variance_errors(levels: Sequence[Level]) -> Floats:
    """The relative standard error of each level's variance."""
    kurtosis = np.fmax(column(levels, "kurtosis"), 3)
    errors: Floats = np.sqrt((kurtosis - 1) / column(levels, "samples"))
    return errors


def mean_rate(levels: Sequence[Level], last: int = 4) -> Rate:
    """α."""
    return fit_decay(*mean_sizes(levels[1:]), last)


def variance_rate(levels: Sequence[Level]) -> Rate:
    """β."""
    variances, errors = column(levels[1:], "variance"), variance_errors(levels[1:])
    # Where the level below rests on a few rare events, this one may just have missed its own.
    for index in range(1, len(errors)):
        errors[index] = max(errors[index], 0.7 * errors[index - 1])
    return fit_decay(variances, variances * errors)


def cost_rate(levels: Sequence[Level]) -> float:
    """γ. Level 0 has no coarse term to pay for, so it counts only if there is little else."""
    costs = column(levels[1:] if len(levels) > 2 else levels, "cost")
    return 0.0 - fit_decay(costs, 0 * costs).value


def is_exact(levels: Sequence[Level]) -> bool:
    return len(levels) > 1 and not any(level.mean or level.variance for level in levels[1:])


class Prediction(NamedTuple):
    """`samples` has N_l for each level of the forecast up to the finest that is needed."""

    samples: Floats
    cost: float
    plain_cost: float
    speedup: float


class Forecast:
    """Consecutive levels as sampled, continued at their rates as far as the model goes."""

    def __init__(self, levels: Sequence[Level], model: Model) -> None:
        last = LEVEL_LIMIT if model.max_level is None else min(model.max_level, LEVEL_LIMIT)
        further = np.arange(1, last - levels[-1].level + 1)
        gamma, beta = cost_rate(levels), variance_rate(levels).value
        gamma = 1.0 if math.isnan(gamma) else max(gamma, 0)
        beta = gamma if math.isnan(beta) else max(beta, 0)

        def continued(name: str, rate: float) -> Floats:
            known = column(levels, name)
            return np.append(known, known[-1] * 2 ** (rate * further))

        self.costs = continued("cost", gamma)
        self._variances = continued("variance", -beta)
        self._plain_variances = continued("fine_variance", 0.0)
        self._biases = _biases(levels, len(self.costs))
        least = 0 if is_exact(levels) else min(model.min_level, last) - levels[0].level
        self._least_top = max(least, 0)

    def top(self, rmse: float) -> int:
        """The index of the finest level that this error needs."""
        return max(int(np.argmax(self._biases <= _BIAS_SHARE * rmse)), self._least_top)

    def at(self, rmse: float, top: int | None = None) -> Prediction:
        top = self.top(rmse) if top is None else top
        costs, plain = self.costs[: top + 1], self._plain_variances[: top + 1]
        variances = self._variances[: top + 1].copy()
        base = best_base(variances, plain, costs, 0)
        variances[:base], variances[base] = 0, plain[base]
        allowed = max(rmse**2 - min(self._biases[top], _BIAS_SHARE * rmse) ** 2, 1e-300)
        # Even a level without noise takes one sample.
        with np.errstate(over="ignore"):
            samples = optimal_samples(variances, costs, allowed)
            samples[base:] = np.maximum(samples[base:], 1)
            cost, plain_cost = samples @ costs, max(plain[top] / allowed, 1) * costs[top]
        cost = min(cost, plain_cost)
        speedup = plain_cost / cost if cost < math.inf else math.nan
        return Prediction(samples, float(cost), float(plain_cost), float(speedup))


def _biases(levels: Sequence[Level], count: int) -> Floats:
    """The bias of stopping at each level. Corrections lost in noise follow the rate."""
    rate = mean_rate(levels)
    # A slow rate from only two levels would put the finest level out of all reach.
    ratio = 2 ** -max(cautious_rate(rate), 0.5 if rate.levels < 3 else 0.0)
    seen, noises = mean_sizes(levels)
    sizes = np.zeros(count + 1)
    for index in range(1, count):
        sizes[index] = ratio * sizes[index - 1]
        if index < len(levels):
            is_clear = seen[index] > 2 * noises[index]
            sizes[index] = seen[index] if is_clear else min(sizes[index], 3 * noises[index])
    biases: Floats = np.cumsum(sizes[::-1])[::-1][1:]
    return biases
