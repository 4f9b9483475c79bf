"""What the moments gathered at one point say: value, gradient and their errors."""

import math
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Tail
from mlmc_stream.core.moments import CERTAIN
from mlmc_stream.core.results import Estimate, Level
from mlmc_stream.core.telescope import Telescope
from mlmc_stream.core.threshold import Located, locate
from mlmc_stream.methods.ladder import Ladder

_NO_TAIL = 1e-9


class Reading:
    """Under CVaR, figures are moved to the best threshold, and the move counts as error."""

    def __init__(self, ladder: Ladder, tail: Tail | None, of: str) -> None:
        self._ladder = ladder
        self._of_value = of == "value"
        self._first = ladder.levels[ladder.base]
        self.located: Located | None = locate(tail, ladder.histogram()) if tail else None

    @property
    def target(self) -> Telescope:
        """The sum whose error is to be controlled."""
        return self._value if self._of_value else self._gradient

    @property
    def threshold_error(self) -> float:
        if self._of_value:
            return self._value_excess
        return float(np.linalg.norm(self._gradient_threshold_errors))

    @property
    def rmse(self) -> float:
        return math.sqrt(self.target.noise + (self.target.bias + self.threshold_error) ** 2)

    @property
    def value(self) -> float:
        return float(self._value.mean[0]) - self._value_excess

    @property
    def value_error(self) -> float:
        """Half the width of a 95% interval."""
        spread = stdtrit(self._value.freedom, 0.975) * math.sqrt(self._value.noise)
        return float(spread) + self._value.bias + self._value_excess

    @property
    def gradient(self) -> Floats | None:
        if not self._first.has_gradient:
            return None
        return self._gradient.mean + (self.located.gradient_shift if self.located else 0.0)

    @property
    def gradient_error(self) -> Floats | None:
        if not self._first.has_gradient:
            return None
        errors: Floats = np.hypot(self._gradient.column_errors, self._gradient_threshold_errors)
        return errors

    @property
    def outputs(self) -> Floats:
        return self._ladder.mean(self._first.output_columns)

    @property
    def value_at_risk(self) -> float | None:
        if self.located is None:
            return None
        return self.located.tail.threshold + float(self._first.tally[CERTAIN])

    def estimate(self, levels: tuple[Level, ...], work: float, seed: int) -> Estimate:
        return Estimate(
            value=self.value,
            value_error=self.value_error,
            gradient=self.gradient,
            gradient_error=self.gradient_error,
            rmse=self.rmse,
            outputs=self.outputs,
            value_at_risk=self.value_at_risk,
            success=False,
            status="running",
            message="",
            levels=levels,
            work=work,
            seed=seed,
        )

    @cached_property
    def _value(self) -> Telescope:
        return self._ladder.telescope()

    @cached_property
    def _gradient(self) -> Telescope:
        return self._ladder.telescope(self._first.gradient_columns)

    @property
    def _value_excess(self) -> float:
        return self.located.value_excess if self.located else 0.0

    @property
    def _gradient_threshold_errors(self) -> Floats:
        """The shift for the centre, plus the drift of the centre over the threshold's error."""
        if self.located is None:
            return np.zeros(1)
        tail, _, shift, slope, is_at_atom = self.located
        errors: Floats = np.abs(shift)
        if is_at_atom:
            return errors
        # A threshold that is too high lets only this share of the tail show its gradients.
        seen = min(1 - slope / tail.weight, 1.0)
        if seen < _NO_TAIL:
            return errors + math.inf
        errors += slope**2 * np.abs(self._gradient.mean - tail.centre) / seen
        return errors
