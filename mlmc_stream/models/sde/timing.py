"""What the functions make of `t`: periods counted at dates, and changes between coarse steps."""

import math
from collections.abc import Mapping

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.kernels.compiler.graph import Buffer, Node, apply, rewrite, walk
from mlmc_stream.kernels.compiler.interpret import interpret
from mlmc_stream.kernels.compiler.program import TIME, Routine, variables
from mlmc_stream.models.sde.dynamics import Dynamics
from mlmc_stream.models.sde.schedule import step_count
from mlmc_stream.models.sde.scheme import Settings

_ROUNDING = 1e-9
_MOST_STEPS = 1024
# A prime, so that no usual period falls in step with these times.
_TIMES = 4099
_MOST_NUMBERS = 2**22
# A level follows a coefficient if it misses at most this share of its changes.
_MISSED_SHARE = 0.5


def with_whole_periods(dynamics: Dynamics) -> Dynamics:
    """A date lies on the edge of a period, where 12 * t can come out as 6.999999999999999."""
    x = variables(dynamics.dimension)

    def rule(node: Node, args: list[Node]) -> Node | None:
        is_period = node.op == "floor" and _is_of_time(node) and x not in node.leaves
        return apply("floor", args[0] + _ROUNDING) if is_period else None

    return dynamics._replace(at_date=rewrite(dynamics.at_date, rule))


def profiles(dynamics: Dynamics) -> Routine:
    """The largest parts of the coefficients that depend on time but not on the state.

    A window between two times is one too, since a trend around it could hide it.
    """
    roots = dynamics.drift + dynamics.diffusion + dynamics.running
    nodes = walk(roots, lambda node: TIME in node.leaves)
    parts = [*roots, *(arg for node in nodes if node.varying for arg in node.args)]
    parts += [n for n in nodes if n.op == "multiply" and all("greater" in a.op for a in n.args)]
    return tuple(dict.fromkeys(n for n in parts if _is_of_time(n) and n.op != "term"))


def resolving_level(
    parts: Routine, settings: Settings, inputs: Mapping[Buffer, Floats], least: int
) -> int:
    """The first level, from `least` on, whose steps follow these `profiles`.

    Coarser levels can all miss a short event or fall in step with a season. They then agree with
    each other, which would pass for having no bias.
    """
    if not parts:
        return least
    nodes, ends = walk(parts), np.array(settings.times)
    widest = max((math.prod(node.value) for node in nodes if node.op == "term"), default=1)
    count = min(_TIMES, _MOST_NUMBERS // widest | 1)
    times = (np.arange(count) + 0.5) * (ends[-1] / count)
    # Any x will do whose entries differ: the gradient must see each of them.
    anywhere = {
        node.value: np.random.default_rng(0).uniform(0.25, 0.75, node.value.size) * ends[-1]
        for node in nodes
        if node.op == "buffer" and node.value.kind == "x"
    }

    def at(times: Floats) -> Floats:
        values = interpret(parts, {**inputs, **anywhere, TIME: times}, count)
        rows = np.concatenate([value.reshape(-1, count) for value in values])
        return np.where(np.isfinite(rows), rows, 0)

    exact = at(times)
    changes = np.abs(exact - np.median(exact, axis=1, keepdims=True)).sum(axis=1)
    allowed = _MISSED_SHARE * changes + _ROUNDING * np.abs(exact).sum(axis=1)
    first = np.searchsorted(ends, times) - 1
    level = least
    while step_count(settings, level) < min(_MOST_STEPS, count // 4):
        lengths = np.diff(ends)[first] / settings.refinement**level
        middles = ends[first] + ((times - ends[first]) // lengths + 0.5) * lengths
        if (np.abs(at(middles) - exact).sum(axis=1) <= allowed).all():
            break
        level += 1
    return level


def _is_of_time(node: Node) -> bool:
    return TIME in node.leaves and not node.varying
