"""The cost of balancing a schedule along given paths, with its exact gradient from the duals."""

from typing import NamedTuple

import numpy as np

from mlmc_stream.apps.dispatch.case import Case
from mlmc_stream.apps.dispatch.rows import (
    CONSTANT,
    FIRST_FACTOR,
    POSITION,
    TERMS_A_PASS,
    Rows,
    fixed_injections,
    instant_positions,
    planned_flows,
)
from mlmc_stream.apps.dispatch.schedule import DOWN, UP, Schedule
from mlmc_stream.apps.dispatch.simplex import Simplex, new_simplex, solve
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.kernels.jit import borrowing, kernel

OUTPUTS = ("cost", "curtailed_mwh", "unserved_mwh", "surplus_mwh", "peaker_mwh", "overload_mwh")
_COST, _CURTAILED, _UNSERVED, _SURPLUS, _PEAKERS, _OVERLOAD = range(len(OUTPUTS))
_OUTPUT_COUNT = len(OUTPUTS)
# Rows of `usage`.
SHADOW_COST, BINDING_HOURS, WORST_OVERLOAD = range(3)
# Kinks of the price curve: at −D, at 0, at U, then where each tier of peakers runs out.
_AT_DOWN, _AT_ZERO, _AT_UP = range(3)


class Balancing(NamedTuple):
    """The time grid, and the prices of covering a shortfall."""

    intervals: Ints
    positions: Floats
    interval_hours: Floats
    fixed_supply: Floats
    """At each knot, with units, batteries and factors all at zero."""
    factor_signs: Floats
    rises: Floats
    """The rise of the marginal price at each kink."""
    past_reserve: Floats
    """How far each kink from _AT_UP on lies past the spinning reserve."""
    farms: int
    surplus_price: float
    curtailment_price: float
    overload_price: float


class _Interval(NamedTuple):
    """Working space for the interval at hand."""

    amounts: Floats
    """What each term is multiplied by at this instant."""
    ends: Floats
    """The `planned_flows` of all intervals."""
    supply: Floats
    prices: Floats
    """The marginal cost of injecting at each unit and battery."""


def balancing_of(case: Case) -> Balancing:
    tariff = case.tariff
    regulation = [-tariff.surplus, tariff.down_regulation, tariff.up_regulation]
    return Balancing(
        *instant_positions(case),
        np.diff(case.knot_hours),
        fixed_injections(case).sum(axis=1),
        case.uncertainty.bus_shares.sum(axis=1),
        np.diff([*regulation, *tariff.peaker_prices, tariff.lost_load]).astype(float),
        np.cumsum([0.0, *tariff.peaker_capacities]),
        int(case.uncertainty.farms),
        float(tariff.surplus),
        float(tariff.curtailment),
        float(tariff.overload),
    )


