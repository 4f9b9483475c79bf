"""Keep roots defined just outside their domain, and their slopes true at its edge."""

from collections.abc import Set

from mlmc_stream.kernels.compiler.graph import Buffer, Node, apply, rebuilt, rewrite, walk, where
from mlmc_stream.kernels.compiler.program import Routine, variables
from mlmc_stream.models.sde.dynamics import Dynamics

_ROOTS = ("sqrt", "power")
# Stands for an infinite slope. A steeper one would mislead an optimiser about the curvature.
_STEEP = 100.0


def with_safe_roots(dynamics: Dynamics) -> Dynamics:
    """A negative value under a root in the drift or diffusion counts as zero.

    So it does in the other functions, for roots of the components that those two take roots of.
    """
    roots = [node for node in walk(dynamics.drift + dynamics.diffusion) if node.op in _ROOTS]
    bounded = set().union(*(_states(root.args[0]) for root in roots))

    def rule(node: Node, args: list[Node]) -> Node | None:
        if node.op not in _ROOTS or not args[0].varying or not _states(args[0]) <= bounded:
            return None
        base = apply("maximum", args[0], 0)
        if node.op == "power":
            is_fraction = apply("exceeds", args[1], apply("whole", args[1]))
            base = where(is_fraction, base, args[0])
        return apply(node.op, base, *args[1:])

    def safe(routine: Routine) -> Routine:
        return rewrite(routine, rule)

    return dynamics._replace(
        drift=safe(dynamics.drift),
        diffusion=safe(dynamics.diffusion),
        loss=safe(dynamics.loss),
        running=safe(dynamics.running),
        at_date=safe(dynamics.at_date),
    )


def with_steep_roots(dynamics: Dynamics, active: Set[Buffer]) -> Dynamics:
    """A root of a value that x moves rises steeply from zero. Flat, it would pass for an optimum.

    Roots in the diffusion and of the state in the drift stay flat: the noise takes the state off
    zero at once, so the slope there counts for less and less as the steps shrink.
    """

    def steep(routine: Routine, moving: Set[Buffer]) -> Routine:
        def rule(node: Node, args: list[Node]) -> Node | None:
            if node.op not in _ROOTS or args[0].leaves.isdisjoint(moving):
                return None
            root = rebuilt(node, args)
            at_zero = _STEEP * args[0]
            if node.op == "power":
                is_root = apply("exceeds", args[1], 0) * apply("exceeds", 1, args[1])
                at_zero = where(is_root, at_zero, root)
            return where(args[0], root, at_zero)

        return rewrite(routine, rule)

    return dynamics._replace(
        initial=steep(dynamics.initial, active),
        drift=steep(dynamics.drift, {variables(dynamics.dimension)}),
        loss=steep(dynamics.loss, active),
        running=steep(dynamics.running, active),
        at_date=steep(dynamics.at_date, active),
    )


def _states(node: Node) -> set[Buffer]:
    return {leaf for leaf in node.leaves if leaf.varying}
