"""A MATPOWER case with one of everything, and CSV files to go with it."""

from datetime import datetime, timedelta

from mlmc_stream.apps.dispatch.parameters import Parameters
from mlmc_stream.apps.dispatch.sources import read_grid

CASE = """\
function mpc = sample
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
    10 3   0 0 0 0 1 1 0 220 1 1.1 0.9;
     7 2  60 0 0 0 1 1 0 220 1 1.1 0.9;
    31 1 120 0 4 0 1 1 0 110 1 1.1 0.9;
    44 2 150 0 0 9 2 1 0 110 1 1.1 0.9;
    58 1 -20 0 0 0 2 1 0 110 1 1.1 0.9;
    99 4  35 0 0 0 2 1 0 110 1 1.1 0.9;
];
mpc.gen = [
    10 190 0 90 -90 1 100 1 300  40;
     7 100 0 90 -90 1 100 1 150   0;
    44  24 0 90 -90 1 100 1 120 -30;
    31  50 0 90 -90 1 100 0  80   0;
    99  35 0 90 -90 1 100 1  80   0;
];
mpc.branch = [
    10  7 0 0.06 0 150 160 170 0     0 1 -360 360;
    10 31 0 0.10 0 130   0   0 0.95  0 1 -360 360;
     7 44 0 0.12 0  90  90  90 1.04 -5 1 -360 360;
    31 44 0 0.08 0   0   0   0 0     0 1 -360 360;
    31 58 0 0.07 0 100   0   0 0     0 0 -360 360;
    31 58 0 0.09 0 100   0   0 0     0 1 -360 360;
    44 58 0 0.05 0 100   0   0 0     0 1 -360 360;
    58 99 0 0.05 0 100   0   0 0     0 1 -360 360;
];
mpc.gencost = [
    2 0 0 3 0.02 15 100    0    0    0;
    1 0 0 3    0  0 100 2500  200 6500;
    2 0 0 2   45  0   0    0    0    0;
    2 0 0 2    1  0   0    0    0    0;
    2 0 0 2    1  0   0    0    0    0;
];
"""
UNITS = "id,kind,bus,max_mw,ramp_mw_per_hour\ngen_1,,,,75\nbreeze,wind,7,100,\n"
STORAGE = "id,bus,power_mw,energy_mwh\ncell,58,20,50\n"


def series(header, rows, minutes=60, first=datetime(2021, 6, 14)):
    """Rows of cells at even steps, as CSV."""
    times = (first + timedelta(minutes=minutes * index) for index in range(len(rows)))
    lines = (",".join(map(str, (time, *row))) for time, row in zip(times, rows, strict=True))
    return "\n".join((f"time,{header}", *lines))


SERIES = series("load,breeze", [(250 + 20 * hour, 80 - 10 * hour) for hour in range(6)])


def write_files(folder, grid=CASE, **tables):
    """The parameters that name these texts, once they are files."""
    paths = {"grid": folder / "case.m"} | {name: folder / f"{name}.csv" for name in tables}
    for name, text in (tables | {"grid": grid}).items():
        paths[name].write_bytes(text if isinstance(text, bytes) else text.encode())
    return paths


def grid_of(folder, **texts):
    return read_grid(Parameters(**write_files(folder, **texts)))
