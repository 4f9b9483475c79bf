"""The `jobs` commands, which talk to a running service."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mlmc_stream.apps.assignments import assign
from mlmc_stream.cli import flags
from mlmc_stream.cli.process import FAILED, exit_status, tell
from mlmc_stream.cli.serve import HOST, PORT
from mlmc_stream.core.errors import InputError
from mlmc_stream.report.text import printable

if TYPE_CHECKING:
    from mlmc_stream.service.client import Client

app = typer.Typer(help="Manage the jobs of a running service.", no_args_is_help=True)

_URL = f"http://{HOST}:{PORT}"
_UNFINISHED = ("running", "degraded")
Name = Annotated[str, typer.Argument(metavar="NAME", help="The job.")]
Url = Annotated[str, typer.Option(envvar="MLMC_STREAM_URL", help="Where the service listens.")]
State = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        envvar="MLMC_STREAM_STATE",
        help="The service's state folder, for its token if MLMC_STREAM_TOKEN is not set.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one value a line.")]


@contextmanager
def _client(url: str, state: Path | None) -> "Iterator[Client]":
    from mlmc_stream.service.client import Client

    with exit_status(), Client(url, state=state) as client:
        yield client


def _show(value: Any, text: str, as_json: bool) -> None:
    print(json.dumps(value) if as_json else printable(text), flush=True)


@app.command()
def submit(
    name: Name,
    problem: flags.ProblemName,
    assignments: flags.Assignments = None,
    tol: flags.Tol = None,
    budget: flags.Budget = None,
    work: flags.Work = None,
    seed: flags.Seed = None,
    deadline: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Answer each update within this time.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a job of this name.")] = False,
    url: Url = _URL,
    state: State = None,
    json: Json = False,
) -> None:
    """Create a job. The files that it names are looked for under the service's --data-dir."""
    from mlmc_stream.apps.document import read_problem_file

    with _client(url, state) as client:
        file = read_problem_file(problem, assignments or [])
        deadline = file.document.solve.deadline if deadline is None else deadline
        given = {"tol": tol, "budget": budget, "work": work, "seed": seed, "deadline": deadline}
        document = file.document.model_dump() | {"solve": file.options("minimize", given)}
        job = client.submit(name, document, replace)
        _show(job, f"The job {name} is {job['state']}.", json)


@app.command("list")
def list_jobs(url: Url = _URL, state: State = None, json: Json = False) -> None:
    """List the jobs."""
    with _client(url, state) as client:
        jobs = client.jobs()
    rows = [["NAME", "KIND", "STATE", "DATA", "PLAN", "STATUS", "ERROR"]]
    for job in jobs:
        fields = [job[key] for key in ("name", "kind", "state", "version", "plan_version")]
        fields += job["plan_status"], (job["error"] or job["warning"] or "").partition("\n")[0]
        rows.append(["-" if field is None else str(field) for field in fields])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    _show(jobs, "\n".join(lines), json)


@app.command()
def watch(
    name: Name,
    once: Annotated[
        bool, typer.Option("--once", help="Stop when the newest data are solved, or that fails.")
    ] = False,
    url: Url = _URL,
    state: State = None,
    json: Json = False,
) -> None:
    """Print each new plan, until Ctrl-C."""
    with _client(url, state) as client, suppress(KeyboardInterrupt):
        version = client.job(name)["version"]
        for event, news in client.events(name):
            if event == "failure":
                tell(f"Error: {news['detail']}")
                if once:
                    raise typer.Exit(FAILED)
                continue
            _show(news, _plan_line(news), json)
            if once and news["version"] >= version and news["status"] not in _UNFINISHED:
                return
        tell("The job was removed or replaced, or the service has stopped.")
        raise typer.Exit(FAILED)


def _plan_line(plan: dict[str, Any]) -> str:
    from mlmc_stream.report.sections import interval

    fun, error = plan["fun"], plan["fun_error"]
    score = "not scored" if fun is None else interval(fun, math.nan if error is None else error)
    return f"version {plan['version']}  {plan['status']}  {score}"


@app.command()
def update(
    name: Name,
    changes: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=VALUE...", help="Values as for --set.")
    ] = None,
    assignments: Annotated[list[str] | None, typer.Option("--set", hidden=True)] = None,
    url: Url = _URL,
    state: State = None,
    json: Json = False,
) -> None:
    """Replace some of a job's data."""
    with _client(url, state) as client:
        values, typed = assign({}, [*(changes or []), *(assignments or [])])
        if not values or any(len(location) > 1 for location in typed):
            raise InputError("An update is KEY=VALUE for each key that it replaces, with no dots.")
        version = client.update(name, **values)
        _show({"version": version}, f"The data of {name} are at version {version}.", json)


@app.command()
def remove(name: Name, url: Url = _URL, state: State = None) -> None:
    """Remove a job, with its data and plans."""
    with _client(url, state) as client:
        client.remove(name)
    print(f"Removed {name}.")
