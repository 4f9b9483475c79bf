"""The request for samples. Its answer depends on nothing else, so it can be retried or moved."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from mlmc_stream.core.arrays import Floats, Ints
from mlmc_stream.core.errors import ModelError
from mlmc_stream.core.protocols import Data, Frozen, Model, Sampler, Stream

SCRAMBLES = 16
"""Sample i of a Sobol stream is point i // SCRAMBLES under scramble i % SCRAMBLES."""


@dataclass(frozen=True, eq=False)
class Source:
    """A model with one version of its data. A worker receives it once."""

    model: Model
    data: Data


@dataclass(frozen=True, eq=False)
class Binding:
    """A source with the model's frozen parameters. A worker receives it once."""

    source: Source
    frozen: Frozen

    @cached_property
    def sampler(self) -> Sampler:
        return self.source.model.bind(self.source.data, self.frozen)


class Term(NamedTuple):
    """A point at which to sample, and its weight in the sum that the batch reports."""

    x: Floats
    binding: Binding
    weight: float = 1.0


class Tail(NamedTuple):
    """The frozen parameters of the CVaR transform.

    `centre` estimates the gradient of a loss at the threshold. It is empty without gradients.
    """

    level: float
    weight: float
    threshold: float
    bin_width: float
    centre: Floats

    def moved(self, step: Floats) -> "Tail":
        """For a point that far away: the threshold follows the centre."""
        return self._replace(threshold=self.threshold + float(self.centre @ step))


class Measure(NamedTuple):
    """The risk of one output: its mean, or with a tail its CVaR."""

    output: int
    tail: Tail | None


class Controls(NamedTuple):
    """Control variates: each column loses (these outputs − means) @ coefficients, on each side."""

    outputs: Ints
    means: Floats
    coefficients: Floats


class Handling(NamedTuple):
    """How to evaluate a batch. Whoever asks for an addition to the moments takes it off again."""

    grouped: bool = False
    """Add SCRAMBLES rows to each side's table, with the sums of each scramble."""
    metered: bool = False
    """Add an entry to the tally, with the samples really drawn, repeats included."""
    once: bool = False
    """With a `failure_loss`, do not repeat a call that raised."""
    singly: bool = False
    """Draw one sample a call, so that no redraws are needed to tell which one raised."""
    skips_failed: bool = False
    """Count a sample that failed at any term as zero at all of them."""
    blur: float = 0.0
    """Round the kink of each CVaR over this many bins either way, so that it shows as curvature."""
    apart: bool = False
    """Report the fine means of each term side by side. Tails belong to the first term's point."""
    least_piece: float = 0.0
    """Cut the request no finer than this many samples, since others keep the workers busy."""
    moves_tails: bool = False
    """Tails belong to the first term's point, and follow the others."""


class Batch(NamedTuple):
    """n samples of the level `stream.level`, all terms under the same noise.

    `probes`, of shape (2, d), replaces the model's gradient by differences: it has two moves for
    each variable, the lower in row 0. Near a bound both may lie on one side.
    """

    terms: tuple[Term, ...]
    stream: Stream
    n: int
    gradient: bool
    tail: Tail | None = None
    probes: Floats | None = None
    constraints: tuple[Measure, ...] = ()
    controls: Controls | None = None
    cross_rows: int = 0
    """How many leading columns to correlate with all the others."""
    handling: Handling = Handling()

    @property
    def model(self) -> Model:
        return self.terms[0].binding.source.model

    @property
    def last_output(self) -> int:
        """The highest output whose risk is measured."""
        return max([output for output, _ in self.constraints]) if self.constraints else 0

    @property
    def calls(self) -> int:
        """Calls of the sampler that one evaluation makes."""
        return len(self.terms) * (1 if self.probes is None else 1 + self.probes.size)

    def at(self, term: Term) -> "Batch":
        """For that term alone, with the tails moved there from the first term's point."""
        if not (self.tail or self.constraints):
            return Batch((term,), *self[1:])
        move = term.x - self.terms[0].x
        limited = tuple(Measure(at, tail and tail.moved(move)) for at, tail in self.constraints)
        return self._replace(
            terms=(term,), tail=self.tail and self.tail.moved(move), constraints=limited
        )

    def piece(self, offset: int, n: int) -> "Batch":
        """The same request, for n samples from this offset in its stream."""
        return Batch(self.terms, self.stream._replace(offset=offset), n, *self[3:])

    def error(self, reason: str, traceback: str = "") -> ModelError:
        """The error for this batch; `reason` continues the words "The model"."""
        x = self.terms[0].x.tolist()
        return ModelError(reason, self.stream.level, x, self.n, self.stream, traceback)
