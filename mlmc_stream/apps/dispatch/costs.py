"""The cost curves of MATPOWER's `gencost`, as the convex segments that the model needs."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mlmc_stream.apps.dispatch.grid import Generator
from mlmc_stream.apps.dispatch.matpower_text import Matrix
from mlmc_stream.core.arrays import Floats

POLYNOMIAL_SEGMENTS = 10
MAX_POINTS = 50
_PIECEWISE, _POLYNOMIAL = 1, 2
_FIRST_TERM = 4


@dataclass(frozen=True, eq=False)
class Polynomial:
    """$ an hour as a polynomial in MW, with the highest power first."""

    coefficients: Floats

    def corners(self, low: float, high: float) -> tuple[Floats, Floats]:
        segments = POLYNOMIAL_SEGMENTS if self.coefficients[:-2].any() else 1
        outputs = np.linspace(low, high, segments + 1)
        return outputs, np.polyval(self.coefficients, outputs).astype(float)


@dataclass(frozen=True, eq=False)
class Piecewise:
    """$ an hour at rising outputs. The outer segments go on past the first and the last."""

    outputs: Floats
    costs: Floats

    def corners(self, low: float, high: float) -> tuple[Floats, Floats]:
        inner = self.outputs[1:-1]
        outputs = np.array([low, *inner[(low < inner) & (inner < high)], high])
        segment = np.searchsorted(inner, outputs)
        slopes = (np.diff(self.costs) / np.diff(self.outputs))[segment]
        return outputs, self.costs[segment] + slopes * (outputs - self.outputs[segment])


Cost = Polynomial | Piecewise


def flat_cost(price: float) -> Cost:
    return Polynomial(np.array([price, 0.0]))


def read_costs(gencost: Matrix) -> list[Cost]:
    model, count = gencost.column("MODEL"), gencost.column("NCOST")
    piecewise = model == _PIECEWISE
    gencost.require(piecewise | (model == _POLYNOMIAL), "MODEL", "be 1 (piecewise linear) or 2")
    sound = np.isin(count, np.arange(MAX_POINTS + 1)) & (count >= 2 * piecewise)
    gencost.require(sound, "NCOST", f"count up to {MAX_POINTS} terms, or at least 2 points")
    costs: list[Cost] = []
    for index, size in enumerate((count * (1 + piecewise)).astype(int)):
        terms = gencost.values[index, _FIRST_TERM : _FIRST_TERM + size]
        if np.isfinite(terms).sum() < size:
            raise gencost.error(index, f"NCOST of mpc.gencost asks for {size} numbers after it")
        if piecewise[index] and (np.diff(terms[::2]) <= 0).any():
            raise gencost.error(index, "the outputs of this cost in mpc.gencost must rise")
        costs.append(Piecewise(terms[::2], terms[1::2]) if piecewise[index] else Polynomial(terms))
    return costs


def with_cost(unit: Generator, cost: Cost) -> tuple[Generator, bool]:
    """The unit with the convex hull of `cost`, and whether that is the cost itself."""
    # A unit that cannot move still has a marginal cost: that of its next megawatt.
    high = unit.maximum if unit.maximum > unit.minimum + 1e-6 else unit.minimum + 1
    outputs, costs = cost.corners(unit.minimum, high)

    def slope(first: int, second: int) -> float:
        return float((costs[second] - costs[first]) / (outputs[second] - outputs[first]))

    hull = [0]
    for corner in range(1, len(outputs)):
        while len(hull) > 1 and slope(hull[-2], hull[-1]) >= slope(hull[-1], corner):
            hull.pop()
        hull.append(corner)
    # Points that were rounded when the file was written make no cost concave.
    is_convex = np.allclose(np.interp(outputs, outputs[hull], costs[hull]), costs, 1e-5, 1e-3)
    return replace(
        unit,
        minimum_cost=float(costs[0]),
        segment_starts=tuple(outputs[hull[:-1]].tolist()),
        marginal_costs=tuple(slope(*ends) for ends in pairwise(hull)),
    ), is_convex
