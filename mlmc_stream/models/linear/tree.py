"""Batches of scenario trees. An array has an axis for the tree, then one for each stage."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.checks import whole_number
from mlmc_stream.core.errors import InputError


class Trees(NamedTuple):
    noise: list[Floats]
    """For each stage: (trees, branches up to that stage, then axes of length 1, components)."""
    chances: list[Floats]
    """For each stage: the probability of each branch."""

    @property
    def size(self) -> int:
        return len(self.noise[0])

    @property
    def branches(self) -> tuple[int, ...]:
        return tuple(map(len, self.chances))

    def shape(self, depth: int) -> tuple[int, ...]:
        """Of the nodes at that depth of one tree. The root is at depth 0."""
        return (1, *self.branches[:depth], *(1,) * (len(self.chances) - depth))

    def pick(self, tree: int) -> "Trees":
        return Trees([noise[tree : tree + 1] for noise in self.noise], self.chances)

    def below(self, outcomes: slice) -> "Trees":
        """Of one tree: a tree for each of these branches of its first stage."""
        noise = [whole[0, outcomes, None] for whole in self.noise]
        return Trees(noise, [np.ones(1), *self.chances[1:]])

    def thinned(self, count: int) -> "Trees":
        """With that many equally likely branches in the first stage, spread over its own."""
        kept = np.searchsorted(self.chances[0].cumsum(), (np.arange(count) + 0.5) / count)
        noise = [whole[:, kept] for whole in self.noise]
        return Trees(noise, [np.full(count, 1 / count), *self.chances[1:]])

    def halves(self) -> "Trees":
        """Every tree that keeps one half of each stage's branches. Each leaf is in just one."""
        choices = [
            (slice(count // 2), slice(count // 2, None)) if count > 1 else (slice(None),)
            for count in self.branches
        ]
        kept = list(itertools.product(*choices))
        noise = [
            np.concatenate([whole[(slice(None), *half[: stage + 1])] for half in kept])
            for stage, whole in enumerate(self.noise)
        ]
        return _equally_likely(noise)


class Noise:
    """What each stage draws: independent standard normals, or one of a list of outcomes."""

    def __init__(self, normals: int | None, outcomes: Any, probabilities: Any) -> None:
        self.outcomes: Floats | None = None
        self.is_scalar = False
        if outcomes is None:
            if probabilities is not None:
                raise InputError("probabilities need outcomes.")
            self.draws = whole_number("noise", normals, least=1, most=1000) or 1
            return
        if normals is not None:
            raise InputError("Give either noise or outcomes, not both.")
        table = _numbers("outcomes", outcomes)
        if table.ndim not in (1, 2) or not table.size:
            raise InputError("outcomes must list numbers, or rows of numbers of equal length.")
        count = len(table)
        even = np.full(count, 1 / count)
        chances = even if probabilities is None else _numbers("probabilities", probabilities)
        if chances.shape != (count,) or (chances <= 0).any() or abs(chances.sum() - 1) > 1e-9:
            raise InputError(f"probabilities must be {count} positive numbers that add up to 1.")
        self.outcomes, self.chances = table.reshape(count, -1), chances / chances.sum()
        self.draws, self.is_scalar = 1, table.ndim == 1

    def whole_tree(self, stages: int) -> Trees:
        assert self.outcomes is not None
        count, components = self.outcomes.shape
        noise = []
        for stage in range(stages):
            later = (1,) * (stages - stage - 1)
            shape = (1, *(count,) * (stage + 1), *later, components)
            noise.append(np.broadcast_to(self.outcomes.reshape(count, *later, -1), shape))
        return Trees(noise, [self.chances] * stages)

    def sample(self, trees: int, branches: Sequence[int], rng: np.random.Generator) -> Trees:
        noise = []
        for stage, count in enumerate(branches):
            parents = (trees, *branches[:stage])
            points = _stratified(int(np.prod(parents)), count, self.draws, rng)
            if self.outcomes is None:
                values = ndtri(np.clip(points, 1e-16, 1 - 1e-16))
            else:
                values = self.outcomes[np.searchsorted(self.chances.cumsum()[:-1], points[..., 0])]
            later = (1,) * (len(branches) - stage - 1)
            noise.append(values.reshape(*parents, count, *later, -1))
        return _equally_likely(noise)


def _stratified(parents: int, count: int, draws: int, rng: np.random.Generator) -> Floats:
    """(parents, count, draws) uniforms: a Latin hypercube made of two of half the size, and so on.

    Each half is thus distributed like the level below, which makes the sum telescope.
    """
    ranks = np.zeros((parents * draws * count, 1), dtype=np.int64)
    while ranks.shape[1] < count:
        pairs = ranks.reshape(-1, 2, ranks.shape[1])
        coins = rng.integers(2, size=(len(pairs), 1, ranks.shape[1]))
        upper = np.take_along_axis(coins, pairs, axis=2) ^ np.arange(2)[:, None]
        ranks = (2 * pairs + upper).reshape(len(pairs), -1)
    points = ((ranks + rng.random(ranks.shape)) / count).reshape(parents, draws, count)
    halves = points.transpose(0, 2, 1).reshape(parents, min(count, 2), -1, draws)
    # Sorted, all trees look alike, so one's optimal basis is a good start for the next.
    ordered = np.take_along_axis(halves, halves[..., :1].argsort(axis=2), axis=2)
    return ordered.reshape(parents, count, draws)


def _equally_likely(noise: list[Floats]) -> Trees:
    return Trees(noise, [np.full(count, 1 / count) for count in noise[-1].shape[1:-1]])


def _numbers(name: str, given: Any) -> Floats:
    try:
        array = np.array(given, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers, in rows of equal length.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite.")
    return array
