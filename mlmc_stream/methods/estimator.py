"""Adaptive multilevel estimation at one point: warm up, then grow N_l and L round by round."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.allocation import affordable_extra, optimal_samples
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Tail, Term
from mlmc_stream.core.errors import InputError
from mlmc_stream.core.moments import CERTAIN, FINE, MEAN, VALUE, Moments
from mlmc_stream.core.protocols import Stream
from mlmc_stream.core.results import Estimate, Progress
from mlmc_stream.core.risk import CVaR
from mlmc_stream.core.threshold import first_tail
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.messages import estimate_message
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.reading import Reading
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.warm_start import WarmStart

WARM_UP = 256
LEAST_SAMPLES = 16
CONSTANT_DRAWS = 100_000
_PILOT = 4
_TAIL_SAMPLES = 10
# Shares of the error that the bias, and the CVaR threshold's error, may take.
_BIAS_SHARE = 0.5
_THRESHOLD_SHARE = 0.25
_THRESHOLD_SEARCHES = 12


class Goal(NamedTuple):
    """When an estimator is done. `work` caps it more tightly than the ledger does."""

    rmse: float | None = None
    of: str = "value"
    samples_per_level: tuple[int, ...] | None = None
    work: float = math.inf
    gradient: bool = True
    """Whether to keep gradients that the model gives anyway."""
    warm_up_only: bool = False


class Estimator:
    """`step` picks the noise; `like` and `tail` pass on what an optimiser already knows."""

    def __init__(
        self,
        requests: Requests,
        term: Term,
        goal: Goal,
        step: int = 0,
        like: Ladder | None = None,
        tail: Tail | None = None,
    ) -> None:
        self.ledger = requests.ledger
        self.step = step
        self.tail = tail
        self.ladder = Ladder(requests.problem.model)
        self.result: Estimate | None = None
        self._requests, self._term, self._goal = requests, term, goal
        self._drawn: Counter[int] = Counter()
        self._waiting = 0
        self.spent = 0.0
        self._searches = 0
        self._fixed = np.array(goal.samples_per_level or (), dtype=float)
        self._wanted = self._fixed
        self._top = self.ladder.least_top if like is None else like.top
        if self._fixed.size:
            self._top, self.ladder.base = self._fixed.size - 1, int(np.argmax(self._fixed > 0))
        self._is_piloting = like is None
        self._start()

    @property
    def warm_start(self) -> WarmStart:
        return WarmStart(self._term.x)

    def tell(self, batch: Batch, moments: Moments) -> None:
        self.ladder.add(batch.stream.level, moments)
        self._waiting -= 1
        if self._waiting:
            return
        if self._is_piloting:
            self._after_pilot(moments)
        else:
            self._after_round()

    def finish(self, status: str) -> bool:
        if self.result is None:
            return False
        message = estimate_message(status, self.result.rmse, self._goal.rmse)
        self.result = replace(
            self.result,
            success=status == "converged",
            status=status,
            message=message,
            work=self.ledger.spent,
        )
        return True

    def progress(self) -> Progress:
        last = self.result
        figures = (last.value, last.value_error, last.rmse) if last else (math.nan,) * 3
        levels = self.ladder.summary(self.ledger, self._wanted)
        return Progress(*figures, levels, steps=0, work=self.ledger.spent)

    def _start(self) -> None:
        """A small first batch shows whether the model has gradients, and where its losses lie."""
        if not self._is_piloting:
            self._warm_up()
            return
        level = self.ladder.base
        wanted = np.zeros(level + 1)
        wanted[level] = LEAST_SAMPLES if self._needs_tail else _PILOT
        if self._fixed.size and not self._needs_tail:
            wanted[level] = min(wanted[level], self._fixed[level])
        pilot = affordable_extra(wanted, 0 * wanted, lambda extra: self._affords(4 * extra))
        pilot[level] = max(pilot[level], 1)
        self._ask(pilot)

    @property
    def _needs_tail(self) -> bool:
        risk = self._requests.problem.risk
        return self.tail is None and isinstance(risk, CVaR) and risk.weight > 0

    def _after_pilot(self, pilot: Moments) -> None:
        self._is_piloting = False
        risk = self._requests.problem.risk
        needs_differences = self._goal.of == "gradient" and not pilot.has_gradient
        self._requests.by_differences |= needs_differences
        if needs_differences or self._needs_tail:
            self.ladder.levels.clear()
        if isinstance(risk, CVaR) and self._needs_tail:
            centre = np.zeros(self._term.x.size)
            mean = pilot.table[FINE, MEAN, VALUE] - pilot.tally[CERTAIN]
            deviation = math.sqrt(pilot.variance(FINE)[VALUE])
            kept = needs_differences or pilot.has_gradient
            self.tail = first_tail(risk, float(mean), deviation, centre if kept else centre[:0])
        self._warm_up()

    def _warm_up(self) -> None:
        """About the same work on each level, or what the caps allow."""
        first = max(WARM_UP, _TAIL_SAMPLES / (1 - self.tail.level) if self.tail else 0)
        prices = np.array([self.ledger.price(level) for level in range(self._top + 1)])
        wanted = np.maximum(first * prices[0] / prices, LEAST_SAMPLES)
        if self._fixed.size:
            wanted = np.minimum(wanted, self._fixed) if self.tail else self._fixed
        have = self.ladder.counts(len(wanted))
        reserve = 20 if self._goal.warm_up_only else 1 if self._fixed.size else 2
        extra = affordable_extra(wanted, have, lambda extra: self._affords(reserve * extra))
        # Two samples on each level make the first error bar, so only the cap on work forbids them.
        for level in range(self.ladder.base, len(wanted)):
            least = extra.copy()
            least[level] = max(extra[level], min(2, wanted[level]) - have[level])
            if self.ledger.spent + self.ledger.work_of(self._calls(least)) > self.ledger.cap:
                extra[level:] = 0
                break
            extra = least
        if extra.any() or not self.ladder.levels:
            self._ask(extra)
        else:
            self._after_round()

    def _after_round(self) -> None:
        if not self._fixed.size:
            costs = self.ladder.costs(self.ledger)
            self.ladder.base = Reading(self.ladder, None, self._goal.of).target.best_base(costs)
        reading = Reading(self.ladder, self.tail, self._goal.of)
        self._record(reading)
        is_lost = reading.threshold_error > 3 * math.sqrt(reading.target.noise)
        is_lost &= self._searches < _THRESHOLD_SEARCHES
        have = self.ladder.counts(self.ladder.top + 1)
        if self._goal.warm_up_only and not (is_lost and self._affords(20 * have)):
            self.finish("budget")
            return
        if status := self._verdict(reading):
            self.finish(status)
            return
        if reading.located and self._should_move_threshold(reading, have):
            self.tail = reading.located.tail
            self._searches += is_lost
            if is_lost:
                self._wanted = have
            else:
                self._wanted = np.maximum(self._plan(reading, have, 4)[: len(have)], 1.5 * have)
                self._wanted = np.minimum(self._wanted, self._fixed if self._fixed.size else np.inf)
            self.ladder.levels.clear()
            self._ask(np.maximum(self._affordable(self._wanted, 0 * have), have))
            return
        # Short rounds keep a long run's figures fresh.
        self._wanted = self._plan(reading, have, 4 if have.sum() < 1e6 else 1.5)
        extra = self._affordable(self._wanted, self.ladder.counts(len(self._wanted)))
        if len(extra) > len(have) and extra[-1] < LEAST_SAMPLES / 4:
            extra = self._affordable(self._wanted[:-1], have)
        is_short = (extra < self._wanted[: len(extra)] - self.ladder.counts(len(extra))).any()
        if not extra.any() or (is_short and extra.sum() < 0.01 * have.sum()):
            self.finish("budget")
        else:
            self._ask(extra)

    def _verdict(self, reading: Reading) -> str | None:
        rmse, target = self._goal.rmse, reading.target
        counts = self.ladder.counts(max(self._fixed.size, self.ladder.top + 1))
        is_proven = not target.is_constant or counts.max() >= CONSTANT_DRAWS
        is_met = rmse is not None and is_proven and reading.rmse <= rmse
        if self._fixed.size:
            return ("converged" if is_met else "samples") if (counts >= self._fixed).all() else None
        if is_met:
            return "converged"
        if rmse is None:
            return "budget" if is_proven and reading.rmse == 0 else None
        is_stuck = target.rate.levels >= 4 and target.rate.value + 2 * target.rate.error < 0.15
        is_stuck &= self.ladder.top >= 8 and math.isinf(self.ladder.last_level)
        return "bias" if target.bias > rmse and (is_stuck or not self.ladder.can_grow) else None

    def _plan(self, reading: Reading, have: Floats, growth: float) -> Floats:
        """The counts to reach in the next round, with one more level if the bias calls for it."""
        target, base = reading.target, self.ladder.base
        if self._fixed.size:
            return np.minimum(self._fixed, 4 * have) if self.tail else self._fixed
        wanted = np.maximum(have, LEAST_SAMPLES)
        if target.is_constant or math.isinf(target.noise):
            return np.minimum(wanted * growth, np.maximum(wanted, CONSTANT_DRAWS))
        rmse = self._goal.rmse or 0.0
        variances, costs = target.variances, self.ladder.costs(self.ledger)[base:]
        # The variance that `growth` times the work so far would buy.
        variance = np.sqrt(variances * costs).sum() ** 2 / (growth * have[base:] @ costs)
        needs_level = self.ladder.can_grow and (
            target.bias > _BIAS_SHARE * max(rmse, math.sqrt(variance))
        )
        systematic = min(target.bias, _BIAS_SHARE * rmse) if self.ladder.can_grow else target.bias
        systematic += min(reading.threshold_error, _THRESHOLD_SHARE * rmse)
        # Aiming a little low spares a tail of tiny rounds.
        variance = max(variance, 0.97 * (rmse**2 - systematic**2))
        wanted[base:] = np.maximum(wanted[base:], optimal_samples(variances, costs, variance))
        # A level's variance may rest on few samples: see more of it before paying in full.
        wanted = np.minimum(wanted, 16 * np.maximum(have, LEAST_SAMPLES))
        if needs_level:
            return np.append(wanted, LEAST_SAMPLES)
        return wanted if (wanted > have).any() else 1.25 * have

    def _should_move_threshold(self, reading: Reading, have: Floats) -> bool:
        """Moving it discards the samples so far, so it must be both needed and affordable."""
        most = self._fixed if self._fixed.size else 1e4 * have
        reach = self._affordable(most, 0 * have).sum() / have.sum()
        final_error = max(self._goal.rmse or 0.0, math.sqrt(reading.target.noise / (reach + 1)))
        return bool(
            reading.threshold_error > _THRESHOLD_SHARE * final_error
            and reach >= 2
            and self._affords(have)
        )

    def _affordable(self, wanted: Floats, have: Floats) -> Floats:
        return affordable_extra(wanted, have, self._affords)

    def _calls(self, extra: Floats) -> dict[int, float]:
        calls = self._requests.gradient_calls if self._goal.gradient else 1
        return {level: n * calls for level, n in enumerate(extra.tolist()) if n}

    def _affords(self, extra: Floats) -> bool:
        calls = self._calls(extra)
        own_work = self.spent + self.ledger.work_of(calls)
        return own_work <= self._goal.work and self.ledger.affords(calls)

    def _ask(self, extra: Floats) -> None:
        work = self.ledger.work_of(self._calls(extra))
        if not work or self.ledger.spent + work > self.ledger.cap:
            raise InputError(f"work={self.ledger.cap:g} is too little for even a first sample.")
        self.spent += work
        for level, n in enumerate(extra.astype(int).tolist()):
            if n:
                seed, offset = self._requests.seed, self._drawn[level]
                stream = Stream(seed, Purpose.ESTIMATE, self.step, level, offset=offset)
                self._requests.ask(Batch((self._term,), stream, n, self._goal.gradient, self.tail))
                self._drawn[level] += n
                self._waiting += 1

    def _record(self, reading: Reading) -> None:
        self.result = Estimate(
            value=reading.value,
            value_error=reading.value_error,
            gradient=reading.gradient,
            gradient_error=reading.gradient_error,
            rmse=reading.rmse,
            outputs=reading.outputs,
            value_at_risk=reading.value_at_risk,
            success=False,
            status="running",
            message="",
            levels=self.ladder.summary(self.ledger, self.ladder.counts(self.ladder.top + 1)),
            work=self.ledger.spent,
            seed=self._requests.seed,
        )
