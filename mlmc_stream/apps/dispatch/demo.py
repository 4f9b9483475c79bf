"""An invented grid of 24 buses in three areas, with a synthetic year of weather and load.

The north has most of the wind and exports it over ties that bind after an outage.
"""

from datetime import datetime
from functools import cache

import numpy as np

from mlmc_stream.apps.dispatch.grid import (
    PERIOD_MINUTES,
    Forecast,
    Generator,
    Grid,
    Kind,
    Line,
    SeriesKey,
    clock_minutes,
)
from mlmc_stream.core.arrays import Floats, Ints

_AREAS = ("north", "centre", "south")
_LOAD = (
    (0, 40, 70, 60, 0, 90, 80, 60),
    (140, 180, 120, 160, 90, 170, 130, 110),
    (100, 120, 60, 0, 130, 90, 110, 90),
)
_BEGIN, _DAYS = clock_minutes(datetime(2020, 1, 1)), 366

# From bus, to bus, reactance and normal rating. Each area is a ring with two chords.
_RING = [(i, (i + 1) % 8, 0.06, 330) for i in range(8)] + [(1, 5, 0.09, 260), (3, 7, 0.09, 260)]
_LINES = [(a + first, b + first, x, mw) for first in (0, 8, 16) for a, b, x, mw in _RING]
_LINES += [(2, 8, 0.08, 170), (6, 10, 0.08, 170), (3, 17, 0.14, 140)]
_LINES += [(12, 16, 0.07, 300), (14, 22, 0.07, 300)]

# Id, bus, fuel, minimum and maximum MW, ramp in MW an hour, $/MWh, and hours up and down.
_SLOW = [
    ("nuclear_1", 9, "Nuclear", 270, 300, 60, 9.0, 48),
    ("coal_1", 5, "Coal", 80, 200, 120, 20.0, 8),
    ("coal_2", 20, "Coal", 80, 200, 120, 21.5, 8),
    ("coal_3", 11, "Coal", 60, 150, 100, 23.0, 8),
    ("gas_1", 13, "Gas", 100, 260, 240, 26.0, 4),
    ("gas_2", 8, "Gas", 100, 260, 240, 27.5, 4),
    ("gas_3", 17, "Gas", 80, 200, 200, 29.0, 4),
    ("gas_4", 22, "Gas", 80, 200, 200, 31.0, 4),
    ("gas_5", 15, "Gas", 60, 160, 180, 33.0, 3),
    ("gas_6", 10, "Gas", 50, 120, 150, 35.0, 3),
    ("oil_1", 14, "Oil", 15, 50, 60, 120.0, 2),
]
_PEAKERS = [
    ("gas_turbine_1", 10, "Gas", 30, 120, 600, 48.0, 1),
    ("gas_turbine_2", 21, "Gas", 30, 120, 600, 52.0, 1),
    ("gas_turbine_3", 13, "Gas", 30, 100, 600, 55.0, 1),
    ("oil_turbine_1", 12, "Oil", 20, 160, 600, 135.0, 1),
]
_OTHERS = (
    Generator("wind_1", "wind", 0, 380.0),
    Generator("wind_2", "wind", 4, 320.0),
    Generator("wind_3", "wind", 19, 200.0),
    Generator("solar_1", "solar", 18, 150.0),
    Generator("solar_2", "solar", 23, 110.0),
    Generator("rooftop_1", "rooftop", 11, 90.0),
    Generator("hydro_1", "scheduled", 7, 100.0),
    Generator("battery_1", "battery", 12, 80.0, energy=240.0, stored=120.0, round_trip=0.88),
)


