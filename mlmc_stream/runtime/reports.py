"""Tell an observer how a job is going, now and then."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mlmc_stream.core.results import Progress
from mlmc_stream.runtime.job import Job

Observer = Callable[[Progress], object] | None

REPORT_SECONDS = 0.1


class Reports:
    def __init__(self, job: Job[Any], on_progress: Observer) -> None:
        self._job, self._on_progress = job, on_progress
        self._reported = -math.inf

    def make_if_due(self, workers: int = 0, restarts: int = 0) -> None:
        job = self._job
        if not self._on_progress or job.is_halted:
            return
        if job.is_finished or job.seconds > self._reported + REPORT_SECONDS:
            self._reported = job.seconds
            self._on_progress(replace(job.progress(), workers=workers, restarts=restarts))