@kernel
def settle(
    balancing: Balancing,
    rows: Rows,
    schedule: Schedule,
    instants: Ints,
    values: Floats,
    hours_each: float,
    subgrids: int,
    with_gradient: bool,
    usage: Floats,
) -> tuple[Floats, Floats]:
    """OUTPUTS and the cost's gradient for each (subgrid, path); subgrids take the slots in turn.

    Unless it is empty, `usage`, of shape (3, intervals, rows), gathers how the rows bind.
    """
    n, dimension = instants.shape[1], schedule.cost_gradient.size
    knots = len(schedule.outputs)
    outputs = np.zeros((subgrids, n, _OUTPUT_COUNT))
    gradients = np.zeros((subgrids, n, knots if with_gradient else 0, dimension // knots))
    _, terms, width = rows.terms.shape
    lp = new_simplex(balancing.farms, balancing.rises, width)
    space = _Interval(
        np.zeros(terms),
        planned_flows(rows.fixed, rows.by_chain, schedule.outputs, schedule.battery_rates),
        np.empty(2),
        np.empty(dimension // knots),
    )
    # Visiting the intervals in order loads each one's rows once, whatever the knots' spacing.
    next_slots = np.zeros(n, np.int64)
    for interval in range(knots - 1):
        _load_interval(space, balancing, rows, schedule, interval)
        _settle_interval(
            space,
            lp,
            balancing,
            rows,
            schedule,
            interval,
            instants,
            values,
            next_slots,
            hours_each * subgrids,
            outputs,
            gradients,
            usage,
        )
    return outputs, gradients.reshape(subgrids, n, dimension if with_gradient else 0)


@borrowing
def _load_interval(
    space: _Interval, balancing: Balancing, rows: Rows, schedule: Schedule, interval: int
) -> None:
    count, ends = rows.counts[interval], space.ends[interval]
    lines, weights, terms = rows.lines[interval], rows.weights[interval], rows.terms[interval]
    for row in range(count):
        line, lost = np.uint64(lines[row, 0]), np.uint64(lines[row, 1])
        start = weights[row, 0] * ends[0, line] + weights[row, 1] * ends[0, lost]
        end = weights[row, 0] * ends[1, line] + weights[row, 1] * ends[1, lost]
        terms[CONSTANT, row] = start - rows.limits[interval, row]
        terms[POSITION, row] = end - start
    for end in range(2):
        supply = balancing.fixed_supply[interval + end]
        for output in schedule.outputs[interval + end]:
            supply += output
        for rate in schedule.battery_rates[interval]:
            supply += rate
        space.supply[end] = supply


@borrowing
def _settle_interval(
    space: _Interval,
    lp: Simplex,
    balancing: Balancing,
    rows: Rows,
    schedule: Schedule,
    interval: int,
    instants: Ints,
    values: Floats,
    next_slots: Ints,
    hours: float,
    outputs: Floats,
    gradients: Floats,
    usage: Floats,
) -> None:
    count, slope = rows.counts[interval], balancing.curtailment_price - balancing.surplus_price
    terms = rows.terms[interval]
    for path in range(next_slots.size):
        while next_slots[path] < len(instants):
            slot = next_slots[path]
            instant = instants[slot, path]
            if instant < 0 or balancing.intervals[instant] != interval:
                break
            next_slots[path] += 1
            position, factors = balancing.positions[instant], values[slot, path]
            _set_kinks(lp, space, balancing, schedule, interval, position, factors)
            _set_overloads(lp.overloads, space.amounts, terms, count, position, factors)
            active = solve(lp, terms, count, factors, slope, balancing.overload_price)
            subgrid = slot % len(outputs) if len(outputs) > 1 else 0
            _add_outputs(outputs[subgrid, path], lp, balancing, active, hours)
            if gradients.size:
                _set_prices(space.prices, lp, balancing, rows, interval, active)
                gradient = gradients[subgrid, path]
                _add_gradient(gradient, space, lp, balancing, schedule, interval, position, hours)
            if usage.size:
                _add_usage(usage, lp, interval, count, active, hours)


@borrowing
def _add_usage(
    usage: Floats, lp: Simplex, interval: int, count: int, active: int, hours: float
) -> None:
    for place in range(active):
        row = lp.active_rows[place]
        usage[SHADOW_COST, interval, row] += hours * lp.active_multipliers[place]
        usage[BINDING_HOURS, interval, row] += hours
    worst = usage[WORST_OVERLOAD, interval]
    for row in range(count):
        worst[row] = max(worst[row], lp.overloads[row])


@borrowing
def _set_kinks(
    lp: Simplex,
    space: _Interval,
    balancing: Balancing,
    schedule: Schedule,
    interval: int,
    position: float,
    factors: Floats,
) -> None:
    excess = space.supply[0] + position * (space.supply[1] - space.supply[0])
    for factor in range(factors.size):
        excess += balancing.factor_signs[factor] * factors[factor]
    start, end = schedule.reserve[interval], schedule.reserve[interval + 1]
    up = start[UP] + position * (end[UP] - start[UP])
    lp.kinks[_AT_DOWN] = excess - (start[DOWN] + position * (end[DOWN] - start[DOWN]))
    lp.kinks[_AT_ZERO] = excess
    for tier in range(balancing.past_reserve.size):
        lp.kinks[_AT_UP + tier] = excess + up + balancing.past_reserve[tier]


@borrowing
def _set_overloads(
    overloads: Floats, amounts: Floats, terms: Floats, count: int, position: float, factors: Floats
) -> None:
    if count == 0:
        return
    amounts[CONSTANT], amounts[POSITION] = 1.0, position
    for factor in range(factors.size):
        amounts[FIRST_FACTOR + factor] = factors[factor]
    for index in range(amounts.size // TERMS_A_PASS):
        term = TERMS_A_PASS * index
        a, b, c, d = amounts[term], amounts[term + 1], amounts[term + 2], amounts[term + 3]
        first, second, third, fourth = (
            terms[term],
            terms[term + 1],
            terms[term + 2],
            terms[term + 3],
        )
        for row in range(count):
            before = overloads[row] if index else 0.0
            overloads[row] = (
                before + a * first[row] + b * second[row] + c * third[row] + d * fourth[row]
            )


@borrowing
def _add_outputs(
    outputs: Floats, lp: Simplex, balancing: Balancing, active: int, hours: float
) -> None:
    curtailed = overload = 0.0
    for amount in lp.curtailed:
        curtailed += amount
    for place in range(active):
        overload += max(lp.overloads[lp.active_rows[place]], 0.0)
    kinks = lp.kinks
    cost = balancing.curtailment_price * curtailed + balancing.overload_price * overload
    cost -= balancing.surplus_price * (curtailed - kinks[_AT_ZERO])
    cost -= lp.rises[_AT_DOWN] * (kinks[_AT_ZERO] - kinks[_AT_DOWN])
    for kink in range(kinks.size):
        cost += lp.rises[kink] * max(curtailed - kinks[kink], 0.0)
    unserved = max(curtailed - kinks[kinks.size - 1], 0.0)
    outputs[_COST] += hours * cost
    outputs[_CURTAILED] += hours * curtailed
    outputs[_UNSERVED] += hours * unserved
    outputs[_SURPLUS] += hours * max(kinks[_AT_DOWN] - curtailed, 0.0)
    outputs[_PEAKERS] += hours * (max(curtailed - kinks[_AT_UP], 0.0) - unserved)
    outputs[_OVERLOAD] += hours * overload


@borrowing
def _set_prices(
    prices: Floats, lp: Simplex, balancing: Balancing, rows: Rows, interval: int, active: int
) -> None:
    energy_price = -balancing.surplus_price
    for multiplier in lp.kink_multipliers:
        energy_price += multiplier
    for chain in range(prices.size):
        prices[chain] = -energy_price
    for place in range(active):
        row, multiplier = lp.active_rows[place], lp.active_multipliers[place]
        lines, weights = rows.lines[interval, row], rows.weights[interval, row]
        own, own_weight = rows.by_chain[lines[0]], multiplier * weights[0]
        lost, lost_weight = rows.by_chain[lines[1]], multiplier * weights[1]
        for chain in range(prices.size):
            prices[chain] += own_weight * own[chain] + lost_weight * lost[chain]


@borrowing
def _add_gradient(
    gradient: Floats,
    space: _Interval,
    lp: Simplex,
    balancing: Balancing,
    schedule: Schedule,
    interval: int,
    position: float,
    hours: float,
) -> None:
    prices, units = space.prices, schedule.outputs.shape[1]
    by_down, by_up = lp.kink_multipliers[_AT_DOWN] - lp.rises[_AT_DOWN], 0.0
    for kink in range(_AT_UP, lp.kinks.size):
        by_up -= lp.kink_multipliers[kink]
    for end in range(2):
        weight = hours * (position if end else 1 - position)
        at_knot, slopes = gradient[interval + end], schedule.reserve_slopes[interval + end]
        for unit in range(units):
            reserve = by_up * slopes[UP, unit] + by_down * slopes[DOWN, unit]
            at_knot[unit] += weight * (prices[unit] + reserve)
    for chain in range(units, prices.size):
        by_release = hours * prices[chain] / balancing.interval_hours[interval]
        gradient[interval, chain] += by_release
        gradient[interval + 1, chain] -= by_release
