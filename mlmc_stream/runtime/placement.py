"""Where a job samples: in this process, in workers, or in both once it has proved long."""

from typing import Any

from mlmc_stream.core.options import Workers
from mlmc_stream.core.protocols import Model
from mlmc_stream.runtime.job import WORTH_SHARING_SECONDS, Job
from mlmc_stream.runtime.reserve import spare_workers

# By default, workers join a job that has run, or is sure to run, for this long. A new one takes a
# second or two to start, and one in reserve still has to be sent the model.
_LONG_JOB_SECONDS = 1.0
_LONG_JOB_SECONDS_WITH_SPARES = 0.25


def is_remote(workers: Workers, model: Model) -> bool:
    """Only a process can be ended, so a model with a timeout never samples here by default."""
    return model.timeout is not None if workers is None else workers != 0


def has_proved_long(job: Job[Any], has_workers: bool = False) -> bool:
    if job.is_finished or job.seconds < _LONG_JOB_SECONDS_WITH_SPARES / 5:
        return False
    ledger, backlog = job.method.ledger, job.backlog_seconds
    so_far = job.seconds + backlog
    if so_far < _LONG_JOB_SECONDS_WITH_SPARES or backlog < WORTH_SHARING_SECONDS:
        return False
    long = _LONG_JOB_SECONDS_WITH_SPARES if has_workers or spare_workers() else _LONG_JOB_SECONDS
    most_left = min(job.seconds_left, so_far * ledger.cap / (ledger.spent or 1) - job.seconds)
    return so_far > long and most_left > long
