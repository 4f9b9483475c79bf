"""Chains of set-points with bounds and ramp limits: exact projection and linear minimisation.

Both minimise a sum of convex terms, one a knot, by a dynamic programme. Let f_k(y) be the least
cost of knots 0..k when knot k is at y, and best[k] its minimiser. Given knot k, the knot before
sits as near to best[k − 1] as the ramp allows. So the piecewise-linear derivative of f_k need not
be stored: it is the sum of the terms' derivatives over the run of knots that taut ramps drag along.
"""

from collections.abc import Sequence

import numpy as np

from mlmc_stream.core.arrays import Bools, Floats
from mlmc_stream.core.errors import InputError
from mlmc_stream.kernels.jit import inline, kernel

# Rows of the packed limits, each knot-major. A ramp is stored at the knot that it leaves.
_LOWER, _UPPER, _FALL, _RISE = range(4)
# Rows of the packed terms: the derivative of a knot's term at y is curvature·y + tilt.
_CURVATURE, _TILT = range(2)
# Ramps such as 0.1 + 0.2 may miss a bound by rounding.
_SLACK = 5e-10


class RampChains:
    """The set lower ≤ x ≤ upper, −fall[k] ≤ x[k + 1] − x[k] ≤ rise[k], for independent chains.

    Bounds are finite, of shape (knots, chains). Ramp limits, of shape (knots − 1, chains), may be
    infinite. Points are flat and knot-major. `names` has one entry a chain, for messages.
    """

    def __init__(
        self,
        lower: Floats,
        upper: Floats,
        fall: Floats,
        rise: Floats,
        names: Sequence[str] | None = None,
    ) -> None:
        self.lower, self.upper = np.array(lower, dtype=float), np.array(upper, dtype=float)
        self.fall, self.rise = np.array(fall, dtype=float), np.array(rise, dtype=float)
        self._check_shapes()
        self._chains = self.lower.shape[1]
        self.names = tuple(map(str, range(self._chains)) if names is None else names)
        if len(self.names) != self._chains:
            raise InputError(f"There are {len(self.names)} names for {self._chains} ramp chains.")
        finite = np.isfinite(self.lower) & np.isfinite(self.upper)
        self._require(finite, "has a limit that is not a finite number")
        self._require(self.lower <= self.upper, "has its lower limit above its upper limit")
        self._require((self.fall >= 0) & (self.rise >= 0), "has a negative or missing ramp limit")

        limits = np.zeros((4, *self.lower.shape))
        limits[_LOWER], limits[_UPPER] = self.attainable_bounds()
        limits[_FALL, :-1], limits[_RISE, :-1] = self.fall, self.rise
        self._limits = limits.reshape(4, self.lower.size)
        self._shape = (self.lower.size,)

    def project(self, x: Floats, steps: Floats) -> Floats:
        """The point y of the set that minimises Σ (y − x)² / steps."""
        if not x.shape == steps.shape == self._shape:
            raise self._wrong_shape(x, steps)
        result = np.empty(self._shape)
        _project(self._limits, self._chains, x, steps, result)
        return result

    def minimize_linear(self, gradient: Floats) -> Floats:
        """A point y of the set that minimises gradient·y."""
        if gradient.shape != self._shape:
            raise self._wrong_shape(gradient)
        terms = np.stack([np.zeros(self._shape), gradient])
        result: Floats = np.where(gradient < 0, self._limits[_UPPER], self._limits[_LOWER])
        _enforce_ramps(self._limits, self._chains, terms, result)
        return result

    def _wrong_shape(self, *arrays: Floats) -> InputError:
        shapes = " and ".join(str(array.shape) for array in arrays)
        return InputError(f"These ramp chains need arrays of shape {self._shape}, not {shapes}.")

    def _check_shapes(self) -> None:
        shape = self.lower.shape
        shapes = [array.shape for array in (self.lower, self.upper, self.fall, self.rise)]
        if len(shape) != 2 or shapes != [shape] * 2 + [(shape[0] - 1, shape[1])] * 2:
            raise InputError(
                "Ramp chains need two bounds of shape (knots, chains) and two ramp limits of shape "
                f"(knots − 1, chains), not {shapes}."
            )

    def _require(self, holds: Bools, complaint: str) -> None:
        if not holds.all():
            knot, chain = np.argwhere(~holds)[0]
            raise InputError(f"Unit {self.names[chain]!r} {complaint} at knot {knot}.")

    def attainable_bounds(self) -> tuple[Floats, Floats]:
        """Bounds so tight that every value between them lies on a feasible chain."""
        low, high = self.lower.copy(), self.upper.copy()
        for knot in range(1, len(low)):
            least, most = low[knot - 1] - self.fall[knot - 1], high[knot - 1] + self.rise[knot - 1]
            stuck = (least > high[knot] + _SLACK) | (most < low[knot] - _SLACK)
            if stuck.any():
                chain = int(stuck.argmax())
                raise InputError(
                    f"Unit {self.names[chain]!r} must be between {low[knot, chain]:.10g} and "
                    f"{high[knot, chain]:.10g} at knot {knot}, but its ramp limits keep it between "
                    f"{least[chain]:.10g} and {most[chain]:.10g}."
                )
            low[knot], high[knot] = np.clip([least, most], low[knot], high[knot])
        for knot in reversed(range(len(low) - 1)):
            least, most = low[knot + 1] - self.rise[knot], high[knot + 1] + self.fall[knot]
            low[knot], high[knot] = np.clip([least, most], low[knot], high[knot])
        return low, high


