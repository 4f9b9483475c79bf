"""Look for a level whose coarse term is not the level below, and spend samples on the suspects."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mlmc_stream.core.allocation import optimal_samples
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.consistency import CLEAR, mismatches
from mlmc_stream.core.diagnosis import Finding
from mlmc_stream.core.forecast import column, mean_sizes
from mlmc_stream.core.moments import Moments
from mlmc_stream.core.results import Level
from mlmc_stream.core.telescope import VALUE_COLUMN
from mlmc_stream.methods.diagnosis.allowance import Allowance, Steps
from mlmc_stream.methods.diagnosis.pilot import GROWTH, Pilot

_FALSE_ALARMS = 3e-4
# In standard errors: a gap this far below the limit is suspect, and this far above it is settled.
_MARGIN = 1.8


class Gaps(NamedTuple):
    """The mismatch of each level from 1 on, and the limit for it, in standard errors."""

    what: str
    scores: Floats
    limit: float


def not_telescoping(pilot: Pilot) -> Finding | None:
    for what, scores, limit in _gaps(pilot.ladder.levels):
        if scores.max() <= limit:
            continue
        level = int(np.argmax(scores)) + 1
        below, above = pilot.levels(VALUE_COLUMN)[level - 1 : level + 1]
        message = (
            f"The coarse {what} of level {level} and the fine {what} of level {level - 1} have "
            f"means {scores.max():.3g} standard errors apart"
        )
        if what == "value":
            message += f" ({above.fine_mean - above.mean:.6g} against {below.fine_mean:.6g})"
        if others := [str(at) for at in np.flatnonzero(scores > limit) + 1 if at != level]:
            message += f", and likewise on level {', '.join(others)}"
        return Finding(
            "not_telescoping",
            f"{message}. Estimates are biased however many samples they take.",
            f"Compute the coarse {what} of level l with the same function, step count and "
            "parameters as the fine one of level l − 1, from noise of the same distribution. "
            "Sum Brownian increments in pairs rather than averaging them, and split inner "
            "samples into halves rather than merging them.",
        )
    return None


def pursue(pilot: Pilot, allowance: Allowance) -> Steps[bool]:
    """One round on the suspect that is cheapest to settle. False if none is within reach."""
    if not_telescoping(pilot):
        return False
    levels, have = pilot.levels(VALUE_COLUMN), pilot.counts
    costs, plans = pilot.shape(len(have)) ** -2, []
    for level, offset, limit in _suspects(pilot.ladder.levels, levels):
        pair, wanted = slice(level - 1, level + 1), np.zeros(len(have))
        error = offset / (limit + _MARGIN)
        wanted[pair] = optimal_samples(np.ones(2), costs[pair], error**2)
        # Half of these samples still give an even chance.
        if (1 / have[pair]).sum() > error**2 and allowance.affords_counts(wanted / 2 - have):
            plans.append(wanted)
    if not plans:
        return False
    wanted = min(plans, key=lambda wanted: np.maximum(wanted - have, 0) @ costs)
    extra = allowance.extra(np.minimum(1.2 * wanted, GROWTH * have), have)
    if extra.sum() < 0.05 * have[wanted > 0].min():
        return False
    yield from pilot.draw(extra)
    return True


def _gaps(levels: Sequence[Moments]) -> Iterator[Gaps]:
    first = levels[0]
    groups = (VALUE_COLUMN, first.output_columns, first.gradient_columns)
    for what, columns in zip(("value", "outputs", "gradient"), groups, strict=True):
        if tests := (len(levels) - 1) * (columns.stop - columns.start):
            scores = mismatches([at._replace(table=at.table[..., columns]) for at in levels])
            yield Gaps(what, scores, min(float(-ndtri(_FALSE_ALARMS / tests / 2)), CLEAR))


def _suspects(
    moments: Sequence[Moments], levels: Sequence[Level]
) -> Iterator[tuple[int, float, float]]:
    """Each level that may be off, by how many standard deviations of a sample, and its limit."""
    counts = column(levels, "samples")
    errors = np.sqrt(1 / counts[:-1] + 1 / counts[1:])
    for what, scores, limit in _gaps(moments):
        offsets = [errors * scores * (scores > limit - _MARGIN)]
        if what == "value" and len(levels) > 3:
            offsets.append(_odd_corrections(levels[1:]))
        for offset in offsets:
            yield from ((int(at) + 1, offset[at], limit) for at in np.flatnonzero(offset))


def _odd_corrections(levels: Sequence[Level]) -> Floats:
    """How far each correction lies off the others' trend, in standard deviations of a sample.

    Corrections are known far more precisely than means, so an offset shows here first.
    """
    means, steps = column(levels, "mean"), np.arange(len(levels))
    ratios = np.divide(means[1:], means[:-1], np.zeros(len(means) - 1), where=means[:-1] != 0)
    trend = np.clip(np.median(ratios), 0.2, 0.7) ** steps
    trend *= np.median(means / trend)
    distances = np.abs(means - trend)
    spread = np.sqrt(column(levels, "fine_variance")) + np.sqrt(column(levels, "variance"))
    usual = 4 * mean_sizes(levels)[1] + np.abs(trend) / 2 + 1e-6 * spread
    is_odd = (distances > usual) & (spread > 0)
    return np.where(is_odd, distances / (spread + 1e-300), 0.0)
