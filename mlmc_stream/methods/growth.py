"""How an estimate's sample counts start and grow."""

import math

import numpy as np

from mlmc_stream.core.allocation import optimal_samples
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Tail
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.telescope import Telescope
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.reading import Reading

WARM_UP = 256
LEAST_SAMPLES = 16
CONSTANT_DRAWS = 100_000
_TAIL_SAMPLES = 10
_MOST_NEW_LEVELS = 3
# Shares of the error that the bias, and the CVaR threshold's error, may take.
_BIAS_SHARE = 0.5
THRESHOLD_SHARE = 0.25


def warm_up_counts(ledger: Ledger, top: int, tail: Tail | None) -> Floats:
    """About the same work on each level."""
    first = max(WARM_UP, _TAIL_SAMPLES / (1 - tail.level) if tail else 0)
    prices = np.array([ledger.price(level) for level in range(top + 1)])
    counts: Floats = np.maximum(first * prices[0] / prices, LEAST_SAMPLES)
    return counts


def next_counts(
    ladder: Ladder, reading: Reading, costs: Floats, rmse: float, growth: float
) -> Floats:
    """The counts to reach in the next round, with more levels if the bias calls for it."""
    target, base = reading.target, ladder.base
    have = ladder.counts(ladder.top + 1)
    wanted: Floats = np.maximum(have, LEAST_SAMPLES)
    if target.is_constant or math.isinf(target.noise):
        wanted = np.minimum(wanted * growth, np.maximum(wanted, CONSTANT_DRAWS))
        # Levels that differ by constants have a bias all the same.
        needs_level = target.bias > _BIAS_SHARE * rmse and ladder.can_grow
        return np.append(wanted, LEAST_SAMPLES) if needs_level else wanted
    variances, costs = target.variances, costs[base:]
    # The variance that `growth` times the work so far would buy.
    variance = np.sqrt(variances * costs).sum() ** 2 / (growth * have[base:] @ costs)
    if ladder.scrambles:
        variance /= growth**0.5
    allowed_bias = _BIAS_SHARE * max(rmse, math.sqrt(variance))
    systematic = min(target.bias, _BIAS_SHARE * rmse) if ladder.can_grow else target.bias
    systematic += min(reading.threshold_error, THRESHOLD_SHARE * rmse)
    # Aiming a little low spares a tail of tiny rounds.
    variance = max(variance, 0.97 * (rmse**2 - systematic**2))
    wanted[base:] = np.maximum(wanted[base:], optimal_samples(variances, costs, variance))
    # A level's variance may rest on few samples: see more of it before paying in full.
    wanted = np.minimum(wanted, 16 * np.maximum(have, LEAST_SAMPLES))
    if ladder.can_grow and target.bias > allowed_bias:
        if target.clear_bias <= allowed_bias:
            # It may be noise, which a new level would only add to: see more of the last ones.
            first = max(len(have) - 3, 1)
            return np.append(wanted[:first], np.maximum(wanted, 2 * have)[first:])
        # Sobol points reach a small variance in few rounds, too few to add levels one by one.
        is_gentle = ladder.scrambles and _thinning(costs) > 0.25 and target.rate.value > 0.7
        most = min(_MOST_NEW_LEVELS if is_gentle else 1, ladder.levels_left)
        halvings = math.log2(target.clear_bias / (allowed_bias + 1e-300))
        count = np.clip(halvings / np.fmax(target.rate.value, 1), 1, most)
        # A few samples would hold none of a CVaR's tail, and so say nothing of a new level.
        last = wanted[-1] if reading.located else 0.0
        firsts = last * _thinning(costs) ** np.arange(1, int(count) + 1)
        return np.append(wanted, np.maximum(firsts, LEAST_SAMPLES))
    return wanted if (wanted > have).any() else 1.25 * have


def _thinning(costs: Floats) -> float:
    """A factor on the count that gives the next level less work than the last one."""
    return 0.8 / max(float(costs[-1] / costs[-2:][0]), 2.0)


def has_lasting_bias(ladder: Ladder, target: Telescope) -> bool:
    """Whether more levels cannot be had, or clearly do not shrink the corrections."""
    rate = target.rate
    is_flat = rate.levels >= 4 and rate.value + 2 * rate.error < 0.15
    is_flat &= bool(target.is_clear[-3:].all())
    return not ladder.can_grow or (is_flat and ladder.top >= 8 and math.isinf(ladder.last_level))
