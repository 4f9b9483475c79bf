"""Find the jumps of an SDE that depend on x, and fit the widths of their ramps on a fixed pilot."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.compiler.graph import (
    Buffer,
    Node,
    apply,
    constant,
    load,
    substitute,
    walk,
    where,
)
from mlmc_stream.kernels.compiler.interpret import interpret
from mlmc_stream.kernels.compiler.jumps import Jump, Ramp, find_jumps, has_kink, smooth
from mlmc_stream.kernels.compiler.program import (
    CLOCK,
    FINENESS,
    TIME,
    influenced,
    noise,
    state,
    variables,
)
from mlmc_stream.models.sde.dynamics import Dynamics, components
from mlmc_stream.models.sde.flags import find_flags, without_tests_of
from mlmc_stream.models.sde.schedule import DATE, END, START, STEP, path_of, routines_of, step_count
from mlmc_stream.models.sde.scheme import Scheme

# The half-width of a ramp on a path of one step, in standard deviations of what is compared.
_WIDTH = 0.5
_PILOT_PATHS, _PILOT_STEPS = 256, 8
_RUNS_IN = {
    "initial": START,
    "drift": STEP,
    "diffusion": STEP,
    "running": STEP,
    "at_date": DATE,
    "loss": END,
}


class Site(NamedTuple):
    """A jump in one of the user's functions. `may_tie` if its sides can be exactly equal."""

    function: str
    jump: Jump
    may_tie: bool

    @property
    def loops(self) -> list[Node]:
        """The indices of a comparison of arrays, in the order of the interpreter's axes."""
        inner = walk([self.jump.margin], lambda node: node.is_open)
        return sorted((n for n in inner if n.op == "index"), key=lambda n: -n.value[0])

    @property
    def elements(self) -> int:
        """How many comparisons the loop makes, or 0 outside a loop."""
        return math.prod(index.value[1] for index in self.loops) if self.loops else 0


