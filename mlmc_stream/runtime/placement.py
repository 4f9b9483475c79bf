"""Where a job samples: in this process, in workers, or in both once it has proved long."""

from typing import Any

from mlmc_stream.core.options import Workers
from mlmc_stream.core.protocols import Model
from mlmc_stream.runtime.job import Job
from mlmc_stream.runtime.reserve import spare_workers

# By default, workers join a job that has run this long: a new one takes a second or two to start.
_LONG_JOB_SECONDS = 0.5
_LONG_JOB_SECONDS_WITH_SPARES = 0.05


def is_remote(workers: Workers, model: Model) -> bool:
    """Only a process can be ended, so a model with a timeout never samples here by default."""
    return model.timeout is not None if workers is None else workers != 0


def has_proved_long(job: Job[Any], has_workers: bool = False) -> bool:
    seconds = job.seconds
    if seconds < _LONG_JOB_SECONDS_WITH_SPARES or job.is_finished:
        return False
    if has_workers or spare_workers():
        return True
    return seconds > _LONG_JOB_SECONDS and job.seconds_left > 2 * _LONG_JOB_SECONDS
