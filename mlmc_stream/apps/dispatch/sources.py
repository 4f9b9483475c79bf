"""Chooses the reader for the grid that the parameters name."""

from pathlib import Path

from mlmc_stream.apps.dispatch.demo import demo_grid
from mlmc_stream.apps.dispatch.grid import Grid
from mlmc_stream.apps.dispatch.parameters import Parameters
from mlmc_stream.apps.dispatch.rts import read_folder, read_rts_gmlc


def read_grid(parameters: Parameters) -> Grid:
    source = parameters.grid
    if source is None:
        return demo_grid()
    return read_rts_gmlc() if source == "rts-gmlc" else read_folder(Path(source))
