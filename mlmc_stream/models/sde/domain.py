"""Keep roots defined when a step takes the state just outside its domain."""

from mlmc_stream.kernels.compiler.graph import Buffer, Node, apply, rewrite, walk, where
from mlmc_stream.kernels.compiler.program import Routine
from mlmc_stream.models.sde.dynamics import Dynamics

_ROOTS = ("sqrt", "power")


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


def _states(node: Node) -> set[Buffer]:
    return {leaf for leaf in node.leaves if leaf.varying}
