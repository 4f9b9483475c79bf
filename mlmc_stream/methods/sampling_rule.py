"""How many samples each step of an optimiser takes on each level, and how many levels there are."""

import math

import numpy as np

from mlmc_stream.core.allocation import optimal_samples
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Binding
from mlmc_stream.core.moments import CORRECTION, FINE, IN_TAIL, MEAN, Moments
from mlmc_stream.methods.growth import LEAST_SAMPLES
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.requests import Requests

# Many small steps beat few large ones, so ε is not tightened during the first ones.
_STEADY_STEPS = 1000
# Of a step's work, shared among the other levels: they must go on looking for rare events.
_LEAST_SHARE = 0.06
# Fine pairs go out in batches worth this many coarse steps, which spreads the cost of a call.
_BATCH_STEPS = 2
_STALE = 1e3
_STEPS_TO_TRUST = 300


class SamplingRule:
    """Keeps a running average of each correction, to add to every coarse gradient.

    Old samples fade as x moves on: one weighs the square of the coarse samples that preceded it.
    """

    def __init__(
        self, requests: Requests, ladder: Ladder, first: float, fixed: tuple[int, ...] | None
    ) -> None:
        self.ladder = ladder
        self.per_step = np.zeros(ladder.top + 1)
        """N_l."""
        self.per_step[ladder.base] = first
        self.epsilon = math.nan
        """The root-mean-square error of the averaged gradient, in the metric of the steps."""
        self.bias = self.gradient_norm = math.nan
        self.growth = 1.0
        self._is_outgrown = False
        """Whether the corrections are damped, because x has left the range of the frozen levels."""
        self._ledger = requests.ledger
        self._requests = requests
        self._fixed = fixed
        self._first_cost = first * self._ledger.cost(ladder.base)
        self._gradient = ladder.levels[ladder.base].gradient_columns
        self.age = first
        """The coarse samples so far."""
        self._merged_at = [first] * (ladder.top + 1)
        self._credit = [0.0] * (ladder.top + 1)
        self._wishes: list[tuple[int, float, float]] = []
        self._bindings: dict[int, Binding] = {}
        self._latest = ladder.levels[ladder.base]
        self._stale: set[int] = set()
        self._coarse = 0
        self._correction = self._sum_corrections()

    def next_step(self) -> list[tuple[int, int]]:
        """(level, n) of the batches for one step: the fine pairs that are due, then the coarse."""
        orders = []
        for level, n, least in self._wishes:
            self._credit[level] += n
            if self._credit[level] >= least:
                orders.append((level, int(self._credit[level])))
                self._credit[level] %= 1
        return [*orders, (self.ladder.base, self._coarse)]

    @property
    def gradient_errors(self) -> Floats:
        """The root-mean-square error of each component of the averaged gradient."""
        return self.ladder.telescope(self._gradient).column_errors

    def renew_corrections(self) -> None:
        """The levels were frozen anew, so the old corrections no longer belong to their sum."""
        for level, _, least in self._wishes:
            self._credit[level] = max(self._credit[level], least, LEAST_SAMPLES / 2)

    def go_back(self, levels: list[Moments]) -> None:
        """To earlier moments. Levels that were added since start afresh."""
        self.ladder.levels[: len(levels)] = levels
        for level in range(len(levels), len(self.ladder.levels)):
            self.ladder.levels[level].table[:, MEAN] = 0
            self._stale.add(level)
        self.renew_corrections()
        self._correction = self._sum_corrections()

    def tell(self, batch: Batch, moments: Moments, is_coarse: bool) -> None:
        level, binding = batch.stream.level, batch.terms[0].binding
        if is_coarse:
            self.age += batch.n
            self._latest = moments
        if level > self.ladder.top:
            self._merged_at.append(self.age)
        keep = (self._merged_at[level] / self.age) ** 2
        if self._bindings.setdefault(level, binding) is not binding:
            self._bindings[level], keep = binding, keep if is_coarse else 0.0
        if level in self._stale:
            self._stale.remove(level)
            keep = 0.0
        self.ladder.add(level, moments, keep)
        self._merged_at[level] = self.age
        if not is_coarse:
            self._correction = self._sum_corrections()

    def corrected(self, batch: Batch, coarse: Moments) -> tuple[Floats, float]:
        """The gradient and the tail's share on the finest level, from one coarse batch."""
        level = batch.stream.level
        correction = self._correction if level == self.ladder.base else self._sum_corrections(level)
        means = coarse.table[FINE, MEAN]
        trust = self._trust(batch, means[self._gradient], correction)
        means, self._is_outgrown = means + trust * correction, trust < 1
        return means[self._gradient], means[IN_TAIL]

    def _trust(self, batch: Batch, coarse: Floats, correction: Floats) -> float:
        """Frozen levels can differ hugely where x was, so early on such a correction is damped."""
        if self._requests.problem.model.substitutes is None or not batch.terms[0].binding.frozen:
            return 1.0
        own, added = (float(np.abs(part).sum()) for part in (coarse, correction[self._gradient]))
        if not 0 < own < added:
            return 1.0
        return min(1.0, self.age / (batch.n * _STEPS_TO_TRUST) * own / added)

    def average_weight(self, batch: Batch, step: int, head_start: int) -> float:
        """The newest iterate's weight in the average, in which the start counts as some steps."""
        by_samples = 2 / (self.age / batch.n + head_start)
        return min(1.0, max(5 / (step + head_start + 4), by_samples))

    def review(self, steps: Floats, movement: Floats, step: int, window: int) -> None:
        """Tighten ε if the last `window` steps moved x no more than noise would, and re-allocate.

        `steps` are the step sizes, zero for variables that cannot move.
        """
        if not steps.any():
            steps = np.ones_like(steps)
        costs = self.ladder.costs(self._ledger)
        gradient = self.ladder.telescope(self._gradient, steps)
        unit = math.sqrt(steps[steps > 0].mean())
        self.epsilon, self.bias = gradient.rmse / unit, gradient.bias / unit
        self.gradient_norm = float(np.linalg.norm(gradient.mean))
        if self._fixed:
            self.per_step = np.array(self._fixed, dtype=float)
            self._set_wishes(self.per_step, self.per_step)
            return
        if self._is_outgrown:
            # More steps will help more than closer corrections would.
            base = self.ladder.base
            least = _LEAST_SHARE * self.per_step[base] * costs[base] / costs
            self.per_step[base + 1 :] = np.minimum(self.per_step, least)[base + 1 :]
            self._set_wishes(self.per_step, np.ones_like(least))
            return
        if step > _STEADY_STEPS:
            signal = (movement[steps > 0] ** 2 / steps[steps > 0]).sum()
            if signal < 2 * window * gradient.variances[0] / self._coarse:
                self.growth *= (step / (step - window)) ** 2
        if (base := gradient.best_base(costs)) != self.ladder.base:
            self.ladder.base = base
            self._correction = self._sum_corrections()
            gradient = self.ladder.telescope(self._gradient, steps)

        shares = np.zeros(len(costs))
        variances = gradient.seen_variances + 1e-300
        shares[base:] = optimal_samples(variances / variances.max(), costs[base:], 1) * costs[base:]
        shares = np.maximum(shares / shares.sum(), _LEAST_SHARE / max(len(costs) - 1, 1))
        # The coarse batch drives every step, so it keeps a fair share whatever its variance.
        shares[base] = max(shares[base], 0.2)
        step_cost = self._first_cost * self.growth / shares[base]
        wanted = step_cost * shares / costs
        known = self.per_step > 0
        self.per_step = np.where(known, np.sqrt(self.per_step * wanted), wanted)
        least = np.minimum(_BATCH_STEPS * step_cost / costs, self.per_step * max(step / 6, 8))
        self._set_wishes(self.per_step, np.maximum(least, 1))
        self._forget_excursions(steps)
        if self._needs_level(gradient.bias, gradient.noise):
            self.per_step = np.append(self.per_step, 0.0)
            self._credit.append(LEAST_SAMPLES)
            self._wishes.append((self.ladder.top + 1, 0.0, 1.0))

    @property
    def is_growing(self) -> bool:
        """Whether the first samples of a new level are still awaited."""
        return len(self.per_step) > len(self.ladder.levels)

    def _forget_excursions(self, steps: Floats) -> None:
        """Statistics from where gradients were huge would take too long to fade."""

        def size(moments: Moments, side: int) -> float:
            squares = moments.table[side, MEAN] ** 2 + moments.variance(side)
            return float(squares[self._gradient] @ steps)

        if now := size(self._latest, FINE):
            sizes = (size(moments, CORRECTION) for moments in self.ladder.levels)
            self._stale = {level for level, old in enumerate(sizes) if old > _STALE * now}
            if self._stale:
                self.renew_corrections()

    def _needs_level(self, bias: float, noise: float) -> bool:
        if not self.ladder.can_grow or bias**2 <= noise / 2:
            return False
        first = {self.ladder.top + 1: LEAST_SAMPLES * self._requests.gradient_calls}
        work = self._ledger.work_of(first)
        return work < 0.1 * self._ledger.spent and self._ledger.used < 0.75

    def _set_wishes(self, per_step: Floats, least: Floats) -> None:
        base = self.ladder.base
        self._coarse = max(1, round(per_step[base]))
        self._wishes = [
            (level, float(per_step[level]), float(least[level]))
            for level in range(len(per_step))
            if level != base and per_step[level] > 0
        ]

    def _sum_corrections(self, above: int | None = None) -> Floats:
        levels = self.ladder.levels
        total = np.zeros(levels[0].table.shape[2])
        for level in levels[(self.ladder.base if above is None else above) + 1 :]:
            total += level.table[CORRECTION, MEAN]
        return total
