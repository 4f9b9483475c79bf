"""What to say about a result or a run in progress, whatever the medium."""

import math
import reprlib
from collections.abc import Sequence

from mlmc_stream.core.diagnosis import Diagnosis
from mlmc_stream.core.results import Estimate, Level, Plan, Progress
from mlmc_stream.report.presentation import Section, presentation_of

Result = Estimate | Plan | Diagnosis


def number(value: float, digits: int = 4) -> str:
    """A figure to that many significant digits, or a dash where it is not known."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e10 else f"{value:.{digits}g}"


def interval(value: float, error: float) -> str:
    """value ± error, both rounded to the second significant digit of the error."""
    if not (math.isfinite(value) and math.isfinite(error)):
        return number(value, 7)
    if error <= 1e-12 * abs(value):
        return f"{number(value, 12)} ± {number(error, 2)}"
    decimals = 1 - math.floor(math.log10(error))
    if -8 <= decimals <= 8:
        return f"{value:,.{max(decimals, 0)}f} ± {error:,.{max(decimals, 0)}f}"
    digits = 2 + math.ceil(math.log10(max(abs(value) / error, 1)))
    return f"{value:.{digits}g} ± {error:.2g}"


def shortened(
    title: str,
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    labels: int = 1,
    most: int = 20,
) -> Section:
    """A table of the first `most` rows, which says how many it leaves out."""
    notes = [f"and {len(rows) - most:,} more"] if len(rows) > most else []
    return Section(title, rows[:most], header, notes, labels)


def variable_names(result: Estimate | Plan, count: int) -> Sequence[str]:
    return result.names or [f"x[{index}]" for index in range(count)]


def solve_sections(result: Estimate | Plan) -> list[Section]:
    own = _plan_sections(result) if isinstance(result, Plan) else _estimate_sections(result)
    sections = [own[0], level_section(result.levels), *own[1:]]
    return [section for section in sections if section.rows or section.notes]


def progress_sections(progress: Progress) -> list[Section]:
    levels = [level_section(progress.levels)] if progress.levels else []
    return [*levels, Section("", progress_figures(progress), labels=2)]


def progress_figures(progress: Progress) -> list[tuple[str, str]]:
    steps = [("steps", f"{progress.steps:,}")] if progress.steps else []
    return [
        ("objective", interval(progress.objective, progress.objective_error)),
        ("ε", number(progress.epsilon, 3)),
        *steps,
        ("work", number(progress.work)),
        ("time", f"{progress.seconds:.1f} s"),
    ]


def level_section(levels: Sequence[Level]) -> Section:
    header = ["level", "samples", "N_l", "mean", "variance", "cost"]
    rows = [
        [str(level.level), f"{level.samples:,}"]
        + [number(figure) for figure in (level.target, level.mean, level.variance, level.cost)]
        for level in levels
    ]
    failed = sum(level.failed for level in levels)
    notes = [f"{failed:,} samples failed and were counted as the failure loss."] if failed else []
    if base := next((level.level for level in levels if level.is_base), 0):
        notes.append(f"The sum starts from plain samples of level {base}: coarser ones do not pay.")
    return Section("Levels", rows, header, notes, labels=0)


def summary(result: Result, figures: list[tuple[str, str]]) -> Section:
    rows = [*figures, ("work", number(result.work)), ("seed", str(result.seed))]
    title = f"{type(result).__name__}: {result.status}"
    return Section(title, rows, notes=[result.message] if result.message else [], labels=2)


def _output_section(result: Estimate | Plan) -> Section:
    rows = [(str(index), number(mean, 6)) for index, mean in enumerate(result.outputs)]
    return shortened("Outputs", ["output", "mean"], rows if len(rows) > 1 else [])


def _estimate_sections(estimate: Estimate) -> list[Section]:
    figures = [
        ("value (95%)", interval(estimate.value, estimate.value_error)),
        ("rmse", number(estimate.rmse, 3)),
    ]
    if estimate.value_at_risk is not None:
        figures.append(("value at risk", number(estimate.value_at_risk, 6)))
    rows = []
    if estimate.gradient is not None and estimate.gradient_error is not None:
        names = variable_names(estimate, estimate.gradient.size)
        components = zip(names, estimate.gradient, estimate.gradient_error, strict=True)
        rows = [(name, number(slope, 6), number(error, 2)) for name, slope, error in components]
    gradient = shortened("Gradient", ["variable", "slope", "rmse"], rows, most=10)
    return [summary(estimate, figures), gradient, _output_section(estimate)]


def _plan_sections(plan: Plan) -> list[Section]:
    figures = [("objective (95%)", interval(plan.fun, plan.fun_error))]
    if plan.gap is not None:
        figures.append(("gap (95%)", f"at most {number(plan.gap, 3)}"))
    multipliers = enumerate(() if plan.multipliers is None else plan.multipliers)
    rows = [(str(index), number(multiplier)) for index, multiplier in multipliers]
    constraints = shortened("Constraints", ["row", "multiplier"], rows)
    if presentation := presentation_of(plan.details):
        return [summary(plan, figures), *presentation.sections(plan), constraints]
    variables = zip(variable_names(plan, plan.x.size), plan.x, strict=True)
    details = [
        (str(key), number(value, 6) if isinstance(value, float) else reprlib.repr(value))
        for key, value in plan.details.items()
    ]
    return [
        summary(plan, figures),
        shortened("Decision", ["name", "value"], [(name, number(x, 6)) for name, x in variables]),
        constraints,
        _output_section(plan),
        shortened("Details", [], details, labels=2),
    ]
