"""How a noisy gradient moves x: `descent`, `sgd` and `adam`."""

from abc import ABC, abstractmethod

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.checks import positive_number
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.options import LearningRate, Options
from mlmc_stream.core.problem import Problem
from mlmc_stream.kernels.steps import (
    ANCHOR,
    AVERAGE,
    ITERATE,
    SCALE,
    SCALE_CAP,
    STATE_ROWS,
    STEPS,
    TARGET,
    accept,
    propose,
    trade,
)

_FULL_LAG = 4
_STEPS_FOR_A_LAG = 64
_NARROWING, _LOOSENING = 3.0, 2.0


class StepRule(ABC):
    """Keeps the iterate and its weighted average, which is what gets reported."""

    lag = 1
    """Steps in flight: each uses samples asked for this many steps before."""
    lead = 1.0
    """Samples are taken this share of the way from the average to the iterate."""

    def __init__(self, problem: Problem, start: Floats, scale: Floats) -> None:
        self._project = problem.feasible_set.project
        self.state = np.zeros((STATE_ROWS, start.size))
        self.state[[ITERATE, AVERAGE, ANCHOR, TARGET]] = start
        self.state[SCALE_CAP] = self._widest = 0.3 * (problem.upper - problem.lower)
        self.state[SCALE] = np.minimum(scale, self.state[SCALE_CAP])
        self.state[STEPS] = 1.0
        self.iterate, self.average = self.state[ITERATE], self.state[AVERAGE]
        self.scale, self.steps = self.state[SCALE], self.state[STEPS]
        self._target = self.state[TARGET]
        # Compile now, before a time budget starts.
        propose(self.state.copy(), start, 1, 1.0)
        accept(self.state.copy(), start, 1, 1.0, 1.0)

    def move(self, gradient: Floats, step: int, growth: float, weight: float) -> Floats:
        """Take a step, give it that weight in the average, and return the next point to sample."""
        self._aim(gradient, step, growth)
        projected = np.asarray(self._project(self._target, self.steps), dtype=np.float64)
        if projected.shape != gradient.shape:
            raise InputError(f"feasible_set.project returned the shape {projected.shape}.")
        return accept(self.state, projected, step, weight, self.lead)

    def narrowed(self) -> Floats:
        """A scale well below the present one."""
        narrow: Floats = self.scale / _NARROWING
        return narrow

    def go_back(self, state: Floats, cap: Floats | None) -> None:
        self.state[:] = state
        self.state[SCALE_CAP] = self._widest if cap is None else cap
        np.minimum(self.scale, self.state[SCALE_CAP], out=self.scale)

    def loosen(self) -> None:
        """Let scales that `go_back` capped grow again."""
        self.state[SCALE_CAP] = np.minimum(_LOOSENING * self.state[SCALE_CAP], self._widest)

    @abstractmethod
    def _aim(self, gradient: Floats, step: int, growth: float) -> None:
        """Set the target before projection, and the step sizes that are the projection's metric."""


class Scaled(StepRule):
    """No learning rate: each variable finds its own scale."""

    # Sampling near the average makes the lag nearly free.
    lead = 0.4

    def __init__(self, problem: Problem, start: Floats, scale: Floats) -> None:
        super().__init__(problem, start, scale)
        self._groups, self._spreads, self._trades = problem.model.substitutes, 0 * start, 0
        if self._groups is not None:
            trade(self.state.copy(), start, self._groups, 0 * start, 1.0, 1)  # To compile it.
        self._set_lag(0)

    def _aim(self, gradient: Floats, step: int, growth: float) -> None:
        self._set_lag(step)
        propose(self.state, gradient, step, growth)
        if self._groups is not None:
            self._trades += 1
            weight = 6 / (self._trades + 5)
            trade(self.state, gradient, self._groups, self._spreads, weight, step)

    def _set_lag(self, step: int) -> None:
        """While steps are large, substitutes that all follow a stale gradient overshoot."""
        growing = min(_FULL_LAG, 1 + step // _STEPS_FOR_A_LAG)
        self.lag = _FULL_LAG if self._groups is None else growing


class Sgd(StepRule):
    """x ← x − rate·gradient."""

    def __init__(self, problem: Problem, start: Floats, scale: Floats, rate: LearningRate) -> None:
        super().__init__(problem, start, scale)
        self._learning_rate = rate

    def _rate(self, step: int) -> float:
        rate = self._learning_rate
        given = rate(step) if callable(rate) else rate
        return positive_number(f"learning_rate({step})", given) or 0.0

    def _aim(self, gradient: Floats, step: int, growth: float) -> None:
        self.steps[:] = self._rate(step)
        self._target[:] = self.iterate - self.steps * gradient


class Adam(Sgd):
    """Kingma and Ba's rule, with β₁ = 0.9, β₂ = 0.999 and ε = 1e-8."""

    _mean: Floats | float = 0.0
    _mean_square: Floats | float = 0.0

    def _aim(self, gradient: Floats, step: int, growth: float) -> None:
        self._mean = 0.9 * self._mean + 0.1 * gradient
        self._mean_square = 0.999 * self._mean_square + 0.001 * gradient**2
        self.steps[:] = self._rate(step) / (np.sqrt(self._mean_square / (1 - 0.999**step)) + 1e-8)
        self._target[:] = self.iterate - self.steps * self._mean / (1 - 0.9**step)


def step_rule(problem: Problem, options: Options, start: Floats, scale: Floats) -> StepRule:
    if options.learning_rate is None:
        return Scaled(problem, start, scale)
    return (Adam if options.method == "adam" else Sgd)(problem, start, scale, options.learning_rate)
