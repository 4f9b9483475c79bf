"""The progress of named runs, as Prometheus metrics."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import NamedTuple

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mlmc_stream.core.errors import InputError
from mlmc_stream.core.problem import Problem
from mlmc_stream.core.results import Progress
from mlmc_stream.runtime.watch import Watch

HOST = "127.0.0.1"
Labels = dict[str, str]


class Figure(NamedTuple):
    """A metric whose values are an attribute of their sources. A `_total` is a counter."""

    attribute: str
    name: str
    help: str


POOL_FIGURES = (
    Figure("workers", "workers", "Worker processes."),
    Figure("restarts", "worker_restarts_total", "Workers that died and were replaced."),
    Figure("utilisation", "worker_utilisation_ratio", "Share of the workers' time in use."),
)
_PROGRESS_FIGURES = (
    Figure("objective", "objective", "The objective, or the value being estimated."),
    Figure("objective_error", "objective_error", "Half-width of the objective's 95% interval."),
    Figure("epsilon", "epsilon", "RMS error of the estimate, or of the averaged gradient."),
    Figure("bias", "bias", "The part of epsilon that comes from stopping at the finest level."),
    Figure("gap", "optimality_gap", "95% bound on the newest plan's distance from the optimum."),
    Figure("gradient_norm", "gradient_norm", "Euclidean norm of the objective's gradient."),
    Figure("seconds", "elapsed_seconds", "Wall time of the newest solve."),
    Figure("version", "data_version", "Version of the data that the figures are for."),
)
_TOTALS = (
    Figure("work", "work_total", "Model cost spent, in the units of the model's cost."),
    Figure("steps", "steps_total", "Steps that the optimiser has taken."),
)
_SIGNS = (
    Figure("alpha", "alpha", "Decay of the mean correction, in log2 per level."),
    Figure("beta", "beta", "Decay of the correction's variance, in log2 per level."),
    Figure("gamma", "gamma", "Growth of the cost, in log2 per level."),
    Figure("speedup", "speedup_ratio", "Predicted gain over Monte Carlo on the finest level."),
)
_LEVEL_FIGURES = (
    Figure("samples", "level_samples", "Samples drawn on the level."),
    Figure("failed", "level_failed_samples", "Samples that were counted as the failure loss."),
    Figure("target", "level_target_samples", "Samples wanted: in all, or in each optimiser step."),
    Figure("mean", "level_mean", "Mean of fine minus coarse."),
    Figure("variance", "level_variance", "Variance of fine minus coarse."),
    Figure("kurtosis", "level_kurtosis", "Kurtosis of fine minus coarse."),
    Figure("cost", "level_cost", "Cost of one pair, in the units of the model's cost."),
)


def family(name: str, help: str, series: Iterable[tuple[Labels, float | None]]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(name := f"mlmc_{name}", help)
    for labels, value in series:
        # Left out while unknown: a NaN would spoil every sum over runs.
        if value is not None and not math.isnan(value):
            metric.add_sample(name, labels, value)
    return metric


def families(
    figures: Iterable[Figure], sources: Sequence[tuple[Labels, object]]
) -> Iterator[Metric]:
    for attribute, name, help in figures:
        read = attrgetter(attribute)
        yield family(name, help, ((labels, read(source)) for labels, source in sources))


def run_families(watches: Mapping[str, Watch]) -> Iterator[Metric]:
    """Everything about the runs except their workers."""
    runs = [({"run": run}, watch) for run, watch in watches.items()]
    started = ((labels, watch.progress is not None) for labels, watch in runs)
    yield family("started", "0 while the problem loads, 1 once it reports progress.", started)
    reports = [(labels, watch.progress) for labels, watch in runs if watch.progress]
    yield from families(_PROGRESS_FIGURES, reports)
    yield from families(_TOTALS, [(labels, watch) for labels, watch in runs if watch.progress])
    signs = [(labels, watch.signs()) for labels, watch in runs]
    yield from families(_SIGNS, signs)
    findings = (
        (labels | {"code": code}, is_found)
        for labels, each in signs
        for code, is_found in each.findings.items()
    )
    yield family("finding", "1 while the model shows this fault, 0 if it was not seen.", findings)
    levels = [
        (labels | {"level": str(level.level)}, level)
        for labels, progress in reports
        for level in progress.levels
    ]
    yield from families(_LEVEL_FIGURES, levels)


class RunCollector(Collector):
    """Holds the latest progress of runs that each have their own workers, for any thread."""

    def __init__(self) -> None:
        self._watches: dict[str, Watch] = {}

    def record(
        self, run: str, progress: Progress | None = None, *, problem: Problem | None = None
    ) -> None:
        """Without progress, the run is listed as not yet sampling. Most findings need `problem`."""
        if progress is None or run not in self._watches:
            self._watches[run] = Watch()
        watch = self._watches[run]
        watch.problem = problem or watch.problem
        if progress is not None:
            watch.record(progress)

    def remove(self, run: str) -> None:
        self._watches.pop(run, None)

    def collect(self) -> Iterator[Metric]:
        watches = self._watches.copy()
        for watch in watches.values():
            watch.read_levels()  # The run may have made its last report.
        yield from run_families(watches)
        pools = [({"run": run}, watch.progress) for run, watch in watches.items() if watch.progress]
        yield from families(POOL_FIGURES, pools)


@contextmanager
def serve_metrics(collector: Collector, port: int) -> Iterator[str]:
    """Serve the collector on loopback, and give its URL. Port 0 takes any free one."""
    if not 0 <= port <= 65535:
        raise InputError(f"The metrics port must lie between 0 and 65535, not {port}.")
    registry = CollectorRegistry(auto_describe=True)
    registry.register(collector)
    try:
        server, _ = start_http_server(port, HOST, registry)
    except OSError as error:
        raise InputError(f"Cannot serve metrics on {HOST}:{port}: {error.strerror}.") from None
    with server:
        try:
            yield f"http://{HOST}:{server.server_port}/metrics"
        finally:
            server.shutdown()
