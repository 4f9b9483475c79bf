"""The command that starts a service and feeds it a grid's real day."""

import math
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Annotated, Any

import typer

from mlmc_stream.cli import flags
from mlmc_stream.cli.backtest import read_dispatch
from mlmc_stream.cli.process import exit_status, tell
from mlmc_stream.cli.serve import PORT, Port, Workers
from mlmc_stream.core.errors import Error, InputError
from mlmc_stream.report.text import printable

JOB = "dispatch"
_PERIOD_SECONDS = 300
_DEFAULT_SOLVE = {"budget": 3.0, "deadline": 1.0}
_FIRST_PLAN_SECONDS = 300


def replay(
    problem: flags.ProblemName,
    assignments: flags.Assignments = None,
    speed: Annotated[
        float, typer.Option(metavar="TIMES", min=1, help="How much faster than real time.")
    ] = 100.0,
    hours: Annotated[
        float, typer.Option(metavar="H", min=0.1, max=8784, help="How much to replay.")
    ] = 24.0,
    trip: Annotated[
        str | None,
        typer.Option(metavar="UNIT", help="The unit that trips. Left out, the largest output."),
    ] = None,
    trip_after: Annotated[
        float | None,
        typer.Option(metavar="H", min=0, max=1e6, help="Hours until it does. Left out, halfway."),
    ] = None,
    port: Port = PORT,
    workers: Workers = None,
) -> None:
    """Start a service, and feed it a grid's real series every five minutes, with a unit trip."""
    with exit_status(), ExitStack() as stack:
        file, parameters = read_dispatch(problem, assignments or [])
        if math.isnan(speed + hours + (trip_after or 0)):
            raise InputError("--speed, --hours and --trip-after must be numbers.")

        from pydantic_core import to_jsonable_python

        from mlmc_stream.apps.dispatch.factory import load_system
        from mlmc_stream.apps.dispatch.feeder import Feeder, summary
        from mlmc_stream.service.client import Client

        periods = round(12 * hours)
        trip_period = periods // 2 if trip_after is None else round(12 * trip_after)
        system, _ = load_system(parameters, replayed=periods)
        feeder = Feeder(system, periods, trip_period, trip)
        state = Path(stack.enter_context(TemporaryDirectory(prefix="mlmc-stream-")))
        url = stack.enter_context(_service(state, port, workers, _folder_of(parameters)))
        client = stack.enter_context(Client(url, state=state))
        solve = _DEFAULT_SOLVE | file.document.solve.model_dump(exclude_none=True)
        tell(f"Follow it with: mlmc-stream jobs watch {JOB} --url {url} --state {state}")
        plain = to_jsonable_python(parameters) | {"start": system.shown(0)}
        client.submit(JOB, {"kind": "dispatch", "parameters": plain, "solve": solve})
        client.plan(JOB, wait=_FIRST_PLAN_SECONDS)
        started = time.monotonic()
        for period in range(periods):
            time.sleep(max(started + (period + 1) * _PERIOD_SECONDS / speed - time.monotonic(), 0))
            update, sent = feeder.update(period, client.plan(JOB)), time.monotonic()
            plan = client.plan(JOB, client.update(JOB, **update))
            print(printable(summary(update, plan, time.monotonic() - sent)), flush=True)


def _folder_of(parameters: Mapping[str, Any]) -> str | None:
    """The smallest folder that holds all the files that they name."""
    values = (
        item
        for each in parameters.values()
        for item in (each if isinstance(each, list) else [each])
    )
    folders = [value.resolve().parent for value in values if isinstance(value, Path)]
    return os.path.commonpath(folders) if folders else None


@contextmanager
def _service(state: Path, port: int, workers: int | None, folder: str | None) -> Iterator[str]:
    """Its URL. It ends with this process, on SIGTERM too."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command = [sys.executable, "-m", "mlmc_stream", "serve", "--state", str(state)]
    command += ["--port", str(port), *(["--data-dir", folder] if folder else [])]
    command += [] if workers is None else ["--workers", str(workers)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        try:
            for line in process.stderr:
                tell(line.rstrip())
                if found := re.search(r"Serving at (\S+)", line):
                    Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
                    yield found[1]
                    return
            raise Error("The service did not start.")
        finally:
            process.terminate()
            process.wait()
