"""How a plan fares on fresh paths, interval by interval and path by path."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from mlmc_stream import Stream
from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Case
from mlmc_stream.apps.dispatch.model import DispatchModel
from mlmc_stream.apps.dispatch.noise import LONGEST_STRIDE, draw_paths
from mlmc_stream.apps.dispatch.recourse import OUTPUTS, settle
from mlmc_stream.apps.dispatch.rows import form_rows
from mlmc_stream.apps.dispatch.schedule import schedule_of
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.kernels.random import stream_key

_COST, _UNSERVED = OUTPUTS.index("cost"), OUTPUTS.index("unserved_mwh")
_PRICED_PATHS = 120
_EXTRA_MW = 1e-3
_LEAST_IN_TAIL = 10
_STRIDES = (1, 2, 3, 4, 6)
# A path is sampled more often than hourly while its instants × factors × work stay within this.
_PATH_SIZE = 800
# A purpose that no method uses, so that these paths are not among those that made the plan.
_PURPOSE = 100


class Outcomes(NamedTuple):
    costs: Floats
    """Of recourse, by path, less what is due to the instants at which it was sampled."""
    rates: Floats
    """(intervals, OUTPUTS): the mean for each hour, so MW in place of MWh."""
    chance_unserved: Floats
    prices: Floats
    """The mean cost of one more MWh of load, spread over the buses as load is."""
    screened: Ints
    usage: Floats


def outcomes_of(case: Case, model: DispatchModel, x: Floats, paths: int, seed: int) -> Outcomes:
    balancing, schedule, screened = model.balancing, schedule_of(model.plant, x), model.screen(x)
    rows, intervals = form_rows(model.flows, screened), len(case.knot_hours) - 1
    key, stride = stream_key(Stream(seed, _PURPOSE)), _stride(model)
    instants, values = draw_paths(model.noise, key, paths, stride)
    hours_each = stride * INSTANT_HOURS
    slots, usage = len(instants), np.zeros((3, *rows.limits.shape))
    # With a subgrid for each slot, each instant's outputs stay apart.
    rates = settle(balancing, rows, schedule, instants, values, 1 / slots, slots, False, usage)[0]

    def by_interval(figures: Floats) -> Floats:
        own = instants[:, : figures.shape[1]]
        places = balancing.intervals[own[own >= 0]]
        sums = np.bincount(places, figures[own >= 0], intervals)
        return np.asarray(sums / np.bincount(places, minlength=intervals))

    dearer = balancing._replace(fixed_supply=balancing.fixed_supply - _EXTRA_MW)
    some = instants[:, :_PRICED_PATHS].copy(), values[:, :_PRICED_PATHS].copy()
    more = settle(dearer, rows, schedule, *some, 1 / slots, slots, False, usage[:0])[0]
    return Outcomes(
        costs=_without_offsets(hours_each * rates[..., _COST].sum(axis=0), instants[0]),
        rates=np.column_stack([by_interval(rates[..., i]) for i in range(len(OUTPUTS))]),
        chance_unserved=by_interval((rates[..., _UNSERVED] > 0).astype(float)),
        prices=by_interval((more - rates[:, :_PRICED_PATHS])[..., _COST]) / _EXTRA_MW,
        screened=screened,
        usage=hours_each * usage / paths,
    )


def _stride(model: DispatchModel) -> int:
    """An instant that stands for an hour widens the tail, most of all in small, short plans."""
    instants, _, factors = model.noise.shapes.shape
    size = instants * factors * model.screened_path_cost
    return next((stride for stride in _STRIDES if size <= stride * _PATH_SIZE), LONGEST_STRIDE)


def _without_offsets(costs: Floats, offsets: Ints) -> Floats:
    """Paths differ by their first instant even where nothing is uncertain, and that is no risk.

    A shortfall of five minutes would count twelve times in one hourly path, and not in the others.
    """
    means = np.bincount(offsets, costs) / np.bincount(offsets)
    stretch = np.sqrt((len(costs) - 1) / (len(costs) - len(means)))
    return np.asarray(means.mean() + stretch * (costs - means[offsets]))


def mean_of(samples: Floats) -> tuple[float, float]:
    """The mean, and the half-width of its 95% interval."""
    error = samples.std(ddof=1) / np.sqrt(len(samples))
    return float(samples.mean()), float(stdtrit(len(samples) - 1, 0.975) * error)


def cvar_of(samples: Floats, level: float) -> tuple[float, float, float] | None:
    """The CVaR and its 95% interval, or None if too few samples lie in the tail.

    The excess over the threshold is skewed, so the interval is that of its logarithm.
    """
    in_tail = (1 - level) * len(samples)
    if in_tail < _LEAST_IN_TAIL:
        return None
    threshold = float(np.quantile(samples, level))
    excesses = np.maximum(samples - threshold, 0) / (1 - level)
    excess = float(excesses.mean())
    error = stdtrit(in_tail - 1, 0.975) * excesses.std(ddof=1) / np.sqrt(len(samples))
    above = excess * np.exp(error / excess) if excess else 0.0
    return threshold + excess, threshold + excess - float(error), threshold + float(above)
