"""Chooses the reader for the grid that the parameters name."""

from pathlib import Path

from mlmc_stream.apps.dispatch.demo import demo_grid
from mlmc_stream.apps.dispatch.grid import Grid
from mlmc_stream.apps.dispatch.parameters import Parameters
from mlmc_stream.apps.dispatch.rts import read_folder, read_rts_gmlc
from mlmc_stream.core.errors import InputError


def read_grid(parameters: Parameters) -> Grid:
    source = parameters.grid
    if isinstance(source, Path) and source.suffix.casefold() == ".m" and not source.is_dir():
        # Imported late, as its parser loads pandas.
        from mlmc_stream.apps.dispatch.matpower import read_matpower

        return read_matpower(source, parameters)
    for name in ("series", "units", "storage"):
        if getattr(parameters, name):
            raise InputError(f"The parameter {name!r} needs a grid that is a MATPOWER .m file.")
    if source is None:
        return demo_grid()
    return read_rts_gmlc() if source == "rts-gmlc" else read_folder(Path(source))
