"""The feasible set of bounds and linear constraints."""

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import Error, InputError
from mlmc_stream.core.projection import ROW_TOLERANCE, Region, project
from mlmc_stream.core.vertices import cheapest_corner, cheapest_point, natural_units


class Polytope:
    """The points with lower ≤ x ≤ upper and row_lower ≤ matrix·x ≤ row_upper.

    Limits may be infinite or equal, and rows may be redundant. Results meet the bounds exactly,
    and each row to 1e-9 of the size of its terms, or of the rows that imply it. An empty set is
    refused.
    """

    def __init__(
        self, lower: Floats, upper: Floats, matrix: Floats, row_lower: Floats, row_upper: Floats
    ) -> None:
        self.lower, self.upper, self.matrix, self.row_lower, self.row_upper = (
            np.array(part, dtype=float) for part in (lower, upper, matrix, row_lower, row_upper)
        )
        self._check_shapes()
        _check_intervals("Variable", self.lower, self.upper)
        _check_intervals("Constraint", self.row_lower, self.row_upper)
        self._check_each_row()
        limited = np.isfinite(self.row_lower) | np.isfinite(self.row_upper)
        kept = limited & self.matrix.any(axis=1)
        self._has_rows = bool(kept.any())
        self._region = Region(
            self.lower, self.upper, self.matrix[kept], self.row_lower[kept], self.row_upper[kept]
        )
        origin = np.zeros_like(self.lower)
        if kept.sum() > 1 and self._nearest(origin, origin + 1) is None:
            raise InputError(
                "The constraints are infeasible: each can be met within the bounds, "
                "but no point meets them all."
            )

    def project(self, x: Floats, steps: Floats) -> Floats:
        """The point y of the set that minimises Σ (y − x)² / steps."""
        if not self._has_rows:
            return self._region.clip(x)
        if not (np.isfinite(x).all() and ((steps > 0) & (steps < np.inf)).all()):
            raise InputError("A projection needs a finite point and finite, positive steps.")
        if (nearest := self._nearest(x, steps)) is None:
            raise Error("The constraints are too nearly contradictory to project on: loosen them.")
        return nearest

    def minimize_linear(self, gradient: Floats) -> Floats:
        """A point y of the set that minimises gradient·y.

        If there is no minimum, the result has infinite entries that make gradient·y equal −∞.
        """
        if not self._has_rows:
            return cheapest_corner(gradient, self.lower, self.upper)
        return cheapest_point(self._region, gradient)

    def _nearest(self, x: Floats, steps: Floats) -> Floats | None:
        """A set as thin as a point can elude the search in a metric far from its own units."""
        if (nearest := project(self._region, x, steps)) is not None:
            return nearest
        return project(self._region, x, natural_units(self._region)[1] ** 2)

    def _check_shapes(self) -> None:
        parts = self.lower, self.upper, self.matrix, self.row_lower, self.row_upper
        shapes = [part.shape for part in parts]
        columns, rows = self.lower.size, self.row_lower.size
        if shapes != [(columns,), (columns,), (rows, columns), (rows,), (rows,)]:
            raise InputError(f"The bounds, matrix and row limits have unmatched shapes {shapes}.")
        for row in np.flatnonzero(~np.isfinite(self.matrix).all(axis=1)):
            raise InputError(f"Constraint {row} has a coefficient that is not a finite number.")

    def _check_each_row(self) -> None:
        for index, row in enumerate(self.matrix):
            least = row * cheapest_corner(row, self.lower, self.upper)
            most = row * cheapest_corner(-row, self.lower, self.upper)
            low, high = self.row_lower[index], self.row_upper[index]
            if least.sum() - ROW_TOLERANCE * np.abs(least).sum() > high:
                needed, possible = f"at most {high:.12g}", f"at least {least.sum():.12g}"
            elif most.sum() + ROW_TOLERANCE * np.abs(most).sum() < low:
                needed, possible = f"at least {low:.12g}", f"at most {most.sum():.12g}"
            else:
                continue
            raise InputError(
                f"Constraint {index} is infeasible: it must be {needed}, "
                f"but within the bounds it is {possible}."
            )


def _check_intervals(what: str, lower: Floats, upper: Floats) -> None:
    for index in np.flatnonzero(~(lower <= upper) | np.isposinf(lower) | np.isneginf(upper)):
        raise InputError(
            f"{what} {index} is infeasible: "
            f"no number lies from {lower[index]:g} to {upper[index]:g}."
        )