@cache
def demo_grid() -> Grid:
    buses = tuple(f"{area[0].upper()}{number}" for area in _AREAS for number in range(1, 9))
    forecasts, actuals = _year()

    def observe(periods: Ints) -> dict[SeriesKey, Floats]:
        return {key: mw[(periods - _BEGIN) // PERIOD_MINUTES] for key, mw in actuals.items()}

    return Grid(
        buses=buses,
        areas=tuple(area for area in _AREAS for _ in range(8)),
        load=np.array(_LOAD, dtype=float).ravel(),
        transfers=np.zeros(len(buses)),
        lines=tuple(
            Line(f"{buses[a]}-{buses[b]}", a, b, x, mw, 1.2 * mw) for a, b, x, mw in _LINES
        ),
        generators=(
            *(_thermal("slow", *row) for row in _SLOW),
            *(_thermal("peaker", *row) for row in _PEAKERS),
            *_OTHERS,
        ),
        forecasts={
            key: Forecast(_BEGIN, mw.reshape(-1, 12).mean(axis=1)) for key, mw in forecasts.items()
        },
        observe=observe,
        default_start=datetime(2020, 7, 13),
        assumed=("No grid was given, so this is the bundled demo grid, with synthetic series.",),
    )


def _thermal(
    kind: Kind,
    name: str,
    bus: int,
    fuel: str,
    low: float,
    high: float,
    ramp: float,
    cost: float,
    hours: float,
) -> Generator:
    return Generator(
        name,
        kind,
        bus,
        maximum=high,
        minimum=low,
        ramp=ramp,
        fuel=fuel,
        minimum_cost=1.2 * cost * low,
        segment_starts=tuple(np.linspace(low, high, 4)[:3]),
        marginal_costs=(0.9 * cost, cost, 1.12 * cost),
        start_cost=20 * high,
        minimum_up_hours=hours,
        minimum_down_hours=hours,
    )


def _year() -> tuple[dict[SeriesKey, Floats], dict[SeriesKey, Floats]]:
    """Forecast and real MW in every five-minute period."""
    rng = np.random.default_rng(2020)
    hours = (np.arange(_DAYS * 288) + 0.5) / 12
    delay = np.exp(-2j * np.pi * np.fft.rfftfreq(len(hours)))

    def weather(correlation_hours: float) -> Floats:
        """A standard Ornstein-Uhlenbeck path, filtered in the frequency domain."""
        decay = np.exp(-1 / (12 * correlation_hours))
        spectrum = np.fft.rfft(rng.standard_normal(len(hours))) / (1 - decay * delay)
        path: Floats = np.sqrt(1 - decay**2) * np.fft.irfft(spectrum)
        return path

    def logistic(values: Floats) -> Floats:
        return np.asarray(1 / (1 + np.exp(-values)), dtype=float)

    day, summer = 2 * np.pi * hours / 24, -np.cos(2 * np.pi * (hours / 24 - 10) / _DAYS)
    sun = np.maximum(0.2 * summer - np.cos(day), 0) / 1.2
    front, front_error, cloud, cloud_error = weather(30), weather(6), weather(20), weather(2)
    forecasts: dict[SeriesKey, Floats] = {}
    actuals: dict[SeriesKey, Floats] = {}
    for plant in _OTHERS:
        key: SeriesKey = ("unit", plant.id)
        if plant.kind == "wind":
            strength = front + 0.6 * weather(20) + 0.4 * np.cos(day)
            forecasts[key] = plant.maximum * logistic(strength)
            error = 0.55 * (front_error + weather(6)) - 0.1
            actuals[key] = plant.maximum * logistic(strength + error)
        elif plant.kind in ("solar", "rooftop"):
            forecasts[key] = plant.maximum * sun * logistic(1.5 + cloud)
            actuals[key] = plant.maximum * sun * logistic(1.5 + cloud + 0.7 * cloud_error)
        elif plant.kind == "scheduled":
            forecasts[key] = plant.maximum * (0.6 - 0.3 * np.cos(day - 1.5))
    shape = 0.74 + 0.06 * summer - 0.15 * np.cos(day - 0.9) - 0.05 * np.cos(2 * day - 1)
    shape += 0.02 * weather(48)
    common_error = weather(8)
    for area, peak in zip(_AREAS, map(sum, _LOAD), strict=True):
        forecasts["area", area] = peak * shape
        actuals["area", area] = peak * shape * (0.99 + 0.012 * common_error + 0.018 * weather(5))
    return forecasts, actuals
