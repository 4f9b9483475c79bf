"""A folder of dispatch inputs that solves as it is, for users to fill in."""

import csv
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import zip_longest
from pathlib import Path

import numpy as np

from mlmc_stream.apps.dispatch.grid import KINDS_WITH_SERIES, Grid
from mlmc_stream.apps.dispatch.matpower import read_matpower
from mlmc_stream.apps.dispatch.own_series import UNDATED_START
from mlmc_stream.apps.dispatch.own_units import STORAGE_COLUMNS, UNIT_COLUMNS
from mlmc_stream.apps.dispatch.parameters import Parameters
from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError

PROBLEM_FILE = "problem.toml"
_SAMPLE_GRID = Path(__file__).with_name("template_grid.m")
# A week of measurements, the last days of which a backtest replays, and then forecasts alone.
_MEASURED_HOURS, _FORECAST_HOURS = 7 * 24, 9 * 24
_HOURS = np.arange(_FORECAST_HOURS) + 0.5
_ANGLES = 2 * np.pi * _HOURS / 24
_SHAPES: dict[str, Floats] = {
    "area": 0.85 - 0.15 * np.cos(_ANGLES - 0.9),
    "wind": 0.45 + 0.2 * np.cos(_ANGLES),
    "solar": 0.8 * np.maximum(-np.cos(_ANGLES), 0),
}
_ERRORS = {"area": 0.02, "wind": 0.2, "solar": 0.15}
_SAMPLE_CHANGES = {"gen_1": {"ramp_mw_per_hour": "90"}, "gen_4": {"kind": "peaker", "fuel": "gas"}}
_SAMPLE_FARMS = (("wind_1", "wind", 3, 150), ("solar_1", "solar", 12, 60))
_SAMPLE_BATTERY = ("battery_1", 12, 40, 120, 60, 88)
_PROBLEM = """\
# Edit the files beside this one, and run: mlmc-stream solve problem.toml --out plan.csv

kind = "dispatch"

[parameters]
# A MATPOWER case. It is parsed and never run.
grid = "grid.m"

# MW over the step that begins at each time, hourly or finer: `load`, or `load_AREA` for each area,
# and a column for each wind, solar, rooftop or scheduled unit. Measurements go in columns such as
# `load_1_actual`: three days of them fit the error model, and `mlmc-stream backtest` replays them.
# All values there are made up. If you have no measurements, delete the `_actual` columns.
series = "series.csv"

# A row changes the generator with its id, where its cells are not blank, or else adds a unit.
# The kinds are slow, peaker, wind, solar, rooftop, scheduled and off.
units = "units.csv"
storage = "storage.csv"

hours = 24
# Left out, the plan starts where the measurements end, or else at the first time of the series.
# start = 2020-01-08T00:00:00
# The zone of those times, if its clocks change.
# timezone = "Europe/Berlin"

[solve]
# Seconds, after compiling.
budget = 3.0
"""


def write_template(folder: Path, case: Path | None = None) -> list[Path]:
    """Writes the files, about a sample grid or a copy of `case`, unless any of them exists."""
    grid = read_matpower(case or _SAMPLE_GRID, Parameters())
    contents = {
        PROBLEM_FILE: _PROBLEM.encode(),
        "grid.m": (case or _SAMPLE_GRID).read_bytes(),
        "series.csv": _series(grid, is_sample=case is None),
        "units.csv": _units(grid, is_sample=case is None),
        "storage.csv": _csv(STORAGE_COLUMNS, [] if case else [_SAMPLE_BATTERY]),
    }
    paths = [folder / name for name in contents]
    for path in filter(os.path.lexists, paths):
        raise InputError(f"{path} exists already, so nothing was written: name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            with path.open("xb") as file:
                file.write(contents[path.name])
    except OSError as error:
        raise InputError(
            f"{error.filename or folder} cannot be written: {error.strerror}."
        ) from None
    return paths


def _series(grid: Grid, is_sample: bool) -> bytes:
    sizes = {
        f"load_{area}": ("area", forecast.values[0])
        for (owner, area), forecast in grid.forecasts.items()
        if owner == "area"
    }
    farms = [(p.id, str(p.kind), p.bus, p.maximum) for p in grid.generators]
    for name, kind, _, capacity in [*farms, *_SAMPLE_FARMS * is_sample]:
        if kind in KINDS_WITH_SERIES:
            sizes[name] = kind, capacity
    forecasts, measured, rng = {}, {}, np.random.default_rng(0)
    for name, (kind, size) in sizes.items():
        forecasts[name] = (size * _SHAPES[kind]).round(2).tolist()
        # Errors that last about six hours.
        noise = np.convolve(rng.normal(size=_MEASURED_HOURS + 5), np.full(6, 6**-0.5), "valid")
        shares = _SHAPES[kind][:_MEASURED_HOURS] * (1 + _ERRORS[kind] * noise)
        shares = np.clip(shares, 0, None if kind == "area" else 1)
        measured[f"{name}_actual"] = (size * shares).round(2).tolist()
    times = [f"{UNDATED_START + timedelta(hours=h):%Y-%m-%d %H:%M}" for h in range(_FORECAST_HOURS)]
    rows = zip_longest(times, *forecasts.values(), *measured.values())
    return _csv(["time", *forecasts, *measured], rows)


def _units(grid: Grid, is_sample: bool) -> bytes:
    rows: list[Mapping[str, object]] = [
        {
            "id": plant.id,
            "kind": plant.kind,
            **(_SAMPLE_CHANGES.get(plant.id, {}) if is_sample else {}),
        }
        for plant in grid.generators
        if plant.kind != "passive"
    ]
    rows += [
        {"id": name, "kind": kind, "bus": bus, "max_mw": capacity}
        for name, kind, bus, capacity in _SAMPLE_FARMS * is_sample
    ]
    return _csv(UNIT_COLUMNS, ([row.get(column) for column in UNIT_COLUMNS] for row in rows))


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue().encode()
