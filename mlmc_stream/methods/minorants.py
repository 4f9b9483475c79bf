"""A bound on the gap of a convex problem on a bounded set, from the gradients of all the steps.

By convexity F(y) − F* ≤ g·(y − x*) at each sampled point y. So the average point ȳ has a gap of at
most mean(g·y) − min over the set of ḡ·x. Each level adds its own raw terms to both means.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.polytope import Polytope
from mlmc_stream.core.problem import Problem
from mlmc_stream.kernels.steps import accumulate

# A sample weighs this power, less one, of the number of samples before it.
_RECENCY = 6.0
_ERRORS = 3.0


def can_bound_gap(problem: Problem) -> bool:
    """Whether the problem is declared convex, and no direction leads out of its set for ever."""
    lowest = getattr(problem.feasible_set, "minimize_linear", None)
    if not problem.convex or lowest is None or problem.constraints.risks:
        return False
    rays = [(i, 1.0) for i in np.flatnonzero(np.isinf(problem.lower))]
    rays += [(i, -1.0) for i in np.flatnonzero(np.isinf(problem.upper))]
    size = problem.x0.size
    return all(np.isfinite(lowest(sign * np.eye(1, size, int(i))[0])).all() for i, sign in rays)


class Neighbourhood(NamedTuple):
    """A box in which a problem that is not declared convex is taken to be so."""

    centre: Floats
    reach: Floats

    def is_well_around(self, x: Floats) -> bool:
        return bool((np.abs(x - self.centre) <= self.reach / 2).all())


class Minorants:
    def __init__(self, problem: Problem, near: Neighbourhood | None = None) -> None:
        region: Any = problem.feasible_set
        if near:
            lower = np.maximum(problem.lower, near.centre - near.reach)
            upper = np.minimum(problem.upper, near.centre + near.reach)
            region = Polytope(lower, upper, *problem.constraints.rows)
        self._lowest, self.near = region.minimize_linear, near
        self._size = problem.x0.size
        self.sums: dict[int, Floats] = {}
        """By level: the means of g, of y and of g·y (entry by entry)."""
        self.ages: dict[int, float] = {}
        accumulate(np.zeros((3, 1)), np.zeros(1), np.zeros(1), 1.0)

    def add(self, level: int, gradient: Floats, point: Floats, age: float) -> None:
        """`age` counts the coarse samples so far, so that all levels fade alike."""
        if level not in self.sums:
            self.sums[level], self.ages[level] = np.zeros((3, self._size)), 0.0
        accumulate(self.sums[level], gradient, point, 1 - (self.ages[level] / age) ** _RECENCY)
        self.ages[level] = age

    def clear(self) -> None:
        self.sums, self.ages = {}, {}

    def point(self, base: int) -> Floats:
        point: Floats = self.sums[base][1]
        return point

    def gap(self, base: int, errors: Floats, distances: Floats) -> float:
        """`errors` are those of ḡ, and `distances` how far the optimum may be from ȳ."""
        centre = self.point(base)
        if self.near and not self.near.is_well_around(centre):
            return math.inf
        gradient, spread = np.zeros(self._size), 0.0
        for mean, point, product in self.sums.values():
            gradient += mean
            spread += (product - mean * point).sum()
        # The noise in ḡ cancels along the path, so the true slope towards x* can hide in it.
        hidden = _ERRORS * np.linalg.norm(errors * distances)
        return float(max(spread, 0.0) + gradient @ (centre - self._lowest(gradient)) + hidden)
