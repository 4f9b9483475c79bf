"""Writes a grid of five buses and two areas in the RTS-GMLC layout."""

import csv
from datetime import date, timedelta

import numpy as np

FIRST_DAY = date(2021, 3, 10)
START = "2021-03-14T00:00"
"""Four days into the series."""

BUSES = [(1, 0, 1), (2, 100, 1), (3, 200, 1), (4, 120, 2), (5, 30, 2)]
LINES = [
    ("A", 1, 2, 0.1, 110, 130, 0),
    ("B", 1, 3, 0.1, 110, 130, 0),
    ("C", 2, 3, 0.1, 150, 180, 0),
    ("D", 3, 4, 0.2, 150, 180, 1.05),
    ("E", 2, 4, 0.2, 150, 180, 0),
    ("F", 4, 5, 0.05, 0, 0, 0),
]
GEN_COLUMNS = (
    "GEN UID,Bus ID,Unit Type,Fuel,PMax MW,PMin MW,Min Down Time Hr,Min Up Time Hr,"
    "Ramp Rate MW/Min,Start Heat Cold MBTU,Non Fuel Start Cost $,Fuel Price $/MMBTU,"
    "Output_pct_0,Output_pct_1,Output_pct_2,HR_avg_0,HR_incr_1,HR_incr_2,VOM,"
    "Storage Roundtrip Efficiency"
)
UNITS = {
    "slow": [
        "coal,2,STEAM,Coal,200,80,8,8,1,500,0,2,0.4,0.7,1,11000,9000,10000,1,0",
        "gas,3,CC,NG,250,100,4,4,3,400,0,4,0.4,1,NA,8000,7000,NA,0,0",
        "oil,4,STEAM,Oil,40,10,2,2,1,50,0,10,0.25,1,NA,15000,12000,NA,0,0",
    ],
    "peakers": [
        "gas_ct,3,CT,NG,50,20,2,2,4,100,100,4,0.4,1,NA,13000,9000,NA,0,0",
        "oil_ct,4,CT,Oil,20,8,1,1,3,0,0,10,0.4,1,NA,13000,10000,NA,0,0",
    ],
    "wind": ["wind,1,WIND,Wind,220" + ",0" * 15],
    "solar": ["pv_a,4,PV,Solar,60" + ",0" * 15, "pv_b,5,PV,Solar,20" + ",0" * 15],
    "rooftop": ["roof,2,RTPV,Solar,25" + ",0" * 15],
    "hydro": ["hydro,5,HYDRO,Hydro,30" + ",0" * 15],
    "battery": ["battery,3,STORAGE,Storage,25" + ",0" * 14 + ",81"],
}
CONDENSER = "condenser,2,SYNC_COND,None" + ",0" * 16
STORAGE = [("battery", "top", 0.06, 0.03, "head"), ("battery", "bottom", 0.5, 0.5, "tail")]


def write_grid(folder, without=(), days=7, seed=0):
    """`without` names keys of `UNITS` to leave out. Returns the folder."""
    source = folder / "SourceData"
    _write(source / "bus.csv", "Bus ID,MW Load,Area", BUSES)
    _write(source / "branch.csv", "UID,From Bus,To Bus,X,Cont Rating,LTE Rating,Tr Ratio", LINES)
    _write(source / "dc_branch.csv", "UID,From Bus,To Bus,MW Load", [("DC", 1, 4, 10)])
    units = [row.split(",") for kind in UNITS if kind not in without for row in UNITS[kind]]
    _write(source / "gen.csv", GEN_COLUMNS, [*units, CONDENSER.split(",")])
    if "battery" not in without:
        header = "GEN UID,Storage,Max Volume GWh,Initial Volume GWh,position"
        _write(source / "storage.csv", header, STORAGE)
    for kind, (name, columns) in _series(days, np.random.default_rng(seed)).items():
        if kind not in without:
            forecasts, actuals = np.transpose(list(columns.values()), (1, 2, 0))
            hourly = forecasts.reshape(-1, 12, len(columns)).mean(axis=1)
            for simulation, values in (("DAY_AHEAD", hourly), ("REAL_TIME", actuals)):
                path = folder / "timeseries_data_files" / name.format(simulation)
                _write_series(path, columns, values, len(values) // days)
    return folder


def find(folder, name):
    return next(folder.rglob(name))


def edit(folder, name, old, new):
    """Replaces the first `old` in the file of that name."""
    path = find(folder, name)
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))


def _series(days, rng):
    angle = 2 * np.pi * (np.arange(288 * days) + 0.5) / 288

    def noise():
        values = rng.standard_normal(len(angle))
        for i in range(1, len(values)):
            values[i] = 0.97 * values[i - 1] + np.sqrt(1 - 0.97**2) * values[i]
        return values

    def sunlit(capacity):
        forecast = 0.8 * capacity * np.maximum(-np.cos(angle), 0)
        return forecast, np.clip(forecast * (1 + 0.1 * noise()), 0, capacity)

    def load(peak, bias):
        forecast = peak * (0.8 - 0.2 * np.cos(angle - 1))
        return forecast, forecast * (1 + bias + 0.02 * noise())

    wind, hydro = 120 + 70 * np.sin(angle / 1.7), np.full(len(angle), 20.5)
    return {
        "load": ("Load/{}_regional_Load.csv", {"1": load(300, -0.08), "2": load(150, 0)}),
        "wind": ("WIND/{}_wind.csv", {"wind": (wind, np.clip(wind + 30 * noise(), 0, 220))}),
        "solar": ("PV/{}_pv.csv", {"pv_a": sunlit(60), "pv_b": sunlit(20)}),
        "rooftop": ("RTPV/{}_rtpv.csv", {"roof": sunlit(25)}),
        "hydro": ("Hydro/{}_hydro.csv", {"hydro": (hydro, hydro)}),
    }


def _write_series(path, names, values, periods):
    rows = []
    for index, row in enumerate(values.round(2).tolist()):
        day = FIRST_DAY + timedelta(index // periods)
        rows.append([day.year, day.month, day.day, index % periods + 1, *row])
    _write(path, ",".join(["Year,Month,Day,Period", *names]), rows)


def _write(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(","), *rows])
