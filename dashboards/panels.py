"""What each dashboard shows. `{$run}` in a query stands for the selected jobs."""

from typing import NamedTuple


class Chart(NamedTuple):
    """`queries` has the PromQL for each legend."""

    title: str
    description: str
    queries: dict[str, str]
    unit: str = "short"
    is_logarithmic: bool = False


class Board(NamedTuple):
    title: str
    charts: list[Chart]
    starts_with_all_jobs: bool = True


_JOB, _LEVEL = "{{run}}", "{{run}} level {{level}}"


def _by_level(title: str, description: str, query: str) -> Chart:
    # A logarithmic axis cannot show a zero.
    return Chart(title, description, {_LEVEL: f"{query} > 0"}, "sci", is_logarithmic=True)


def _rate(counter: str) -> str:
    return f"rate({counter}{{$run}}[$__rate_interval])"


def _latency(quantile: float) -> str:
    return f"histogram_quantile({quantile}, {_rate('mlmc_replan_latency_seconds_bucket')})"


_EFFORT = "mlmc_level_target_samples{$run} * mlmc_level_cost{$run}"
_LEVELS = [
    _by_level(
        "Variance V_l",
        "Of fine − coarse. On a well coupled model the lines lie evenly apart.",
        "mlmc_level_variance{$run}",
    ),
    _by_level(
        "Size of the mean correction",
        "Of fine − coarse. The finest levels show the bias that is left.",
        "abs(mlmc_level_mean{$run})",
    ),
    _by_level(
        "Target samples N_l",
        "Wanted in each step by an optimiser, or in all by an estimate.",
        "mlmc_level_target_samples{$run}",
    ),
    _by_level("Samples drawn", "An update starts the count again.", "mlmc_level_samples{$run}"),
    _by_level("Cost C_l", "Of one pair, in the model's units.", "mlmc_level_cost{$run}"),
    Chart(
        "Share of the work",
        "N_l C_l. Coarse levels take most of it where β > γ.",
        {_LEVEL: f"{_EFFORT} / ignoring (level) group_left sum without (level) ({_EFFORT})"},
        "percentunit",
    ),
    _by_level(
        "Kurtosis",
        "3 for a normal correction. A variance rests on about samples / kurtosis events.",
        "mlmc_level_kurtosis{$run}",
    ),
    Chart(
        "Failed samples",
        "Those that were counted as the model's failure_loss.",
        {_LEVEL: "mlmc_level_failed_samples{$run} / mlmc_level_samples{$run}"},
        "percentunit",
    ),
    Chart(
        "Rates α, β and γ",
        "In log₂ per level: mean and variance fall by α and β, and cost grows by γ. "
        "α and β need two corrections that stand clear of their noise.",
        {
            f"{_JOB} α": "mlmc_alpha{$run}",
            f"{_JOB} β": "mlmc_beta{$run}",
            f"{_JOB} γ": "mlmc_gamma{$run}",
        },
    ),
    Chart(
        "Findings",
        "1 while the model shows a fault. `mlmc-stream diagnose` gives the remedy.",
        {"{{run}} {{code}}": "mlmc_finding{$run}"},
    ),
]

_CONVERGENCE = [
    Chart(
        "Objective",
        "Of the newest plan, with its 95% interval.",
        {
            _JOB: "mlmc_objective{$run}",
            f"{_JOB} low": "mlmc_objective{$run} - mlmc_objective_error{$run}",
            f"{_JOB} high": "mlmc_objective{$run} + mlmc_objective_error{$run}",
        },
        "none",
    ),
    Chart(
        "Optimality gap",
        "A 95% bound on F(x) − F*, for jobs whose method can give one.",
        {_JOB: "mlmc_optimality_gap{$run}"},
        "sci",
        is_logarithmic=True,
    ),
    Chart(
        "Error ε and bias",
        "The root-mean-square error of the gradient, and the part that finer levels would remove.",
        {f"{_JOB} ε": "mlmc_epsilon{$run}", f"{_JOB} bias": "mlmc_bias{$run} > 0"},
        "sci",
        is_logarithmic=True,
    ),
    Chart(
        "Gradient norm",
        "It stays above zero at an optimum where a constraint binds.",
        {_JOB: "mlmc_gradient_norm{$run}"},
        "sci",
        is_logarithmic=True,
    ),
    Chart(
        "Speed-up over plain Monte Carlo",
        "Predicted from the levels, for the value on the finest of them.",
        {_JOB: "mlmc_speedup_ratio{$run}"},
    ),
    Chart("Data version", "Each update starts a new solve.", {_JOB: "mlmc_data_version{$run}"}),
    Chart("Work per second", "In the model's units of cost.", {_JOB: _rate("mlmc_work_total")}),
    Chart("Steps per second", "Of the optimiser.", {_JOB: _rate("mlmc_steps_total")}),
]

