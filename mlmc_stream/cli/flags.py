"""The arguments and flags that the commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mlmc_stream.core import options
from mlmc_stream.core.errors import InputError


def flag(panel: str, metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel)


ProblemName = Annotated[
    str, typer.Argument(metavar="PROBLEM", help="A TOML file, or the name of a bundled example.")
]
Assignments = Annotated[
    list[str] | None,
    flag("Problem", "KEY=VALUE", "Set a parameter; a.b sets a nested one. Repeatable.", "--set"),
]
Of = Annotated[str | None, flag("Problem", "WHAT", "value (the default) or gradient.")]
PredictedRmse = Annotated[float | None, flag("Problem", "E", "The error to predict the cost of.")]

_STOP = "When to stop"
Tol = Annotated[float | None, flag(_STOP, "T", "Optimality gap, at 95% confidence.")]
Rmse = Annotated[float | None, flag(_STOP, "E", "Root-mean-square error, bias included.")]
Budget = Annotated[float | None, flag(_STOP, "SECONDS", "Wall time, after compiling.")]
Work = Annotated[float | None, flag(_STOP, "W", "Model cost. Unlike time, it is reproducible.")]

_RUN = "How to run"
Seed = Annotated[int | None, flag(_RUN, "N", "Left out, one is drawn and reported.")]
Workers = Annotated[
    int | None, flag(_RUN, "N", "Worker processes; 0 for none. Left out, as the job needs.")
]
Scheduler = Annotated[
    str | None, flag(_RUN, "ADDRESS", "Sample on the workers of this Dask scheduler.")
]
Checkpoint = Annotated[Path | None, flag(_RUN, "FILE", "A file to resume from and save to.")]
Method = Annotated[
    str | None, flag(_RUN, "NAME", "auto (the default), newton, descent, sgd or adam.")
]
LearningRate = Annotated[float | None, flag(_RUN, "RATE", "The step size of sgd and adam.")]

Json = Annotated[bool, flag("Output", "", "Print the result as one JSON object.", "--json")]
Out = Annotated[Path | None, flag("Output", "FILE", "Write the result to a .csv or .json file.")]
Report = Annotated[Path | None, flag("Output", "FILE.html", "Write a page with charts.")]
MetricsPort = Annotated[
    int | None, flag("Output", "PORT", "Serve Prometheus metrics on 127.0.0.1 during the run.")
]

# The other command's tolerance, taken only to say which one was meant.
Misplaced = Annotated[str | None, typer.Option(hidden=True)]


def workers_from(workers: int | None, scheduler: str | None) -> options.Workers:
    if scheduler is None:
        return workers
    if workers is not None:
        raise InputError("Give --workers or --scheduler, not both.")
    return options.SchedulerAddress(scheduler)
