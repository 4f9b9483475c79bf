"""A stream on a scheduler of its own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio

from mlmc_stream.core.options import Options
from mlmc_stream.core.problem import Problem
from mlmc_stream.runtime.journal import Journal
from mlmc_stream.runtime.reports import Observer
from mlmc_stream.runtime.run import Run
from mlmc_stream.runtime.scheduler import Scheduler


@asynccontextmanager
async def open_run(
    problem: Problem, options: Options, journal: Journal, on_progress: Observer, **settings: Any
) -> AsyncIterator[Run]:
    failure = None
    async with Scheduler(options.workers) as scheduler, anyio.create_task_group() as tasks:
        run = Run(scheduler, problem, options, journal, on_progress, **settings)
        tasks.start_soon(run.serve)
        try:
            yield run
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            # Raised after the group has closed, it reaches the caller as itself, not in a group.
            failure = error
        finally:
            await run.close()
            tasks.cancel_scope.cancel()
    if failure is not None:
        raise failure
