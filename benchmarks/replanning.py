"""A day of RTS-GMLC replayed through HTTP with a deadline of 1 s, and the quality of its plans."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import mlmc_stream as ms
from benchmarks.output import progress, table
from mlmc_stream.api import optimiser_options
from mlmc_stream.apps.dispatch import dispatch
from mlmc_stream.apps.dispatch.factory import load_system
from mlmc_stream.apps.dispatch.feeder import Feeder
from mlmc_stream.methods.warm_start import WarmStart, carried_over
from mlmc_stream.runtime.blocking import block_on
from mlmc_stream.runtime.journal import Journal
from mlmc_stream.runtime.solve import Solve
from mlmc_stream.runtime.start import optimiser_job
from tests.service.running import Service

DEADLINE, TOLERANCE, CHECKS = 1.0, 2e-4, 12
SCORING_PATHS, SEEDS = 3000, (1, 2, 3)
WORKS = 500 * 2 ** (np.arange(16) / 2)


class Answer(NamedTuple):
    seconds: float
    first: dict
    last: dict
    """The plan in force at the deadline."""
    data: dict


def replay(parameters, updates, trip):
    feeder, answers = Feeder(load_system(parameters)[0], updates, trip), []
    solve = {"deadline": DEADLINE, "budget": 30.0, "seed": 1}
    with TemporaryDirectory() as folder, Service(Path(folder), workers=None) as service:
        client = service.client
        client.submit("grid", {"kind": "dispatch", "parameters": parameters, "solve": solve})
        client.plan("grid")
        time.sleep(DEADLINE)
        for period in range(updates):
            update = feeder.update(period, client.plan("grid"))
            sent = time.perf_counter()
            first = client.plan("grid", client.update("grid", **update))
            seconds = time.perf_counter() - sent
            time.sleep(max(DEADLINE - seconds, 0))
            answers.append(Answer(seconds, first, client.plan("grid"), client.data("grid")))
    return answers


def is_feasible(first, answer):
    problem = first.revised(answer.data).problem
    plans = [np.array(plan["x"]) for plan in (answer.first, answer.last)]
    return all(np.abs(problem.project(x, np.ones_like(x)) - x).max() < 1e-6 for x in plans)


def solve_from(problem, start, work, seed):
    """The plan, and the optimiser's state, as a stream has them after an update."""
    options = optimiser_options(problem, work=work, seed=seed, workers=0)
    job = optimiser_job(problem, options, start)
    plan = block_on(Solve(problem, options, lambda _: job, Journal()), None)
    return plan.x, job.method.warm_start


def judge(parameters, seconds, before, answer):
    """Excess costs over a long solve, and the least work that meets the tolerance."""
    previous = dispatch(**parameters).revised(before.data).problem
    revision, old = previous.revised(answer.data), np.array(before.last["x"])
    problem, carried = revision.problem, revision.carry(old)

    def cost(x):
        counts = [0, SCORING_PATHS]
        return ms.estimate(problem, x=x, samples_per_level=counts, seed=2**40, workers=0).value

    best = cost(ms.minimize(problem, budget=seconds, seed=7, workers=0).x)
    excesses = [
        cost(np.array(x)) / best - 1 for x in (answer.first["x"], answer.last["x"], carried)
    ]
    if excesses[-1] <= TOLERANCE:
        return *excesses, None, None

    def least_work(start):
        def meets(work):
            found = []
            for seed in SEEDS:
                if max(found.count(True), found.count(False)) < 2:
                    x = solve_from(problem, start, work, seed)[0]
                    found.append(cost(x) <= best * (1 + TOLERANCE))
            return median(found) > 0.5

        return next((work for work in WORKS if meets(work)), np.inf)

    # The service's own state cannot be read, so a solve of the same work stands in for it.
    learnt = solve_from(previous, WarmStart(old), before.last["work"], 1)[1]._replace(x=old)
    warm = carried_over(learnt, [revision])._replace(published=carried)
    return *excesses, least_work(warm), least_work(WarmStart(problem.x0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("day", nargs="?", default="2020-06-09")
    parser.add_argument("--updates", type=int, default=288)
    parser.add_argument("--checks", type=int, default=CHECKS)
    parser.add_argument("--seconds", type=float, default=30.0, help="of the long solves")
    arguments = parser.parse_args()
    parameters = {"grid": "rts-gmlc", "start": f"{arguments.day}T00:00"}
    spacing = arguments.updates // arguments.checks
    checked = list(range(spacing // 2, arguments.updates, spacing))[: arguments.checks]
    trip = checked[len(checked) // 2]
    answers = replay(parameters, arguments.updates, trip)
    progress("Replayed.")
    seconds, first = np.array([answer.seconds for answer in answers]), dispatch(**parameters)
    counts = [
        (seconds <= DEADLINE).sum(),
        sum(answer.first["status"] != "degraded" for answer in answers),
        sum(is_feasible(first, answer) for answer in answers),
    ]
    table(
        ["Updates", "In time", "Not degraded", "Feasible", "Median answer", "Slowest"],
        [[len(answers), *counts, f"{np.median(seconds):.2f} s", f"{seconds.max():.2f} s"]],
    )
    pairs = [answers[period - 1] for period in checked], [answers[period] for period in checked]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        judged = list(pool.map(partial(judge, parameters, arguments.seconds), *pairs))
    rows = []
    for period, (*excesses, warm, cold) in zip(checked, judged, strict=True):
        name = answers[period].data["time"][11:] + ", the trip" * (period == trip)
        works = f"{warm:,.0f} ÷ {cold:,.0f} = {warm / cold:.2f}" if warm else ""
        rows.append([name, *(f"{100 * excess:.3f}%" for excess in excesses), works])
    table(["Update", "First answer", "At the deadline", "Carried over", "Work, warm ÷ cold"], rows)


if __name__ == "__main__":
    main()
