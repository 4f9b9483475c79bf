"""Sources and bindings as messages: each is encoded once, and forgotten when its owner lets go."""

import secrets
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio
import anyio.to_thread
import numpy as np

from mlmc_stream.core.batch import Binding, Source
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.program import pickle_source


@dataclass(frozen=True, eq=False)
class Parcel:
    key: int
    frame: bytes


class Parcels:
    """`on_unused` is called, on any thread, with the key of each parcel that is no longer used."""

    def __init__(self, on_unused: Callable[[int], None] | None = None, *, is_local: bool) -> None:
        self._on_unused, self._is_local = on_unused, is_local
        self._known: weakref.WeakKeyDictionary[Source | Binding, Parcel]
        self._known = weakref.WeakKeyDictionary()
        self._one_thread = anyio.CapacityLimiter(1)
        self._pickling = threading.Lock()  # A cancelled caller's thread has left the limiter.

    async def of_source(self, source: Source) -> Parcel:
        if source not in self._known:
            await anyio.to_thread.run_sync(
                self._pickle, source, abandon_on_cancel=True, limiter=self._one_thread
            )
        return self._known[source]

    def of_binding(self, binding: Binding, source: Parcel) -> Parcel:
        if parcel := self._known.get(binding):
            return parcel
        frozen = [(name, wire.pack_array(np.asarray(a))) for name, a in binding.frozen.items()]
        return self._add(binding, wire.BINDING, source.key, frozen)

    def _pickle(self, source: Source) -> None:
        with self._pickling:
            if source not in self._known:
                self._add(source, wire.SOURCE, *pickle_source(source, self._is_local))

    def _add(self, owner: Source | Binding, kind: int, *fields: Any) -> Parcel:
        key = secrets.randbits(63)  # A cluster's worker holds parcels from many processes.
        parcel = self._known[owner] = Parcel(key, wire.encode(kind, key, *fields))
        if self._on_unused:
            weakref.finalize(parcel, self._on_unused, key).atexit = False
        return parcel