_HEALTH = [
    Chart(
        "Jobs by state",
        "`mlmc-stream jobs list` says why one has failed.",
        {"{{state}}": "sum by (state) (mlmc_job_state{$run})"},
    ),
    Chart(
        "Re-plan latency",
        "From the arrival of an update to the first plan for it, degraded or not.",
        {f"{_JOB} median": _latency(0.5), f"{_JOB} p99": _latency(0.99)},
        "s",
    ),
    Chart(
        "Updates",
        "All of them, and those first answered by a plan that was only carried over.",
        {
            _JOB: _rate("mlmc_updates_total"),
            f"{_JOB} degraded": _rate("mlmc_degraded_answers_total"),
        },
        "ops",
    ),
    Chart(
        "Missed deadlines",
        "In the last ten minutes.",
        {_JOB: "increase(mlmc_missed_deadlines_total{$run}[10m])"},
    ),
    Chart(
        "Plan lag",
        "How long data have had no plan, or only a degraded one.",
        {_JOB: "mlmc_plan_lag_seconds{$run}"},
        "s",
    ),
    Chart(
        "Plan age",
        "It grows while a job is idle, which is no fault.",
        {_JOB: "mlmc_plan_age_seconds{$run}"},
        "s",
    ),
    Chart(
        "Utilisation",
        "Of the shared workers, and of one core by the server's own process.",
        {
            "workers": "mlmc_worker_utilisation_ratio",
            "server": "rate(mlmc_process_cpu_seconds_total[$__rate_interval])",
        },
        "percentunit",
    ),
    Chart(
        "Queue depth",
        "More workers shorten the first queue, but not the second.",
        {
            "tasks waiting for a worker": "mlmc_queue_depth",
            "jobs waiting for the server": "mlmc_compute_queue_depth",
        },
    ),
    Chart(
        "Workers",
        "One is replaced when it crashes, is killed or passes the model's timeout.",
        {
            "workers": "mlmc_workers",
            "restarts in ten minutes": "increase(mlmc_worker_restarts_total[10m])",
        },
    ),
    Chart(
        "Server memory",
        "Resident, without the workers.",
        {"{{instance}}": "mlmc_process_resident_memory_bytes"},
        "bytes",
    ),
]


def _dispatch(title: str, description: str, legend: str, metric: str, unit: str) -> Chart:
    return Chart(
        title, description, {f"{_JOB} {legend}".strip(): f"mlmc_dispatch_{metric}{{$run}}"}, unit
    )


_DISPATCH = [
    _dispatch("Set-points", "For five minutes on.", "{{unit}}", "set_point_megawatts", "megwatt"),
    _dispatch(
        "Shortfall",
        "Expected unserved load: now, and at its worst over the horizon.",
        "{{when}}",
        "shortfall_megawatts",
        "megwatt",
    ),
    _dispatch(
        "Spinning reserve", "At the next knot.", "{{direction}}", "reserve_megawatts", "megwatt"
    ),
    _dispatch(
        "Marginal price",
        "Of one more MWh of load in this hour.",
        "",
        "marginal_price_dollars",
        "currencyUSD",
    ),
    _dispatch(
        "Cost of the horizon",
        "Mean and CVaR, with their 95% intervals.",
        "{{figure}}",
        "cost_dollars",
        "currencyUSD",
    ),
    _dispatch(
        "Expected energy",
        "MWh over the horizon: curtailed, unserved, surplus, from peakers, over line limits.",
        "{{kind}}",
        "expected_mwh",
        "none",
    ),
    _dispatch(
        "Binding lines",
        "What one more MW of rating would save over the horizon.",
        "{{line}} after {{contingency}}",
        "binding_line_dollars",
        "currencyUSD",
    ),
    _dispatch("Stored energy", "MWh in each battery.", "{{unit}}", "stored_mwh", "none"),
    _dispatch("Warnings", "Their text is in the plan's details.", "", "warnings", "none"),
    Chart(
        "Plan age",
        "Since the newest plan was published.",
        {_JOB: "mlmc_plan_age_seconds{$run}"},
        "s",
    ),
    Chart(
        "Input version",
        "Of the data that the figures are for.",
        {_JOB: "mlmc_data_version{$run}"},
        "none",
    ),
]

BOARDS = {
    "levels": Board("Level statistics", _LEVELS, starts_with_all_jobs=False),
    "convergence": Board("Convergence", _CONVERGENCE, starts_with_all_jobs=False),
    "dispatch": Board("Dispatch", _DISPATCH, starts_with_all_jobs=False),
    "health": Board("Service health", _HEALTH),
}
