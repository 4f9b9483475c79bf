"""The command that replays real series under the stochastic plan and its rivals."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

from mlmc_stream.cli import flags
from mlmc_stream.cli.out_file import OutFile
from mlmc_stream.cli.process import exit_status, nothing_to_save, reserve_stdout, tell
from mlmc_stream.core.errors import InputError

if TYPE_CHECKING:
    from mlmc_stream.apps.document import ProblemFile

_PANEL = "What to replay"
Starts = Annotated[
    list[str] | None,
    flags.flag(_PANEL, "TIME", "Where a stretch begins, in place of start. Repeatable.", "--start"),
]
Days = Annotated[int, flags.flag(_PANEL, "N", "Days in each stretch.")]
Every = Annotated[int, flags.flag(_PANEL, "MINUTES", "Time between plans.")]
Work = Annotated[float | None, flags.flag(_PANEL, "W", "Model cost of each stochastic plan.")]
LoadReserve = Annotated[float, flags.flag(_PANEL, "SHARE", "The rule's reserve for load.")]
WindReserve = Annotated[float, flags.flag(_PANEL, "SHARE", "The rule's reserve for wind.")]


def read_dispatch(problem: str, assignments: list[str]) -> tuple["ProblemFile", dict[str, Any]]:
    """The file, and its parameters once they are checked."""
    from mlmc_stream.apps.document import read_problem_file

    file = read_problem_file(problem, assignments)
    if file.document.kind != "dispatch":
        raise InputError(f"Only a dispatch problem can be replayed, not {file.document.kind!r}.")

    from mlmc_stream.apps.dispatch import dispatch
    from mlmc_stream.apps.parameters import check_parameters

    return file, check_parameters(dispatch, file.document.parameters, file.origin)


def backtest(
    problem: flags.ProblemName,
    assignments: flags.Assignments = None,
    starts: Starts = None,
    days: Days = 1,
    every: Every = 60,
    work: Work = None,
    load_reserve: LoadReserve = 0.03,
    wind_reserve: WindReserve = 0.05,
    seed: flags.Seed = None,
    workers: flags.Workers = None,
    json: flags.Json = False,
    out: flags.Out = None,
    report: flags.Report = None,
) -> None:
    """Replay a grid's real series: the stochastic plan, a reserve rule, and perfect foresight."""
    with exit_status(), ExitStack() as stack:
        out_file = OutFile(out, "--out", ".csv", ".json") if out else None
        page = OutFile(report, "--report", ".html") if report else None
        json_stream = stack.enter_context(reserve_stdout()) if json else None
        with nothing_to_save():
            file, parameters = read_dispatch(problem, assignments or [])

            from mlmc_stream.apps.dispatch.backtesting import presentation, run
            from mlmc_stream.report.display import print_sections
            from mlmc_stream.report.export import as_json, rows_as_csv
            from mlmc_stream.report.live import show_share_done

        options = file.options("minimize", {"work": work, "seed": seed, "workers": workers})
        with show_share_done("Replaying") as show:
            result = run.backtest(
                starts or (),
                days,
                every,
                **{name: options[name] for name in ("work", "seed", "workers") if name in options},
                load_reserve=load_reserve,
                wind_reserve=wind_reserve,
                on_progress=show,
                **parameters,
            )
        sections = presentation.sections(result)
        try:
            if out_file:
                is_csv = out_file.suffix == ".csv"
                out_file.write(
                    rows_as_csv(presentation.table(result)) if is_csv else as_json(result)
                )
                tell(f"Wrote {out_file.path}")
            if page:
                from mlmc_stream.report.page import page_of

                page.write(page_of(file.name, sections, presentation.charts(result)))
                tell(f"Wrote {page.path}")
        finally:
            if json_stream:
                print(as_json(result), end="", file=json_stream, flush=True)
            else:
                print_sections(sections)
