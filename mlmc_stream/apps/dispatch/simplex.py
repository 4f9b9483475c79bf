"""The curtailment LP of one instant, by a dual simplex with one variable for each farm.

Minimise slope·Σc + Σ_k rise_k·(Σc + shortfall − kink_k)₊ + price·Σ_r (overload_r − terms_r·c)₊
over 0 ≤ c ≤ available. Every bound, kink and row is a hinge whose multiplier lies between 0 and a
cap. The basis holds one hinge for each farm; all the others are at 0, or saturated at their cap.
"""

from typing import NamedTuple

import numpy as np

from mlmc_stream.apps.dispatch.rows import FIRST_FACTOR
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.kernels.elementary import to_bits
from mlmc_stream.kernels.jit import borrowing, inline

_TOLERANCE = 1e-7
_SMALLEST_PIVOT = 1e-9
# Farms cost the same to curtail; a trace of difference keeps the basis from cycling.
_TIE_BREAK = 1e-5
_ROW_BITS, _PLACE_BITS = (1 << 24) - 1, (1 << 12) - 1
_NEVER = (1 << 63) - 1
_NONE = -1


class Simplex(NamedTuple):
    """Hinges are numbered: lower bounds, upper bounds, kinks, then rows."""

    kinks: Floats
    """In: the total curtailment at each kink of the price curve."""
    rises: Floats
    overloads: Floats
    """In: each row's overload with no curtailment. Out: with it."""
    curtailed: Floats
    kink_multipliers: Floats
    active_rows: Ints
    """Out: the rows with a multiplier, which is in `active_multipliers`."""
    active_multipliers: Floats
    row_signs: Floats
    """−1 for a saturated row, otherwise 1."""
    applied: Floats
    """The curtailment that `overloads` already allows for."""
    basis: Ints
    multipliers: Floats
    caps: Floats
    held_at: Ints
    """The place in the basis of the bound that holds each farm, or _NONE for a free farm."""
    free: Ints
    """The free farms, with their count in the last entry."""
    moves: Floats
    """For each free farm, its move as each hinge of the basis rises by 1."""
    responses: Floats
    limits: Floats
    """How far the entering multiplier can move before that of each place reaches a limit."""
    keys: Ints


@inline
def new_simplex(farms: int, rises: Floats, rows: int) -> Simplex:
    by_farm, by_kink, by_row = np.zeros((6, farms)), np.zeros((2, rises.size)), np.ones((3, rows))
    return Simplex(
        by_kink[0],
        rises,
        by_row[0],
        by_farm[0],
        by_kink[1],
        np.zeros(rows, np.int64),
        by_row[1],
        by_row[2],
        by_farm[1],
        np.zeros(farms, np.int64),
        by_farm[2],
        by_farm[3],
        np.zeros(farms, np.int64),
        np.zeros(farms + 1, np.int64),
        np.zeros((farms, farms)),
        by_farm[4],
        by_farm[5],
        np.zeros(farms, np.int64),
    )


@borrowing
def solve(
    lp: Simplex, terms: Floats, rows: int, available: Floats, slope: float, price: float
) -> int:
    """Fill in the outputs, and return the number of active rows."""
    farms, kinks = lp.curtailed.size, lp.kinks.size
    first_kink, first_row = 2 * farms, 2 * farms + kinks
    # Saturating the first kink makes curtailing cost something, so that c = 0 is dual feasible.
    for kink in range(kinks):
        lp.kink_multipliers[kink] = lp.rises[kink] if kink == 0 or lp.kinks[kink] < 0 else 0.0
        slope += lp.kink_multipliers[kink]
    for farm in range(farms):
        lp.curtailed[farm] = 0.0
    worst = _worst_row(lp, rows)
    if worst == _NONE and lp.kinks[0] <= 0:
        return 0
    saturated = _start_basis(lp, terms, 0 if worst == _NONE else rows, available, slope, price)
    entering, violation = _NONE, 0.0
    if worst != _NONE and not saturated:
        entering, violation = first_row + worst, lp.overloads[worst]
    for _ in range(50 * (first_row + rows)):
        if entering == _NONE:
            entering, violation = _worst_bound_or_kink(lp, available)
        if entering == _NONE:
            _apply_curtailment(lp, terms, rows)
            worst = _worst_row(lp, rows)
            if worst == _NONE:
                return _collect(lp, saturated, price)
            entering, violation = first_row + worst, lp.overloads[worst]
        cap = np.inf if entering < first_kink else price
        if first_kink <= entering < first_row:
            cap = lp.rises[entering - first_kink]
        _respond(lp, terms, entering)
        direction = 1.0 if violation > 0 else -1.0
        leaving, step, violation = _long_step(lp, available, violation, cap)
        if leaving == _NONE:
            saturated = _set_saturated(lp, entering, direction > 0, saturated)
        else:
            at_cap = direction * lp.responses[leaving] < 0
            saturated = _set_saturated(lp, lp.basis[leaving], at_cap, saturated)
            saturated = _set_saturated(lp, entering, False, saturated)
            _pivot(lp, leaving, entering, violation)
            lp.caps[leaving] = cap
            lp.multipliers[leaving] = step if direction > 0 else cap - step
        entering = _NONE
    raise RuntimeError("The curtailment LP did not converge.")


