"""The state machine: gradient, curvature, step, trial, certificate, and round again."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Batch, Tail, Term
from mlmc_stream.core.consistency import CLEAR, mismatches
from mlmc_stream.core.moments import OUTPUTS, Moments
from mlmc_stream.core.options import Options
from mlmc_stream.core.results import Plan, Progress
from mlmc_stream.methods.controls import ControlFit
from mlmc_stream.methods.estimator import Estimator, Goal
from mlmc_stream.methods.gathering import Gathering
from mlmc_stream.methods.growth import LEAST_SAMPLES
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.method import Purpose
from mlmc_stream.methods.newton import pace
from mlmc_stream.methods.newton.audit import Audit
from mlmc_stream.methods.newton.bulletin import Bulletin
from mlmc_stream.methods.newton.desk import SCORE_SHARE, Desk
from mlmc_stream.methods.newton.opening import Opening, suits_opening
from mlmc_stream.methods.newton.outlook import next_round
from mlmc_stream.methods.newton.probing import probe
from mlmc_stream.methods.newton.rounds import round_of, spread_of
from mlmc_stream.methods.newton.search import Opened, Search, Searched
from mlmc_stream.methods.plans import finished
from mlmc_stream.methods.reach import Reach
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.scales import feasible_start, scale_from_samples
from mlmc_stream.methods.warm_start import WarmStart

_LOST_ROUNDS, _TRIAL_SAMPLES, _FEWEST_SAMPLES = 8, 32, 4
# With less work than this many first rounds, Newton would not get near enough to pay.
_FEWEST_ROUNDS = 12
_MANY_STEPS = 1000
_LATEST_HANDOVER = 0.6
# A quick solve may spend half as much again, up to this many coarse samples, on a useful `fun`.
_AMPLE_SCORE = 5000
_TOO_FEW_ROUNDS = "the caps allow too few rounds"


class Remembered(NamedTuple):
    search: Searched
    tails: list[Tail | None]
    tails_at: Floats
    counts: Floats


class Newton:
    """`handover` is set, with nothing in flight, when `descent` should take over, with why."""

    def __init__(self, requests: Requests, options: Options, start: WarmStart) -> None:
        problem = self._problem = requests.problem
        self.ledger = requests.ledger
        self.handover: str | None = None
        self._requests, self._options, self._first_key = requests, options, start.step
        x = feasible_start(problem, start)
        self._desk = Desk(requests, x, start.step)
        self._measures, self._controls = self._desk.measures, ControlFit(problem)
        is_plain = len(self._measures) == 1 and self._measures.tail_share == 1
        anchor = start.anchor if is_plain and problem.model.sampling == "random" else None
        self._search = Search(problem, options.tol, x, start.scale, anchor)
        self._search.may_anchor = is_plain and bool(problem.data)
        self._bulletin = Bulletin(requests, self._search, self._desk.prices)
        self._sampled = self._bulletin.sampled
        top = int(min(self._sampled.least_top + self._search.base, self._sampled.last_level))
        self._counts = pace.first_counts(self._desk, x.size, top, is_ample=False)
        if fixed := options.samples_per_level:
            self._counts = np.array(fixed, dtype=float)
            self._search.evidence.base = int(np.argmax(self._counts > 0))
        self._resumed = start.memory if start.same_data else None
        self._reach = Reach(problem.model, self.ledger)
        self._lost = 0
        self._round_work = 0.0
        self._remembered: Remembered | None = None
        if self._suits_descent and not options.budget:
            self.handover = ""
        elif self._can_start():
            self._desk.ask([self._pilot_batch()], self._after_pilot)
        else:
            self.handover = _TOO_FEW_ROUNDS

    @property
    def result(self) -> Plan | None:
        return self._bulletin.plan

    @property
    def is_near(self) -> bool:
        """Whether its steps have come to rest near an optimum."""
        return bool(self._search.settled_rounds)

    @property
    def warm_start(self) -> WarmStart:
        search = self._search
        anchor = search.next_anchor(self._desk.binding)
        return WarmStart(
            search.x, search.reach, self._desk.key + 1, False, self._remembered, anchor
        )

    def tell(self, batch: Batch, moments: Moments) -> None:
        self._bulletin.seconds += moments.seconds
        self._desk.on_answer(batch, moments)
        if self.handover is not None or self.ledger.is_plan_due:
            self._bulletin.flush()

    def finish(self, status: str) -> bool:
        self._bulletin.flush()
        if self.result is None:
            return False
        done = f"{self._search.rounds} Newton rounds"
        plan = finished(self._requests, self.result, status, self._options.tol, done)
        self._bulletin.plan = replace(plan, message=plan.message + self._reach.note(plan.status))
        return True

    def progress(self) -> Progress:
        plan, gradient = self.result, self._search.gradient()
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

    @property
    def _suits_descent(self) -> bool:
        """Whether counts fixed by hand leave so many steps that rounds would only be slower."""
        options = self._options
        if not options.samples_per_level or options.method != "auto" or len(self._measures) > 1:
            return False
        return self._desk.affords(dict(enumerate(_MANY_STEPS * self._counts)))

    def _can_start(self) -> bool:
        size = self._search.x.size
        probes = 4 * size * pace.least_probe_samples(size, self._measures.tail_share)
        samples = dict(enumerate(self._counts + probes * (np.arange(len(self._counts)) == 0)))
        is_free = self._options.method == "auto" and not self._options.samples_per_level
        # Under a risk constraint there is no other method to prefer.
        rounds = _FEWEST_ROUNDS if is_free and not self._requests.problem.constraints.risks else 2
        return self._desk.affords({level: rounds * n for level, n in samples.items()}, SCORE_SHARE)

    def _pilot_batch(self) -> Batch:
        n = 4 if self._measures.tail_share == 1 else LEAST_SAMPLES
        return self._desk.batch(
            self._search.x, self._desk.stream(Purpose.ROUND, self._search.base), n
        )

    def _after_pilot(self, answers: list[Moments]) -> None:
        self._requests.by_differences = not answers[0].has_gradient
        self._measures.guess(answers[0])
        if isinstance(self._resumed, Remembered):
            self._search.restore(self._resumed.search)
            _, self._measures.tails, self._measures.x, self._counts = self._resumed
        if self._search.is_fixed:
            self._score("converged" if self._options.tol else "budget")
        elif self._suits_descent and not self._resumed:
            self.handover = ""
        elif self._resumed or self._can_start():
            self._sample(is_difference=False)
        elif self._desk.key == self._first_key + 1 and self.ledger.seconds_left < math.inf:
            self._desk.ask([self._pilot_batch()], self._after_pilot)  # The first may have compiled.
        else:
            self.handover = _TOO_FEW_ROUNDS

    def _sample(self, is_difference: bool) -> None:
        """Draw a round, as much of it as the caps allow."""
        search = self._search
        self._desk.binding = self._requests.bind(search.x, self._desk.binding)
        template = self._desk.batch(search.x, self._desk.stream(Purpose.ROUND), 0)._replace(
            cross_rows=1 << 30
        )
        if is_difference and (anchor := search.evidence.anchor):
            old = Term(anchor.round.x, anchor.binding, -1.0)
            template = template._replace(terms=(*template.terms, old))
        gathering = Gathering(self._requests, template, None if is_difference else self._controls)
        gathering.ladder.base = search.base
        if not self._options.samples_per_level:
            gathering.scramble_if_affordable(len(self._counts) - 1)
        least = np.minimum(self._counts, _FEWEST_SAMPLES)
        wanted, ledger = gathering.work_of(self._counts), self.ledger
        room = max(ledger.cap - ledger.spent, 0.0)
        if room < 0.08 * ledger.spent:
            self._score("budget")
            return
        # With no tol to stop at, a round takes what would be too little for another.
        is_last = search.is_near and not (self._options.tol or self._options.samples_per_level)
        stretch = room / wanted if is_last and wanted < room < 2.5 * wanted else 1.0
        reserve = self._reserve(min(stretch * wanted, room))
        counts = gathering.extra_for(stretch * self._counts, reserve)
        is_cut = gathering.work_of(counts) < 0.9 * wanted
        if is_cut and ledger.seconds_left < math.inf:
            counts = gathering.extra_for(self._counts, self._reserve(gathering.work_of(counts)))
        needed = dict(enumerate(len(template.terms) * np.maximum(counts, least)))
        if is_cut and (
            gathering.work_of(counts) < 0.02 * self.ledger.spent or not self._desk.affords(needed)
        ):
            self._score("budget")
            return

        def on_answer(batch: Batch, moments: Moments) -> None:
            if gathering.tell(batch, moments):
                self._after_round(gathering.ladder, is_difference)

        self._desk.on_answer = on_answer
        gathering.ask(gathering.with_least(counts, least))
        self._round_work = gathering.spent / self._requests.gradient_calls

    def _reserve(self, work: float) -> float:
        """A round of that work must be affordable this many times, for what follows it."""
        known, ledger = self._search.curvature, self.ledger
        trial = 2 * (_TRIAL_SAMPLES / self._measures.tail_share + 1)
        fixed = trial * ledger.price(known.level if known else 0) + SCORE_SHARE * ledger.spent
        fixed += ledger.work_of(dict.fromkeys(range(len(self._counts)), _FEWEST_SAMPLES))
        curvature = min(self._search.curvature_error**2, 0.3)
        return 1.01 + curvature + SCORE_SHARE + fixed / max(work, 1e-9)

    def _after_round(self, ladder: Ladder, is_difference: bool) -> None:
        search, tail = self._search, self._measures.tails_at(self._search.x)[0]
        shift = self._measures.relocate(ladder, search.x)
        if not is_difference:
            self._bulletin.draft(ladder, tail, self._counts)
            if (mismatches(ladder.levels[search.base :]) > CLEAR).any():
                self.finish("not_telescoping")
                return
            self._controls.refit(ladder.levels, ladder.costs(self.ledger))
            if self._desk.prices:
                self._desk.prices.add_round(ladder)
        self._lost = self._lost + 1 if shift is None else 0
        if shift is None:
            if self._lost < _LOST_ROUNDS:
                self._sample(is_difference)
            else:
                self.handover = "a CVaR threshold could not be located"
            return
        is_cold = search.reach is None
        if is_cold:
            search.reach = scale_from_samples(self._problem, search.x, ladder.levels[search.base])
            search.reach = self._requests.sized(search.reach)
        spread = spread_of(ladder.levels[search.base], len(self._measures))
        search.add(round_of(ladder, search.x, len(self._measures), shift), spread, is_difference)
        if is_cold and not self._options.samples_per_level and suits_opening(self._desk, search):
            Opening(self._desk, search, partial(self._after_opening, ladder.top))
        else:
            probe(self._desk, search, ladder.top, self._round_work, self._step)

    def _after_opening(self, top: int, opened: Opened | None) -> None:
        search = self._search
        if opened is None:
            probe(self._desk, search, top, self._round_work, self._step)
            return
        search.open(opened)
        if search.is_opened:
            self._counts = pace.first_counts(self._desk, search.x.size, top, is_ample=True)
        self._sample(is_difference=False)

    def _step(self) -> None:
        if self._search.curvature is None:
            self._score("budget")
        elif self._search.propose():
            self._try(self._search.curvature.level)
        else:
            self.handover = "its quadratic programme failed"

    def _try(self, level: int) -> None:
        """Check the step on common noise, unless it stays where the curvature was measured."""
        search, desk = self._search, self._desk
        n = _TRIAL_SAMPLES / self._measures.tail_share
        n = max(n, 0.005 * self._round_work / self.ledger.price(level))

        def judge(sums: Floats) -> None:
            if search.accepts(*sums[0]):
                self._advance()
            elif search.share > 1e-4:
                self._try(level)
            elif search.is_settled:
                self._advance()  # A step within the noise need not go down.
            else:
                self.handover = "its steps do not lower the objective"

        if not search.needs_trial:
            self._advance()
        elif desk.affords({level: 2 * n + 2}):
            points = np.array([search.x, search.trial_point])
            desk.compare(points, [desk.stream(Purpose.TRIAL, level)], n, judge)
        elif search.is_settled and not search.is_wild and search.share == 1:
            self._advance()  # The last step was within the noise, and this one has more samples.
        else:
            self._score("budget")

    def _advance(self) -> None:
        search = self._search
        if (prices := self._desk.prices) and (move := search.own_move()) is not None:
            prices.move(move)
        search.advance()
        if search.needs_audit:
            Audit(self._desk, search, self._conclude)
        else:
            self._conclude(None)

    def _conclude(self, audited: float | None) -> None:
        search, fixed = self._search, self._options.samples_per_level
        search.conclude(audited)
        if (tol := self._options.tol) and (errors := search.errors):
            # A 95% bound is about three times the mean of a gap.
            self._reach.see(errors, math.sqrt(tol / 3), self._requests.gradient_calls)
        self._remember()
        if search.verdict in ("unbounded", "infeasible"):
            self.finish(search.verdict)
        elif search.verdict == "converged":
            self._score("converged")
        elif search.verdict and self.ledger.used < _LATEST_HANDOVER:
            self.handover = search.verdict
        elif self._reach.is_out:
            self._score("out_of_reach")
        elif fixed and not self._options.is_capped and search.settled_rounds >= 6:
            self._score("samples")
        else:
            is_difference = False
            if not fixed:
                self._counts, is_difference = next_round(self._desk, search, self._counts)
                self._remember()
            self._sample(is_difference)

    def _remember(self) -> None:
        measures = self._measures
        self._remembered = Remembered(self._search.state, measures.tails, measures.x, self._counts)

    def _score(self, status: str) -> None:
        """The value at the last point: from the pool if it can say, else from fresh samples."""
        search, ledger = self._search, self.ledger
        is_spent = status != "budget" or ledger.used > 0.9
        if is_spent and self._is_pool_enough:
            self._bulletin.publish_pooled(self._counts)
            self.finish(status)
            return
        if ledger.spent + ledger.price(0) > ledger.cap:
            self.finish("budget")
            return
        tail = self._measures.tails_at(search.x)[0]
        ample = 0 if search.evidence.anchor else _AMPLE_SCORE * ledger.price(0)
        work = max(SCORE_SHARE * ledger.spent, min(ledger.spent / 2, ample))
        work = math.inf if status == "budget" else work
        term = Term(search.x, self._requests.bind(search.x, self._desk.binding))
        tail = tail and tail._replace(centre=np.zeros(0))
        top = max(self._sampled.top, self._sampled.least_top)
        step = self._desk.stream(Purpose.ESTIMATE).step
        scorer = Estimator(self._requests, term, Goal.score(work, ledger), step, top, tail)

        def on_answer(batch: Batch, moments: Moments) -> None:
            scorer.tell(batch, moments)
            if scorer.result and scorer.result.status != "running":
                self._bulletin.publish(scorer.result, self._counts)
                self.finish(status if scorer.result.status == "budget" else scorer.result.status)

        self._desk.on_answer = on_answer

    @property
    def _is_pool_enough(self) -> bool:
        """It has the objective alone, which must then be the mean of the only output."""
        search, levels = self._search, self._sampled.levels
        is_plain = len(self._measures) == 1 and self._measures.tail_share == 1
        has_value = search.rounds and search.gap is not None and not search.evidence.anchor
        return bool(is_plain and has_value and levels[-1].tally[OUTPUTS] == 1)
