"""Weighted projection on bounds and rows, by Newton's method on the multipliers of the rows.

For multipliers λ the nearest point is clip(x − steps·Aᵀλ), so bounds cost nothing. Each iteration
ends with an exact line search, and for a single row that search alone is the answer.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Bools, Floats

# Shares of the size of a row's terms: what is aimed at, what is accepted, and mere rounding.
_AIM, ROW_TOLERANCE, _NOISE = 1e-12, 5e-10, 1e-14
_PLAIN_STEPS = 8
# With fewer variables, a dense solver is quicker than a loop over the rows.
_FEWEST_APART = 200


class Region(NamedTuple):
    """lower ≤ x ≤ upper and row_lower ≤ matrix·x ≤ row_upper, with no row of zeros."""

    lower: Floats
    upper: Floats
    matrix: Floats
    row_lower: Floats
    row_upper: Floats

    def clip(self, x: Floats) -> Floats:
        return np.minimum(np.maximum(x, self.lower), self.upper)


class _Direction(NamedTuple):
    """A change of the multipliers, the same combination of rows, and how far that is violated."""

    multipliers: Floats
    row: Floats
    excess: float
    rounding: float


def project(region: Region, x: Floats, steps: Floats) -> Floats | None:
    """The point y of the region that minimises Σ (y − x)² / steps; None if there is none."""
    point = region.clip(x)
    values = region.matrix @ point
    if ((region.row_lower <= values) & (values <= region.row_upper)).all():
        return point
    if len(values) == 1 and (nearest := _on_one_row(region, x, steps, values[0])) is not None:
        return nearest
    if len(values) > 1 and x.size >= _FEWEST_APART and (region.matrix != 0).sum(axis=0).max() == 1:
        return _row_by_row(region, x, steps)
    search = _Search(region, x, steps)
    # Limits that contradict each other by a rounding error still give a point.
    return search.point if search.run(_AIM) or search.run(ROW_TOLERANCE) else None


def _row_by_row(region: Region, x: Floats, steps: Floats) -> Floats | None:
    """For rows that share no variable, such as a budget for each period."""
    point = region.clip(x)
    for index, row in enumerate(region.matrix):
        own = np.flatnonzero(row)
        limits = region.row_lower[[index]], region.row_upper[[index]]
        part = Region(region.lower[own], region.upper[own], row[None, own], *limits)
        if (nearest := project(part, x[own], steps[own])) is None:
            return None
        point[own] = nearest
    return point


def _on_one_row(region: Region, x: Floats, steps: Floats, value: float) -> Floats | None:
    """Plain Newton steps on the multiplier, or None if a few of them do not land on the row."""
    row = region.matrix[0]
    target = min(max(value, region.row_lower[0]), region.row_upper[0])
    rates = steps * row
    # The first step is taken as if there were no bounds.
    slopes, point, value = rates * row, x, row @ x
    for _ in range(_PLAIN_STEPS):
        if not (slope := slopes @ (point == x)):
            return None
        x = x - (value - target) / slope * rates
        point = region.clip(x)
        value = row @ point
        if abs(value - target) <= _AIM * abs(target):
            return point
    return None


class _Search:
    """A multiplier is positive at a row's upper limit and negative at its lower limit."""

    def __init__(self, region: Region, x: Floats, steps: Floats) -> None:
        self.region, self.steps = region, steps
        self.magnitudes = np.abs(region.matrix)
        self.is_equality = region.row_lower == region.row_upper
        self.multipliers = np.zeros(len(region.matrix))
        # Updated step by step, since summing large multipliers afresh would cancel small ones.
        self.unclipped = np.asarray(x, dtype=float)
        # A dense solver's time grows with the cube of the variables, and Newton's with the rows.
        if len(region.matrix) > 1 and x.size <= 50 + 10 * len(region.matrix):
            self._start_from_dense_solver()
        self.point = region.clip(self.unclipped)

    def run(self, tolerance: float) -> bool:
        """Iterate until every row holds and is slack only where its multiplier is zero."""
        region = self.region
        floor = np.full_like(self.multipliers, np.finfo(float).tiny)
        for _ in range(200 + 50 * len(floor)):
            values = region.matrix @ self.point
            low = np.where(self.multipliers > 0, region.row_upper, region.row_lower)
            high = np.where(self.multipliers < 0, region.row_lower, region.row_upper)
            targets = np.minimum(np.maximum(values, low), high)
            residuals = values - targets
            sizes = self.magnitudes @ np.abs(self.point) + np.abs(targets) / 2 + floor
            # Without a floor, terms that belong at zero would have to underflow to get there.
            floor = np.maximum(floor, _NOISE * sizes)
            violations = np.abs(residuals) / sizes
            if violations[worst := violations.argmax()] <= tolerance:
                return True
            direction = self._choose_direction(residuals, sizes, tolerance)
            if direction.excess <= 0:
                # The row follows from larger ones, and is off only by their rounding.
                floor[worst] = 2 * abs(residuals[worst]) / tolerance
            elif not self._advance(direction):
                break
        return False

    def _start_from_dense_solver(self) -> None:
        import daqp

        region, x, scale = self.region, self.unclipped, np.sqrt(self.steps)
        matrix = region.matrix * scale
        norms, values = np.linalg.norm(matrix, axis=1), region.matrix @ x
        upper = np.concatenate([(region.upper - x) / scale, (region.row_upper - values) / norms])
        lower = np.concatenate([(region.lower - x) / scale, (region.row_lower - values) / norms])
        unit = np.maximum(lower, -upper).max()
        rows = np.ascontiguousarray(matrix / norms[:, None])
        _, _, status, report = daqp.solve(
            np.eye(x.size), np.zeros(x.size), rows, upper / unit, lower / unit, primal_tol=1e-11
        )
        if status != 1:
            return
        multipliers = report["lam"][x.size :] * unit / norms
        multipliers[np.isinf(np.where(multipliers > 0, region.row_upper, region.row_lower))] = 0
        unclipped = x - self.steps * (multipliers @ region.matrix)
        terms = self.steps * (np.abs(multipliers) @ self.magnitudes)
        if (terms <= 1e5 * (np.abs(x) + np.abs(unclipped))).all():
            self.multipliers, self.unclipped = multipliers, unclipped

    def _choose_direction(self, residuals: Floats, sizes: Floats, tolerance: float) -> _Direction:
        """Work on the rows that have multipliers, and on the most violated of the others."""
        if len(residuals) == 1:
            sign = np.sign(residuals)
            return _Direction(sign, sign * self.region.matrix[0], abs(residuals[0]), 0.0)
        working = (self.multipliers != 0) | self.is_equality
        violations = np.where(working, 0, np.abs(residuals) / sizes)
        entering = violations.argmax()
        if violations[entering] > tolerance:
            widened = working.copy()
            widened[entering] = True
            direction = self._newton_direction(widened, residuals, sizes, tolerance)
            if direction.multipliers[entering] * residuals[entering] >= 0:
                return direction
        return self._newton_direction(working, residuals, sizes, tolerance)

    def _newton_direction(
        self, rows: Bools, residuals: Floats, sizes: Floats, tolerance: float
    ) -> _Direction:
        is_free = (self.point == self.unclipped) & (self.region.lower < self.region.upper)
        weights = np.sqrt(self.steps) * is_free
        reduced, mixing = _eliminate(self.region.matrix[rows], weights)
        excess, sizes = mixing @ residuals[rows], np.abs(mixing) @ sizes[rows]
        weighted = reduced * weights
        norms = np.linalg.norm(weighted, axis=1)
        amounts = np.zeros_like(excess)
        if (stuck := np.flatnonzero((norms == 0) & (np.abs(excess) > tolerance * sizes))).size:
            # No free variable moves this combination, so push until one leaves its bound.
            amounts[stuck[0]] = np.sign(excess[stuck[0]])
        else:
            excess[np.abs(excess) <= _NOISE * sizes] = 0
            live = norms > 0
            basis = weighted[live] / norms[live, None]
            amounts[live] = np.linalg.solve(basis @ basis.T, excess[live] / norms[live])
            amounts[live] /= norms[live]
        change = np.zeros_like(self.multipliers)
        change[rows] = amounts @ mixing
        rounding = _NOISE * float(np.abs(amounts) @ sizes)
        return _Direction(change, amounts @ reduced, float(amounts @ excess), rounding)

    def _advance(self, direction: _Direction) -> bool:
        """Go along a direction until its row holds or a multiplier vanishes, if either happens."""
        change = direction.multipliers
        shrinking = np.flatnonzero((change * self.multipliers < 0) & ~self.is_equality)
        vanish_at = -self.multipliers[shrinking] / change[shrinking]
        length = self._line_search(direction, vanish_at.min(initial=np.inf))
        if length is None:
            return False
        self.point = self.region.clip(self.unclipped)
        self.multipliers += length * change
        self.multipliers[shrinking[vanish_at <= length * (1 + _NOISE)]] = 0
        return True

    def _line_search(self, direction: _Direction, limit: float) -> float | None:
        """Move `unclipped` by bisection over the lengths at which a variable meets a bound."""
        region, start, row = self.region, self.unclipped, direction.row
        rates = self.steps * row
        behind = np.where(rates > 0, region.upper, region.lower)
        ahead = np.where(rates > 0, region.lower, region.upper)
        with np.errstate(all="ignore"):
            freed_at = np.where(rates == 0, np.inf, (start - behind) / rates)
            # A variable with a huge step still needs an interval in which to cross its range.
            stopped_at = np.fmax((start - ahead) / rates, freed_at + _NOISE * np.abs(freed_at))

        def point_at(length: float) -> Floats:
            moved = np.where(length >= stopped_at, ahead, region.clip(start - length * rates))
            return np.where(length <= freed_at, self.point, moved)

        def gain(point: Floats) -> float:
            return float(row @ (self.point - point))

        kinks = np.concatenate([freed_at, stopped_at])
        kinks = np.sort(kinks[(kinks > 0) & (kinks < limit)])
        if limit < np.inf:
            ends = [limit]
        else:
            # Past the last kink only variables with no bound ahead still move.
            slope = row @ (rates * np.isinf(ahead))
            ends = [2 * (kinks.max(initial=0) + (direction.excess / slope if slope > 0 else 0))]
        lengths = np.concatenate([[0.0], kinks, ends])
        # A row that holds but for rounding must not send the multipliers on to a far kink.
        enough = max(direction.excess - direction.rounding, direction.excess / 2)
        index = bisect_left(lengths, enough, lo=1, key=lambda length: gain(point_at(length)))
        if index == len(lengths):
            if limit == np.inf and gain(point_at(lengths[-1])) <= 0:
                return None
            self.unclipped = start - lengths[-1] * rates
            return float(lengths[-1])
        before, after = point_at(lengths[index - 1]), point_at(lengths[index])
        share = min((direction.excess - gain(before)) / (gain(after) - gain(before)), 1.0)
        length = lengths[index - 1] + share * (lengths[index] - lengths[index - 1])
        # Interpolating the points resolves moves that are tiny beside the start.
        between = before + share * (after - before)
        self.unclipped = np.where(before == after, start - length * rates, between)
        return float(length)


def _eliminate(matrix: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Gaussian elimination that pivots on each row's heaviest variable: (T·matrix, T).

    What cancels becomes exactly zero. That exposes redundant rows, and keeps rounding errors at
    variables with long steps from swamping those with short ones.
    """
    count, width = matrix.shape
    table = np.hstack([matrix, np.eye(count)])
    sizes = np.abs(table)
    for index, row in enumerate(table[:-1]):
        pulls = np.abs(row[:width]) * weights
        pivot = pulls.argmax()
        if pulls[pivot] > 0:
            below = index + 1 + np.flatnonzero(table[index + 1 :, pivot])
            factors = table[below, pivot, None] / row[pivot]
            reduced = table[below] - factors * row
            sizes[below] = np.maximum(sizes[below], np.abs(factors * row))
            table[below] = reduced * (np.abs(reduced) > _AIM * sizes[below])
    return table[:, :width], table[:, width:]
