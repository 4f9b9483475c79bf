"""Messages between the pool and a worker: length-prefixed msgpack, with arrays as raw bytes."""

import operator
import struct
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from mlmc_stream.core.batch import Batch, Binding, Controls, Handling, Measure, Tail, Term
from mlmc_stream.core.errors import InputError, ModelError
from mlmc_stream.core.moments import Moments
from mlmc_stream.core.protocols import Stream
from mlmc_stream.runtime.executor import Outcome

Message = tuple[Any, ...]
LENGTH = struct.Struct("<Q")
_AFTER_SIZE = Batch._fields.index("n") + 1
_OFFSET = Stream._fields.index("offset")

# A message is its kind, then the fields named here. Keys name sources and bindings.
HELLO = 0  # to a worker, which answers READY
SOURCE = 1  # key, the three parts of a pickled source
BINDING = 2  # key, key of the source, frozen arrays
DROP = 3  # key
RUN = 4  # task number, keys to load, batches; answered by ANSWER, REFUSED or BROKEN
REST = 5  # seconds: drop everything, and exit unless a message comes within that time
READY = 6  # process id
ANSWER = 7  # outcomes
REFUSED = 8  # text of an InputError
BROKEN = 9  # traceback of any other exception


def pack(message: Message) -> bytes:
    body: bytes = msgpack.packb(message, default=np.generic.item, unicode_errors="backslashreplace")
    return body


def encode(*message: Any) -> bytes:
    """One message, ready to send."""
    body = pack(message)
    return LENGTH.pack(len(body)) + body


def decode(body: bytes | bytearray) -> Message:
    """The message whose bytes followed a length."""
    message: Message = msgpack.unpackb(body, use_list=False)
    return message


def pack_array(array: NDArray[Any]) -> Message:
    """Layout and writability travel too: numba compiles other code when they differ."""
    dtype, flags = array.dtype, array.flags
    if dtype.kind in "OVT":
        raise InputError(
            f"An array of type {dtype} cannot be sent to a worker process: "
            "use an array of numbers, or pass workers=0."
        )
    order = "F" if flags.fnc else "C"
    return dtype.str, array.shape, order, flags.writeable, array.tobytes("A")


def unpack_array(packed: Message) -> NDArray[Any]:
    dtype, shape, order, writeable, content = packed
    array: NDArray[Any] = np.ndarray(shape, dtype, bytearray(content), order=order)
    if not writeable:
        array.flags.writeable = False
    return array


def pack_batch(batch: Batch, keys: Mapping[Binding, int]) -> Message:
    terms, stream, n, gradient, tail, probes, constraints, controls, cross_rows, handling = batch
    return (
        [(pack_array(x), keys[binding], weight) for x, binding, weight in terms],
        stream,
        n,
        gradient,
        _pack_tail(tail),
        None if probes is None else pack_array(probes),
        [(output, _pack_tail(tail)) for output, tail in constraints],
        None if controls is None else [pack_array(array) for array in controls],
        cross_rows,
        handling,
    )


def unpack_batch(packed: Message, bindings: Mapping[int, Binding]) -> Batch:
    terms, stream, n, gradient, tail, probes, constraints, controls, cross_rows, handling = packed
    return Batch(
        tuple(Term(unpack_array(x), bindings[key], weight) for x, key, weight in terms),
        Stream(*stream),
        n,
        gradient,
        _unpack_tail(tail),
        None if probes is None else unpack_array(probes),
        tuple(Measure(output, _unpack_tail(tail)) for output, tail in constraints),
        None if controls is None else Controls(*map(unpack_array, controls)),
        cross_rows,
        Handling(*handling),
    )


def _pack_tail(tail: Tail | None) -> Message | None:
    return None if tail is None else (*tail[:-1], pack_array(tail.centre))


def _unpack_tail(packed: Message | None) -> Tail | None:
    return None if packed is None else Tail._make((*packed[:-1], unpack_array(packed[-1])))


def pack_batches(batches: Sequence[Batch], keys: Mapping[Binding, int]) -> list[Message]:
    """Neighbours that were cut from one request travel as the first, and each offset and size."""
    packed: list[Message] = []
    first = None
    for batch in batches:
        if first is None or not _is_sibling(batch, first):
            first = batch
            packed.append((pack_batch(batch, keys), []))
        packed[-1][1].append((batch.stream.offset, batch.n))
    return packed


def _is_sibling(batch: Batch, other: Batch) -> bool:
    return (
        batch.terms is other.terms
        and all(map(operator.is_, batch[_AFTER_SIZE:], other[_AFTER_SIZE:]))
        and batch.stream[:_OFFSET] == other.stream[:_OFFSET]
        and batch.stream[_OFFSET + 1 :] == other.stream[_OFFSET + 1 :]
    )


def unpack_batches(
    packed: Sequence[Message], bindings: Mapping[int, Binding]
) -> Iterator[tuple[int, Batch]]:
    """Each batch, after the key of the binding in its first term."""
    for fields, pieces in packed:
        first = unpack_batch(fields, bindings)
        for offset, n in pieces:
            yield fields[0][0][1], first.piece(offset, n)


def pack_outcomes(outcomes: Sequence[Outcome]) -> list[Message]:
    """Neighbours of the same shapes are stacked, since each array costs its reader time."""
    packed: list[Message] = []
    for shapes, group in groupby(outcomes, _shapes):
        alike: list[Any] = list(group)
        if shapes is None:
            packed += [(False, error.args) for error in alike]
        else:
            packed.append((True, [pack_array(np.array(part)) for part in zip(*alike, strict=True)]))
    return packed


def _shapes(outcome: Outcome) -> list[tuple[int, ...]] | None:
    return None if isinstance(outcome, ModelError) else [array.shape for array in outcome]


def unpack_outcomes(packed: Sequence[Message]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for succeeded, fields in packed:
        outcomes += map(Moments, *map(unpack_array, fields)) if succeeded else [ModelError(*fields)]
    return outcomes
