"""Races levels of the dispatch model to the out-of-sample cost of a scenario LP."""

import time
from dataclasses import dataclass
from statistics import median
from unittest.mock import patch

import numpy as np

import mlmc_stream as ms
from benchmarks.output import progress
from mlmc_stream.apps.dispatch.lp import InfeasibleError, programme, solve, solve_lp
from mlmc_stream.apps.dispatch.model import MEAN_LEVELS, SCREENED, Resolution
from mlmc_stream.apps.dispatch.problem import plan_problem
from tests.apps.dispatch.scenarios import draw_scenarios

MULTILEVEL, HOURLY, FIVE_MINUTE = "Multilevel", "Hourly level alone", "5-minute level alone"
LEVELS = {
    MULTILEVEL: MEAN_LEVELS,
    HOURLY: [Resolution(12, SCREENED)],
    FIVE_MINUTE: [Resolution(1, SCREENED)],
}
# The five-minute level has dear paths, and is fastest with fewer of them in each step.
STEP_SAMPLES = {FIVE_MINUTE: 3}
LADDER = 1.5
MOST_RUNGS = 8


@dataclass(frozen=True)
class Peer:
    """Medians over the seeds. `cost` is None if HiGHS was stopped."""

    cost: float | None
    solver_seconds: float
    total_seconds: float


@dataclass(frozen=True)
class Finish:
    seconds: float
    paths: float
    """The work, in paths of the method's first level."""
    reached: bool = True

    @property
    def shown(self):
        return f"{'' if self.reached else 'not reached in '}{self.seconds:.2f} s"


class Race:
    def __init__(self, case, scoring_paths):
        self.case, self._counts = case, [0, scoring_paths]
        self._judge = self.problem(MULTILEVEL)

    def problem(self, method):
        return plan_problem(self.case, ms.Mean(), levels=LEVELS[method])

    def cost(self, x):
        """On all N-1 rows, and on common paths that nothing trained on."""
        counts = self._counts
        return ms.estimate(self._judge, x=x, samples_per_level=counts, seed=2**40, workers=0).value

    def peer(self, scenarios, seeds, options=(), rows_a_pass=solve.ROWS_A_PASS, limit=np.inf):
        solutions = []
        with (
            patch.dict(programme.OPTIONS, dict(options) | {"time_limit": float(limit)}),
            patch.object(solve, "ROWS_A_PASS", rows_a_pass),
        ):
            for seed in range(seeds):
                began = time.process_time()
                try:
                    drawn = draw_scenarios(self.case, scenarios, seed=seed)
                    solutions.append(solve_lp(self.case, *drawn))
                except InfeasibleError as error:
                    if "time limit" not in str(error).lower():
                        raise
                    return Peer(None, limit, time.process_time() - began)
        results = [(self.cost(lp.x), lp.solver_seconds, lp.total_seconds) for lp in solutions]
        progress(f"HiGHS: {results}")
        return Peer(*map(median, zip(*results, strict=True)))

    def run(self, method, target, paths, seeds, step_samples=None):
        """Walks a ladder of `work` from `paths`, and interpolates where it meets `target`."""
        problem = self.problem(method)
        usual = STEP_SAMPLES.get(method, problem.model.step_samples)
        problem.model.step_samples = step_samples or usual
        ms.minimize(problem, work=100 * problem.model.cost(0), workers=0)

        def rung(paths):
            results = []
            for seed in range(seeds):
                began = time.process_time()
                plan = ms.minimize(
                    problem, work=paths * problem.model.cost(0), seed=seed, workers=0
                )
                results.append((time.process_time() - began, self.cost(plan.x) - target))
            seconds, excess = map(median, zip(*results, strict=True))
            progress(f"{method}, {paths:,.0f} paths: {seconds:.2f} s, {excess:+,.0f} $")
            return np.array([seconds, paths, excess])

        last = rung(paths)
        factor = LADDER if last[2] > 0 else 1 / LADDER
        for _ in range(MOST_RUNGS):
            before, last = last, rung(last[1] * factor)
            if (before[2] > 0) != (last[2] > 0):
                seconds, paths, _ = before + (last - before) * before[2] / (before[2] - last[2])
                return Finish(seconds, paths)
        return Finish(last[0], last[1], reached=last[2] <= 0)


def against(ours, seconds, reached=True):
    """A table's cell for a rival."""
    over = "" if reached else "over "
    return f"{over}{seconds:.2f} s ({over}{seconds / ours.seconds:.1f}×)"
