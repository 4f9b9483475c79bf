"""CPU time to plan an RTS-GMLC day as well as a 200-scenario HiGHS LP does.

Every plan is scored at five minutes, on all N-1 rows, on common paths that nothing trained on. A
method's time is that of the least `work` whose median score over the seeds reaches the LP's median.
"""

import argparse
import time
from functools import cache
from statistics import median

import mlmc_stream as ms
from mlmc_stream.apps.dispatch import load_case
from mlmc_stream.apps.dispatch.lp import solve_lp
from mlmc_stream.apps.dispatch.model import (
    CVAR_LEVELS,
    MEAN_LEVELS,
    SCREENED,
    Resolution,
)
from mlmc_stream.apps.dispatch.problem import plan_problem
from tests.apps.dispatch.scenarios import draw_scenarios

METHODS = {
    "Multilevel": MEAN_LEVELS,
    "Hourly level alone": [Resolution(12, SCREENED)],
    "5-minute level alone": [Resolution(1, SCREENED)],
}
SEEDS = range(5)
LADDER = 2**0.25
FIRST_PATHS = 3000


def race(day, paths, step_samples):
    case = load_case(grid="rts-gmlc", start=f"{day}T00:00")

    def problem_with(levels):
        return plan_problem(case, ms.Mean(), levels=levels)

    judge = problem_with(CVAR_LEVELS)

    def score(x):
        counts = [0, 0, 0, paths]
        return ms.estimate(judge, x=x, samples_per_level=counts, seed=2**40, workers=0).value

    lps = [solve_lp(case, *draw_scenarios(case, 200, seed=seed)) for seed in SEEDS]
    target = median(score(lp.x) for lp in lps)
    seconds = {"HiGHS": median(lp.solver_seconds for lp in lps)}
    for name, levels in METHODS.items():
        problem = problem_with(levels)
        if len(levels) == 1 and step_samples:
            problem.model.step_samples = step_samples
        seconds[name] = time_to_reach(problem, score, target)
    return seconds


def time_to_reach(problem, score, target):
    ms.minimize(problem, work=100, workers=0)

    @cache
    def attempt(rung):
        """The median time, or None if most seeds miss the target."""
        work = FIRST_PATHS * problem.model.cost(0) * LADDER**rung
        seconds, reached = [], []
        for seed in SEEDS:
            began = time.process_time()
            plan = ms.minimize(problem, work=work, seed=seed, workers=0)
            seconds.append(time.process_time() - began)
            reached.append(score(plan.x) <= target)
            if max(reached.count(True), reached.count(False)) > len(SEEDS) / 2:
                break
        return median(seconds) if median(reached) else None

    low, high = -4, 4
    while attempt(high) is None:
        low, high = high, high + 4
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if attempt(middle) else (middle, high)
    return attempt(high)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("days", nargs="*", default=["2020-02-18", "2020-07-13", "2020-10-21"])
    parser.add_argument("--paths", type=int, default=2000, help="paths that score a plan")
    parser.add_argument("--step-samples", type=int, help="paths a step on a level alone")
    arguments = parser.parse_args()
    others = ["HiGHS", *list(METHODS)[1:]]
    print(f"| Day | Multilevel | {' | '.join(others)} |\n|{'---|' * (len(others) + 2)}")
    for day in arguments.days:
        seconds = race(day, arguments.paths, arguments.step_samples)
        ours = seconds["Multilevel"]
        cells = [f"{seconds[name]:.2f} s ({seconds[name] / ours:.1f}×)" for name in others]
        print(f"| {day} | {ours:.2f} s | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
