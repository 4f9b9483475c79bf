"""The loop of `descent`, `sgd` and `adam`: projected steps on streaming multilevel gradients."""

import math
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Tail, Term
from mlmc_stream.core.moments import CORRECTION, FINE, MEAN, Moments
from mlmc_stream.core.options import Options
from mlmc_stream.core.protocols import Stream
from mlmc_stream.core.results import Estimate, Plan, Progress
from mlmc_stream.core.risk import Mean
from mlmc_stream.kernels.steps import LEARNT
from mlmc_stream.methods.challenge import Challenge
from mlmc_stream.methods.estimator import Estimator, Goal
from mlmc_stream.methods.growth import LEAST_SAMPLES, WARM_UP
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.minorants import Minorants, Neighbourhood, can_bound_gap
from mlmc_stream.methods.moving_tail import follow
from mlmc_stream.methods.plans import finished, plan_of
from mlmc_stream.methods.reading import Reading
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.retreat import Lookout, Refuge
from mlmc_stream.methods.sampling_rule import SamplingRule
from mlmc_stream.methods.scales import feasible_start, scale_from_samples, start_scale
from mlmc_stream.methods.step_rules import step_rule
from mlmc_stream.methods.warm_start import Learnt, WarmStart

_FIRST_SAMPLES = 16.0
_TAIL_SAMPLES = 4
_QUICK_WARM_UP = 64
_FEWEST_STEPS = 300
_FIRST_FREEZE = 20
_STEPS_FOR_A_GAP = 100
# After a handover with no cap and no sure bound on the gap, this many steps end the run.
_UNCAPPED_STEPS = 3000
# Shares of the work for scoring the last plan, and those before it.
_LAST_SHARE, _RUNNING_SHARE = 0.1, 0.05
# Of the work so far, for comparing a new point with the plan in force.
_CHALLENGE_SHARE = 0.04
# Noise may excuse a saving of this many times `steady`, and no more: the rival has seen more.
_MOST_DOUBT = 4


class Descended(NamedTuple):
    """What a checkpoint keeps."""

    state: Floats
    steps: int
    age: float
    growth: float


