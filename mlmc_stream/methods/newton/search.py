"""Newton's mathematics between batches: where x is, what is known there, and what that proves."""

import math
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import SCRAMBLES, Binding
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.telescope import Telescope
from mlmc_stream.methods.growth import CONSTANT_DRAWS
from mlmc_stream.methods.newton import pace
from mlmc_stream.methods.newton.certificate import MARGIN_ERRORS, Certificate, certify
from mlmc_stream.methods.newton.curvature import Curvature, Probes, first_probes, probes_for
from mlmc_stream.methods.newton.evidence import Anchor, Evidence
from mlmc_stream.methods.newton.programme import Limits
from mlmc_stream.methods.newton.region import believed_slope, next_reach, next_share
from mlmc_stream.methods.newton.rounds import Round
from mlmc_stream.methods.newton.step import Local, Step, best_step, gradient_mix

# A step that gains less than this many times the noise is no reason to think x is still far off.
_SETTLED_GAIN = 12.0
# Nor is one that gains less than this share of tol.
_SLIGHT_GAIN = 0.5
_MOST_UNSETTLED, _MOST_FRUITLESS_AUDITS = 60, 2
_FAILED_AUDIT = 3.0
_FRUITLESS_GROWTH = 200.0
_UNBOUNDED = 1e12


class Searched(NamedTuple):
    """What a checkpoint keeps."""

    rounds: list[Round]
    curvature: Curvature | None
    base: int
    is_kinked: bool


class Opened(NamedTuple):
    """Where the opening ended, and whether that is the optimum of its samples."""

    x: Floats
    reach: Floats
    hessian: Floats
    is_near: bool