class Smoothing:
    """`dynamics` reads `buffers`, whose kinds name the frozen arrays that fill them.

    "ramps" has for each site a scale, then for each whether it is one-sided. "ramp_shares" has a
    factor on that scale for each element of the sites that compare arrays.
    """

    def __init__(self, scheme: Scheme) -> None:
        self._scheme = Scheme(_with_last_barrier_check(scheme), scheme.settings)
        exact = self._scheme.dynamics
        self._routines = routines_of(self._scheme)
        self.active = active = influenced(variables(exact.dimension), self._routines[:END])
        flags = find_flags(exact, active)
        exact = exact._replace(
            **{name: without_tests_of(flags, getattr(exact, name)) for name in _RUNS_IN}  # type: ignore[arg-type]
        )
        for track in exact.tracks:
            for jump in find_jumps("a barrier", [track.barrier], active):
                self._require_noise("a barrier", jump)
        self.sites = [
            Site(name, self._require_noise(name, jump), self._may_tie(name, jump.margin))
            for name in _RUNS_IN
            for jump in find_jumps(name, getattr(exact, name), active)
        ]
        self._starts = [0, *accumulate(site.elements for site in self.sites)]
        self.buffers = (
            Buffer("ramps", size=2 * len(self.sites)),
            Buffer("ramp_shares", size=self._starts[-1]),
        )
        ramps: dict[str, dict[Jump, Ramp]] = {name: {} for name in _RUNS_IN}
        for number, site in enumerate(self.sites):
            ramps[site.function][site.jump] = self._ramp(number, site)
        changes = {name: smooth(getattr(exact, name), own, flags) for name, own in ramps.items()}
        self.dynamics = exact._replace(**changes)  # type: ignore[arg-type]

    def fit(self, inputs: Mapping[Buffer, ArrayLike]) -> dict[str, Floats]:
        """The numbers of `buffers` for these x and data."""
        scales, sides, shares = [], [], []
        for site, visits in zip(self.sites, self._pilot(inputs), strict=True):
            margins: Any = np.ma.masked_invalid(np.concatenate(visits, axis=-1))
            size = float(np.abs(margins).filled(0).mean())
            spread = float(np.sqrt(margins.var(axis=-1, keepdims=True).filled(0).mean()))
            scales.append(spread if spread > 1e-9 * size else size or 1.0)
            if site.elements:
                shares.append(_shares(margins.reshape(site.elements, -1), scales[-1]))
            has_ties = _RUNS_IN[site.function] != STEP and (margins == 0).filled(False).any()
            sides.append(site.may_tie or has_ties)
        ramps = {"ramps": np.array(scales + sides, dtype=float)}
        return ramps | {"ramp_shares": np.concatenate(shares)} if shares else ramps

    def _pilot(self, given: Mapping[Buffer, ArrayLike]) -> list[list[Floats]]:
        """For each site, its margins each time that it is reached."""
        settings, inputs, rng = self._scheme.settings, dict(given), np.random.default_rng(0)
        level = next(level for level in range(9) if step_count(settings, level) >= _PILOT_STEPS)
        margins: list[list[Floats]] = [[] for _ in self.sites]
        path = path_of(settings, level)
        for routine, clock in zip(path.routines, path.clocks, strict=True):
            normals = rng.standard_normal((self._scheme.noise_rows, _PILOT_PATHS))
            inputs.update(zip(CLOCK, clock, strict=True))
            inputs.update((noise(row), values) for row, values in enumerate(normals))
            here = [i for i, site in enumerate(self.sites) if _RUNS_IN[site.function] == routine]
            roots = [*(self.sites[i].jump.margin for i in here), *self._routines[routine]]
            results = interpret(roots, inputs, _PILOT_PATHS)
            for i, values in zip(here, results, strict=False):
                margins[i].append(values)
            inputs.update((state(i), values) for i, values in enumerate(results[len(here) :]))
        return margins

    def _ramp(self, number: int, site: Site) -> Ramp:
        """The bias, which goes with the width or if two-sided its square, falls like the step."""
        ramps, shares = self.buffers
        scale, is_one_sided = (load(ramps, number + row * len(self.sites)) for row in (0, 1))
        if site.elements:
            element = constant(0)
            for index in site.loops:
                element = element * index.value[1] + index
            scale *= load(shares, self._starts[number] + element)
        root = apply("sqrt", load(FINENESS))
        width = scale * (_WIDTH * step_count(self._scheme.settings, 0) ** -0.5) / root
        if _RUNS_IN[site.function] != STEP:
            # Within the steps, a ramp that shrank like the step could fall between them.
            width = where(is_one_sided, 0.5 * width / root, width)
        return Ramp(width, is_one_sided)

    @staticmethod
    def _require_noise(name: str, jump: Jump) -> Jump:
        if jump.margin.varying or (_RUNS_IN.get(name) == STEP and TIME in jump.margin.leaves):
            return jump
        raise jump.refusal(
            name,
            "the result jumps as x moves, and no noise evens that out, so a gradient cannot see "
            "it: solve each case as a problem of its own, or write a kink with np.maximum",
        )

    def _may_tie(self, name: str, margin: Node) -> bool:
        """False for a smooth function of diffusions, and of their integrals and extremes."""
        scheme, dynamics = self._scheme, self._scheme.dynamics
        before = components(len(dynamics.initial))
        kept = [i for i, new in enumerate(dynamics.at_date or before) if new is before[i]]
        spread = {state(i) for i in kept if scheme.has_noise(i)}

        def is_spread(node: Node) -> bool:
            return not has_kink(node) and {leaf for leaf in node.leaves if leaf.varying} <= spread

        spread |= {
            state(i) for i in kept if dynamics.drift[i].varying and is_spread(dynamics.drift[i])
        }
        tracks = enumerate(dynamics.tracks, len(before))
        spread |= {
            state(i) for i, t in tracks if t.op != "survival" and state(t.component) in spread
        }
        return (name == "at_date" and 0 in scheme.settings.dates) or not is_spread(margin)


def _shares(margins: Any, scale: float) -> Floats:
    """Each element's own spread over the common scale, so that a small one is not drowned."""
    spreads, sizes = margins.std(axis=1).filled(0), np.abs(margins).mean(axis=1).filled(0)
    own = np.where(spreads > 1e-9 * sizes, spreads, sizes)
    return np.where(own > 0, own / scale, 1.0)


def _with_last_barrier_check(scheme: Scheme) -> Dynamics:
    """A step notices a date's jump across a barrier, but none follows a date at the horizon."""
    dynamics, settings = scheme.dynamics, scheme.settings
    if len(settings.times) - 1 not in settings.dates:
        return dynamics
    size = len(dynamics.initial)
    before = components(size + len(dynamics.tracks))
    checked = {
        survival: survival * apply("greater", scheme.room(track, before[track.component]), 0)
        for track, survival in zip(dynamics.tracks, before[size:], strict=True)
        if track.op == "survival"
        and dynamics.at_date[track.component] is not before[track.component]
    }
    return dynamics._replace(loss=substitute(dynamics.loss, checked))
