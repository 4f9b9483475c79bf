"""The progress of named runs, as Prometheus metrics."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mlmc_stream.core.errors import InputError

if TYPE_CHECKING:
    from mlmc_stream.core.results import Progress

HOST = "127.0.0.1"


class _Figure(NamedTuple):
    field: str
    name: str
    help: str

    def family(self, labels: list[str]) -> CounterMetricFamily | GaugeMetricFamily:
        kind = CounterMetricFamily if self.name.endswith("_total") else GaugeMetricFamily
        return kind(f"mlmc_{self.name}", self.help, labels=labels)


_RUN_FIGURES = (
    _Figure("objective", "objective", "The objective, or the value being estimated."),
    _Figure("objective_error", "objective_error", "Half-width of the objective's 95% interval."),
    _Figure("epsilon", "epsilon", "RMS error of the estimate, or of the averaged gradient."),
    _Figure("work", "work_total", "Model cost spent, in the units of the model's cost."),
    _Figure("steps", "steps_total", "Steps that the optimiser has taken."),
    _Figure("seconds", "elapsed_seconds", "Wall time of the run."),
    _Figure("version", "data_version", "Version of the problem's data."),
    _Figure("workers", "workers", "Worker processes."),
    _Figure("restarts", "worker_restarts_total", "Workers that died and were replaced."),
    _Figure("utilisation", "worker_utilisation_ratio", "Share of workers' time spent sampling."),
)
_LEVEL_FIGURES = (
    _Figure("samples", "level_samples", "Samples drawn on the level."),
    _Figure("failed", "level_failed_samples", "Samples that were counted as the failure loss."),
    _Figure("target", "level_target_samples", "Samples wanted: in all, or in each optimiser step."),
    _Figure("mean", "level_mean", "Mean of fine minus coarse."),
    _Figure("variance", "level_variance", "Variance of fine minus coarse."),
    _Figure("kurtosis", "level_kurtosis", "Kurtosis of fine minus coarse."),
    _Figure("cost", "level_cost", "Cost of one pair, in the units of the model's cost."),
)


class RunCollector(Collector):
    """Holds the latest progress of each run. Any thread may call it; a scrape does the work."""

    def __init__(self) -> None:
        self._runs: dict[str, Progress | None] = {}

    def record(self, run: str, progress: "Progress | None" = None) -> None:
        """Replace the run's figures. Without any, the run is listed as not yet sampling."""
        self._runs[run] = progress

    def remove(self, run: str) -> None:
        self._runs.pop(run, None)

    def collect(self) -> Iterator[Metric]:
        runs = self._runs.copy()
        started = GaugeMetricFamily(
            "mlmc_started", "0 while the problem loads, 1 once it reports progress.", labels=["run"]
        )
        for run, progress in runs.items():
            started.add_metric([run], progress is not None)
        yield started
        active = {run: progress for run, progress in runs.items() if progress is not None}
        by_run = [([run], progress) for run, progress in active.items()]
        by_level = [
            ([run, str(level.level)], level)
            for run, progress in active.items()
            for level in progress.levels
        ]
        for figures, labels, sources in (
            (_RUN_FIGURES, ["run"], by_run),
            (_LEVEL_FIGURES, ["run", "level"], by_level),
        ):
            for figure in figures:
                family = figure.family(labels)
                for values, source in sources:
                    # Left out while unknown: a NaN would spoil every sum over runs.
                    if not math.isnan(value := getattr(source, figure.field)):
                        family.add_metric(values, value)
                yield family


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
