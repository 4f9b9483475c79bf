"""Coefficients of control variates, always fitted on samples other than those they act on."""

from numbers import Real

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Controls
from mlmc_stream.core.checks import finite_number
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.moments import CORRECTION, FINE, FIRST_OUTPUT, OUTPUTS, VALUE, Moments
from mlmc_stream.core.problem import Problem


class ControlFit:
    """A mean that holds only in the limit needs one coefficient for all levels, so that its bias
    telescopes away. Means given level by level allow each level its own.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._means = dict(problem.model.controls)
        self._outputs = np.array(list(self._means), dtype=np.int64)
        self._is_shared = any(isinstance(mean, Real) for mean in self._means.values())
        self.coefficients: list[Floats] = []
        """For each level fitted so far, of shape (2, controls, columns)."""

    @property
    def cross_rows(self) -> int:
        """The covariances that a fit needs; 0 without controls."""
        return FIRST_OUTPUT + int(self._outputs.max()) + 1 if self._means else 0

    def at(self, level: int, x: Floats) -> Controls | None:
        if not self.coefficients:
            return None
        fine = self._known_means(level, x)
        means = [fine - self._known_means(level - 1, x), fine] if level else [fine]
        return Controls(self._outputs, np.array(means), self._of_level(level)[-len(means) :])

    def refit(self, levels: list[Moments], costs: Floats) -> None:
        """Regress on the controls what is left of each column under the present coefficients."""
        if not self._means:
            return
        if self._outputs.max() >= levels[-1].tally[OUTPUTS]:
            raise InputError(f"controls names output {self._outputs.max()}, which the model lacks.")
        rows = FIRST_OUTPUT + self._outputs
        covariances = np.array(
            [level.cross[[CORRECTION, FINE]][:, rows] / max(level.samples, 1) for level in levels]
        )
        if self._is_shared:
            # Each level counts by the inverse of the samples that it will be given.
            variances = np.array([level.variance()[VALUE] for level in levels])
            weights = np.sqrt(costs / (variances + 1e-6 * variances.max() + 1e-300))
            covariances[:] = np.tensordot(weights, covariances[:, CORRECTION], 1)
        scales = np.sqrt(np.einsum("lsii->lsi", covariances[..., rows]))[..., None] + 1e-150
        correlations = covariances[..., rows] / scales / scales.swapaxes(2, 3)
        changes = np.linalg.pinv(correlations, 1e-10) @ (covariances / scales) / scales
        changes[..., rows] = 0
        self.coefficients = [
            change * (self._is_shared or levels[level].samples >= 4 * len(rows) + 4)
            + (self._of_level(level) if self.coefficients else 0)
            for level, change in enumerate(changes)
        ]

    def _of_level(self, level: int) -> Floats:
        return self.coefficients[min(level, len(self.coefficients) - 1)]

    def _known_means(self, level: int, x: Floats) -> Floats:
        data = self._problem.data
        means = [m(x.copy(), level, **data) if callable(m) else m for m in self._means.values()]
        return np.array([finite_number("The mean of a control", mean) for mean in means], float)
