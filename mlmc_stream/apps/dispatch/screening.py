"""Finds the rows that can bind under a schedule, whatever the factors do within their range."""

from typing import NamedTuple

import numpy as np

from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.rows import Flows, instant_positions, padded, planned_flows
from mlmc_stream.apps.dispatch.schedule import Schedule
from mlmc_stream.core.arrays import Bools, Floats, Ints
from mlmc_stream.core.errors import InputError
from mlmc_stream.kernels.jit import kernel

MAX_ROW_BYTES = 600_000_000
# What a formed row holds beside its weights for the factors.
_OTHER_ENTRIES = 12


class Box(NamedTuple):
    """What the factors can do in each interval, curtailment included."""

    centres: Floats
    """(intervals, 2, factors): the middle of their range at both ends."""
    radii: Floats
    """(factors, intervals)."""


def box_of(case: Case) -> Box:
    uncertainty = case.uncertainty
    intervals, positions = instant_positions(case)
    at_knots = uncertainty.at_knots
    line = at_knots[intervals] + positions[:, None] * np.diff(at_knots, axis=0)[intervals]
    low = uncertainty.low.copy()
    low[:, : uncertainty.farms] = 0
    firsts = np.flatnonzero(np.diff(intervals, prepend=-1))
    lowest = np.minimum.reduceat(low - line, firsts)
    highest = np.maximum.reduceat(uncertainty.high - line, firsts)
    centres = np.stack([at_knots[:-1], at_knots[1:]], axis=1) + (highest + lowest)[:, None] / 2
    return Box(centres, np.ascontiguousarray((highest - lowest).T / 2))


def screen(flows: Flows, box: Box, schedule: Schedule) -> Ints:
    """The rows' numbers, rising, as (intervals, rows) padded with NO_ROW."""
    planned = planned_flows(flows.fixed, flows.by_chain, schedule.outputs, schedule.battery_rates)
    factors, intervals = box.radii.shape
    # Small products, which einsum keeps away from the threads of BLAS.
    ends = np.einsum("lf,fei->lei", flows.by_factor, box.centres.T.copy()) + planned.T
    reach = np.einsum("lf,fi->li", np.abs(flows.by_factor), box.radii)
    most = (np.maximum(np.abs(ends[:, 0]), np.abs(ends[:, 1])) + reach).max(axis=1)
    limits = np.flatnonzero(_in_doubt(flows, most))
    binds = _can_bind(flows, box.radii, np.ascontiguousarray(ends), limits)
    width = np.count_nonzero(binds, axis=1).max()
    allowed = MAX_ROW_BYTES // (8 * intervals * (factors + _OTHER_ENTRIES))
    if width > allowed:
        raise InputError(
            f"{width:,} line limits can bind at once, but at most {allowed:,} may in a plan of "
            "this size: check the ratings, or study fewer contingencies or hours."
        )
    return padded(np.column_stack([2 * limits, 2 * limits + 1]).ravel(), binds)


@kernel
def _in_doubt(flows: Flows, most: Floats) -> Bools:
    """(1 + contingencies, lines). The most that each line ever carries clears nearly all."""
    doubted = np.empty((len(flows.contingencies) + 1, most.size), np.bool_)
    room = np.empty(most.size)
    for line in range(most.size):
        doubted[0, line] = most[line] > flows.normal_rating[line]
        room[line] = flows.emergency_rating[line] - most[line]
    for case, lost in enumerate(flows.contingencies):
        shares, flags, moved = flows.outage_factors[case], doubted[case + 1], most[lost]
        for line in range(most.size):
            flags[line] = abs(shares[line]) * moved > room[line]
        flags[lost] = False
    return doubted


@kernel
def _can_bind(flows: Flows, radii: Floats, ends: Floats, limits: Ints) -> Bools:
    """(intervals, 2·limits), for both directions. `ends` is (lines, 2, intervals)."""
    factors, intervals = radii.shape
    binds, room = np.empty((intervals, 2 * limits.size), np.bool_), np.empty(intervals)
    for place, limit in enumerate(limits):
        case, line = divmod(limit, len(ends))
        lost = flows.contingencies[case - 1] if case else line
        share = flows.outage_factors[case - 1, line] if case else 0.0
        rating = (flows.emergency_rating if case else flows.normal_rating)[line]
        for interval in range(intervals):
            room[interval] = rating
        for factor in range(factors):
            weight = abs(flows.by_factor[line, factor] + share * flows.by_factor[lost, factor])
            for interval in range(intervals):
                room[interval] -= weight * radii[factor, interval]
        for interval in range(intervals):
            start = ends[line, 0, interval] + share * ends[lost, 0, interval]
            end = ends[line, 1, interval] + share * ends[lost, 1, interval]
            binds[interval, 2 * place] = max(start, end) > room[interval]
            binds[interval, 2 * place + 1] = -min(start, end) > room[interval]
    return binds
