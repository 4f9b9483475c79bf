"""Gives a MATPOWER case a day of load and a fleet of wind farms, as the files that a user would."""

from pathlib import Path

import numpy as np
import pandas as pd

from mlmc_stream.apps.dispatch.parameters import Parameters
from mlmc_stream.apps.dispatch.sources import read_grid

FARMS = 20
WIND_SHARE_OF_PEAK = 0.2


def with_wind_farms(case, folder, seed=0, farms=FARMS):
    """The parameters of `dispatch`. Farms go to random buses whose lines could carry them."""
    rng, grid = np.random.default_rng(seed), read_grid(Parameters(grid=Path(case)))
    peak = grid.load.sum()
    capacity = WIND_SHARE_OF_PEAK * peak / farms
    ends = [
        (bus, line.normal_rating) for line in grid.lines for bus in (line.from_bus, line.to_bus)
    ]
    strength = np.bincount(*zip(*ends, strict=True))
    buses = rng.choice(np.flatnonzero(strength >= 2 * capacity), farms, replace=False)
    ids = [f"wind_{number}" for number in range(farms)]
    units = {"id": ids, "kind": "wind", "bus": np.array(grid.buses)[buses], "max_mw": capacity}

    day = 2 * np.pi * (np.arange(24) + 0.5) / 24
    series = {"time": pd.date_range("2020-01-01", periods=24, freq="h")}
    series["load"] = peak * (0.82 - 0.13 * np.cos(day - 0.9) - 0.05 * np.cos(2 * day - 1))
    for name in ids:
        strength = rng.normal(-0.3, 0.5) + np.cos(day + rng.normal(0, 0.7))
        series[name] = capacity / (1 + np.exp(-strength))
    paths = {name: Path(folder) / f"{name}.csv" for name in ("units", "series")}
    pd.DataFrame(units).to_csv(paths["units"], index=False)
    pd.DataFrame(series).to_csv(paths["series"], index=False)
    return {"grid": Path(case), **paths}
