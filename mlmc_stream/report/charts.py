"""The charts that any result has. They draw on axes that they are given."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.diagnosis import Diagnosis
from mlmc_stream.core.forecast import Forecast, column, mean_sizes
from mlmc_stream.core.protocols import Model
from mlmc_stream.core.results import Estimate, Level, Plan, Progress
from mlmc_stream.report.presentation import Chart
from mlmc_stream.report.sections import Result, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Levels = Sequence[Level]
_GREY = "0.45"


def level_charts(result: Result, model: Model) -> list[Chart]:
    levels = result.levels
    if not levels:
        return []
    gradient = result.gradient_levels if isinstance(result, Diagnosis) else ()
    charts = [
        Chart("Mean by level", partial(_draw_means, levels, gradient)),
        Chart("Variance by level", partial(_draw_variances, levels, gradient)),
        Chart("Cost by level", partial(_draw_costs, levels)),
        Chart("Samples by level", partial(_draw_samples, result)),
    ]
    is_consecutive = levels[-1].level - levels[0].level == len(levels) - 1
    has_limit = not isinstance(result, Diagnosis) or math.isfinite(result.cost)
    if is_consecutive and has_limit and levels[-1].fine_variance > 0:
        draw = partial(_draw_forecast, Forecast(levels, model), _rmse_of(result))
        charts.append(Chart("Predicted cost of estimating the value", draw))
    return charts


def history_charts(result: Result, history: Sequence[Progress]) -> list[Chart]:
    scored = [moment for moment in history if math.isfinite(moment.objective)]
    measured = [moment for moment in history if 0 < moment.epsilon < math.inf]
    subject = "the averaged gradient" if isinstance(result, Plan) else "the estimate"
    charts = [Chart("Objective over time", partial(_draw_objective, scored))] if scored else []
    if measured:
        charts.append(Chart("ε over time", partial(_draw_epsilon, measured, subject)))
    return charts


def _rmse_of(result: Result) -> float:
    rmse = result.value_error / 2 if isinstance(result, Estimate) else math.nan
    rmse = result.rmse if isinstance(result, Diagnosis) else rmse
    rmse = result.fun_error / 2 if isinstance(result, Plan) else rmse
    return rmse if 0 < rmse < math.inf else 1e-3 * math.sqrt(result.levels[-1].fine_variance)


def _log2(figures: Floats) -> Floats:
    """Zeros leave a gap in the line."""
    logs: Floats = np.log2(np.where(figures != 0, np.abs(figures), np.nan))
    return logs


def _by_level(axes: "Axes", levels: Levels, label: str) -> None:
    numbers = [level.level for level in levels]
    axes.set(xlabel="level", ylabel=label, xlim=(numbers[0] - 0.5, numbers[-1] + 0.5))
    axes.set_xticks(numbers[:: 1 + len(numbers) // 12])
    if len(axes.get_legend_handles_labels()[1]) > 1:
        axes.legend()


def _draw_decay(axes: "Axes", levels: Levels, gradient: Levels, name: str) -> None:
    fine = _log2(column(levels, f"fine_{name}"))
    axes.plot(column(levels, "level"), fine, "o--", color=_GREY, label="fine")
    for label, rows in (("fine − coarse", levels), ("that of the gradient", gradient)):
        rows = [level for level in rows if level.level]
        at, logs = column(rows, "level"), _log2(column(rows, name))
        if np.isnan(logs).all():
            continue
        (line,) = axes.plot(at, logs, marker="o", label=label)
        sizes, noises = mean_sizes(rows)
        if name == "mean" and (is_lost := sizes < 2 * noises).any():
            note = "within its noise" if label == "fine − coarse" else None
            color = line.get_color()
            axes.plot(at[is_lost], logs[is_lost], "o", color=color, mfc="white", label=note)


def _draw_means(levels: Levels, gradient: Levels, axes: "Axes") -> None:
    _draw_decay(axes, levels, gradient, "mean")
    _by_level(axes, levels, "log₂ |mean|")


def _draw_variances(levels: Levels, gradient: Levels, axes: "Axes") -> None:
    _draw_decay(axes, levels, gradient, "variance")
    _by_level(axes, levels, "log₂ variance")


def _draw_costs(levels: Levels, axes: "Axes") -> None:
    axes.plot(column(levels, "level"), _log2(column(levels, "cost")), marker="o")
    _by_level(axes, levels, "log₂ cost of a sample")


def _draw_samples(result: Result, axes: "Axes") -> None:
    levels = result.levels
    at, targets = column(levels, "level"), column(levels, "target")
    axes.semilogy(at, column(levels, "samples"), marker="o", label="drawn")
    if targets.any() and not isinstance(result, Estimate):
        label = "in each step" if isinstance(result, Plan) else f"for ε = {number(result.rmse, 3)}"
        axes.semilogy(at, np.where(targets > 0, targets, np.nan), marker="o", label=label)
    _by_level(axes, levels, "$N_l$")


def _draw_forecast(forecast: Forecast, rmse: float, axes: "Axes") -> None:
    errors = rmse * np.geomspace(1 / 30, 30, 61)
    predictions = [forecast.at(error) for error in errors]
    plain = [each.plain_cost for each in predictions]
    axes.loglog(errors, [each.cost for each in predictions], label="multilevel")
    axes.loglog(errors, plain, "--", color=_GREY, label="plain Monte Carlo")
    axes.axvline(rmse, color=_GREY, linewidth=0.8, label=f"ε = {number(rmse, 3)}")
    axes.set(xlabel="ε, the root-mean-square error", ylabel="cost")
    axes.legend()


def _draw_objective(history: Sequence[Progress], axes: "Axes") -> None:
    seconds, values, errors = np.array(
        [(moment.seconds, moment.objective, moment.objective_error) for moment in history]
    ).T
    errors[~np.isfinite(errors)] = np.nan
    axes.plot(seconds, values, marker=".")
    axes.fill_between(seconds, values - errors, values + errors, alpha=0.2, label="95% interval")
    axes.set(xlabel="seconds", ylabel="objective", xlim=(0, None))
    # The first intervals are so wide that they would flatten all the rest.
    if margin := np.ptp(values) / 10 + 3 * np.median(np.nan_to_num(errors)):
        axes.set_ylim(values.min() - margin, values.max() + margin)
    axes.legend()


def _draw_epsilon(history: Sequence[Progress], subject: str, axes: "Axes") -> None:
    seconds, errors = np.array([(moment.seconds, moment.epsilon) for moment in history]).T
    axes.semilogy(seconds, errors, marker=".")
    axes.tick_params(which="minor", labelleft=bool(errors.max() < 10 * errors.min()))
    axes.set(xlabel="seconds", ylabel=f"RMSE of {subject}", xlim=(0, None))
