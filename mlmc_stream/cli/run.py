"""Run one verb on a problem file, from the first check to the exit status."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import typer

from mlmc_stream.cli.out_file import OutFile
from mlmc_stream.cli.process import FAILED, loading, nothing_to_save, reserve_stdout, tell

if TYPE_CHECKING:
    from mlmc_stream.apps.document import Verb
    from mlmc_stream.core.results import Progress
    from mlmc_stream.report.sections import Result

_SPENT = ("budget", "samples", "complete")
_USABLE = ("converged", "interrupted", *_SPENT)


class Outputs(NamedTuple):
    json: bool
    out: Path | None
    report: Path | None
    metrics_port: int | None


def run(
    verb: "Verb",
    problem_name: str,
    assignments: Sequence[str],
    flags: Mapping[str, Any],
    outputs: Outputs,
) -> None:
    """Return if the run did what was asked; otherwise raise the error or the exit."""
    with ExitStack() as stack:
        out_file = OutFile(outputs.out, "--out", ".csv", ".json") if outputs.out else None
        report = OutFile(outputs.report, "--report", ".html") if outputs.report else None
        json_stream = stack.enter_context(reserve_stdout()) if outputs.json else None
        listeners: list[Callable[[Progress], object]] = []
        with nothing_to_save(), loading():
            if outputs.metrics_port is not None:
                record = _serve(Path(problem_name).stem, outputs.metrics_port, stack)
                listeners.append(lambda progress: record(progress, problem=problem))

            from mlmc_stream.apps.document import read_problem_file

            problem_file = read_problem_file(problem_name, assignments)
            options = problem_file.options(verb, flags)

            # Before the problem is built, whose folder may hide the modules that these import.
            from mlmc_stream import api
            from mlmc_stream.core.results import Interrupted
            from mlmc_stream.report.history import History
            from mlmc_stream.report.live import show_progress

            if report:
                from mlmc_stream.report.page import as_page

                listeners.append(history := History())

            if sys.stderr.isatty():
                tell(f"Loading {problem_file.name}...")
            problem = problem_file.build()

        def on_progress(progress: "Progress") -> None:
            for listener in listeners:
                listener(progress)

        try:
            with show_progress() as show:
                listeners.append(show)
                result = getattr(api, verb)(problem, **options, on_progress=on_progress)
        except Interrupted as interruption:
            if interruption.result is None:
                raise
            result = interruption.result
        try:
            _save(result, out_file)
            if report:
                report.write(as_page(result, problem.model, history.moments, problem_file.name))
                tell(f"Wrote {report.path}")
        finally:
            _print(result, json_stream)
    has_tolerance = verb != "diagnose" and ("tol" in options or "rmse" in options)
    if not (result.status == "converged" or (result.status in _SPENT and not has_tolerance)):
        raise typer.Exit(FAILED)


def _serve(name: str, port: int, stack: ExitStack) -> "Callable[..., None]":
    from mlmc_stream.runtime.metrics import RunCollector, serve_metrics

    collector = RunCollector()
    collector.record(name)
    tell(f"Serving metrics at {stack.enter_context(serve_metrics(collector, port))}")
    return partial(collector.record, name)


def _save(result: "Result", out_file: OutFile | None) -> None:
    from mlmc_stream.report.export import as_csv, as_json

    if out_file is None:
        return
    if result.status not in _USABLE and out_file.exists():
        tell(f"Left {out_file.path} as it was, because the run ended as {result.status!r}.")
        return
    out_file.write(as_csv(result) if out_file.suffix == ".csv" else as_json(result))
    tell(f"Wrote {out_file.path}")


def _print(result: "Result", json_stream: TextIO | None) -> None:
    from mlmc_stream.report.display import print_sections, result_sections
    from mlmc_stream.report.export import as_json

    if json_stream is not None:
        print(as_json(result), end="", file=json_stream, flush=True)
    else:
        print_sections(result_sections(result))
