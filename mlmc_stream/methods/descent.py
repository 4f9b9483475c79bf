"""The loop of `descent`, `sgd` and `adam`: projected steps on streaming multilevel gradients."""

import math
from dataclasses import replace

import numpy as np

from mlmc_stream.core.batch import Batch, Tail, Term
from mlmc_stream.core.moments import Moments
from mlmc_stream.core.options import Options
from mlmc_stream.core.protocols import Stream
from mlmc_stream.core.results import Estimate, Plan, Progress
from mlmc_stream.methods.estimator import WARM_UP, Estimator, Goal
from mlmc_stream.methods.messages import descent_message
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.moving_tail import follow
from mlmc_stream.methods.reading import Reading
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.sampling_rule import SamplingRule
from mlmc_stream.methods.step_rules import first_scale, step_rule
from mlmc_stream.methods.warm_start import WarmStart

_FIRST_SAMPLES = 16
_TAIL_SAMPLES = 4
_FEWEST_STEPS = 300
_FIRST_FREEZE = 20
# Shares of the work for scoring the last plan, and those before it.
_LAST_SHARE, _RUNNING_SHARE = 0.1, 0.05


class Descent:
    """Steps until a cap is near. Each plan is the average iterate, scored on fresh samples."""

    def __init__(self, requests: Requests, options: Options, start: WarmStart) -> None:
        self.ledger = requests.ledger
        self.result: Plan | None = None
        self._requests, self._options, self._problem = requests, options, requests.problem
        scale = first_scale(self._problem, start.x) if start.scale is None else start.scale
        self._point = self._problem.project(start.x, np.where(scale > 0, scale, 1.0) ** 2)
        self._rule = step_rule(self._problem, options, self._point, scale)
        self._limit = 1e15 * max(1.0, np.abs(self._point).max())
        self._binding = requests.bind(self._point)
        self._sampling: SamplingRule | None = None
        self._tail: Tail | None = None
        self._key = start.step
        self._steps = self._in_flight = 0
        self._reviewed_at, self._next_review, self._next_freeze = 0, 4, _FIRST_FREEZE
        self._reviewed_iterate = self._point
        self._next_plan = self._warm_up_work = 0.0
        self._is_ending = False
        self._scored = self._point
        self._scorer: Estimator | None = self._start_first_scorer()

    @property
    def warm_start(self) -> WarmStart:
        return WarmStart(self._rule.average.copy(), self._rule.scale / 2, self._key + 1)

    def tell(self, batch: Batch, moments: Moments) -> None:
        purpose = batch.stream.purpose
        if purpose == Purpose.ESTIMATE:
            if self._scorer and batch.stream.step == self._scorer.step:
                self._scorer.tell(batch, moments)
                self._after_scoring(self._scorer)
            return
        assert self._sampling is not None
        self._sampling.tell(batch, moments, is_coarse=purpose == Purpose.STEP)
        if purpose == Purpose.STEP:
            self._in_flight -= 1
            self._step(batch, moments, self._sampling)

    def finish(self, status: str) -> bool:
        scorer = self._scorer
        if scorer and scorer.result and (self._is_ending or self.result is None):
            self._publish(scorer.result)
        if self.result is None:
            return False
        message = descent_message(status, self._steps, self._options.tol)
        self.result = replace(self.result, status=status, message=message, work=self.ledger.spent)
        return True

    def progress(self) -> Progress:
        plan, sampling = self.result, self._sampling
        return Progress(
            objective=plan.fun if plan else math.nan,
            objective_error=plan.fun_error if plan else math.nan,
            epsilon=sampling.epsilon if sampling else math.nan,
            levels=sampling.ladder.summary(self.ledger, sampling.per_step) if sampling else (),
            steps=self._steps,
            work=self.ledger.spent,
        )

    def _start_first_scorer(self) -> Estimator:
        """Score the starting point, with gradients: that is the warm-up of every level."""
        fixed = self._options.samples_per_level
        counts = fixed and tuple(min(WARM_UP, max(n, 16)) if n else 0 for n in fixed)
        goal = Goal(of="gradient", samples_per_level=counts, warm_up_only=True)
        return Estimator(self._requests, Term(self._point, self._binding), goal, self._key)

    def _after_scoring(self, scorer: Estimator) -> None:
        if scorer.result is None or scorer.result.status == "running":
            return
        if self._is_ending:
            self.finish("budget")
            return
        self._scorer = None
        if self._sampling is None:
            self._sampling, self._warm_up_work = self._start_sampling(scorer), scorer.spent
        self._publish(scorer.result)
        self._next_plan = self.ledger.spent + max(
            self.ledger.spent / 4, scorer.spent / _RUNNING_SHARE
        )
        self._ask_steps(self._sampling)

    def _start_sampling(self, warm_up: Estimator) -> SamplingRule:
        ladder, first = warm_up.ladder, float(_FIRST_SAMPLES)
        if located := Reading(ladder, warm_up.tail, "gradient").located:
            self._tail = located.tail
            first = max(first, _TAIL_SAMPLES / (1 - located.tail.level))
        first *= self.ledger.price(0) / self.ledger.price(ladder.base)
        # A dear model gets smaller steps rather than too few of them.
        while first > 1 and not self.ledger.affords(
            {ladder.base: _FEWEST_STEPS * first * self._requests.gradient_calls}
        ):
            first /= 2
        sampling = SamplingRule(
            self._requests, ladder, max(first, 1), self._options.samples_per_level
        )
        sampling.review(self._rule.scale**2, self._point, 0, 0)
        return sampling

    def _step(self, batch: Batch, coarse: Moments, sampling: SamplingRule) -> None:
        self._steps += 1
        step = self._steps
        gradient, tail_share = sampling.corrected(batch, coarse)
        weight = sampling.average_weight(batch, step)
        point = self._rule.move(gradient, step, sampling.growth, weight)
        if self._tail and batch.tail:
            moved = point - self._point
            self._tail = follow(self._tail, batch.tail, coarse, tail_share, moved, step)
        self._point = point
        if (step >= self._next_review or self._rule.lag == 1) and self._has_diverged():
            self.finish("diverged")
            return
        if step >= self._next_review and not sampling.is_growing:
            self._review(sampling)
        self._ask_steps(sampling)

    def _has_diverged(self) -> bool:
        return not np.abs(self._point).max() < self._limit

    def _review(self, sampling: SamplingRule) -> None:
        rule, step = self._rule, self._steps
        steps = np.where(rule.scale > 0, rule.steps, 0.0)
        movement = rule.iterate - self._reviewed_iterate
        sampling.review(steps, movement, step, step - self._reviewed_at)
        self._reviewed_at, self._reviewed_iterate = step, rule.iterate.copy()
        self._next_review = step + max(8, min(step // 2, 100), step // 16)
        if step >= self._next_freeze:
            before, self._binding = self._binding, self._requests.bind(self._point, self._binding)
            if self._binding is not before:
                sampling.renew_corrections()
            self._next_freeze = 3 * step if step < 1000 else 5 * step // 4
        is_due = self.ledger.spent >= self._next_plan and self.ledger.used < 0.8
        if (is_due or self.ledger.is_plan_due) and self._scorer is None and not self._is_ending:
            self._score(sampling, _RUNNING_SHARE * self.ledger.spent / 4)

    def _ask_steps(self, sampling: SamplingRule) -> None:
        """Keep `lag` steps in flight until only the last plan's share is left; then score it."""
        ledger, requests = self.ledger, self._requests
        while self._in_flight < self._rule.lag and not self._is_ending:
            orders = sampling.next_step()
            if not self._leaves_last_share(orders):
                self._is_ending, self._scorer = True, None
                break
            self._key += 1
            self._in_flight += 1
            term = Term(self._point, self._binding)
            for index, (level, n) in enumerate(orders, 1):
                purpose = Purpose.STEP if index == len(orders) else Purpose.CORRECT
                stream = Stream(requests.seed, purpose, self._key, level)
                requests.ask(Batch((term,), stream, n, True, self._tail))
        if self._is_ending and not self._in_flight and self._scorer is None:
            if self._steps and ledger.spent + ledger.price(0) <= ledger.cap:
                self._score(sampling, math.inf)
            else:
                self.finish("budget")

    def _leaves_last_share(self, orders: list[tuple[int, int]]) -> bool:
        ledger, calls = self.ledger, self._requests.gradient_calls
        work = seconds = 0.0
        for level, n in orders:
            work += calls * n * ledger.price(level)
            seconds += calls * n * ledger.seconds(level)
        return (
            ledger.spent + work <= (1 - _LAST_SHARE) * ledger.cap
            and ledger.time_used <= 1 - _LAST_SHARE
            and 2 * self._rule.lag * seconds <= ledger.seconds_left
        )

    def _score(self, sampling: SamplingRule, work: float) -> None:
        self._key += 1
        self._scored = self._problem.project(self._rule.average, self._rule.steps)
        term = Term(self._scored, self._requests.bind(self._scored, self._binding))
        tail = self._tail and self._tail._replace(
            threshold=self._tail.threshold + float(self._tail.centre @ (term.x - self._point)),
            bin_width=self._tail.bin_width / 4,
            centre=np.zeros(0),
        )
        goal = Goal(work=work, gradient=False)
        if work < 2 * self._warm_up_work:
            goal = Goal(gradient=False, warm_up_only=True)
        self._scorer = Estimator(self._requests, term, goal, self._key, sampling.ladder, tail)

    def _publish(self, score: Estimate) -> None:
        self.result = Plan(
            x=self._scored,
            fun=score.value,
            fun_error=score.value_error,
            gap=None,
            multipliers=None,
            outputs=score.outputs,
            success=False,
            status="running",
            message=descent_message("running", self._steps, None),
            levels=self.progress().levels or score.levels,
            work=self.ledger.spent,
            seed=self._requests.seed,
            names=self._problem.names,
        )
