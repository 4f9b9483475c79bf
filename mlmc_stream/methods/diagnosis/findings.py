"""The faults that show in the table of levels. Each needs evidence well clear of its noise."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.diagnosis import Finding
from mlmc_stream.core.forecast import (
    Forecast,
    column,
    cost_rate,
    is_exact,
    mean_rate,
    mean_sizes,
    variance_errors,
    variance_rate,
)
from mlmc_stream.core.protocols import Model
from mlmc_stream.core.rates import fit_decay
from mlmc_stream.core.results import Level

Levels = Sequence[Level]

RATE_MARGIN = 0.2
"""Rates that differ by less than this count as equal."""
FEWEST_SAMPLES, FEWEST_FOR_TAILS, FEWEST_LEVELS_FOR_RATES = 16, 400, 4
"""With less than these, a level does not count and a fault is not looked for."""
_HEAVY = 100
_LEAST_GAIN = 1.2
_MOST_OVERHEAD = 0.2


def has_rates(model: Model) -> bool:
    """A few levels may each refine something else, so no rate is expected of them."""
    return model.max_level is None or model.max_level >= 4


def uncoupled(loss: Levels) -> Finding | None:
    fine, variances = column(loss, "fine_variance"), column(loss[1:], "variance")
    independent = fine[1:] + fine[:-1]
    # Beside a term that hardly varies, any correction looks independent.
    is_comparable = np.minimum(fine[1:], fine[:-1]) > 0.2 * independent
    shares = np.divide(variances, independent, np.zeros_like(variances), where=is_comparable)
    errors = variance_errors(loss)
    is_loose = (shares > 0.65) & (shares * np.exp(-3 * np.hypot(errors[1:], errors[:-1])) > 0.3)
    # The coarsest levels of a sound model may be too rough to resemble each other.
    coupled = np.flatnonzero(is_comparable & (shares < 0.4))
    is_loose[: coupled[0] if len(coupled) else 0] = False
    if not is_loose.any():
        return None
    levels = np.flatnonzero(is_loose) + 1
    return Finding(
        "uncoupled",
        f"On level {', '.join(map(str, levels))}, fine − coarse has "
        f"{np.median(shares[is_loose]):.0%} of the variance that independent samples would have.",
        "Draw the noise once, at the fine resolution, and derive the coarse sample's from it: "
        "sum Brownian increments in pairs, reuse the inner samples, or restrict the same field.",
    )


def heavy_tails(loss: Levels) -> Finding | None:
    """Rare corrections no larger than the loss's own spread, as at a jump, are not a fault."""
    kurtosis = np.nan_to_num(column(loss, "kurtosis"))
    # The squared size of the samples that make up most of each variance.
    jumps = kurtosis * column(loss, "variance")
    scores = np.minimum(kurtosis, jumps / (np.median(column(loss, "fine_variance")) + 1e-300))
    # One large sample on one level proves little, so the second worst level has a say.
    are_large = np.sort(scores)[-2:].mean() > 1.5 * _HEAVY
    # Outliers that shrink with the level are a tail of the error, not a jump in the loss.
    finer = jumps[3:][kurtosis[3:] > _HEAVY]
    do_shrink = len(finer) > 1 and finer.max() < math.sqrt(jumps[1] * jumps[2]) / 4
    if not (are_large or (do_shrink and kurtosis[1:3].min() > 1.5 * _HEAVY)):
        return None
    worst = loss[int(np.argmax(scores)) if are_large else 1]
    return Finding(
        "heavy_tails",
        f"The kurtosis on level {worst.level} is {worst.kurtosis:,.0f}: its variance rests on "
        f"about {worst.samples / worst.kurtosis:,.0f} of {worst.samples:,} samples. Error bars "
        "from small runs will be too narrow.",
        "Look at the largest samples. If the scheme is unstable, start from a finer level 0. If "
        "they are real, make them common by importance sampling, or cap the loss.",
    )


def bias_not_decaying(levels: Levels) -> Finding | None:
    sizes, noises = mean_sizes(levels[-3:])
    if len(levels) < FEWEST_LEVELS_FOR_RATES or (sizes <= 3 * noises).any():
        return None
    # After a change of sign corrections grow for a level or two, so the last step must agree.
    rate, last = mean_rate(levels, last=3), mean_rate(levels, last=2)
    if rate.value + 2 * rate.error > 0.4 or last.value - last.error > 0.25:
        return None
    means = ", ".join(f"{level.mean:.3g}" for level in levels[-3:])
    return Finding(
        "bias_not_decaying",
        f"The mean corrections of levels {levels[-3].level} to {levels[-1].level} are {means} "
        f"(α = {rate.value:.2f}), so the levels approach no limit that can be estimated.",
        "Make every source of error shrink with the level: step, mesh, inner samples, smoothing "
        "and solver tolerance. Look for a missing factor of the step size. If one level is the "
        "model that you mean, make it the last with max_level.",
    )


