"""Solves from a given optimiser state, as a stream does after an update."""

from mlmc_stream.api import optimiser_options
from mlmc_stream.runtime.blocking import block_on
from mlmc_stream.runtime.journal import Journal
from mlmc_stream.runtime.solve import Solve
from mlmc_stream.runtime.start import optimiser_job


def solve_from(problem, start, work, seed):
    """The plan, and the state that it leaves."""
    options = optimiser_options(problem, work=work, seed=seed, workers=0)
    job = optimiser_job(problem, options, start)
    return block_on(Solve(problem, options, lambda _: job, Journal()), None), job.method.warm_start
