"""Line limits as rows, each one direction of one line, before or after one contingency.

A grid has far too many to store, so a row is only a number until screening shows that it can bind:
2·(lines·(contingency + 1) + line) + (1 for the reverse direction).
"""

from typing import NamedTuple

import numpy as np

from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Case
from mlmc_stream.core.arrays import Bools, Floats, Ints
from mlmc_stream.kernels.jit import kernel, reduction

NO_ROW = -1
# The terms of a row's overload: a constant, the position in the interval, then the factors.
CONSTANT, POSITION, FIRST_FACTOR = range(3)
TERMS_A_PASS = 4


class Flows(NamedTuple):
    """Flows on every line, as a linear function of the decisions and the factors."""

    fixed: Floats
    """(lines, knots): with units, batteries and factors all at zero."""
    by_chain: Floats
    by_factor: Floats
    contingencies: Ints
    outage_factors: Floats
    normal_rating: Floats
    emergency_rating: Floats


class Rows(NamedTuple):
    """Chosen rows, by interval. A row's flow is weights[0]·lines[0] + weights[1]·lines[1]."""

    counts: Ints
    lines: Ints
    """(intervals, rows, 2): indices into `fixed` and `by_chain`, which hold the lines in use."""
    weights: Floats
    limits: Floats
    terms: Floats
    """(intervals, terms, rows). The first two depend on x: the recourse kernel fills them in."""
    fixed: Floats
    by_chain: Floats


def instant_positions(case: Case) -> tuple[Ints, Floats]:
    """The interval that holds each instant, and how far along it the instant lies."""
    hours = (np.arange(case.instants) + 0.5) * INSTANT_HOURS
    intervals = np.searchsorted(case.knot_hours, hours) - 1
    return intervals, (hours - case.knot_hours[intervals]) / np.diff(case.knot_hours)[intervals]


def fixed_injections(case: Case) -> Floats:
    return case.injections - case.uncertainty.at_knots @ case.uncertainty.bus_shares


def flows_of(case: Case) -> Flows:
    network = case.network
    buses = np.concatenate([case.units.bus, case.batteries.bus])
    return Flows(
        network.shift_factors @ fixed_injections(case).T + network.loop_flows[:, None],
        np.ascontiguousarray(network.shift_factors[:, buses]),
        network.shift_factors @ case.uncertainty.bus_shares.T,
        network.contingencies.astype(np.int64),
        np.ascontiguousarray(network.outage_factors),
        network.normal_rating.astype(float),
        network.emergency_rating.astype(float),
    )


@reduction
def planned_flows(fixed: Floats, by_chain: Floats, outputs: Floats, rates: Floats) -> Floats:
    """(intervals, 2, lines): the flows at both ends of each interval, with the factors at zero."""
    knots, units = outputs.shape
    ends = np.empty((knots - 1, 2, len(fixed)))
    for line in range(len(fixed)):
        weights, start = by_chain[line], fixed[line, 0]
        for unit in range(units):
            start += weights[unit] * outputs[0, unit]
        for interval in range(knots - 1):
            end, stored = fixed[line, interval + 1], 0.0
            for unit in range(units):
                end += weights[unit] * outputs[interval + 1, unit]
            for battery in range(rates.shape[1]):
                stored += weights[units + battery] * rates[interval, battery]
            ends[interval, 0, line], ends[interval, 1, line] = start + stored, end + stored
            start = end
    return ends


def padded(numbers: Ints, chosen: Bools) -> Ints:
    """The numbers chosen for each interval, as (intervals, rows) padded with NO_ROW."""
    counts = np.count_nonzero(chosen, axis=1)
    table = np.full((len(chosen), counts.max()), NO_ROW)
    table[np.arange(counts.max()) < counts[:, None]] = np.broadcast_to(numbers, chosen.shape)[
        chosen
    ]
    return table


@kernel
def form_rows(flows: Flows, numbers: Ints) -> Rows:
    intervals, width = numbers.shape
    line_count, factors = flows.by_factor.shape
    passes = (FIRST_FACTOR + factors + TERMS_A_PASS - 1) // TERMS_A_PASS
    # Entries past an interval's count are never read, and touching their memory takes time.
    counts, limits = np.zeros(intervals, np.int64), np.empty((intervals, width))
    lines, weights = np.empty((intervals, width, 2), np.int64), np.empty((intervals, width, 2))
    terms = np.empty((intervals, passes * TERMS_A_PASS, width))
    places, used, in_use = np.full(line_count, -1), np.empty(line_count, np.int64), 0
    for interval in range(intervals):
        for row in range(width):
            number = numbers[interval, row]
            if number == NO_ROW:
                break
            counts[interval] += 1
            case, line = divmod(number // 2, line_count)
            sign = -1.0 if number % 2 else 1.0
            lost = flows.contingencies[case - 1] if case else line
            share = sign * flows.outage_factors[case - 1, line] if case else 0.0
            limits[interval, row] = (flows.emergency_rating if case else flows.normal_rating)[line]
            weights[interval, row, 0], weights[interval, row, 1] = sign, share
            for part, member in enumerate((line, lost)):
                if places[member] < 0:
                    places[member], used[in_use] = in_use, member
                    in_use += 1
                lines[interval, row, part] = places[member]
            for factor in range(factors):
                terms[interval, FIRST_FACTOR + factor, row] = (
                    sign * flows.by_factor[line, factor] + share * flows.by_factor[lost, factor]
                )
            for term in range(FIRST_FACTOR + factors, terms.shape[1]):
                terms[interval, term, row] = 0.0
    kept = used[:in_use]
    return Rows(counts, lines, weights, limits, terms, flows.fixed[kept], flows.by_chain[kept])


def name_row(case: Case, number: int) -> tuple[str, str | None, float]:
    """The line, the contingency if there is one, and the limit."""
    network = case.network
    contingency, line = divmod(number // 2, len(network.lines))
    if contingency == 0:
        return network.lines[line], None, float(network.normal_rating[line])
    lost = network.lines[network.contingencies[contingency - 1]]
    return network.lines[line], lost, float(network.emergency_rating[line])
