"""What a Dask task carries. Only built-in types travel, so the scheduler needs none of our code."""

from collections.abc import Sequence
from typing import NamedTuple

from mlmc_stream.runtime.wire import Message

RELAY = "mlmc_stream.runtime.cluster.relay:relay"
"""Takes the sender's versions, a packed `Order` and the frames of the keys that it `delivers`."""


class Order(NamedTuple):
    keys: Sequence[int]
    """The parcels that the task needs, each after those that it refers to."""
    batches: Sequence[Message] | None
    """If empty, each process of the worker loads the parcels. If None, they are only kept."""
    sender: str
    sent_at: int
    in_use: Sequence[int]
    """The sender's parcels that were in use at that time, by its own clock. Others are dropped."""
    enclosed: Sequence[tuple[int, bytes]]
    """Small parcels, as key and frame."""
    delivers: Sequence[int]


class Receipt(NamedTuple):
    """It travels as a tuple. Its first two fields must stay, for other versions to read."""

    worker: str
    other_versions: dict[str, str] | None
    restarts: int = 0
    ending: Message | None = None
    reply: bytes | None = None
    """None, with no `ending`, if the worker lacks a parcel."""