@borrowing
def _start_basis(
    lp: Simplex, terms: Floats, rows: int, available: Floats, slope: float, price: float
) -> int:
    """Saturate the rows that no curtailment can clear, and hold each farm at its cheaper bound."""
    farms, saturated = lp.curtailed.size, 0
    for farm in range(farms):
        # The largest farm goes first.
        lp.multipliers[farm] = slope + _TIE_BREAK / (100 + farm + available[farm])
    for row in range(rows):
        left = lp.overloads[row]
        if left > 0:
            for farm in range(farms):
                left -= max(terms[FIRST_FACTOR + farm, row], 0.0) * available[farm]
            if left > 0:
                lp.row_signs[row], lp.active_rows[saturated] = -1.0, row
                saturated += 1
                for farm in range(farms):
                    lp.multipliers[farm] -= price * terms[FIRST_FACTOR + farm, row]
    lp.free[farms] = 0
    for farm in range(farms):
        is_cut = lp.multipliers[farm] < 0 < available[farm]
        lp.applied[farm], lp.curtailed[farm] = 0.0, available[farm] * is_cut
        lp.basis[farm], lp.caps[farm], lp.held_at[farm] = farm + farms * is_cut, np.inf, farm
        # A farm with no output never leaves its bound.
        lp.multipliers[farm] = abs(lp.multipliers[farm]) if available[farm] > 0 else 1e100
    return saturated


@borrowing
def _worst_row(lp: Simplex, rows: int) -> int:
    """Positive floats sort as their bits do, so one integer maximum finds value and index."""
    floor = np.int64(to_bits(_TOLERANCE)) | _ROW_BITS
    worst = floor
    for row in range(rows):
        bits = np.int64(to_bits(lp.overloads[row] * lp.row_signs[row]))
        worst = max(worst, (bits & ~_ROW_BITS) | row)
    return _NONE if worst == floor else int(worst & _ROW_BITS)


@borrowing
def _worst_bound_or_kink(lp: Simplex, available: Floats) -> tuple[int, float]:
    farms = lp.curtailed.size
    worst, violation, total = _NONE, _TOLERANCE, 0.0
    for farm in range(farms):
        curtailed = lp.curtailed[farm]
        total += curtailed
        if -curtailed > violation:
            worst, violation = farm, -curtailed
        if curtailed - available[farm] > violation:
            worst, violation = farms + farm, curtailed - available[farm]
    if worst == _NONE:
        for kink in range(lp.kinks.size):
            past = total - lp.kinks[kink]
            wrong = -past if lp.kink_multipliers[kink] > 0 else past
            if wrong > abs(violation) and lp.rises[kink] > 0:
                worst, violation = 2 * farms + kink, past
    return worst, violation


@borrowing
def _respond(lp: Simplex, terms: Floats, hinge: int) -> None:
    """How the hinge changes as each hinge of the basis rises by 1."""
    farms = lp.curtailed.size
    row = hinge - 2 * farms - lp.kinks.size
    for place in range(farms):
        lp.responses[place] = 0.0
    for farm in range(farms):
        if row >= 0:
            weight = -terms[FIRST_FACTOR + farm, np.uint64(row)]
        else:
            weight = 1.0 * (hinge >= 2 * farms or hinge == farms + farm) - (hinge == farm)
        if lp.held_at[farm] == _NONE:
            for place in range(farms):
                lp.responses[place] += weight * lp.moves[farm, place]
        else:
            held = np.uint64(lp.held_at[farm])
            lp.responses[held] += weight if lp.basis[held] >= farms else -weight


