"""Hessians from differences of gradients under common random numbers.

They are measured twice on independent noise. Each half is about as far from their mean as the
truth is, which tells how far the mean can be trusted.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats

_SMALLEST_EIGENVALUE = 1e-9


class Curvature(NamedTuple):
    halves: Floats
    """(2, measures, variables, variables)."""
    weight: float
    level: int

    @property
    def hessians(self) -> Floats:
        mean: Floats = self.halves.sum(axis=0) / len(self.halves)
        return mean

    def of(self, weights: Floats) -> Floats:
        """The two halves of the Hessian of a weighted sum of the measures."""
        sums: Floats = weights @ self.halves.reshape(2, len(weights), -1)
        return sums.reshape(2, *self.halves.shape[2:])

    def joined(self, new: "Curvature", keep: float) -> "Curvature":
        old = self.weight * keep * (1 if new.level == self.level else 0.1)
        weight = old + new.weight
        halves = (old * self.halves + new.weight * new.halves) / weight
        return Curvature(halves, weight, new.level)


@dataclass(frozen=True)
class Probes:
    """Pairs of points, one pair for each variable that can move."""

    below: Floats
    above: Floats

    def curvature(self, gradients: Floats, weight: float, level: int) -> Curvature:
        """From gradients of shape (2 halves, pairs, below and above, measures, variables)."""
        changes = np.einsum("hpmv->hmvp", gradients[:, :, 1] - gradients[:, :, 0])
        hessians = changes @ self._inverse
        halves = (hessians + hessians.swapaxes(2, 3)) / 2
        moves = (self.above != self.below).any(axis=0)
        return Curvature(halves * np.outer(moves, moves), weight, level)

    def slopes(self, values: Floats) -> Floats:
        """(columns, variables), from values of shape (pairs, below and above, columns)."""
        slopes: Floats = (values[:, 1] - values[:, 0]).T @ self._inverse
        return slopes

    def narrowed(self, x: Floats, share: float) -> "Probes":
        return Probes(x + share * (self.below - x), x + share * (self.above - x))

    def one_sided(self, x: Floats) -> "Probes":
        """From x to the farther point of each pair: half the calls, and as good when narrow."""
        is_above = np.abs(self.above - x).sum(axis=1) >= np.abs(self.below - x).sum(axis=1)
        ends = np.where(is_above[:, None], self.above, self.below)
        return Probes(np.tile(x, (len(ends), 1)), ends)

    def combined(self, x: Floats) -> "Probes":
        """One pair that goes some way along all of them."""
        sides = self.below, self.above
        return Probes(*(x + (side - x).sum(axis=0, keepdims=True) / len(side) for side in sides))

    def spans(self, step: Floats) -> bool:
        """Whether the step stays where the curvature was measured."""
        return bool(np.abs(self._inverse @ step).sum() <= 0.5)

    @cached_property
    def _inverse(self) -> Floats:
        spans = (self.above - self.below).T
        sizes = np.abs(spans).max(axis=1, keepdims=True) + 1e-300
        inverse: Floats = np.linalg.pinv(spans / sizes) / sizes.T
        return inverse


def natural_units(hessian: Floats, slopes: Floats, reach: Floats) -> Floats:
    """For each variable, the factor that gives the Hessian a unit diagonal where it has one."""
    reach = np.where(reach > 0, reach, 1.0)
    gains = slopes * reach
    least = (1e-4 * gains + 1e-8 * gains.max() + 1e-200) / reach**2
    units: Floats = np.sqrt(np.maximum(np.abs(hessian.diagonal()), least))
    return units


def flat_floor(directions: Floats, covariance: Floats, room: Floats) -> Floats:
    """Along each column, the curvature at which the gradient's noise would just use up the room."""
    errors = np.sqrt(np.abs((covariance @ directions * directions).sum(axis=0)))
    floor: Floats = errors * (np.abs(directions.T) / np.where(room > 0, room, np.inf)).max(axis=1)
    return floor


def made_positive(
    halves: Floats, covariance: Floats, reach: Floats, units: Floats
) -> tuple[Floats, Floats]:
    """Eigenvalues and vectors of the mean in natural units, no smaller than their noise."""
    scaled = halves / np.outer(units, units)
    values, vectors = np.linalg.eigh((scaled[0] + scaled[1]) / 2)
    noise = np.abs(((scaled[0] - scaled[1]) @ vectors * vectors).sum(axis=0)) / 2
    least = np.maximum(
        flat_floor(vectors / units[:, None], covariance, reach), _SMALLEST_EIGENVALUE
    )
    return np.maximum(np.maximum(values, noise), least), vectors


def first_probes(x: Floats, lower: Floats, upper: Floats, reach: Floats) -> Probes:
    return _within(x, lower, upper, np.diag(0.3 * reach)[reach > 0])


def probes_for(
    x: Floats,
    lower: Floats,
    upper: Floats,
    reach: Floats,
    hessian: Floats,
    gradient_covariance: Floats,
    width: float,
    last_step: Floats,
) -> Probes:
    """Probes along directions that the last Hessian makes equally curved.

    Each is `width` times as long as changes the gradient by one sample's deviation: wide enough to
    see kinks as curvature. Variables near a bound are probed alone, on the side that has room.
    """
    shortest = np.sqrt(last_step @ hessian @ last_step / x.size) / 4

    def stretched(directions: Floats, room: Floats) -> Floats:
        deviations = np.sqrt(np.abs((directions @ gradient_covariance * directions).sum(axis=1)))
        least = np.maximum(1e-4 * reach, 1e-5 * np.abs(x))
        most, fewest = (
            1 / (np.abs(directions) / (limit + 1e-300)).max(axis=1) for limit in (room, least)
        )
        lengths = np.minimum(np.maximum(np.maximum(width * deviations, shortest), fewest), most)
        spans: Floats = directions * lengths[:, None]
        return spans

    units = np.sqrt(np.diag(hessian))
    longest = np.maximum(reach, 1e-5 * np.abs(x))
    spans = stretched(np.diag(1 / units), longest)
    room = np.minimum(x - lower, upper - x)
    inner = np.flatnonzero((room > np.diag(spans)) & (reach > 0))
    if inner.size > 1:
        block = np.ix_(inner, inner)
        values, vectors = np.linalg.eigh(hessian[block] / np.outer(units[inner], units[inner]))
        directions = np.zeros((inner.size, x.size))
        directions[:, inner] = (vectors / np.sqrt(np.maximum(values, 1e-6))).T / units[inner]
        spans[inner] = stretched(directions, np.minimum(longest, room))
    return _within(x, lower, upper, spans[reach > 0])


def _within(x: Floats, lower: Floats, upper: Floats, spans: Floats) -> Probes:
    return Probes((x - spans).clip(lower, upper), (x + spans).clip(lower, upper))
