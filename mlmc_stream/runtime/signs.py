"""What the levels of a run say about its model, without drawing a sample of their own."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.allocation import optimal_samples
from mlmc_stream.core.forecast import column, cost_rate, mean_rate, variance_rate
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Level
from mlmc_stream.core.risk import CVaR
from mlmc_stream.methods.diagnosis import findings


class Signs(NamedTuple):
    """A figure that is not known is NaN, and a finding that could not be looked for is absent."""

    alpha: float
    beta: float
    gamma: float
    speedup: float
    findings: dict[str, bool]

    def or_else(self, older: "Signs") -> "Signs":
        """These, with what they lack taken from an older reading."""
        pairs = zip(self[:-1], older[:-1], strict=True)
        alpha, beta, gamma, speedup = (old if math.isnan(new) else new for new, old in pairs)
        return Signs(alpha, beta, gamma, speedup, older.findings | self.findings)


def read_signs(levels: Sequence[Level], problem: Problem | None = None) -> Signs | None:
    """None while no level has enough samples. Most findings depend on the problem too."""
    if not (levels := _usable(levels)):
        return None
    with np.errstate(all="ignore"):
        rates = mean_rate(levels).value, variance_rate(levels).value, cost_rate(levels)
        return Signs(*rates, _speedup(levels), _findings(levels, problem))


def _usable(levels: Sequence[Level]) -> list[Level]:
    """The finest stretch of consecutive levels with enough samples each."""
    stretch: list[Level] = []
    for level in levels:
        if level.samples >= findings.FEWEST_SAMPLES:
            is_next = stretch and stretch[-1].level + 1 == level.level
            stretch = [*stretch, level] if is_next else [level]
    return stretch


def _speedup(levels: Sequence[Level]) -> float:
    """The cost of plain Monte Carlo on the finest level over that of the sum, at equal variance."""
    base = next((index for index, level in enumerate(levels) if level.is_base), None)
    if base is None:
        return math.nan
    variances, costs = column(levels[base:], "variance"), column(levels[base:], "cost")
    variances[0] = levels[base].fine_variance
    cost = optimal_samples(variances, costs, 1.0) @ costs
    return float(levels[-1].fine_variance * costs[-1] / cost)


def _findings(levels: list[Level], problem: Problem | None) -> dict[str, bool]:
    found = {}
    if len(levels) > 1:
        found["uncoupled"] = findings.uncoupled(levels)
    if problem and max(level.samples for level in levels) >= findings.FEWEST_FOR_TAILS:
        # Under CVaR even a normal loss has a kurtosis of several times 1 / (1 − level).
        share = 1 - problem.outer_risk.level if isinstance(problem.outer_risk, CVaR) else 1.0
        in_tail = [replace(level, kurtosis=share * level.kurtosis) for level in levels]
        found["heavy_tails"] = findings.heavy_tails(in_tail)
    is_deep = len(levels) >= findings.FEWEST_LEVELS_FOR_RATES
    if problem and findings.has_rates(problem.model) and is_deep:
        is_timed = problem.model.cost(0) is None
        found["slow_variance_decay"] = findings.slow_variance_decay(levels, (), is_timed)
        found["bias_not_decaying"] = findings.bias_not_decaying(levels)
    return {code: finding is not None for code, finding in found.items()}
