"""The service's jobs and its shared workers, as Prometheus metrics."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

import psutil
from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

from mlmc_stream.runtime.metrics import POOL_FIGURES, Figure, families, family, run_families
from mlmc_stream.service.jobs import Jobs
from mlmc_stream.service.schemas import JobState
from mlmc_stream.service.timeliness import BOUNDS

_SERVER = psutil.Process()
_BUCKETS = [floatToGoString(bound) for bound in BOUNDS]  # type: ignore[no-untyped-call]
_QUEUES = (
    Figure("queue_depth", "queue_depth", "Tasks that wait for a worker."),
    Figure("compute_queue_depth", "compute_queue_depth", "Jobs that wait to compute a step."),
)
_TIMELINESS = (
    Figure("updates", "updates_total", "Updates of the data that were accepted."),
    Figure("missed", "missed_deadlines_total", "Updates that had no plan by their deadline."),
    Figure("degraded", "degraded_answers_total", "Updates first answered by a degraded plan."),
    Figure("lag", "plan_lag_seconds", "How long data have had no plan, or only a degraded one."),
)
_PLAN_AGE = Figure("plan_age", "plan_age_seconds", "Time since the newest plan was published.")


def service_families(all_jobs: Jobs) -> Iterator[Metric]:
    """Read from the jobs themselves, so their series come and go with them."""
    yield from _process_families()
    jobs = {job.record.name: job for job in all_jobs}
    yield from families((*POOL_FIGURES, *_QUEUES), [({}, all_jobs.shared.scheduler)])
    yield from run_families({name: job.watch for name, job in jobs.items()})

    views = [({"run": name}, job.view()) for name, job in jobs.items()]
    yield from families([_PLAN_AGE], views)
    states = (
        (labels | {"state": state}, state == view.state)
        for labels, view in views
        for state in get_args(JobState)
    )
    yield family("job_state", "1 for the state that the job is in.", states)
    unsaved = ((labels, view.warning is not None) for labels, view in views)
    yield family("job_unsaved", "1 if the newest plan or checkpoint is not on disk.", unsaved)

    own = defaultdict(list)
    for run, job in jobs.items():
        for name, help, labels, value in job.gauges:
            own[name, help].append(({"run": run} | labels, value))
    yield from (family(name, help, series) for (name, help), series in own.items())

    tallies = [({"run": name}, job.timeliness.read()) for name, job in jobs.items()]
    yield from families(_TIMELINESS, tallies)
    latency = HistogramMetricFamily(
        "mlmc_replan_latency_seconds", "Time from an update to its first plan.", labels=["run"]
    )
    for labels, tally in tallies:
        buckets = list(zip(_BUCKETS, tally.latencies, strict=True))
        latency.add_metric([labels["run"]], buckets, tally.latency_sum)
    yield latency


def _process_families() -> Iterator[Metric]:
    # Fewer system calls than prometheus_client makes: each gives up the interpreter's lock.
    for name, help, value in (
        ("cpu_seconds_total", "CPU time of the server's own process.", time.process_time()),
        ("resident_memory_bytes", "Memory of the server's own process.", _SERVER.memory_info().rss),
        ("open_fds", "Files and sockets that the server has open.", _SERVER.num_fds()),
    ):
        yield family(f"process_{name}", help, [({}, value)])
