"""The command that writes a folder of dispatch inputs."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from mlmc_stream.cli.process import exit_status


def template(
    folder: Annotated[Path, typer.Argument(help="Where to write. No file is overwritten.")],
    grid: Annotated[
        Path | None,
        typer.Option(metavar="FILE.m", help="Your MATPOWER case, instead of a sample grid."),
    ] = None,
) -> None:
    """Write a dispatch problem for your own grid, with CSV files to fill in."""
    from mlmc_stream.apps.dispatch.template import PROBLEM_FILE, write_template

    with exit_status():
        paths = write_template(folder, grid)
    print(f"Wrote {', '.join(path.name for path in paths)} in {folder}.")
    print(f"Try: mlmc-stream solve {shlex.quote(str(folder / PROBLEM_FILE))}")