class Search:
    """`verdict` becomes "converged", "unbounded", "infeasible", or the reason for a stall."""

    plain: Round
    """The last round that was not of differences."""

    def __init__(
        self,
        problem: Problem,
        tol: float | None,
        x: Floats,
        reach: Floats | None,
        anchor: Anchor | None,
    ) -> None:
        self.x = x
        spans = problem.upper - problem.lower
        self.reach = reach if reach is None else np.minimum(np.where(reach > 0, reach, 1.0), spans)
        self.evidence = Evidence(anchor)
        self.curvature = anchor.curvature if anchor else None
        # A tree's kinks are so many that a few samples would pass them off as smooth.
        self.is_kinked = self._was_kinked = problem.model.has_trees
        self.may_anchor = self.is_opened = False
        self.rounds = self.settled_rounds = 0
        self.is_settled, self.is_near = False, anchor is not None
        self.may_grow = self.is_wild = False
        """Whether noise alone moves x too far for one Hessian to serve."""
        self.share = 1.0
        self.verdict: str | None = None
        self._problem, self.tol = problem, tol
        risks = np.array([constraint.upper for constraint in problem.constraints.risks], float)
        self.limits = Limits(problem.lower, problem.upper, problem.constraints.rows, risks)
        self._first_x, self._moved = x, 0 * x
        self._width = 1.0
        self._curvature_error = 0.0
        self._hessian: Floats | None = None
        self._probes: Probes | None = None
        self._step: Step | None = None
        self.certificate: Certificate | None = None
        self.pool: Round | None = None
        self._trial: tuple[float, Floats] | None = None
        self._unsettled = 0
        self._best = (math.inf, 0.0)
        self._first_reach = self.reach
        self._audited, self._least_audited, self._fruitless_audits = 0.0, math.inf, 0
        self.least_level = 0
        """The coarsest level that has the whole sum's curvature."""

    @property
    def base(self) -> int:
        return self.evidence.base

    @property
    def state(self) -> Searched:
        return Searched(list(self.evidence.plain), self.curvature, self.base, self.is_kinked)

    def restore(self, state: Searched) -> None:
        self.evidence.plain, self.curvature, self.evidence.base, self.is_kinked = state
        self.is_settled = self.is_near = bool(state.rounds)

    def open(self, opened: Opened) -> None:
        _, self.reach, self._hessian, self.is_opened = opened
        self.evidence.plain = []
        self.x = self._problem.feasible_set.project(opened.x, 1 / opened.hessian.diagonal())

    @property
    def is_fixed(self) -> bool:
        return bool((self.limits.lower == self.limits.upper).all())

    @property
    def gap(self) -> float | None:
        if self.is_fixed:
            return None if self.limits.risks.size else 0.0
        if self.certificate is None or not self._is_proven:
            return None
        bound = self.certificate.bound
        return bound if math.isfinite(bound) and math.isfinite(self._audited) else None

    @property
    def needs_audit(self) -> bool:
        """Whether the certificate has a bound, which an audit has yet to allow."""
        return bool(self._is_proven and self.certificate and math.isfinite(self.certificate.bound))

    @property
    def is_refuted(self) -> bool:
        """Whether the last audit found the Hessian far off."""
        return self._audited > 0

    @property
    def basis(self) -> tuple[Floats, Floats, Floats, Floats]:
        """What a bound rests on: the map from a round's columns to the gradient, their covariance
        in one sample, the Hessian's halves, and the point of the last samples.
        """
        assert self._step is not None
        weights = self._step.weights
        mix = gradient_mix(weights, self.x.size)
        return mix, self._spread, self._local.curvature.of(weights), self._local.x

    @property
    def multipliers(self) -> Floats | None:
        """In the order given: the fall of the optimum for each unit that a limit is relaxed."""
        if self._step is None or not self._step.weights[0]:
            return None
        rows, is_risk = self.limits.rows, self._problem.constraints.is_risk
        forces, multipliers = self._step.forces[self.x.size :], np.empty(is_risk.size)
        multipliers[~is_risk] = np.where(rows.lower == rows.upper, forces, np.abs(forces))
        multipliers[is_risk] = self._step.weights[1:]
        return multipliers

    def gradient(self) -> Telescope | None:
        """Of the objective, from all the pooled samples."""
        if (pool := self.pool) is None:
            return None
        mix = np.eye(pool.means.shape[2], self.x.size, -1)
        return pool.telescope(mix, self.base, self._problem.model)

    def value(self) -> tuple[Telescope, float]:
        """The objective from the pooled samples, and the degrees of freedom of its noise."""
        pool = self.pool
        assert pool is not None
        value = pool.telescope(np.eye(pool.means.shape[2], 1), self.base, self._problem.model)
        return value, min(value.freedom, SCRAMBLES - 1 if pool.is_sobol else math.inf)

    @property
    def errors(self) -> Telescope | None:
        """The pool's errors in units of √gap, once the curvature behind them can be believed."""
        certificate = self.certificate
        return certificate.errors if certificate and self.is_near and not self.is_wild else None

    @property
    def curvature_error(self) -> float:
        return self._curvature_error

    def add(self, new: Round, spread: Floats, is_difference: bool) -> None:
        if self.rounds and self.curvature and not (is_difference or self.limits.risks.size):
            rising = new.level_that_rose(self.plain, self.base, self.curvature.level)
            self.least_level = max(self.least_level, rising)
        self.evidence.add(new, is_difference)
        if not is_difference:
            self.plain, self._spread = new, spread
        if self.certificate:
            self.evidence.weigh_differences(self.certificate.mix)
        if not self.evidence.plain and not self.evidence.differences:
            self.evidence.add(self.plain, is_difference=False)

    def plan_probes(self, n: int) -> Probes:
        """As wide as a kinked problem needs."""
        assert self.reach is not None
        box = self.x, self.limits.lower, self.limits.upper, self.reach
        if self._hessian is None:
            return first_probes(*box)
        mix = gradient_mix(self._step.weights if self._step else np.ones(1), self.x.size)
        covariance = mix.T @ self._spread @ mix
        width = self._width * 0.75 * n**-0.2
        return probes_for(*box, self._hessian, covariance, width, self._moved)

    def add_curvature(self, new: Curvature, probes: Probes) -> float:
        """Returns the share that it has in the Hessian."""
        is_exact = self.certificate is not None and self.curvature_error < 0.01
        keep = 1.0 if self.is_settled and not self.is_wild else 0.3 * self.is_near
        keep *= not (is_exact or self.is_refuted)
        is_alike = self._was_kinked == self.is_kinked
        self.curvature = self.curvature.joined(new, keep) if self.curvature and is_alike else new
        self._probes, self._was_kinked = probes, self.is_kinked
        return new.weight / self.curvature.weight

    def propose(self) -> bool:
        assert self.reach is not None
        assert self.curvature is not None
        self._proposed = self.evidence.pool(self.x, self.curvature.hessians)
        self._local = self._look(self._proposed)
        weights = self._step.weights if self._step else np.eye(len(self._local.sums))[0]
        step = best_step(self._local, self.limits, self.reach, weights)
        if step:
            self._step, self._hessian, self.share, self._trial = step, step.hessian, 1.0, None
        return step is not None

    def own_move(self) -> Floats | None:
        """From the last plain round's point to the optimum of its samples alone."""
        assert self.reach is not None and self._step is not None
        step = best_step(self._look(self.plain), self.limits, self.reach, self._step.weights)
        return step.move if step else None

    @property
    def needs_trial(self) -> bool:
        assert self._step is not None
        return not (self._probes and self._probes.spans(self._step.move))

    @property
    def trial_point(self) -> Floats:
        assert self._step is not None
        if self._trial is None or self._trial[0] != self.share:
            point, steps = self.x + self.share * self._step.move, 1 / self._step.hessian.diagonal()
            self._trial = self.share, self._problem.feasible_set.project(point, steps)
        return self._trial[1]

    def accepts(self, here: Floats, there: Floats) -> bool:
        """Judge the trial from sums on common noise, and shorten the step if it failed."""
        assert self._step is not None
        remainders = there[:, 0] - here[:, 0] - here[:, 1:] @ (self.trial_point - self.x)
        weights, slope = self._step.weights, min(self._step.slope, 0.0)
        remainder = float(weights @ (remainders - 1e-13 * np.abs(here[:, 0])))
        believed = believed_slope(self._local, self._step)
        share = next_share(self.share, slope, believed, remainder, self._harmless)
        self.share = share or self.share
        return share is None

    def advance(self) -> None:
        """Take the step, and certify the point that it leads to."""
        step, reach = self._step, self.reach
        assert step is not None and reach is not None
        self._first_reach = reach if self._first_reach is None else self._first_reach
        x = self.trial_point
        self._moved, self.x = x - self.x, x
        pool = self._proposed.moved(x, self._local.curvature.hessians)
        local, model = self._look(pool), self._problem.model
        away = x - self.evidence.centre()
        certificate = certify(local, pool, self.base, model, self.limits, step, reach, away)
        misfit = self.evidence.misfit(self._proposed, certificate.mix)
        # A kink that the step crossed, or that the rounds straddle, is not in the quadratic model.
        gain = float(self._moved @ certificate.metric @ self._moved) / 2
        unexplained = 3 * misfit + self.is_kinked * max(gain - _SETTLED_GAIN * certificate.noise, 0)
        certificate = certificate._replace(curved=certificate.curved + 2 * float(unexplained))
        # The last round's errors put x where it was, so the step may undo that much.
        last = self.certificate if self.is_near else None
        before = 2 * last.errors.bias**2 + 2 * last.noise if last else 0.0
        self.certificate, self.pool = certificate, pool
        spans = self.limits.upper - self.limits.lower
        self.reach = next_reach(reach, self._local, step, self.share, self._first_reach, spans)
        self.rounds += 1

        shifts = np.abs(local.sums[1:, 0] - self._local.sums[1:, 0]) * (step.weights[1:] > 0)
        # A risk with no noise has no margin, and its limit may be 0.
        slight = 1e-9 * np.abs(self.limits.risks) + 1e-3 * np.abs(local.sums[1:, 1:]) @ reach
        is_inside = bool((self.reach <= np.maximum(reach, self._first_reach) * 1.001).all())
        self.is_settled = bool(
            gain <= _SETTLED_GAIN * certificate.noise + before + _SLIGHT_GAIN * (self.tol or 0.0)
            and (shifts <= 5 * self._local.margins + slight).all()
            and is_inside
        )
        # The first rounds correct the opening's few coarse samples, so their steps may be long.
        self.may_grow = self.is_settled or (self.is_opened and self.rounds <= 2 and is_inside)
        was_near, self.is_near = self.is_near, self.is_near or self.may_grow
        self.settled_rounds += self.is_settled and was_near
        self.is_wild = certificate.noise > 3 * self._harmless and not self.limits.risks.size
        self._unsettled = 0 if self.is_settled else self._unsettled + 1
        # Two halves may agree by chance, so the error is believed to fall only gradually.
        seen = min(max(certificate.curvature_error, 0.3 * certificate.is_flat), 1.0)
        self._curvature_error = max(seen, 0.6 * self._curvature_error)
        self._width = pace.next_width(self._width, self._curvature_error) if self.is_kinked else 1.0
        self._arrived = local
        self.evidence.drop_far(x, step.hessian, certificate, pool.weight(self.base))

    def conclude(self, audited: float | None) -> None:
        """`audited` is the least bound that an audit allows. Without one, the last one's stands."""
        certificate = self.certificate
        assert certificate is not None and self.pool is not None
        if audited is not None:
            has_failed = audited > _FAILED_AUDIT * certificate.bound
            if audited < self._least_audited / 2:
                self._least_audited, self._fruitless_audits = audited, int(has_failed)
            elif has_failed or (self._fruitless_audits and audited > 2 * self._least_audited):
                self._fruitless_audits += 1
            self._audited = audited * has_failed
            if has_failed:
                # The earlier rounds were moved here by a Hessian that does not hold.
                del self.evidence.plain[:-1]
                self._width /= 4
        allowed = self._audited if audited is None else audited
        if 0 < (added := allowed - certificate.bound) < math.inf:
            self.certificate = certificate._replace(
                curved=certificate.curved + added, statistical=certificate.statistical + added
            )
        self.may_grow &= math.isfinite(allowed)
        self.verdict = self._judge(self._arrived, certificate, self.pool)

    def next_anchor(self, binding: Binding) -> Anchor | None:
        if self.pool is None or self.curvature is None or self.is_kinked or not self.settled_rounds:
            return self.evidence.anchor
        return self.evidence.next_anchor(self.pool, binding, self.curvature)

    @property
    def _is_proven(self) -> bool:
        """A bound needs curvature from near the optimum, and samples that are not all alike."""
        return bool(self.settled_rounds) and not self.is_constant

    @property
    def is_constant(self) -> bool:
        """Whether the gradients are all alike, and too few to rule out a rare event."""
        pool = self.pool
        assert pool is not None
        gradients = pool.total(self.base)[:, 1:]
        variances = pool.covariance(self.base).diagonal().reshape(len(gradients), -1)[:, 1:]
        is_alike = variances.max() <= (1e-13 * np.abs(gradients).max()) ** 2
        return bool(is_alike and pool.counts[self.base] < CONSTANT_DRAWS)

    @property
    def _harmless(self) -> float:
        """A rise of the objective that the samples could not even show."""
        return float(self._local.errors[0, 0]) + (self.tol or 0.0)

    def _look(self, pool: Round) -> Local:
        assert self.curvature is not None
        sums = pool.total(self.base)
        covariance = pool.covariance(self.base)
        errors = np.sqrt(np.abs(covariance.diagonal())).reshape(sums.shape)
        margins = np.zeros(len(sums) - 1)
        for measure in range(1, len(sums)):
            column = np.eye(sums.size)[:, [measure * sums.shape[1]]]
            risk = pool.telescope(column, self.base, self._problem.model)
            margins[measure - 1] = MARGIN_ERRORS * math.sqrt(risk.noise) + risk.bias
        is_saddle = bool(self.certificate and self.certificate.is_saddle and self.is_settled)
        return Local(pool.x, sums, errors, covariance, margins, self.curvature, is_saddle)

    def _judge(self, local: Local, certificate: Certificate, pool: Round) -> str | None:
        assert self._step is not None and self._first_reach is not None
        weights, gap = self._step.weights, self.gap
        if gap is not None and self.tol is not None and gap <= self.tol:
            return "converged"
        if (np.abs(self.x - self._first_x) > _UNBOUNDED * self._first_reach).any():
            return "unbounded"
        least = weights[1:] @ (local.sums[1:, 0] - 2 * local.margins - self.limits.risks)
        if not weights[0] and self.settled_rounds and least > certificate.curved:
            return "infeasible"
        if self._unsettled > _MOST_UNSETTLED:
            return "its steps do not settle"
        if self._fruitless_audits > _MOST_FRUITLESS_AUDITS:
            return "the objective is not smooth near the optimum"
        best, work = self._best
        if not self._is_proven:
            return None
        if certificate.bound < best / 2 or not work:
            self._best = certificate.bound, pool.counts.sum()
        elif pool.counts.sum() > _FRUITLESS_GROWTH * work and certificate.bound > 0:
            return "more samples do not tighten its bound"
        return None
