"""The `serve` command."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from mlmc_stream.cli import flags
from mlmc_stream.cli.process import exit_status, nothing_to_save
from mlmc_stream.core.options import WORKER_LIMIT
from mlmc_stream.service.limits import JOBS

HOST, PORT = "127.0.0.1", 8750
Port = Annotated[int, typer.Option(metavar="P", min=0, max=65535, help="0 takes any free one.")]
Workers = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, max=WORKER_LIMIT, help="Left out, one for each CPU."),
]


def serve(
    state: Annotated[
        Path, typer.Option(metavar="DIR", help="Where jobs, plans and the token are kept.")
    ],
    port: Port = PORT,
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = HOST,
    workers: Workers = None,
    scheduler: flags.Scheduler = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The only folder whose files a job may name.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:FACTORY", help="A factory that jobs may name. Repeatable."),
    ] = None,
    max_jobs: Annotated[int, typer.Option(metavar="N", min=1, help="The limit on jobs.")] = JOBS,
) -> None:
    """Keep jobs planning, with live updates over HTTP, until SIGTERM."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("mlmc_stream").setLevel(logging.INFO)
    with exit_status():
        where = flags.workers_from(workers, scheduler)
        with nothing_to_save():
            from mlmc_stream.service import server

        server.serve(server.Settings(state, host, port, where, data_dir, allow or (), max_jobs))