def slow_variance_decay(levels: Levels, gradient: Levels, is_timed: bool) -> Finding | None:
    """Jumps and kinks slow the decay in sound models too, so less is asked where they show."""
    gamma = cost_rate(levels)
    least = max(gamma - RATE_MARGIN * (1 + is_timed), RATE_MARGIN)
    for what, rows, smooth, jumpy in (
        ("value", levels, least, RATE_MARGIN),
        ("gradient", gradient, RATE_MARGIN, -math.inf),
    ):
        rate, needed = variance_rate(rows), jumpy if _has_jump(rows) else smooth
        if rate.levels < 3 or rate.value + 2.5 * rate.error >= needed:
            continue
        efforts = np.sqrt(column(rows, "variance") * column(rows, "cost"))
        if efforts[-1] > 1e-3 * efforts.sum():
            return Finding(
                "slow_variance_decay",
                f"The variance of the {what}'s corrections falls at β = {rate.value:.2f} while "
                f"the cost grows at γ = {gamma:.2f}, so the finest levels take most of the work.",
                "Share every source of noise between fine and coarse, and tighten any inner "
                "solver's tolerance with the level. Then use a scheme of higher strong order "
                "(Milstein for Euler), or average antithetic coarse samples with `replicas`.",
            )
    return None


def _has_jump(levels: Levels) -> bool:
    """Whether the corrections gather in ever fewer samples, as they do around a jump."""
    kurtosis = np.nan_to_num(column(levels[1:], "kurtosis"))
    growth = -fit_decay(kurtosis, 0 * kurtosis).value
    return bool(growth > 0.15 or (kurtosis > _HEAVY).sum() >= 2)


def no_gain(levels: Levels, model: Model, rmse: float) -> Finding | None:
    """Judged no coarser than the pilot went: that a loose rmse needs few levels is no fault."""
    if len(levels) < 2 or is_exact(levels) or not levels[-1].fine_variance:
        return None
    hopeful = [
        replace(level, variance=level.variance * math.exp(-2 * error))
        for level, error in zip(levels, variance_errors(levels), strict=True)
    ]
    # The finest level has the fewest samples, and may have seen too little of the tail.
    plain = max(levels[-1].fine_variance, float(np.median(column(levels, "fine_variance"))))
    forecast = Forecast([*hopeful[:-1], replace(hopeful[-1], fine_variance=plain)], model)
    top = max(forecast.top(rmse), len(levels) - 1)
    # A small error, so that the one sample which each level needs does not count.
    speedup = forecast.at(1e-6 * math.sqrt(levels[-1].fine_variance), top).speedup
    if not speedup < _LEAST_GAIN:
        return None
    first, last = levels[0], levels[-1]
    return Finding(
        "no_gain",
        f"The speed-up over plain Monte Carlo is at most {speedup:.2f}. Level {last.level} costs "
        f"{last.cost / first.cost:.2f} times as much as level 0, and its correction has "
        f"{last.variance / last.fine_variance:.2g} times the variance of a fine sample.",
        "Make the coarse levels much cheaper, or follow the fine ones more closely, and check that "
        "cost(level) is true. Otherwise offer the finest alone, with max_level=0.",
    )


def overhead(model: Model, samples: Floats, seconds: Floats, call_seconds: float) -> Finding | None:
    """The library's fixed time per call, over a run with these samples and times per sample.

    Both times are the least that were seen, so neither load nor a small pilot raises the share.
    """
    sizes = np.array([model.batch_size(level) or math.inf for level in range(len(samples))])
    # Beyond this size a cap is not what holds a run back.
    calls = (samples / sizes)[sizes < 4096].sum()
    share = min(call_seconds * calls / (samples @ seconds), 1.0)
    if share <= _MOST_OVERHEAD:
        return None
    return Finding(
        "overhead",
        f"At least {share:.0%} of the time goes on the library's {1e6 * call_seconds:.0f} µs for "
        f"each call, because batch_size is only {sizes.min():,.0f}.",
        "Raise batch_size or leave it out, so that one call draws many samples, even if it only "
        "loops over them.",
    )