@inline
def _clip(value: float, low: float, high: float) -> float:
    value = low if value < low else value
    return high if value > high else value


@inline
def _past_root(position: float, curvature: float, tilt: float) -> float:
    """The first y from `position` on where curvature·y + tilt is not negative; perhaps infinite."""
    root = -tilt / curvature
    return root if root > position else position


@inline
def _drag(
    limits: Floats, chains: np.uint64, terms: Floats, best: Floats, last: np.uint64, sign: float
) -> float:
    """The minimiser of f at the entry `last`, whose own term pulls it beyond a ramp's reach.

    Positions are multiplied by `sign`, so that the pull is upwards. The search climbs the pieces
    of the derivative, which may jump between them, until it is no longer negative.
    """
    ahead, behind = (_RISE, _FALL) if sign > 0 else (_FALL, _RISE)
    goal: float = sign * best[last]
    position: float = sign * best[last - chains] + limits[ahead, last - chains]
    while position < goal:
        curvature, tilt = terms[_CURVATURE, last], sign * terms[_TILT, last]
        root, piece_end, distance, entry = position, goal, 0.0, last
        while entry >= chains:
            entry -= chains
            # Compared as positions of `last`, so that a piece's end is recognised to the bit.
            at_rest = sign * best[entry] + distance
            pulled_from = at_rest + limits[ahead, entry]
            held_until = at_rest - limits[behind, entry]
            if position >= pulled_from:
                distance += limits[ahead, entry]
            elif position < held_until:
                # Knots that are held back can only push. Rounding must not make them a brake.
                root = _past_root(root, curvature, tilt)
                distance -= limits[behind, entry]
                piece_end = min(piece_end, held_until)
            else:
                piece_end = min(piece_end, pulled_from)
                break
            curvature += terms[_CURVATURE, entry]
            tilt += sign * terms[_TILT, entry] - terms[_CURVATURE, entry] * distance
        root = _past_root(root, curvature, tilt)
        if root < piece_end:
            return sign * root
        position = piece_end
    return sign * position


@kernel
def _enforce_ramps(limits: Floats, chain_count: int, terms: Floats, best: Floats) -> None:
    """Turn `best` from the minimiser within the bounds into the one that also meets the ramps."""
    # Unsigned indices spare numba a test for negative ones at each access.
    chains, size = np.uint64(chain_count), np.uint64(best.size)
    is_dragged = False
    for index in range(size - chains):
        entry = np.uint64(index)
        following = entry + chains
        change = best[following] - best[entry]
        if change > limits[_RISE, entry] or -change > limits[_FALL, entry]:
            position = _drag(limits, chains, terms, best, following, 1.0 if change > 0 else -1.0)
            best[following] = _clip(position, limits[_LOWER, following], limits[_UPPER, following])
            is_dragged = True
    start = size - chains
    while is_dragged and start >= chains:
        start -= chains
        for chain in range(chains):
            entry = start + np.uint64(chain)
            after = best[entry + chains]
            near = _clip(best[entry], after - limits[_RISE, entry], after + limits[_FALL, entry])
            best[entry] = _clip(near, limits[_LOWER, entry], limits[_UPPER, entry])


@kernel
def _project(limits: Floats, chains: int, x: Floats, steps: Floats, result: Floats) -> None:
    terms = np.empty((2, x.size))
    for entry in range(x.size):
        curvature = 1.0 / steps[entry]
        terms[_CURVATURE, entry], terms[_TILT, entry] = curvature, -curvature * x[entry]
    for entry in range(x.size):
        result[entry] = _clip(x[entry], limits[_LOWER, entry], limits[_UPPER, entry])
    _enforce_ramps(limits, chains, terms, result)
