"""The dispatch model's levels: from hourly samples on the riskiest rows to five minutes on all."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from mlmc_stream import Model, Pair, Stream
from mlmc_stream.apps.dispatch.case import INSTANT_HOURS, Case
from mlmc_stream.apps.dispatch.noise import draw_paths, noise_of
from mlmc_stream.apps.dispatch.recourse import WORST_OVERLOAD, balancing_of, settle
from mlmc_stream.apps.dispatch.risky import riskiest, watched, with_rows
from mlmc_stream.apps.dispatch.rows import NO_ROW, Rows, flows_of, form_rows
from mlmc_stream.apps.dispatch.schedule import plant_of, schedule_of
from mlmc_stream.apps.dispatch.screening import box_of, screen
from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.protocols import Data, Frozen, Sampler
from mlmc_stream.kernels.random import stream_key
from mlmc_stream.methods.method import Purpose

RISKY, SCREENED, _WATCHED = "risky", "screened", "watched"
_RISKY_ROWS = 32
_PILOT_PATHS, _PILOT_ROWS = 16, 4000
# Checking this many rows takes as long as the rest of an instant.
_ROWS_PER_INSTANT = 200
_NO_USAGE = np.zeros((0, 0, 0))


class Resolution(NamedTuple):
    """One level: every `stride`-th five-minute instant, on the RISKY or all SCREENED rows."""

    stride: int
    rows: str


# Cost adds up over time, so hourly samples from a random first instant give the exact mean.
MEAN_LEVELS = (Resolution(12, RISKY), Resolution(12, SCREENED))
CVAR_LEVELS = (*MEAN_LEVELS, Resolution(4, SCREENED), Resolution(1, SCREENED))


class DispatchModel(Model):
    """The day's cost and the other `OUTPUTS`. One unit of work is about one level-0 path."""

    step_samples = 20

    def __init__(self, case: Case, levels: Sequence[Resolution], near: Floats) -> None:
        self.levels = tuple(levels)
        self.min_level = self.max_level = len(levels) - 1
        self.plant, self.balancing = plant_of(case), balancing_of(case)
        self.noise, self.flows, self.box = noise_of(case.uncertainty), flows_of(case), box_of(case)
        self._screened_rows = float((self.screen(near) != NO_ROW).sum(axis=1).mean())
        self._dimension = near.size
        is_unit = np.arange(len(case.chains)) < len(case.units.ids)
        self.substitutes = np.where(is_unit, np.arange(len(case.knot_hours))[:, None], -1).ravel()

    def cost(self, level: int) -> float:
        stride, rows = self.levels[level]
        checks = self._screened_rows / _ROWS_PER_INSTANT if rows == SCREENED else 0
        has_own_coarse = level > 0 and self.levels[level - 1].rows != rows
        return 12 / stride * (1 + checks + has_own_coarse)

    @property
    def screened_path_cost(self) -> float:
        """The work of an hourly path on all screened rows, or of the only level's."""
        return self.cost(min(1, len(self.levels) - 1))

    def batch_size(self, level: int) -> int:
        return 32 * self.levels[level].stride

    def compile(self, data: Data) -> None:
        rows = form_rows(self.flows, np.full((len(self.box.centres), 0), NO_ROW))
        self.usage(np.zeros(self._dimension), rows, 1)

    def screen(self, x: Floats) -> Ints:
        return screen(self.flows, self.box, schedule_of(self.plant, x))

    def usage(self, x: Floats, rows: Rows, paths: int) -> Floats:
        """How each row binds in each interval, on hourly paths that are always the same."""
        usage = np.zeros((3, *rows.limits.shape))
        usage[WORST_OVERLOAD] = -np.inf
        schedule, drawn = schedule_of(self.plant, x), draw_paths(self.noise, 0, paths, 12)
        settle(self.balancing, rows, schedule, *drawn, 1 / paths, 1, False, usage)
        return usage

    def freeze(self, x: Floats, data: Data, previous: Frozen) -> Frozen:
        screened, lines = self.screen(x), len(self.flows.fixed)
        # The CVaR levels need the rows that bind in the tail too.
        paths = _PILOT_PATHS * (4 if len(self.levels) > len(MEAN_LEVELS) else 1)
        # A plan that breaks thousands of limits shows the worst on any path.
        paths = max(2, paths * _PILOT_ROWS // max(screened.shape[1], _PILOT_ROWS))
        usage = self.usage(x, form_rows(self.flows, screened), paths)
        kept = watched(screened, usage, lines, previous.get(_WATCHED, np.zeros(0, np.int64)))
        risky = with_rows(riskiest(screened, usage, lines, _RISKY_ROWS), kept)
        return {SCREENED: with_rows(screened, kept), RISKY: risky, _WATCHED: kept}

    def bind(self, data: Data, frozen: Frozen) -> Sampler:
        @cache
        def rows_named(name: str) -> Rows:
            return form_rows(self.flows, frozen[name])

        def sampler(x: Floats, level: int, n: int, stream: Stream, wanted: int) -> Pair:
            stride, rows = self.levels[level]
            coarse_stride, coarse_rows = self.levels[max(level - 1, 0)]
            schedule = schedule_of(self.plant, x)
            # A step needs only the mean of its batch, but error bars need independent paths.
            noise = self.noise._replace(is_balanced=stream.purpose == Purpose.STEP)
            paths = draw_paths(noise, stream_key(stream), n, stride)
            how = *paths, stride * INSTANT_HOURS, coarse_stride // stride, wanted > 0, _NO_USAGE
            outputs, gradients = settle(self.balancing, rows_named(rows), schedule, *how)
            certain = schedule.cost, schedule.cost_gradient
            if level == 0:
                return Pair(outputs[0], None, gradients[0], None, None, *certain)
            fine, fine_gradient = outputs.mean(axis=0), gradients.mean(axis=0)
            if coarse_rows != rows:
                outputs, gradients = settle(self.balancing, rows_named(coarse_rows), schedule, *how)
            return Pair(fine, outputs, fine_gradient, gradients, len(outputs), *certain)

        return sampler
