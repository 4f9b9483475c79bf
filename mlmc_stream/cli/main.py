"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from mlmc_stream.cli import flags, jobs
from mlmc_stream.cli.backtest import backtest
from mlmc_stream.cli.process import exit_status
from mlmc_stream.cli.replay import replay
from mlmc_stream.cli.run import Outputs, run
from mlmc_stream.cli.serve import serve
from mlmc_stream.cli.template import template
from mlmc_stream.core.errors import InputError

app = typer.Typer(
    help="Optimise decisions under uncertainty with streaming multilevel Monte Carlo.",
    epilog="Try: mlmc-stream solve dispatch",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"mlmc-stream {version('mlmc-stream')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@app.command()
def solve(
    problem: flags.ProblemName,
    assignments: flags.Assignments = None,
    tol: flags.Tol = None,
    rmse: flags.Misplaced = None,
    budget: flags.Budget = None,
    work: flags.Work = None,
    seed: flags.Seed = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    method: flags.Method = None,
    learning_rate: flags.LearningRate = None,
    checkpoint: flags.Checkpoint = None,
    json: flags.Json = False,
    out: flags.Out = None,
    report: flags.Report = None,
    metrics_port: flags.MetricsPort = None,
) -> None:
    """Find the best decision. Ctrl-C prints the best so far."""
    with exit_status():
        if rmse is not None:
            raise InputError("--rmse is for estimate: solve stops on --tol, --budget or --work.")
        where = flags.workers_from(workers, scheduler)
        options = {"tol": tol, "budget": budget, "work": work, "seed": seed, "workers": where}
        more = {"method": method, "learning_rate": learning_rate, "checkpoint": checkpoint}
        outputs = Outputs(json, out, report, metrics_port)
        run("minimize", problem, assignments or [], options | more, outputs)


@app.command()
def estimate(
    problem: flags.ProblemName,
    assignments: flags.Assignments = None,
    of: flags.Of = None,
    rmse: flags.Rmse = None,
    tol: flags.Misplaced = None,
    budget: flags.Budget = None,
    work: flags.Work = None,
    seed: flags.Seed = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    checkpoint: flags.Checkpoint = None,
    json: flags.Json = False,
    out: flags.Out = None,
    report: flags.Report = None,
    metrics_port: flags.MetricsPort = None,
) -> None:
    """Estimate the objective, or its gradient, at the starting point."""
    with exit_status():
        if tol is not None:
            raise InputError("--tol is for solve: estimate stops on --rmse, --budget or --work.")
        where = flags.workers_from(workers, scheduler)
        options = {"rmse": rmse, "budget": budget, "work": work, "seed": seed, "workers": where}
        outputs = Outputs(json, out, report, metrics_port)
        more = {"of": of, "checkpoint": checkpoint}
        run("estimate", problem, assignments or [], options | more, outputs)


@app.command()
def diagnose(
    problem: flags.ProblemName,
    assignments: flags.Assignments = None,
    rmse: flags.PredictedRmse = None,
    tol: flags.Misplaced = None,
    budget: flags.Budget = None,
    work: flags.Work = None,
    seed: flags.Seed = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    json: flags.Json = False,
    out: flags.Out = None,
    report: flags.Report = None,
    metrics_port: flags.MetricsPort = None,
) -> None:
    """Check the model's levels and gradient, and predict the speed-up."""
    with exit_status():
        if tol is not None:
            raise InputError("--tol is for solve: diagnose predicts the cost of an --rmse.")
        where = flags.workers_from(workers, scheduler)
        options = {"rmse": rmse, "budget": budget, "work": work, "seed": seed, "workers": where}
        outputs = Outputs(json, out, report, metrics_port)
        run("diagnose", problem, assignments or [], options, outputs)


@app.command()
def example(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="The one to print.")] = None,
) -> None:
    """List the bundled problems, or print one to start from."""
    from mlmc_stream.apps.examples import EXAMPLES, example_summary, example_text

    with exit_status():
        if name is not None:
            print(example_text(name), end="")
            return
        for known in EXAMPLES:
            print(f"{known:<12}{example_summary(known)}")


app.command()(backtest)
app.command()(replay)
app.command()(template)
app.command()(serve)
app.add_typer(jobs.app, name="jobs")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A finished run must not be lost to a character that the output's encoding lacks.
        sys.stdout.reconfigure(errors="replace")
    atexit.register(gc.freeze)  # The last collections would outlast a small job.
    app(prog_name="mlmc-stream")
