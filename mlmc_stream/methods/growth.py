"""How an estimate's sample counts start and grow."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.allocation import optimal_samples
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Tail
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.options import LEVEL_LIMIT
from mlmc_stream.core.telescope import Telescope
from mlmc_stream.methods.doubling import MOST_GROWTH, Prospect, doubled, prospects
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.reading import Reading

WARM_UP = 256
LEAST_SAMPLES = 16
CONSTANT_DRAWS = 100_000
_TAIL_SAMPLES = 10
_MOST_NEW_LEVELS = 3
# The bias is extrapolated with caution, which overstates it by about this many levels.
_CAUTION = 0.7
# The variance of a few scrambles is itself noisy, so they aim at this share of the room for it.
_AIM = 0.8
# A round whose plan rests on little may still add this many times the spare work.
SPARE_ROUNDS = 8
# Shares of the error that the bias, and the CVaR threshold's error, may take.
_BIAS_SHARE = 0.5
THRESHOLD_SHARE = 0.25


def warm_up_counts(ledger: Ledger, top: int, tail: Tail | None) -> Floats:
    """About the same work on each level."""
    first = max(WARM_UP, _TAIL_SAMPLES / (1 - tail.level) if tail else 0)
    prices = np.array([ledger.price(level) for level in range(top + 1)])
    counts: Floats = np.maximum(first * prices[0] / prices, LEAST_SAMPLES)
    return counts


class Pace(NamedTuple):
    """What the next round aims at, and by what factor it may raise the work so far."""

    rmse: float
    growth: float
    spare_work: float
    """So little work that a round costs more than it does."""


def next_counts(
    ladder: Ladder, reading: Reading, costs: Floats, pace: Pace, is_sobol: Sequence[bool]
) -> Floats:
    """The counts to reach in the next round, with more levels if the bias calls for it."""
    target, have = reading.target, ladder.counts(ladder.top + 1)
    wanted: Floats = np.maximum(have, LEAST_SAMPLES)
    if target.is_constant or math.isinf(target.noise):
        wanted = np.minimum(wanted * pace.growth, np.maximum(wanted, CONSTANT_DRAWS))
        # Levels that differ by constants have a bias all the same.
        needs_level = target.bias > _BIAS_SHARE * pace.rmse and ladder.can_grow
        return np.append(wanted, LEAST_SAMPLES) if needs_level else wanted
    if ladder.scrambles:
        wanted = _scrambled_counts(ladder, reading, costs, pace, is_sobol)
    else:
        wanted = _random_counts(ladder, reading, costs, pace)
    if reading.located:
        # A few samples would hold none of a CVaR's tail, and so say nothing of a new level.
        for level in range(len(have), len(wanted)):
            wanted[level] = max(wanted[level], wanted[level - 1] * _thinning(costs))
    return wanted if len(wanted) > len(have) or (wanted > have).any() else 1.25 * have


def _random_counts(ladder: Ladder, reading: Reading, costs: Floats, pace: Pace) -> Floats:
    """N_l ∝ √(V_l/C_l), with one level more at a time."""
    target, have = reading.target, np.maximum(ladder.counts(ladder.top + 1), LEAST_SAMPLES)
    variances = target.stakes[0]
    # The variance that `growth` times the work so far would buy.
    spent = have[ladder.base :] @ costs[ladder.base :]
    variance = np.sqrt(variances * costs).sum() ** 2 / (pace.growth * spent)
    is_short = _levels_short(ladder, target, pace.rmse, variance) > 0
    # Aiming a little low spares a tail of tiny rounds.
    goal = 0.97 * _room(ladder, reading, pace.rmse, 0)
    if not is_short and target.bias > _BIAS_SHARE * pace.rmse:
        goal = min(goal, _AIM * float((variances / have).sum()))
    variance = max(variance, goal)
    wanted: Floats = optimal_samples(variances, costs, variance).clip(have, MOST_GROWTH * have)
    if not is_short:
        return wanted
    # A level that is much noisier than those below would pass its noise for more bias.
    first = wanted[-1] * math.sqrt(_variance_ratio(target) * _thinning(costs)) / 4
    return np.append(wanted, max(first, LEAST_SAMPLES))


def _scrambled_counts(
    ladder: Ladder, reading: Reading, costs: Floats, pace: Pace, is_sobol: Sequence[bool]
) -> Floats:
    """New levels are sized at once, from the trend of those below."""
    target, have = reading.target, ladder.counts(ladder.top + 1)
    variances, plain = target.stakes.tolist()
    levels = prospects(have.tolist(), variances, plain, costs.tolist(), is_sobol)
    spent = float(have[ladder.base :] @ costs[ladder.base :])
    most_work = max((pace.growth - 1) * spent, SPARE_ROUNDS * pace.spare_work)
    _, variance = doubled(levels, pace.rmse**2, most_work)
    count = math.ceil(_levels_short(ladder, target, pace.rmse, variance))
    if not (_thinning(costs) > 0.25 and target.rate.value > 0.7):
        count = min(count, 1)
    top, ratio, dearer = levels[-1], _variance_ratio(target), 0.8 / _thinning(costs)
    last = target.last_variances[-1] if ladder.top else plain[0]
    for above in range(1, count + 1):
        cost = top.cost * dearer**above
        if above > _MOST_NEW_LEVELS and LEAST_SAMPLES * cost > pace.spare_work:
            break
        first = last * ratio**above / LEAST_SAMPLES
        levels.append(Prospect(LEAST_SAMPLES, first, top.power, cost))
    added = len(levels) - len(have)
    goal = _AIM * _room(ladder, reading, pace.rmse, added)
    if not added:
        goal = min(goal, _AIM * sum(level.variance for level in levels))
    return np.array(doubled(levels, goal, most_work, pace.spare_work / 2)[0])


def _levels_short(ladder: Ladder, target: Telescope, rmse: float, variance: float) -> float:
    """The levels that would bring the bias down to its share, if the noise comes to `variance`.

    Corrections that may be noise call for none, as a new level would only add to it.
    """
    allowed = _BIAS_SHARE * max(rmse, math.sqrt(variance))
    if not ladder.can_grow or target.clear_bias <= allowed:
        return 0
    halvings = math.log2(target.clear_bias / (allowed + 1e-300))
    return min(max(halvings / _hoped_rate(target) - _CAUTION, 1), ladder.levels_left)


def _room(ladder: Ladder, reading: Reading, rmse: float, added_levels: int) -> float:
    """The variance that the tolerance leaves, beside the systematic errors."""
    target = reading.target
    systematic = target.bias
    if ladder.can_grow:
        systematic *= 2 ** (-added_levels * _hoped_rate(target))
        systematic = min(systematic, _BIAS_SHARE * rmse)
    systematic += min(reading.threshold_error, THRESHOLD_SHARE * rmse)
    return max(rmse**2 - systematic**2, 0.0)


def _hoped_rate(target: Telescope) -> float:
    """Too high a rate adds too few levels, which a later round mends."""
    return target.rate.value if target.rate.value > 1 else 1.0


def _variance_ratio(target: Telescope) -> float:
    """Of the next level to the last one."""
    last = target.last_variances
    return min(max(last[1] / last[0], 0.25), 2.0) if len(last) == 2 and last[0] else 0.5


def _thinning(costs: Floats) -> float:
    """A factor on the count that gives the next level less work than the last one."""
    return 0.8 / max(float(costs[-1] / costs[-2:][0]), 2.0)


def has_lasting_bias(ladder: Ladder, target: Telescope) -> bool:
    """Whether more levels cannot be had, or clearly do not shrink the corrections."""
    rate = target.rate
    is_flat = rate.levels >= 4 and rate.value + 2 * rate.error < 0.15
    is_flat &= bool(target.is_clear[-3:].all())
    is_last = ladder.top >= min(ladder.last_level, LEVEL_LIMIT)
    return is_last or (is_flat and ladder.top >= 8 and math.isinf(ladder.last_level))