@borrowing
def _long_step(
    lp: Simplex, available: Floats, violation: float, cap: float
) -> tuple[int, float, float]:
    """Move the entering multiplier, and swing to its other bound each farm that is not enough.

    Returns the place that leaves the basis, the distance moved, and the violation that is left.
    """
    farms, direction = lp.curtailed.size, 1.0 if violation > 0 else -1.0
    _set_limits(lp, direction)
    while True:
        first = _NEVER
        for place in range(farms):
            first = min(first, lp.keys[place])
        leaving, moved = first & _PLACE_BITS, cap
        if first == _NEVER or lp.limits[np.uint64(leaving)] >= cap:
            leaving = _NONE
            break
        at = np.uint64(leaving)
        bound, moved, response = lp.basis[at], lp.limits[at], lp.responses[at]
        if bound >= 2 * farms:
            break
        swung = np.uint64(_farm_of(bound, farms))
        span = available[swung]
        if abs(response) * span >= abs(violation):
            break
        violation -= response * span
        lp.basis[at], lp.keys[at] = bound - farms if bound >= farms else bound + farms, _NEVER
        lp.responses[at], lp.multipliers[at] = -response, -lp.multipliers[at]
        lp.curtailed[swung] = 0.0 if bound >= farms else span
        for index in range(lp.free[farms]):
            farm = np.uint64(lp.free[index])
            lp.curtailed[farm] -= span * lp.moves[farm, at]
            lp.moves[farm, at] *= -1
    for place in range(farms):
        lp.multipliers[place] -= direction * moved * lp.responses[place]
    return leaving, moved, violation


@borrowing
def _set_limits(lp: Simplex, direction: float) -> None:
    """The ratio test of every place. Its key holds the limit's bits and the place, for sorting."""
    for place in range(lp.curtailed.size):
        fall, multiplier = direction * lp.responses[place], lp.multipliers[place]
        room = multiplier if fall > 0 else lp.caps[place] - multiplier
        limit = (room if room > 0 else 0.0) / abs(fall)
        lp.limits[place] = limit if abs(fall) > _SMALLEST_PIVOT else np.inf
    for place in range(lp.curtailed.size):
        lp.keys[place] = (np.int64(to_bits(lp.limits[place])) & ~_PLACE_BITS) | place


@borrowing
def _pivot(lp: Simplex, leaving: int, entering: int, violation: float) -> None:
    farms, left = lp.curtailed.size, lp.basis[leaving]
    if left < 2 * farms:
        freed = _farm_of(left, farms)
        lp.held_at[freed], lp.free[lp.free[farms]] = _NONE, freed
        lp.free[farms] += 1
        for place in range(farms):
            lp.moves[freed, place] = 0.0
        lp.moves[freed, leaving] = 1.0 if left >= farms else -1.0
    scale = 1 / lp.responses[leaving]
    held, kept = _farm_of(entering, farms) if entering < 2 * farms else _NONE, 0
    for index in range(lp.free[farms]):
        farm = lp.free[index]
        move = lp.moves[farm, leaving] * scale
        lp.curtailed[farm] -= violation * move
        for place in range(farms):
            lp.moves[farm, place] -= move * lp.responses[place]
        lp.moves[farm, leaving], lp.free[kept] = move, farm
        kept += farm != held
    lp.basis[leaving], lp.free[farms] = entering, kept
    if held != _NONE:
        lp.held_at[held] = leaving


@inline
def _farm_of(bound: int, farms: int) -> int:
    return bound - farms if bound >= farms else bound


@borrowing
def _set_saturated(lp: Simplex, hinge: int, is_saturated: bool, saturated: int) -> int:
    """Record where a hinge outside the basis rests. Returns the new count of saturated rows."""
    kink = hinge - 2 * lp.curtailed.size
    row = kink - lp.kinks.size
    if row < 0:
        if kink >= 0:
            lp.kink_multipliers[kink] = lp.rises[kink] if is_saturated else 0.0
    elif is_saturated:
        lp.row_signs[row], lp.active_rows[saturated] = -1.0, row
        return saturated + 1
    elif lp.row_signs[row] < 0:
        lp.row_signs[row] = 1.0
        for place in range(saturated):
            if lp.active_rows[place] == row:
                lp.active_rows[place] = lp.active_rows[saturated - 1]
        return saturated - 1
    return saturated


@borrowing
def _apply_curtailment(lp: Simplex, terms: Floats, rows: int) -> None:
    for farm in range(lp.curtailed.size):
        change = lp.curtailed[farm] - lp.applied[farm]
        if abs(change) > 1e-11:
            lp.applied[farm] = lp.curtailed[farm]
            for row in range(rows):
                lp.overloads[row] -= change * terms[FIRST_FACTOR + farm, row]


@borrowing
def _collect(lp: Simplex, active: int, price: float) -> int:
    """Add the basis's multipliers to the outputs, and leave `row_signs` ready for the next LP."""
    for place in range(active):
        lp.active_multipliers[place] = price
        lp.row_signs[lp.active_rows[place]] = 1.0
    for place in range(lp.curtailed.size):
        kink = lp.basis[place] - 2 * lp.curtailed.size
        if kink >= lp.kinks.size:
            lp.active_rows[active] = kink - lp.kinks.size
            lp.active_multipliers[active] = lp.multipliers[place]
            active += 1
        elif kink >= 0:
            lp.kink_multipliers[kink] = lp.multipliers[place]
    return active
