"""Adaptive multilevel estimation at one point: warm up, then grow N_l and L round by round."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.batch import Batch, Binding, Tail, Term
from mlmc_stream.core.consistency import CLEAR, SUSPECT, mismatches
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.moments import CERTAIN, FINE, MEAN, VALUE, Moments
from mlmc_stream.core.protocols import Stream
from mlmc_stream.core.results import Estimate, Progress
from mlmc_stream.core.risk import CVaR
from mlmc_stream.core.threshold import first_tail
from mlmc_stream.methods.controls import ControlFit
from mlmc_stream.methods.gathering import Gathering
from mlmc_stream.methods.growth import (
    CONSTANT_DRAWS,
    LEAST_SAMPLES,
    SPARE_ROUNDS,
    THRESHOLD_SHARE,
    WARM_UP,
    Pace,
    has_lasting_bias,
    next_counts,
    warm_up_counts,
)
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.messages import estimate_message
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.reach import Reach
from mlmc_stream.methods.reading import Reading
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.warm_start import WarmStart

_PILOT = 4
_THRESHOLD_SEARCHES = 12
# A running result is renewed only after this much sampling, since that takes time too.
_FRESH_SECONDS = 0.01


class Goal(NamedTuple):
    """When an estimator is done. `work` caps it more tightly than the ledger does."""

    rmse: float | None = None
    of: str = "value"
    samples_per_level: tuple[int, ...] | None = None
    work: float = math.inf
    gradient: bool = True
    """Whether to keep gradients that the model gives anyway."""
    warm_up_only: bool = False

    @classmethod
    def score(cls, work: float, ledger: Ledger) -> "Goal":
        """The value alone for about that work, or for a warm-up's if that is more."""
        if work < 6 * WARM_UP * ledger.price(0):
            return cls(gradient=False, warm_up_only=True)
        return cls(work=work, gradient=False)


class Gathered(NamedTuple):
    """An estimator's state at the end of a round."""

    levels: list[Moments]
    scrambles: dict[int, Floats]
    base: int
    tail: Tail | None
    coefficients: list[Floats]
    by_differences: bool
    replicate: int
    edition: int = 0


