"""Newton's mathematics between batches: where x is, what is known there, and what that proves."""

import math
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Binding
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.moments import FINE
from mlmc_stream.core.options import LEVEL_LIMIT
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.telescope import Telescope
from mlmc_stream.methods.growth import CONSTANT_DRAWS, LEAST_SAMPLES
from mlmc_stream.methods.ladder import Ladder
from mlmc_stream.methods.newton import pace
from mlmc_stream.methods.newton.certificate import MARGIN_ERRORS, Certificate, certify
from mlmc_stream.methods.newton.curvature import Curvature, Probes, first_probes, probes_for
from mlmc_stream.methods.newton.evidence import Anchor, Evidence
from mlmc_stream.methods.newton.region import next_reach, next_share
from mlmc_stream.methods.newton.rounds import Round
from mlmc_stream.methods.newton.step import Limits, Local, Step, best_step, gradient_mix

# A step that gains less than this many times the noise is no reason to think x is still far off.
_SETTLED_GAIN = 12.0
_MOST_UNSETTLED = 60
_FRUITLESS_GROWTH = 200.0
_UNBOUNDED = 1e12


class Searched(NamedTuple):
    """What a checkpoint keeps."""

    rounds: list[Round]
    curvature: Curvature | None
    base: int
    is_kinked: bool


