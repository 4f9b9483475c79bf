"""The order of routines along a path, and where in memory each finds its noise and state."""

from typing import NamedTuple

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.errors import InputError
from mlmc_stream.kernels.compiler.primitives import LANE_MULTIPLE, STRIDE, WIDTH
from mlmc_stream.kernels.compiler.program import Program, Routine
from mlmc_stream.kernels.paths import Integers, Route, Sizes
from mlmc_stream.models.sde.scheme import Scheme, Settings

START, STEP, DATE, COARSE_STEP, END = range(5)
MAX_BYTES = 2**30
# A block's noise and tape should fit a core's own cache.
_CACHED_NUMBERS = 2**15


class Path(NamedTuple):
    """For each move its routine, its clock, and the number of steps before it."""

    routines: Integers
    clocks: Floats
    steps: Integers


def step_count(settings: Settings, level: int) -> int:
    return int((len(settings.times) - 1) * settings.refinement**level)


def path_of(settings: Settings, level: int) -> Path:
    """A step sees the time at its middle, so that rounding never picks the wrong period."""
    times, parts = np.array(settings.times), settings.refinement**level
    count = step_count(settings, level)
    lengths = np.repeat(np.diff(times) / parts, parts)
    middles = np.repeat(times[:-1], parts) + lengths * (np.arange(count) % parts + 0.5)
    dates = np.array(settings.dates, dtype=np.int64)
    gaps = np.concatenate([[0], dates * parts, [count]])
    routines = np.insert(np.full(count, STEP), gaps, [START, *[DATE] * dates.size, END])
    clocks = np.column_stack(
        [
            np.insert(middles, gaps, [0.0, *times[dates], times[-1]]),
            np.insert(lengths, gaps, 0.0),
            np.full(routines.size, float(parts)),
        ]
    )
    return Path(routines, clocks, np.insert(np.arange(count), gaps, 0))


def lane_count(scheme: Scheme, program: Program, level: int, n: int) -> int:
    """The samples in a block: as many as fit the cache, with few left idle in the last block."""
    steps = step_count(scheme.settings, level) + len(scheme.settings.dates)
    numbers = steps * (program.rows.state + scheme.noise_rows) + sum(program.rows)
    if 8 * LANE_MULTIPLE * numbers > MAX_BYTES:
        raise InputError(
            f"Level {level} has {steps:,} steps, which need more than {MAX_BYTES >> 30} GB: "
            "ask for less accuracy."
        )
    lanes = WIDTH
    while lanes > LANE_MULTIPLE:
        is_cached = lanes * numbers <= _CACHED_NUMBERS * (8 if lanes <= 64 else 1)
        if is_cached and 8 * (-n % lanes) <= n:
            break
        lanes //= 2
    return lanes


def route_of(
    scheme: Scheme, program: Program, level: int, lanes: int, antithetic: bool, may_inline: bool
) -> Route:
    """The fine path; if asked, its twin with each coarse step's noise reversed; the coarse path.

    With `may_inline`, the program's one routine for the whole path is used if it has one.
    """
    settings, drivers = scheme.settings, scheme.noise_rows
    group = settings.refinement if level else 1

    def offsets(count: int, size: int) -> Integers:
        """Items narrower than a row lie side by side in it."""
        rows, columns = np.divmod(np.arange(count), WIDTH // lanes)
        return np.asarray(rows * size + columns * lanes)

    group_size = group * drivers * WIDTH
    groups = offsets(step_count(settings, level) // group, group_size)
    noise = groups[:, None] + np.arange(group) * drivers * WIDTH
    fine = path_of(settings, level)
    paths = [(fine, noise.ravel())] + [(fine, noise[:, ::-1].ravel())] * antithetic
    if level:
        coarse = path_of(settings, level - 1)
        coarse.routines[coarse.routines == STEP] = COARSE_STEP
        paths.append((coarse, groups))
    addresses = program.addresses[:, [0, -1]]
    moves = [np.column_stack([addresses[path.routines], at[path.steps]]) for path, at in paths]
    clocks = np.concatenate([path.clocks for path, _ in paths])
    if may_inline and program.whole_address:
        moves, clocks = [np.array([[program.whole_address, 0, 0]])], clocks[fine.routines == STEP]
    slot_size = program.rows.state * STRIDE
    slots = offsets(fine.routines.size, slot_size)
    sizes = Sizes(
        lanes,
        1 if scheme.interpolates else group,
        (groups[-1] // group_size + 1) * group_size,
        (slots[-1] // slot_size + 1) * slot_size,
        *program.rows,
    )
    return Route(
        np.ascontiguousarray(np.concatenate(moves)),
        np.ascontiguousarray(clocks),
        np.cumsum([0, *map(len, moves)]),
        slots,
        noise.reshape(-1, 1) + np.arange(drivers) * WIDTH,
        np.array(sizes),
    )


def routines_of(scheme: Scheme) -> list[Routine]:
    """In the order of START to END. Routines that are equal are compiled once."""
    step = scheme.step()
    date = scheme.date() if scheme.dynamics.at_date else step
    coarse = scheme.step(scheme.settings.refinement) if scheme.interpolates else step
    return [scheme.start(), step, date, coarse, scheme.end()]
