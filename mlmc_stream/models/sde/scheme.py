"""The routines of an SDE: its start, a step of Euler or Milstein, a date, and its end."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mlmc_stream.core.errors import InputError
from mlmc_stream.kernels.compiler.derivatives import derivative
from mlmc_stream.kernels.compiler.graph import (
    ONE,
    ZERO,
    Node,
    Operand,
    apply,
    load,
    substitute,
    total,
    walk,
)
from mlmc_stream.kernels.compiler.identities import fingerprints
from mlmc_stream.kernels.compiler.program import STEP_LENGTH, Routine, noise, state
from mlmc_stream.kernels.compiler.traced import JUMPS
from mlmc_stream.models.sde.dynamics import Dynamics, Tracked, components
from mlmc_stream.models.sde.tracks import bridge_extreme, bridge_survival

Matrix = tuple[tuple[float, ...], ...]


class Settings(NamedTuple):
    """`times` are the ends of the steps of level 0, from 0 on. `dates` indexes them."""

    times: tuple[float, ...]
    dates: tuple[int, ...]
    refinement: int
    is_milstein: bool
    correlation: Matrix | None


def _dot(left: Sequence[Node], right: Sequence[Operand]) -> Node:
    return total(a * b for a, b in zip(left, right, strict=True) if a is not ZERO)


class Scheme:
    """A step's noise has a row for each independent driver, then two for each tracked extreme."""

    def __init__(self, dynamics: Dynamics, settings: Settings) -> None:
        self.dynamics, self.settings = dynamics, settings
        self._size = len(dynamics.initial)
        self._before = components(self._size + len(dynamics.tracks) + len(dynamics.running))
        matrix = dynamics.coefficients()
        used = [j for j in range(len(matrix[0])) if any(row[j] is not ZERO for row in matrix)]
        self._diffusion = [[row[j] for j in used] for row in matrix]
        correlation = _correlation(settings.correlation, len(matrix[0]))[np.ix_(used, used)]
        # Principal components, largest first, suit Sobol points and allow a singular matrix.
        spreads, axes = np.linalg.eigh(-correlation)
        factor = (axes * np.sqrt(np.maximum(-spreads, 0))).round(14)
        self._correlation, self._factor = correlation.tolist(), factor.tolist()
        self._drivers = len(used)
        extremes = sum(track.op != "survival" for track in dynamics.tracks)
        self.noise_rows = max(self._drivers + 2 * extremes, 1)
        for track in dynamics.tracks:
            if track.op == "survival" and not self.has_noise(track.component):
                raise InputError(
                    f"Survival follows component {track.component}, which has no diffusion: "
                    "track ms.Minimum or ms.Maximum and compare it with the barrier."
                )

    def has_noise(self, component: int) -> bool:
        return any(entry is not ZERO for entry in self._diffusion[component])

    @cached_property
    def _slopes(self) -> list[list[Routine]]:
        """[i][l][k] is the derivative in component l of the coefficient of driver k in i."""
        size = self._size
        return [[derivative(row, state(j)) for j in range(size)] for row in self._diffusion]

    @cached_property
    def needs_antithetic(self) -> bool:
        """Whether a coarse step misses areas whose sign a twin with reversed noise flips.

        They are Lévy's, unless the noise commutes, and those under a noisy path that is integrated.
        """
        if not self.settings.is_milstein:
            return False
        noisy = {state(i) for i in range(self._size) if self.has_noise(i)}
        drifts = (rate for i, rate in enumerate(self.dynamics.drift) if state(i) not in noisy)
        if any(rate.leaves & noisy for rate in (*drifts, *self.dynamics.running)):
            return True
        brackets = [
            total(s[k] * b[j] - s[j] * b[k] for s, b in zip(slopes, self._diffusion, strict=True))
            for slopes in self._slopes
            for j, k in combinations(range(self._drivers), 2)
            if any(s[j] is not ZERO or s[k] is not ZERO for s in slopes)
        ]
        return any(fingerprints(brackets))

    @cached_property
    def interpolates(self) -> bool:
        """Whether a coarse step may track through the fine path's points, which couples best.

        That keeps the law of one extreme and the mean of one survival, but no joint law.
        """
        if len(self.dynamics.tracks) != 1 or self.dynamics.tracks[0].op != "survival":
            return len(self.dynamics.tracks) == 1
        survival, loss = state(self._size), self.dynamics.loss
        curved = [*derivative(loss, survival), *(n for n in walk(loss) if n.op in JUMPS)]
        return not any(survival in node.leaves for node in curved)

    def start(self) -> Routine:
        initial, tracks = self.dynamics.initial, self.dynamics.tracks
        tracked = (ONE if t.op == "survival" else initial[t.component] for t in tracks)
        return (*initial, *tracked, *[ZERO] * len(self.dynamics.running))

    def step(self, parts: int = 1) -> Routine:
        """One step, whose noise comes as that of `parts` equal parts of it."""
        length, before, size = load(STEP_LENGTH), self._before, self._size
        normals = [
            [load(noise(part * self.noise_rows + row)) for row in range(self.noise_rows)]
            for part in range(parts)
        ]
        root = apply("sqrt", length / parts)
        pieces = [[root * _dot(z[: self._drivers], row) for row in self._factor] for z in normals]
        increments = [total(column) for column in zip(*pieces, strict=True)]
        shocks = [_dot(row, increments) for row in self._diffusion]
        drift = self.dynamics.drift
        after = [before[i] + shocks[i] + drift[i] * length for i in range(size)]
        if self.settings.is_milstein:
            after = [after[i] + self._milstein(i, increments, shocks) for i in range(size)]

        def trapezium(index: int, rate: Node) -> Node:
            return before[index] + (rate + substitute([rate], moved)[0]) * (0.5 * length)

        moved = dict(zip(before, after, strict=False))
        for i in range(size):
            if self.settings.is_milstein and not self.has_noise(i):
                after[i] = trapezium(i, drift[i])
        row = self._drivers
        for index, track in enumerate(self.dynamics.tracks, size):
            extra = [z[row : row + 2] for z in normals]
            after.append(self._tracked(track, before[index], after[track.component], pieces, extra))
            row += 2 * (track.op != "survival")
        return (*after, *(trapezium(-1, rate) for rate in self.dynamics.running))

    def date(self) -> Routine:
        after = list(self.dynamics.at_date)
        for track, so_far in zip(self.dynamics.tracks, self._before[self._size :], strict=False):
            is_extreme = track.op != "survival"
            after.append(apply(track.op, so_far, after[track.component]) if is_extreme else so_far)
        return (*after, *self._before[len(after) :])

    def end(self) -> Routine:
        """The outputs. A comparison could hide a state that is not finite, so that gives NaN."""
        loss, *others = self.dynamics.loss
        loss += self._before[-1] if self.dynamics.running else ZERO
        return (loss + apply("taint", total(self._before)), *others)

    def room(self, track: Tracked, value: Node) -> Node:
        """The distance from a barrier, positive on the side where the path started."""
        gap = self.dynamics.initial[track.component] - track.barrier
        side = apply("exceeds", gap, 0) - apply("exceeds", 0, gap)
        return side * (value - track.barrier)

    def _milstein(self, i: int, increments: Sequence[Node], shocks: Sequence[Node]) -> Node:
        """½ Σ ∂_l b_ik · b_lj · (ΔW_j ΔW_k − ρ_jk h), over components l and drivers j and k."""
        change, mean = ZERO, ZERO
        for slopes, row, shock in zip(self._slopes[i], self._diffusion, shocks, strict=True):
            change += _dot(slopes, increments) * shock
            for slope, correlations in zip(slopes, self._correlation, strict=True):
                mean += ZERO if slope is ZERO else slope * _dot(row, correlations)
        return 0.5 * (change - mean * load(STEP_LENGTH))

    def _tracked(
        self,
        track: Tracked,
        statistic: Node,
        end: Node,
        pieces: Sequence[Sequence[Node]],
        normals: Sequence[Sequence[Node]],
    ) -> Node:
        """Follow a component through the parts of a step, with its coefficients frozen."""
        row, start = self._diffusion[track.component], self._before[track.component]
        rate = _dot(row, [_dot(row, correlations) for correlations in self._correlation])
        variance = rate * (load(STEP_LENGTH) / len(pieces))
        shocks = [_dot(row, piece) for piece in pieces]
        trend = (end - start - total(shocks)) * (1 / len(pieces))
        for part, (shock, extra) in enumerate(zip(shocks, normals, strict=True), 1):
            point = end if part == len(pieces) else start + trend + shock
            if track.op == "survival":
                rooms = self.room(track, start), self.room(track, point)
                statistic *= bridge_survival(*rooms, variance)
            else:
                extreme = bridge_extreme(track.op, start, point, variance, extra)
                statistic = apply(track.op, statistic, extreme)
            start = point
        return statistic


def _correlation(given: Matrix | None, drivers: int) -> np.ndarray:
    if given is not None and len(given) != drivers:
        raise InputError(
            f"correlation is {len(given)} by {len(given)}, but diffusion gives {drivers} "
            "Brownian drivers: it needs a row for each."
        )
    return np.eye(drivers) if given is None else np.array(given)
