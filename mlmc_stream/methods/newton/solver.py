"""The state machine: gradient, curvature, step, trial, certificate, and round again."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Tail, Term
from mlmc_stream.core.consistency import CLEAR, mismatches
from mlmc_stream.core.moments import FINE, MEAN, Moments
from mlmc_stream.core.options import Options
from mlmc_stream.core.protocols import Stream
from mlmc_stream.core.results import Estimate, Plan, Progress
from mlmc_stream.methods.controls import ControlFit
from mlmc_stream.methods.estimator import Estimator, Goal
from mlmc_stream.methods.gathering import Gathering
from mlmc_stream.methods.growth import LEAST_SAMPLES
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.messages import plan_message
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.newton import pace
from mlmc_stream.methods.newton.curvature import Probes
from mlmc_stream.methods.newton.measures import Measures
from mlmc_stream.methods.newton.rounds import columns_of, round_of
from mlmc_stream.methods.newton.search import Search, Searched
from mlmc_stream.methods.plans import plan_of
from mlmc_stream.methods.reading import Reading
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.scales import feasible_start, scale_from_samples
from mlmc_stream.methods.warm_start import WarmStart

_SCORE_SHARE = 0.03
_LEAST_PROBE_SAMPLES = 8
_LOST_ROUNDS = 8
_NARROW = 1e-2
# With less work than this many first rounds, Newton would not get near enough to pay.
_FEWEST_ROUNDS = 12


class Remembered(NamedTuple):
    search: Searched
    tails: list[Tail | None]
    tails_at: Floats
    counts: Floats


class Newton:
    """`handover` is set, with nothing in flight, when `descent` should take over and why."""

    def __init__(self, requests: Requests, options: Options, start: WarmStart) -> None:
        problem = self._problem = requests.problem
        self.ledger = requests.ledger
        self.result: Plan | None = None
        self.handover: str | None = None
        self._requests, self._options, self._key = requests, options, start.step
        x = feasible_start(problem, start)
        self._measures, self._controls = Measures(problem, x), ControlFit(problem)
        is_plain = len(self._measures) == 1 and self._measures.tail_share == 1
        anchor = start.anchor if is_plain and problem.model.sampling == "random" else None
        self._search = Search(problem, options.tol, x, start.scale, anchor)
        self._search.is_kinked = self._measures.tail_share < 1
        self._binding = requests.bind(x)
        self._sampled = Ladder(problem.model)
        top = int(min(self._sampled.least_top + self._search.base, self._sampled.last_level))
        self._counts = pace.first_counts(self.ledger, top, x.size, self._measures.tail_share)
        if fixed := options.samples_per_level:
            self._counts = np.array(fixed, dtype=float)
            self._search.evidence.base = int(np.argmax(self._counts > 0))
        self._resumed = start.memory if start.same_data else None
        self._lost = 0
        self._round_work = 0.0
        self._remembered: Remembered | None = None
        self._on_answer: Callable[[Batch, Moments], None]
        self._pilot()

    @property
    def warm_start(self) -> WarmStart:
        search = self._search
        anchor = search.next_anchor(self._binding)
        return WarmStart(search.x, search.reach, self._key + 1, False, self._remembered, anchor)

    def tell(self, batch: Batch, moments: Moments) -> None:
        self._on_answer(batch, moments)

    def finish(self, status: str) -> bool:
        if self.result is None:
            return False
        if status == "budget" and self.result.gap is not None:
            status = "converged" if self.result.gap <= (self._options.tol or -1) else status
        done = f"{self._search.rounds} Newton rounds"
        self.result = replace(
            self.result,
            success=status == "converged",
            status=status,
            message=plan_message(status, done, self.result.gap, self._options.tol, self._problem),
            work=self.ledger.spent,
        )
        return True

    def progress(self) -> Progress:
        plan, gradient = self.result, self._search.gradient(self._sampled.last_level)
        return Progress(
            objective=plan.fun if plan else math.nan,
            objective_error=plan.fun_error if plan else math.nan,
            epsilon=gradient.rmse if gradient else math.nan,
            bias=gradient.bias if gradient else math.nan,
            gradient_norm=float(np.linalg.norm(gradient.mean)) if gradient else math.nan,
            gap=math.nan if plan is None or plan.gap is None else plan.gap,
            levels=self._sampled.summary(self.ledger, self._counts),
            steps=self._search.rounds,
            work=self.ledger.spent,
        )

    def _stream(self, purpose: Purpose, level: int = 0) -> Stream:
        self._key += 1
        return Stream(self._requests.seed, purpose, self._key, level)

    def _ask_all(self, batches: list[Batch], then: Callable[[list[Moments]], None]) -> None:
        answers: list[Moments] = []

        def on_answer(batch: Batch, moments: Moments) -> None:
            answers.append(moments)
            if len(answers) == len(batches):
                then(answers)

        self._on_answer = on_answer
        for batch in batches:
            self._requests.ask(batch)

    def _batch(self, x: Floats, stream: Stream, n: float) -> Batch:
        return self._measures.batch(Term(x, self._binding), stream, math.ceil(n))

    def _affords(self, samples: dict[int, float], kept: float = 1.0) -> bool:
        """Whether that much sampling of gradients leaves enough to score the plan."""
        ledger, base = self.ledger, self._search.base
        calls = {level: n * self._requests.gradient_calls for level, n in samples.items()}
        scoring = kept * _SCORE_SHARE * (ledger.spent + ledger.work_of(calls)) / ledger.price(base)
        return ledger.affords(calls | {base: calls.get(base, 0) + scoring})

    def _can_start(self) -> bool:
        probes = 4 * _LEAST_PROBE_SAMPLES * self._search.x.size
        samples = dict(enumerate(self._counts + probes * (np.arange(len(self._counts)) == 0)))
        rounds = _FEWEST_ROUNDS if self._options.method == "auto" else 2
        return self._affords({level: rounds * n for level, n in samples.items()})

    def _pilot(self) -> None:
        if not self._can_start():
            self.handover = "the caps allow too few rounds"
            return
        stream = self._stream(Purpose.ROUND, self._search.base)
        n = 4 if self._measures.tail_share == 1 else LEAST_SAMPLES
        self._ask_all([self._batch(self._search.x, stream, n)], self._after_pilot)

    def _after_pilot(self, answers: list[Moments]) -> None:
        self._requests.by_differences = not answers[0].has_gradient
        self._measures.guess(answers[0])
        if isinstance(self._resumed, Remembered):
            self._search.restore(self._resumed.search)
            _, self._measures.tails, self._measures.x, self._counts = self._resumed
        if self._can_start() or self._resumed:
            self._sample(is_difference=False)
        else:
            self.handover = "the caps allow too few rounds"

    def _sample(self, is_difference: bool) -> None:
        """Draw a round, as much of it as the caps allow."""
        search = self._search
        self._binding = self._requests.bind(search.x, self._binding)
        template = self._batch(search.x, self._stream(Purpose.ROUND), 0)._replace(
            cross_rows=1 << 30
        )
        if is_difference and (anchor := search.evidence.anchor):
            old = Term(anchor.round.x, anchor.binding, -1.0)
            template = template._replace(terms=(*template.terms, old))
        gathering = Gathering(self._requests, template, None if is_difference else self._controls)
        gathering.ladder.base = search.base
        if not self._options.samples_per_level:
            gathering.scramble_if_affordable(len(self._counts) - 1)
        least = np.minimum(self._counts, 4)
        counts = gathering.extra_for(self._counts, self._reserve(gathering.work_of(self._counts)))
        is_cut = gathering.work_of(counts) < 0.9 * gathering.work_of(self._counts)
        if is_cut:
            counts = gathering.extra_for(self._counts, self._reserve(gathering.work_of(counts)))
        needed = dict(enumerate(len(template.terms) * np.maximum(counts, least)))
        if is_cut and (
            gathering.work_of(counts) < 0.02 * self.ledger.spent or not self._affords(needed, 0.5)
        ):
            self._score("budget")
            return

        def on_answer(batch: Batch, moments: Moments) -> None:
            if gathering.tell(batch, moments):
                self._after_round(gathering.ladder, is_difference)

        self._on_answer = on_answer
        gathering.ask(gathering.with_least(counts, least))
        self._round_work = gathering.spent / self._requests.gradient_calls

    def _reserve(self, work: float) -> float:
        """A round of that work must be affordable this many times, for its Hessian and score."""
        curvature = min(2 * self._search.curvature_error**2, 0.3)
        return 1.01 + curvature + _SCORE_SHARE * (1 + self.ledger.spent / max(work, 1e-9))

    def _after_round(self, ladder: Ladder, is_difference: bool) -> None:
        search, tail = self._search, self._measures.tails_at(self._search.x)[0]
        shift = self._measures.relocate(ladder, search.x)
        if not is_difference:
            self._publish(Reading(ladder, tail, "value").estimate((), 0.0, 0), ladder)
            if (mismatches(ladder.levels[search.base :]) > CLEAR).any():
                self.finish("not_telescoping")
                return
            self._controls.refit(ladder.levels, ladder.costs(self.ledger))
        self._lost = self._lost + 1 if shift is None else 0
        if shift is None:
            if self._lost < _LOST_ROUNDS:
                self._sample(is_difference)
            else:
                self._stall("a CVaR threshold could not be located")
            return
        if search.reach is None:
            search.reach = scale_from_samples(self._problem, search.x, ladder.levels[search.base])
            self._requests.typical = np.minimum(self._requests.typical, 100 * search.reach)
        search.add(round_of(ladder, search.x, len(self._measures), shift), is_difference)
        self._probe(ladder.top)

    def _probe(self, top: int) -> None:
        """Measure the Hessian again if x has moved far or it is too rough."""
        search, known = self._search, self._search.curvature
        level = search.base
        if search.is_near:
            level = pace.curvature_level(self.ledger, search.base, top, search.is_kinked)
        points = 4 * search.x.size if search.is_kinked else 2 * search.x.size + 2
        each = points * self.ledger.price(level)
        so_far = each * known.weight if known else 0.0
        n = pace.curvature_work(search.curvature_error, so_far, self._round_work) / each
        least = _LEAST_PROBE_SAMPLES / self._measures.tail_share
        is_cheap = each * least < 0.05 * self._round_work
        is_cheap |= search.settled_rounds == 1 and not search.evidence.anchor
        is_needed = not known or not search.is_settled or known.level < level or is_cheap
        n = math.ceil(max(n, least)) if is_needed or n >= least else 0
        if not (n and self._affords({level: (points + 16) * n}, 0.5)):
            self._step() if known else self._score("budget")
            return
        wide = search.plan_probes(n)
        if not len(wide.above):
            self._score("budget")
        elif search.is_kinked:
            self._measure(wide, level, n)
        elif search.is_near and search.curvature_error < 0.2 and each * n > 0.05 * self._round_work:
            self._measure(wide.narrowed(search.x, _NARROW).one_sided(search.x), level, n)
        else:
            self._look_for_kinks(wide, level, n)

    def _look_for_kinks(self, wide: Probes, level: int, n: int) -> None:
        """A narrow probe misses the curvature that kinks give to the mean."""
        search, stream = self._search, self._stream(Purpose.CURVATURE, level)
        pair = wide.combined(search.x)
        points = np.vstack([*pair, *pair.narrowed(search.x, _NARROW)])

        def then(answers: list[Moments]) -> None:
            slopes = self._sums(answers)[..., 1:] @ (points[1] - points[0])
            broad, narrow = slopes[1] - slopes[0], (slopes[3] - slopes[2]) / _NARROW
            rounding = 1e-9 * np.abs(slopes).max(axis=0) / _NARROW
            search.is_kinked = bool((np.abs(broad - narrow) > 0.4 * np.abs(broad) + rounding).any())
            # With no curvature in sight, only wide probes can find any.
            is_blind = (np.abs(broad) <= rounding).all()
            self._measure(
                wide
                if search.is_kinked or is_blind
                else wide.narrowed(search.x, _NARROW).one_sided(search.x),
                level,
                n,
            )

        self._ask_all([self._batch(point, stream, 4 * n) for point in points], then)

    def _measure(self, probes: Probes, level: int, n: int) -> None:
        stream = self._stream(Purpose.CURVATURE, level)
        points, places = np.unique(np.vstack(probes), axis=0, return_inverse=True)
        streams = stream, stream._replace(replicate=1 << 20)
        batches = [self._batch(point, half, n) for half in streams for point in points]

        def then(answers: list[Moments]) -> None:
            gradients = self._sums(answers)[..., 1:]
            halves = gradients.reshape(2, len(points), *gradients.shape[1:])
            shaped = halves[:, places.reshape(2, -1).T]
            self._search.add_curvature(probes.curvature(shaped, n, level), probes)
            self._step()

        self._ask_all(batches, then)

    def _sums(self, answers: list[Moments]) -> Floats:
        columns = columns_of(answers[0], len(self._measures))
        means = np.array([answer.table[FINE, MEAN, columns] for answer in answers])
        return means.reshape(len(answers), len(self._measures), -1)

    def _step(self) -> None:
        if self._search.propose(self._sampled.last_level):
            self._try()
        else:
            self._stall("its quadratic programme failed")

    def _try(self) -> None:
        """Check the step on common noise, unless it stays where the curvature was measured."""
        search = self._search
        assert search.curvature is not None
        level = search.curvature.level
        n = max(32 / self._measures.tail_share, 0.005 * self._round_work / self.ledger.price(level))
        if not search.needs_trial:
            self._advance()
            return
        if not self._affords({level: 2 * n + 2}, 0.5):
            self._score("budget")
            return

        def then(answers: list[Moments]) -> None:
            if search.accepts(*self._sums(answers)):
                self._advance()
            elif search.share > 1e-4:
                self._try()
            else:
                self._stall("its steps do not lower the objective")

        stream = self._stream(Purpose.TRIAL, level)
        self._ask_all([self._batch(x, stream, n) for x in (search.x, search.trial_point)], then)

    def _advance(self) -> None:
        search, fixed = self._search, self._options.samples_per_level
        search.advance(self._sampled.last_level)
        if search.verdict in ("unbounded", "infeasible"):
            self.finish(search.verdict)
        elif search.verdict:
            self._score("converged") if search.verdict == "converged" else self._stall(
                search.verdict
            )
        elif fixed and not self._options.is_capped and search.settled_rounds >= 6:
            self._score("samples")
        else:
            is_difference = False
            if not fixed:
                self._counts, is_difference = search.next_round(
                    self.ledger, self._counts, self._sampled
                )
            measures = self._measures
            self._remembered = Remembered(search.state, measures.tails, measures.x, self._counts)
            self._sample(is_difference)

    def _stall(self, reason: str) -> None:
        self.handover = reason

    def _score(self, status: str) -> None:
        """Fresh samples at the last point."""
        search, ledger = self._search, self.ledger
        if ledger.spent + ledger.price(0) > ledger.cap:
            self.finish("budget")
            return
        tail = self._measures.tails_at(search.x)[0]
        work = _SCORE_SHARE * ledger.spent if status != "budget" else math.inf
        term = Term(search.x, self._requests.bind(search.x, self._binding))
        tail = tail and tail._replace(centre=np.zeros(0))
        top, self._key = max(self._sampled.top, self._sampled.least_top), self._key + 1
        scorer = Estimator(self._requests, term, Goal.score(work, ledger), self._key, top, tail)

        def on_answer(batch: Batch, moments: Moments) -> None:
            scorer.tell(batch, moments)
            if scorer.result and scorer.result.status != "running":
                self._publish(scorer.result, None)
                self.finish(status if scorer.result.status == "budget" else scorer.result.status)

        self._on_answer = on_answer

    def _publish(self, score: Estimate, ladder: Ladder | None) -> None:
        for level, moments in enumerate(ladder.levels if ladder else ()):
            self._sampled.add(level, moments.copy(), 0.1)
        search = self._search
        self._sampled.base = search.base
        self.result = plan_of(
            self._requests, search.x, score, self.progress().levels, search.gap, search.multipliers
        )
