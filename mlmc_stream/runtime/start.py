"""Set up the job for a verb. This compiles, so it runs on a thread.

Each verb imports its own method: a small job from the command line is mostly imports.
"""

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.batch import Term
from mlmc_stream.core.diagnosis import Diagnosis
from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.options import Options
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Estimate, Plan
from mlmc_stream.methods.estimator import Estimator, Goal
from mlmc_stream.methods.exact import exact_estimate, exact_plan
from mlmc_stream.methods.requests import Requests
from mlmc_stream.methods.warm_start import WarmStart
from mlmc_stream.models.evaluate import warm_up
from mlmc_stream.runtime.job import Job


def estimator_job(
    problem: Problem, options: Options, x: Floats, start: WarmStart | None = None
) -> Job[Estimate]:
    requests = _requests(problem, options)
    if exact := exact_estimate(requests, options, x):
        return Job(exact, requests.source, options.budget)
    goal = Goal(options.rmse, options.of, options.samples_per_level)
    method = Estimator(requests, Term(x, requests.bind(x)), goal, resumed=start and start.memory)
    return Job(method, requests.source, options.budget)


def optimiser_job(problem: Problem, options: Options, start: WarmStart) -> Job[Plan]:
    from mlmc_stream.methods.optimiser import Optimiser

    requests = _requests(problem, options)
    method = exact_plan(requests, options, start) or Optimiser(requests, options, start)
    return Job(method, requests.source, options.budget)


def diagnosis_job(
    problem: Problem, options: Options, x: Floats, start: WarmStart | None = None
) -> Job[Diagnosis]:
    from mlmc_stream.methods.diagnosis.allowance import DEFAULT_BUDGET
    from mlmc_stream.methods.diagnosis.diagnoser import Diagnoser
    from mlmc_stream.runtime.call_time import call_seconds

    requests = _requests(problem, options)
    method = Diagnoser(requests, x, options, call_seconds())
    return Job(method, requests.source, options.budget if options.is_capped else DEFAULT_BUDGET)


def _requests(problem: Problem, options: Options) -> Requests:
    if options.samples_per_level:
        problem.model.check_level(len(options.samples_per_level) - 1)
    warm_up()
    problem.model.compile(problem.data)
    return Requests(problem, Ledger(problem.model, options.work), options.seed)