class Search:
    """`verdict` becomes "converged", "unbounded", "infeasible", or the reason for a stall."""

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
        self.is_kinked = self._was_kinked = self.may_anchor = False
        self.rounds = self.settled_rounds = 0
        self.is_settled, self.is_near = False, anchor is not None
        self.share = 1.0
        self.verdict: str | None = None
        self._problem, self._tol = problem, tol
        risks = np.array([constraint.upper for constraint in problem.constraints.risks], float)
        self._limits = Limits(problem.lower, problem.upper, problem.constraints.rows, risks)
        self._first_x, self._moved = x, 0 * x
        self._width = 1.0
        self._curvature_error = 0.0
        self._hessian: Floats | None = None
        self._probes: Probes | None = None
        self._step: Step | None = None
        self._certificate: Certificate | None = None
        self._pool: Round | None = None
        self._unsettled = 0
        self._best = (math.inf, 0.0)
        self._first_reach = self.reach

    @property
    def base(self) -> int:
        return self.evidence.base

    @property
    def state(self) -> Searched:
        return Searched(list(self.evidence.plain), self.curvature, self.base, self.is_kinked)

    def restore(self, state: Searched) -> None:
        self.evidence.plain, self.curvature, self.evidence.base, self.is_kinked = state
        self.is_settled = self.is_near = bool(state.rounds)

    @property
    def is_fixed(self) -> bool:
        return bool((self._limits.lower == self._limits.upper).all())

    @property
    def gap(self) -> float | None:
        if self.is_fixed:
            return None if self._limits.risks.size else 0.0
        if self._certificate is None or not self._is_proven:
            return None
        return self._certificate.bound if math.isfinite(self._certificate.bound) else None

    @property
    def multipliers(self) -> Floats | None:
        """In the order given: the fall of the optimum for each unit that a limit is relaxed."""
        if self._step is None or not self._step.weights[0]:
            return None
        rows, is_risk = self._limits.rows, self._problem.constraints.is_risk
        forces, multipliers = self._step.forces[self.x.size :], np.empty(is_risk.size)
        multipliers[~is_risk] = np.where(rows.lower == rows.upper, forces, np.abs(forces))
        multipliers[is_risk] = self._step.weights[1:]
        return multipliers

    def gradient(self, last_level: float) -> Telescope | None:
        """Of the objective, from all the pooled samples."""
        if (pool := self._pool) is None:
            return None
        mix = np.eye(pool.means.shape[2], self.x.size, -1)
        return pool.telescope(mix, self.base, last_level - (len(pool.counts) - 1))

    @property
    def errors(self) -> Telescope | None:
        """The pool's errors in units of √gap, once the curvature behind them can be believed."""
        certificate = self._certificate
        return certificate.errors if certificate and self.is_near else None

    @property
    def curvature_error(self) -> float:
        return self._curvature_error

    def add(self, new: Round, is_difference: bool) -> None:
        self.evidence.add(new, is_difference)
        if not is_difference:
            self._plain = new
        if self._certificate:
            self.evidence.weigh_differences(self._certificate.mix)
        if not self.evidence.plain and not self.evidence.differences:
            self.evidence.add(self._plain, is_difference=False)

    def plan_probes(self, n: int) -> Probes:
        """As wide as a kinked problem needs."""
        assert self.reach is not None
        box = self.x, self._limits.lower, self._limits.upper, self.reach
        if self._step is None:
            return first_probes(*box)
        mix = gradient_mix(self._step.weights, self.x.size)
        covariance = mix.T @ self._plain.errors[self.base, FINE] @ mix
        covariance *= self._plain.weight(self.base)
        width = self._width * 0.75 * n**-0.2
        return probes_for(*box, self._step.hessian, covariance, width, self._moved)

    def add_curvature(self, new: Curvature, probes: Probes) -> None:
        is_exact = self._certificate is not None and self.curvature_error < 0.01
        keep = 0.0 if is_exact else 1.0 if self.is_settled else 0.3 * self.is_near
        is_alike = self._was_kinked == self.is_kinked
        self.curvature = self.curvature.joined(new, keep) if self.curvature and is_alike else new
        self._probes, self._was_kinked = probes, self.is_kinked

    def propose(self, last_level: float) -> bool:
        assert self.reach is not None
        self._local, _ = self._look(self.x, last_level)
        weights = self._step.weights if self._step else np.eye(len(self._local.sums))[0]
        step = best_step(self._local, self._limits, self.reach, weights)
        self._step, self.share = step or self._step, 1.0
        return step is not None

    @property
    def needs_trial(self) -> bool:
        assert self._step is not None
        return not (self._probes and self._probes.spans(self._step.move))

    @property
    def trial_point(self) -> Floats:
        assert self._step is not None
        point = self.x + self.share * self._step.move
        return self._problem.project(point, 1 / np.diag(self._step.hessian))

    def accepts(self, here: Floats, there: Floats) -> bool:
        """Judge the trial from sums on common noise, and shorten the step if it failed."""
        assert self._step is not None
        remainders = there[:, 0] - here[:, 0] - here[:, 1:] @ (self.trial_point - self.x)
        weights, slope = self._step.weights, min(self._step.slope, 0.0)
        size = float(weights @ np.abs(here[:, 0]))
        share = next_share(self.share, slope, float(weights @ remainders), size)
        self.share = share or self.share
        return share is None

    def advance(self, last_level: float) -> None:
        """Take the step, and certify the point that it leads to."""
        step, reach = self._step, self.reach
        assert step is not None and reach is not None
        self._first_reach = reach if self._first_reach is None else self._first_reach
        x = self.trial_point
        self._moved, self.x = x - self.x, x
        local, pool = self._look(x, last_level)
        left = last_level - (len(pool.counts) - 1)
        away = x - self.evidence.centre()
        certificate = certify(local, pool, self.base, left, self._limits, step, reach, away)
        misfit = self.evidence.misfit(pool, local.curvature.hessians, certificate.mix)
        # A kink that the step crossed, or that the rounds straddle, is not in the quadratic model.
        gain = float(self._moved @ certificate.metric @ self._moved) / 2
        unexplained = 3 * misfit + self.is_kinked * max(gain - _SETTLED_GAIN * certificate.noise, 0)
        certificate = certificate._replace(curved=certificate.curved + 2 * float(unexplained))
        before = self._certificate.errors.bias**2 if self._certificate and self.is_near else 0.0
        self._certificate, self._pool = certificate, pool
        spans = self._limits.upper - self._limits.lower
        self.reach = next_reach(reach, self._local, step, self.share, self._first_reach, spans)
        self.rounds += 1

        shifts = np.abs(local.sums[1:, 0] - self._local.sums[1:, 0]) * (step.weights[1:] > 0)
        # A risk with no noise has no margin, and its limit may be 0.
        slight = 1e-9 * np.abs(self._limits.risks) + 1e-3 * np.abs(local.sums[1:, 1:]) @ reach
        self.is_settled = bool(
            gain <= _SETTLED_GAIN * certificate.noise + 2 * before + 1e-3 * (self._tol or 0.0)
            and (shifts <= 5 * self._local.margins + slight).all()
            and (self.reach <= np.maximum(reach, self._first_reach) * 1.001).all()
        )
        was_near, self.is_near = self.is_near, self.is_near or self.is_settled
        self.settled_rounds += self.is_settled and was_near
        self._unsettled = 0 if self.is_settled else self._unsettled + 1
        # Two halves may agree by chance, so the error is believed to fall only gradually.
        seen = max(certificate.curvature_error, 0.3 * certificate.is_flat)
        self._curvature_error = max(seen, 0.6 * self._curvature_error)
        self._width = pace.next_width(self._width, self._curvature_error) if self.is_kinked else 1.0
        self.verdict = self._judge(local, certificate, pool)
        self.evidence.drop_far(x, step.hessian, certificate, pool.weight(self.base))

    def next_round(self, ledger: Ledger, counts: Floats, ladder: Ladder) -> tuple[Floats, bool]:
        """The samples by level, and whether they are to be differences from the anchor."""
        certificate, pool, evidence = self._certificate, self._pool, self.evidence
        assert certificate is not None and pool is not None
        costs = np.array([ledger.cost(level) for level in range(len(pool.counts))])
        if not self.is_settled and not evidence.anchor:
            return counts, False
        may_anchor = self.may_anchor and not (self.is_kinked or pool.is_sobol)
        aim = pace.ANCHORED_AIM if evidence.anchor else pace.ANCHOR_AIM if may_anchor else pace.AIM
        growth = pace.growth_for(
            certificate,
            self._tol and aim * self._tol if self._is_proven else None,
            bool(evidence.anchor),
        )
        # What the pool's precision would cost if its samples were spread at their best.
        errors = certificate.errors
        worth = pool.counts[self.base :] @ costs[self.base :]
        if 0 < errors.noise < math.inf:
            worth = min(
                worth, np.sqrt(errors.variances * costs[self.base :]).sum() ** 2 / errors.noise
            )
        have = pool.counts[self.base]
        if self._tol is None and have > 1e6:
            growth = 2.0  # Shorter rounds keep a long run's plans fresh.
        if self.curvature_error > 0.2 and self.settled_rounds > 2 and not evidence.anchor:
            growth = min(growth, 2.0)  # A rough Hessian is safer over short steps.
        if pool.is_sobol:
            growth **= 0.7
        weight = (growth - 1) * have if self.is_settled else self._plain.counts[self.base]
        differences = evidence.differences_wanted(have + weight)
        if differences:
            so_far = sum(one.counts[self.base] for one in evidence.differences)
            weight = max(min(differences, 30 * so_far), 4 * self.x.size, 32)
        elif self.is_settled and not evidence.anchor:
            evidence.base = errors.base = errors.best_base(costs)
        wanted = pace.counts_for(certificate, costs, self.base, worth * weight / have)
        if differences:
            wanted = evidence.difference_counts(wanted)
        if not differences and not evidence.anchor:
            wanted[self.base] = max(wanted[self.base], min(counts[self.base], 64 + 8 * self.x.size))
        can_grow = len(wanted) <= min(ladder.last_level, LEVEL_LIMIT) and not differences
        if (
            can_grow
            and self.is_settled
            and pace.needs_level(certificate, min(growth, ledger.cap / ledger.spent), self._tol)
        ):
            wanted = np.append(wanted, max(LEAST_SAMPLES, wanted[-1] / 3))
        return wanted, bool(differences)

    def next_anchor(self, binding: Binding) -> Anchor | None:
        if (
            self._pool is None
            or self.curvature is None
            or self.is_kinked
            or not self.settled_rounds
        ):
            return self.evidence.anchor
        return self.evidence.next_anchor(self._pool, binding, self.curvature)

    @property
    def _is_proven(self) -> bool:
        """A bound needs curvature from near the optimum, and samples that are not all alike."""
        if self._pool is None or not self.settled_rounds:
            return False
        gradients = self._pool.total(self.base)[:, 1:]
        variances = np.diag(self._pool.covariance(self.base)).reshape(len(gradients), -1)[:, 1:]
        is_constant = variances.max() <= (1e-13 * np.abs(gradients).max()) ** 2
        return not is_constant or self._pool.counts[self.base] >= CONSTANT_DRAWS

    def _look(self, x: Floats, last_level: float) -> tuple[Local, Round]:
        assert self.curvature is not None
        pool = self.evidence.pool(x, self.curvature.hessians)
        sums = pool.total(self.base)
        covariance = pool.covariance(self.base)
        errors = np.sqrt(np.abs(np.diag(covariance))).reshape(sums.shape)
        margins = np.zeros(len(sums) - 1)
        for measure in range(1, len(sums)):
            column = np.eye(sums.size)[:, [measure * sums.shape[1]]]
            risk = pool.telescope(column, self.base, last_level - (len(pool.counts) - 1))
            margins[measure - 1] = MARGIN_ERRORS * math.sqrt(risk.noise) + risk.bias
        is_saddle = bool(self._certificate and self._certificate.is_saddle and self.is_settled)
        return Local(x, sums, errors, covariance, margins, self.curvature, is_saddle), pool

    def _judge(self, local: Local, certificate: Certificate, pool: Round) -> str | None:
        assert self._step is not None and self._first_reach is not None
        weights, gap = self._step.weights, self.gap
        if gap is not None and self._tol is not None and gap <= self._tol:
            return "converged"
        if (np.abs(self.x - self._first_x) > _UNBOUNDED * self._first_reach).any():
            return "unbounded"
        least = weights[1:] @ (local.sums[1:, 0] - 2 * local.margins - self._limits.risks)
        if not weights[0] and self.settled_rounds and least > certificate.curved:
            return "infeasible"
        if self._unsettled > _MOST_UNSETTLED:
            return "its steps do not settle"
        best, work = self._best
        if not self._is_proven:
            return None
        if certificate.bound < best / 2 or not work:
            self._best = certificate.bound, pool.counts.sum()
        elif pool.counts.sum() > _FRUITLESS_GROWTH * work and certificate.bound > 0:
            return "more samples do not tighten its bound"
        return None