class Estimator:
    """`step` picks the noise. An optimiser that knows `top` and `tail` spares it the pilot."""

    def __init__(
        self,
        requests: Requests,
        term: Term,
        goal: Goal,
        step: int = 0,
        top: int | None = None,
        tail: Tail | None = None,
        resumed: tuple[object, ...] | None = None,
    ) -> None:
        self.ledger = requests.ledger
        self.step = step
        self.result: Estimate | None = None
        self._requests, self._goal = requests, goal
        self._controls = ControlFit(requests.problem)
        model, data = requests.problem.model, requests.problem.data
        self._edition = resumed.edition if isinstance(resumed, Gathered) else model.edition
        if self._edition != model.edition:
            frozen = model.freeze_as(self._edition, term.x, data)
            term = term._replace(binding=Binding(requests.source, frozen))
        rows = 0 if goal.warm_up_only else self._controls.cross_rows
        stream = Stream(requests.seed, Purpose.ESTIMATE, step)
        template = Batch((term,), stream, 0, goal.gradient, tail, cross_rows=rows)
        self._gathering = Gathering(requests, template, self._controls, goal.work)
        self.ladder: Ladder = self._gathering.ladder
        self._reach = Reach(model, self.ledger)
        self._searches = 0
        self._unrecorded_seconds = 0.0
        self._bias = math.nan
        self._gathered: Gathered | None = None
        self._wanted = self._fixed = np.array(goal.samples_per_level or (), dtype=float)
        self._top = self.ladder.least_top if top is None else top
        if self._fixed.size:
            self._top, self.ladder.base = self._fixed.size - 1, int(np.argmax(self._fixed > 0))
        self._is_piloting = False
        if isinstance(resumed, Gathered):
            self._resume(resumed)
        elif top is None and self._needs_pilot:
            self._pilot()
        else:
            self._warm_up()

    @property
    def tail(self) -> Tail | None:
        return self._gathering.template.tail

    @property
    def spent(self) -> float:
        return self._gathering.spent

    @property
    def warm_start(self) -> WarmStart:
        return WarmStart(self._gathering.template.terms[0].x, memory=self._gathered)

    def tell(self, batch: Batch, moments: Moments) -> None:
        self._unrecorded_seconds += moments.seconds
        if self._gathering.tell(batch, moments):
            self._after_pilot(moments) if self._is_piloting else self._after_round()

    def finish(self, status: str) -> bool:
        if self.result is None:
            return False
        self.result = replace(
            self.result,
            success=status == "converged",
            status=status,
            message=estimate_message(status, self.result.rmse, self._goal.rmse)
            + self._reach.note(status),
            work=self.ledger.spent,
        )
        return True

    def progress(self) -> Progress:
        last = self.result
        figures = (last.value, last.value_error, last.rmse) if last else (math.nan,) * 3
        levels = self.ladder.summary(self.ledger, self._wanted)
        progress = Progress(*figures, levels, steps=0, work=self.ledger.spent)
        if last is None or last.gradient is None:
            return replace(progress, bias=self._bias)
        return replace(progress, bias=self._bias, gradient_norm=math.hypot(*last.gradient))

    @property
    def _lacks_tail(self) -> bool:
        risk = self._requests.problem.outer_risk
        return self.tail is None and isinstance(risk, CVaR) and risk.weight > 0

    @property
    def _lacks_controls(self) -> bool:
        return bool(self._gathering.template.cross_rows) and not self._controls.coefficients

    @property
    def _needs_pilot(self) -> bool:
        """The mean of a quick model, to a tolerance, has nothing to learn from one."""
        is_plain = self._goal.of == "value" and self._goal.rmse and not self._lacks_tail
        return not (is_plain and self._gathering.spare_work and not self._fixed.size)

    @property
    def _is_brief(self) -> bool:
        """Whether the next round will end too soon for a result in between to be of use."""
        return self.spent < SPARE_ROUNDS * self._gathering.spare_work

    def _pilot(self) -> None:
        """A small first batch shows whether the model has gradients, and where its losses lie."""
        self._is_piloting = True
        is_first = np.arange(self.ladder.base + 1) == self.ladder.base
        n = (
            LEAST_SAMPLES
            if self._lacks_tail
            else min([_PILOT, *self._fixed[self.ladder.base :][:1]])
        )
        self._gathering.ask(
            np.maximum(self._gathering.extra_for(n * is_first, reserve=4), is_first)
        )

    def _after_pilot(self, pilot: Moments) -> None:
        self._is_piloting = False
        gathering, risk = self._gathering, self._requests.problem.outer_risk
        needs_differences = self._goal.of == "gradient" and not pilot.has_gradient
        self._requests.by_differences |= needs_differences
        if needs_differences or self._lacks_tail:
            gathering.restart()
        if isinstance(risk, CVaR) and self._lacks_tail:
            has_centre = needs_differences or pilot.has_gradient
            centre = np.zeros(gathering.template.terms[0].x.size if has_centre else 0)
            mean = pilot.table[FINE, MEAN, VALUE] - pilot.tally[CERTAIN]
            tail = first_tail(risk, float(mean), math.sqrt(pilot.variance(FINE)[VALUE]), centre)
            gathering.template = gathering.template._replace(tail=tail)
        self._warm_up()

    def _warm_up(self) -> None:
        gathering = self._gathering
        wanted, reserve = warm_up_counts(self.ledger, self._top, self.tail), 2
        if self._fixed.size:
            is_staged = self.tail or self._lacks_controls
            wanted, reserve = np.minimum(wanted, self._fixed) if is_staged else self._fixed, 1
        elif not self._goal.warm_up_only:
            gathering.scramble_if_affordable(self._top)
        if gathering.is_scrambled:
            gathering.restart()
            # Where samples are cheap, a larger start costs less than the rounds that it spares.
            factor = self._requests.problem.model.least_batch / (4 * WARM_UP)
            if factor > 1 and gathering.affords(8 * factor * wanted):
                # The round only locates the threshold, which the smallest trees do well enough.
                is_search = self.tail and self._requests.problem.model.has_trees
                wanted[: 1 if is_search else None] *= factor
        extra = gathering.extra_for(wanted, 20 if self._goal.warm_up_only else reserve)
        # Two samples on each level make the first error bar.
        extra = gathering.with_least(extra, np.minimum(wanted, 2))
        if extra.any() or not self.ladder.levels:
            gathering.ask(extra)
        else:
            self._after_round()

    def _resume(self, state: Gathered) -> None:
        gathering, ladder = self._gathering, self.ladder
        ladder.levels, ladder.scrambles, ladder.base, tail = state[:4]
        self._controls.coefficients, self._requests.by_differences = state[4:6]
        stream = gathering.template.stream._replace(replicate=state.replicate)
        gathering.template = gathering.template._replace(tail=tail, stream=stream)
        gathering.drawn.update({level: m.samples for level, m in enumerate(ladder.levels)})
        gathering.is_scrambled = bool(state.scrambles)
        self._after_round()

    def _after_round(self) -> None:
        ladder, gathering = self.ladder, self._gathering
        reading = Reading(ladder, self.tail, self._goal.of)
        if not self._fixed.size:
            base = reading.target.best_base(ladder.costs(self.ledger))
            if base != ladder.base:
                ladder.base = base
                reading = Reading(ladder, self.tail, self._goal.of)
        is_due = self.result is None and not self._is_brief
        if is_due or self._unrecorded_seconds > _FRESH_SECONDS:
            self._record(reading)
        have = ladder.counts(ladder.top + 1)
        doubts = mismatches(ladder.levels[ladder.base :])
        is_lost = reading.threshold_error > 3 * math.sqrt(reading.target.noise)
        is_lost &= self._searches < _THRESHOLD_SEARCHES
        if (doubts > CLEAR).any():
            self._end("not_telescoping", reading)
        elif self._goal.warm_up_only and not (is_lost and gathering.affords(20 * have)):
            self._end("budget", reading)
        elif self._lacks_controls and gathering.affords(2 * have):
            self._start_again(reading, have, is_lost=True)
        elif self._asks_about(ladder.base + np.flatnonzero(doubts > SUSPECT), have):
            pass
        elif status := self._verdict(reading):
            self._end(status, reading)
        elif self._should_move_threshold(reading, have):
            self._start_again(reading, have, is_lost)
        else:
            self._grow(reading, have)

    def _asks_about(self, lower_levels: Ints, have: Floats) -> bool:
        """Double the samples of levels that may not telescope, until the doubt is settled."""
        if self._fixed.size or not lower_levels.size:
            return False
        wanted = have.copy()
        for level in lower_levels:
            pair = slice(level, level + 2)
            wanted[pair] = np.maximum(wanted[pair], 2 * have[pair].min())
        if not self._gathering.affords(wanted - have):
            return False
        self._gathering.ask(self._gathering.extra_for(wanted))
        return True

    def _start_again(self, reading: Reading, have: Floats, is_lost: bool) -> None:
        """Discard the samples, having learnt a better threshold and controls from them."""
        gathering = self._gathering
        if gathering.template.cross_rows:
            self._controls.refit(self.ladder.levels, self.ladder.costs(self.ledger))
        if reading.located:
            gathering.template = gathering.template._replace(tail=reading.located.tail)
        self._searches += is_lost
        self._wanted = have
        if not is_lost:
            self._wanted = np.maximum(self._plan(reading, have, 4)[: len(have)], 1.5 * have)
            self._wanted = np.minimum(self._wanted, self._fixed if self._fixed.size else np.inf)
        gathering.restart()
        gathering.ask(gathering.with_least(gathering.extra_for(self._wanted), np.minimum(have, 2)))

    def _grow(self, reading: Reading, have: Floats) -> None:
        gathering = self._gathering
        # Short rounds keep a long run's figures fresh.
        self._wanted = self._plan(reading, have, 4 if have.sum() < 4e6 else 1.5)
        if len(self._wanted) > len(have) and not self._fixed.size:
            self._wanted = self._with_affordable_levels(self._wanted, have)
        extra = gathering.extra_for(self._wanted)
        while len(extra) > len(have) and extra[-1] < LEAST_SAMPLES / 4:
            extra = gathering.extra_for(self._wanted[: len(extra) - 1])
        is_short = (extra < self._wanted[: len(extra)] - self.ladder.counts(len(extra))).any()
        if not extra.any() or (is_short and extra.sum() < 0.01 * have.sum()):
            self._end("budget", reading)
        else:
            gathering.ask(extra)

    def _with_affordable_levels(self, wanted: Floats, have: Floats) -> Floats:
        """Near a cap, a new level gets its share of samples at once. A few would only add noise."""
        size, gathering = len(have), self._gathering
        # Sobol's plan has sized the new levels already, where others begin with a few samples.
        reserve = 1 if gathering.is_scrambled and gathering.spare_work else 4
        if gathering.affords(reserve * np.maximum(wanted - self.ladder.counts(len(wanted)), 0)):
            return wanted
        share = self.ledger.price(size - 1) / self.ledger.price(size) / 2
        if gathering.affords(np.append(0 * have, share * have[-1])):
            return np.append(wanted[:size], max(wanted[size], share * wanted[size - 1]))
        return np.maximum(wanted[:size], 1.25 * have)

    def _plan(self, reading: Reading, have: Floats, growth: float) -> Floats:
        if self._fixed.size:
            is_staged = self.tail and len(have) == self._fixed.size
            return np.minimum(self._fixed, 4 * have) if is_staged else self._fixed
        costs, rmse = self.ladder.costs(self.ledger), self._goal.rmse or 0.0
        pace = Pace(rmse, growth, self._gathering.spare_within_caps(8 * SPARE_ROUNDS))
        return next_counts(
            self.ladder, reading, costs, pace, self._gathering.sobol_levels(len(have))
        )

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
        if target.bias > rmse and has_lasting_bias(self.ladder, target):
            return "bias"
        self._reach.see(target, rmse, self._requests.gradient_calls)
        return "out_of_reach" if self._reach.is_out else None

    def _should_move_threshold(self, reading: Reading, have: Floats) -> bool:
        """Moving it discards the samples so far, so it must be both needed and affordable."""
        if reading.located is None:
            return False
        most = self._fixed if self._fixed.size else 1e4 * have
        reach = self._gathering.extra_for(most, fresh=True).sum() / have.sum()
        final_error = max(self._goal.rmse or 0.0, math.sqrt(reading.target.noise / (reach + 1)))
        # Near the end, making room for the threshold's error is cheaper than starting again.
        is_late = math.sqrt(reading.target.noise) < 1.5 * (self._goal.rmse or 0.0)
        return bool(
            reading.threshold_error > THRESHOLD_SHARE * (1.6 if is_late else 1) * final_error
            and reach >= 2
            and self._gathering.affords(have)
        )

    def _end(self, status: str, reading: Reading) -> None:
        self._record(reading, is_last=True)
        self.finish(status)

    def _record(self, reading: Reading, is_last: bool = False) -> None:
        ladder, self._unrecorded_seconds = self.ladder, 0.0
        # Later answers would be merged in place.
        self._gathered = Gathered(
            ladder.levels if is_last else [level.copy() for level in ladder.levels],
            {level: sums.copy() for level, sums in ladder.scrambles.items()},
            ladder.base,
            self.tail,
            self._controls.coefficients,
            self._requests.by_differences,
            self._gathering.template.stream.replicate,
            self._edition,
        )
        levels = ladder.summary(self.ledger, ladder.counts(ladder.top + 1))
        self.result = reading.estimate(levels, self.ledger.spent, self._requests.seed)