class Descent:
    """Steps until tol is met or a cap is near. A plan is an average, scored on fresh samples.

    `note` is added to the last plan's message. `near` is where to bound the gap if it cannot be
    bounded on the whole set.
    """

    def __init__(
        self,
        requests: Requests,
        options: Options,
        start: WarmStart,
        note: str = "",
        near: Neighbourhood | None = None,
    ) -> None:
        problem = self._problem = requests.problem
        self.ledger = requests.ledger
        self.result: Plan | None = None
        self._requests, self._options, self._start, self._note = requests, options, start, note
        self._point = self._scored = self._reviewed_iterate = feasible_start(problem, start)
        self._rule = step_rule(
            problem, options, self._point, start_scale(problem, start, self._point)
        )
        learnt = start.learnt if start.is_shifted else None
        self._head_start = learnt.steps if learnt else 0
        """Steps that the start is worth. The rule goes on as if it had taken them."""
        if learnt:
            self._rule.state[LEARNT] = learnt.state
        is_global = can_bound_gap(problem)
        near = None if is_global else near
        self._minorants = Minorants(problem, near) if is_global or near else None
        self._most_steps = math.inf if is_global else _UNCAPPED_STEPS * (4 if near else 1)
        self._limit = 1e15 * max(1.0, np.abs(self._point).max())
        self._binding = requests.bind(self._point)
        self._challenge: Challenge | None = None
        self._scoring_work = 0.0
        self._is_steady = problem.steady is not None and start.published is not None
        first = Term(self._point, self._binding)
        if self._is_steady and start.published is not None:
            self._scored = feasible_start(problem, WarmStart(start.published))
            first = Term(self._scored, requests.bind(self._scored, self._binding))
        self._in_force, self._has_moved = first, False
        self._sampling: SamplingRule | None = None
        self._tail: Tail | None = None
        self._gap: float | None = None
        self._lookout: Lookout | None = None
        self._key = self._strayed_until = start.step
        self._steps = self._in_flight = self._bounded_steps = 0
        self._reviewed_at, self._next_review, self._next_freeze = 0, 4, _FIRST_FREEZE
        self._next_plan = 0.0
        self._ending: str | None = None
        # Scoring the starting point, with gradients, is the warm-up of every level.
        fixed = options.samples_per_level
        counts = fixed and tuple(min(WARM_UP, max(n, LEAST_SAMPLES)) if n else 0 for n in fixed)
        last = problem.model.max_level
        # A CVaR's threshold has to be found again, which takes the whole warm-up.
        if learnt and not fixed and last is not None and isinstance(problem.outer_risk, Mean):
            counts = (_QUICK_WARM_UP,) + (LEAST_SAMPLES,) * last
        goal = Goal(of="gradient", samples_per_level=counts, warm_up_only=True)
        self._scorer: Estimator | None = Estimator(requests, first, goal, self._key)

    @property
    def warm_start(self) -> WarmStart:
        rule, sampling = self._rule, self._sampling
        start = WarmStart(rule.average.copy(), rule.scale / 2, self._key + 1)
        if sampling is None:
            return start
        memory = Descended(rule.state.copy(), self._steps, sampling.age, sampling.growth)
        learnt = Learnt(rule.state[LEARNT].copy(), self._steps + self._head_start)
        return start._replace(memory=memory, learnt=learnt)

    def tell(self, batch: Batch, moments: Moments) -> None:
        purpose, sampling = batch.stream.purpose, self._sampling
        if purpose == Purpose.ESTIMATE:
            if self._scorer and batch.stream.step == self._scorer.step:
                self._scorer.tell(batch, moments)
                self._after_scoring(self._scorer)
            return
        assert sampling is not None
        if purpose == Purpose.CHALLENGE:
            assert self._challenge is not None
            self._challenge.tell(batch, moments)
            self._after_challenge(self._challenge, sampling)
            return
        is_coarse, level = purpose == Purpose.STEP, batch.stream.level
        base = sampling.ladder.base
        if batch.stream.step <= self._strayed_until and level <= sampling.ladder.top:
            self._in_flight -= is_coarse
            self._ask_steps(sampling)
            return
        if self._minorants and (level == base if is_coarse else level > base):
            raw = moments.table[FINE if is_coarse else CORRECTION, MEAN, moments.gradient_columns]
            self._minorants.add(level, raw, batch.terms[0].x, sampling.age + is_coarse * batch.n)
            self._bounded_steps += is_coarse
        sampling.tell(batch, moments, is_coarse)
        if is_coarse:
            self._in_flight -= 1
            self._step(batch, moments, sampling)

    def finish(self, status: str) -> bool:
        scorer = self._scorer
        if scorer and scorer.result and (self._ending or self.result is None):
            self._publish(scorer.result)
        if self.result is None:
            return False
        tol, done = self._options.tol, f"{self._steps:,} steps"
        self.result = finished(self._requests, self.result, status, tol, done, self._note)
        return True

    def progress(self) -> Progress:
        plan, sampling = self.result, self._sampling
        return Progress(
            objective=plan.fun if plan else math.nan,
            objective_error=plan.fun_error if plan else math.nan,
            epsilon=sampling.epsilon if sampling else math.nan,
            levels=sampling.ladder.summary(self.ledger, sampling.per_step) if sampling else (),
            steps=self._steps,
            bias=sampling.bias if sampling else math.nan,
            gap=math.nan if plan is None or plan.gap is None else plan.gap,
            gradient_norm=sampling.gradient_norm if sampling else math.nan,
            work=self.ledger.spent,
        )

    def _after_scoring(self, scorer: Estimator) -> None:
        score = scorer.result
        if score is None or score.status == "running":
            return
        if score.status == "not_telescoping":
            self._ending = score.status
        if self._ending:
            self.finish(self._ending)
            return
        self._scorer = None
        if self._sampling is None:
            self._sampling = self._start_sampling(scorer)
        self._publish(score)
        spent = self.ledger.spent
        self._next_plan = spent + max(spent / 4, scorer.spent / _RUNNING_SHARE)
        self._ask_steps(self._sampling)

    def _start_sampling(self, warm_up: Estimator) -> SamplingRule:
        ladder, rule, hint = warm_up.ladder, self._rule, self._problem.model.step_samples
        first, steps = (float(hint), _FEWEST_STEPS / 4) if hint else (_FIRST_SAMPLES, _FEWEST_STEPS)
        if self._start.scale is None:
            scale = scale_from_samples(self._problem, self._point, ladder.levels[ladder.base])
            rule.scale[:] = self._requests.sized(scale)
        if located := Reading(ladder, warm_up.tail, "gradient").located:
            self._tail = located.tail
            first = max(first, _TAIL_SAMPLES / (1 - located.tail.level))
        first *= self.ledger.price(0) / self.ledger.price(ladder.base)
        # A dear model gets smaller steps rather than too few of them.
        while first > 1 and not self.ledger.affords(
            {ladder.base: steps * first * self._requests.gradient_calls}
        ):
            first /= 2
        fixed = self._options.samples_per_level
        sampling = SamplingRule(self._requests, ladder, max(first, 1), fixed)
        if self._start.same_data and isinstance(memory := self._start.memory, Descended):
            rule.state[:], self._steps, sampling.age, sampling.growth = memory
            self._reviewed_at, self._next_review = self._steps, self._steps + 8
        sampling.review(rule.scale**2, self._point, 0, 0)
        if self._options.learning_rate is None:
            self._lookout = Lookout(self._refuge(sampling), rule.scale)
        return sampling

    def _step(self, batch: Batch, coarse: Moments, sampling: SamplingRule) -> None:
        if self._lookout and self._lookout.has_strayed(batch.stream.level, coarse):
            self._retreat(self._lookout, sampling)
            return
        self._steps += 1
        step = self._steps
        gradient, tail_share = sampling.corrected(batch, coarse)
        weight = sampling.average_weight(batch, step, self._head_start)
        point = self._rule.move(gradient, step + self._head_start, sampling.growth, weight)
        if self._tail and batch.tail:
            moved = point - self._point
            self._tail = follow(self._tail, batch.tail, coarse, tail_share, moved, step)
        self._point = point
        is_review = step >= self._next_review
        if (is_review or self._rule.lag == 1) and not np.abs(point).max() < self._limit:
            self.finish("unbounded" if self._options.learning_rate is None else "diverged")
            return
        if is_review and not (sampling.is_growing or self._ending or self._challenge):
            self._review(sampling)
        self._ask_steps(sampling)

    def _refuge(self, sampling: SamplingRule) -> Refuge:
        return Refuge(self._rule.state, sampling.ladder.levels, self._point, self._tail)

    def _retreat(self, lookout: Lookout, sampling: SamplingRule) -> None:
        """Go back with shorter steps, and disregard the batches that are in flight."""
        cap = self._rule.narrowed()
        state, levels, self._point, self._tail = lookout.retreat(cap)
        self._rule.go_back(state, None if lookout.is_futile else cap)
        self._lookout = None if lookout.is_futile else lookout
        sampling.go_back(levels)
        self._strayed_until = self._key
        self._forget_minorants()
        self._ask_steps(sampling)

    def _forget_minorants(self) -> None:
        if self._minorants:
            self._minorants.clear()
        self._bounded_steps = 0

    def _review(self, sampling: SamplingRule) -> None:
        rule, step, base = self._rule, self._steps, sampling.ladder.base
        steps = np.where(rule.scale > 0, rule.steps, 0.0)
        sampling.review(
            steps, rule.iterate - self._reviewed_iterate, step, step - self._reviewed_at
        )
        self._reviewed_at, self._reviewed_iterate = step, rule.iterate.copy()
        self._next_review = step + max(16, min(step // 2, 100), step // 16)
        if sampling.ladder.base != base:
            self._forget_minorants()
        if self._lookout and self._lookout.review(self._refuge(sampling), rule.scale):
            rule.loosen()
        if step >= self._next_freeze:
            before, self._binding = self._binding, self._requests.bind(self._point, self._binding)
            if self._binding is not before:
                sampling.renew_corrections()
            self._next_freeze = 3 * step if step < 1000 else 5 * step // 4
        tol, spent = self._options.tol, self.ledger.spent
        is_due = spent >= self._next_plan and self.ledger.used < 0.8
        if tol is not None and (gap := self._best(sampling)[1]) is not None and gap <= tol:
            self._ending = "converged"
            self._score(sampling, _LAST_SHARE * spent)
        elif tol and not self._options.is_capped and step > self._most_steps:
            self._ending = "stalled"
            self._score(sampling, _LAST_SHARE * spent)
        elif (is_due or self.ledger.is_plan_due) and self._scorer is None:
            self._score(sampling, _RUNNING_SHARE * spent / 4)

    def _ask_steps(self, sampling: SamplingRule) -> None:
        """Keep `lag` steps in flight until only the last plan's share is left; then score it."""
        ledger, requests = self.ledger, self._requests
        while self._in_flight < self._rule.lag and not self._ending:
            orders = sampling.next_step()
            if not self._leaves_last_share(orders):
                self._ending, self._scorer = "budget", None
                break
            self._key += 1
            self._in_flight += 1
            terms = (Term(self._point, self._binding),)
            for index, (level, n) in enumerate(orders, 1):
                purpose = Purpose.STEP if index == len(orders) else Purpose.CORRECT
                stream = Stream(requests.seed, purpose, self._key, level)
                requests.ask(Batch(terms, stream, n, True, self._tail))
        if self._ending and not (self._in_flight or self._scorer or self._challenge):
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

    def _best(self, sampling: SamplingRule) -> tuple[Floats, float | None]:
        """The point to report, and a bound on its gap if there is one."""
        if not self._minorants or self._bounded_steps < _STEPS_FOR_A_GAP:
            return self._rule.average, None
        base, errors = sampling.ladder.base, sampling.gradient_errors
        gap = self._minorants.gap(base, errors, self._rule.scale)
        return self._minorants.point(base), gap if math.isfinite(gap) else None

    def _score(self, sampling: SamplingRule, work: float) -> None:
        self._key += 1
        point, self._gap = self._best(sampling)
        point = self._problem.project(point, self._rule.steps)
        term = Term(point, self._requests.bind(point, self._binding))
        self._scorer, self._scoring_work = None, work
        if not self._is_steady:
            self._start_scoring(term, sampling)
            return
        self._challenge = Challenge(
            self._requests,
            (self._in_force, term),
            self._tail_at(point),
            self._key,
            sampling.per_step,
            sampling.ladder.base,
            _CHALLENGE_SHARE * self.ledger.spent,
        )
        self._after_challenge(self._challenge, sampling)

    def _after_challenge(self, challenge: Challenge, sampling: SamplingRule) -> None:
        if challenge.awaited:
            return
        self._challenge, (gain, error) = None, challenge.gain
        assert self.result is not None and self._problem.steady is not None
        # Each look on the way is another chance to move on noise, so those ask for more.
        errors = 1 if self._ending or self.ledger.is_plan_due else 2
        least = self._problem.steady * abs(self.result.fun)
        doubt = _MOST_DOUBT * least
        # Where the samples cannot tell, a solve's later point is the likelier to beat its earlier.
        unresolved = 2 * max(error - doubt, 0.0) if self._has_moved else 0.0
        stays = gain + unresolved <= least + min(errors * error, doubt)
        self._has_moved |= not stays
        gap = self._gap and self._gap + max(gain + 2 * error, 0.0)
        if self._ending == "converged":
            stays &= (gap or 0.0) <= (self._options.tol or 0.0)
        if stays:
            self._gap = gap
        self._start_scoring(challenge.published if stays else challenge.rival, sampling)

    def _start_scoring(self, term: Term, sampling: SamplingRule) -> None:
        self._scored, self._in_force = term.x, term
        # The end may have come while the points were compared.
        work = math.inf if self._ending == "budget" else self._scoring_work
        goal, top = Goal.score(work, self.ledger), sampling.ladder.top
        self._scorer = Estimator(self._requests, term, goal, self._key, top, self._tail_at(term.x))

    def _tail_at(self, x: Floats) -> Tail | None:
        return self._tail and self._tail._replace(
            threshold=self._tail.threshold + float(self._tail.centre @ (x - self._point)),
            bin_width=self._tail.bin_width / 4,
            centre=np.zeros(0),
        )

    def _publish(self, score: Estimate) -> None:
        self.result = plan_of(
            self._requests, self._scored, score, self.progress().levels, self._gap
        )
