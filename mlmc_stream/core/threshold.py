"""Locate the CVaR threshold u, which minimises g(u) = u + E(L − u)₊/(1 − level)."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Tail
from mlmc_stream.core.moments import BINS, NEAR_BINS, NEAR_SHARE
from mlmc_stream.core.risk import CVaR

# Bins to one mean excess over the threshold, the natural scale of the tail.
_BINS_PER_SCALE = 16


class Located(NamedTuple):
    """What a histogram around a trial threshold says about the best one."""

    tail: Tail
    """Better parameters for the transform."""
    value_excess: float
    """By how much the trial threshold overstates the risk; never less than the truth."""
    gradient_shift: Floats
    """What to add to the gradient for the error in the trial centre."""
    slope: float
    """weight·g′ at the trial threshold."""
    is_at_atom: bool
    """Whether the best threshold is a lump of probability, near enough to have fed the centre."""


def first_tail(risk: CVaR, mean: float, deviation: float, centre: Floats) -> Tail:
    """The threshold that a normal loss would have."""
    threshold = mean + NormalDist().inv_cdf(risk.level) * deviation
    width = _usable_width(deviation / _BINS_PER_SCALE, threshold)
    return Tail(risk.level, risk.weight, threshold, width, centre)


def locate(trial: Tail, histogram: Floats) -> Located:
    """Minimise g with each bin's probability put at the bin's mean, which bounds g from below."""
    beyond = 1 - trial.level
    shares, sums = histogram[:BINS], histogram[BINS:NEAR_SHARE]
    edges = trial.bin_width * (np.arange(BINS + 1.0) - BINS // 2)
    edges[0], edges[-1] = -np.inf, np.inf
    # Sums of corrections can leave a bin with a negative share, or a mean outside it.
    means = np.divide(sums, shares, np.zeros(BINS), where=shares > 1e-12)
    means = np.clip(means, edges[:-1], edges[1:])
    share_above = np.append(np.cumsum(shares[:0:-1])[::-1], 0.0)
    sum_above = np.append(np.cumsum(sums[:0:-1])[::-1], 0.0)
    risks = means + (sum_above - means * share_above) / beyond
    best, trial_bin = int(np.argmin(risks)), BINS // 2 - 1
    excess = max(sum_above[trial_bin] / beyond - risks[best], 0.0)

    shift, scale = means[best], risks[best] - means[best]
    is_inner = 0 < best < BINS - 1
    neighbours = np.abs(shares[max(best - 3, 1) : min(best + 4, BINS - 1)]).sum() - shares[best]
    is_atom = is_inner and shares[best] > max(2 * neighbours, 0)
    if is_atom:
        width = trial.bin_width / 8
    elif is_inner:
        inside = (beyond - share_above[best]) / max(shares[best], 1e-300)
        shift = edges[best + 1] - trial.bin_width * min(max(inside, 0.0), 1.0)
        width = max(scale / _BINS_PER_SCALE, trial.bin_width / 8)
    else:
        # The next histogram reaches from here to beyond the mean of the unbounded bin.
        width = abs(shift) / _BINS_PER_SCALE
    threshold = trial.threshold + float(shift)

    near_share, near_gradient = histogram[NEAR_SHARE], histogram[NEAR_SHARE + 1 :]
    off_centre = near_gradient / near_share if near_share > 1e-12 else 0 * near_gradient
    slope = trial.weight * (1 - share_above[trial_bin] / beyond)
    tail = trial._replace(
        threshold=threshold,
        bin_width=_usable_width(width, threshold),
        centre=trial.centre + off_centre,
    )
    is_at_atom = bool(is_atom and abs(shift) <= NEAR_BINS * trial.bin_width)
    return Located(tail, trial.weight * excess, slope * off_centre, float(slope), is_at_atom)


def _usable_width(width: float, threshold: float) -> float:
    return max(float(width), 1e3 * math.ulp(threshold), 1e-150)
