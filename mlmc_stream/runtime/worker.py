"""The worker process: it holds sources and bindings, and evaluates one task after another."""

import gc
import os
import socket
import traceback
from collections.abc import Sequence
from contextlib import suppress

from mlmc_stream.core.batch import Binding, Source
from mlmc_stream.core.errors import InputError, ModelError
from mlmc_stream.models.evaluate import evaluate, warm_up
from mlmc_stream.runtime import wire
from mlmc_stream.runtime.executor import Outcome
from mlmc_stream.runtime.keeper import NO_TASK, Logbook
from mlmc_stream.runtime.own_modules import own_extensions
from mlmc_stream.runtime.program import Program, Stage

# Unpickled functions sit in cycles with their globals, and the collector counts objects, not bytes.
_COLLECT_AFTER_BYTES = 16 << 20


class Holdings:
    """The sources and bindings that the pool has sent. A task opens those that it needs."""

    def __init__(self) -> None:
        self.stage = Stage()
        self.sealed: dict[int, wire.Message] = {}
        self.sources: dict[int, tuple[Source, Program]] = {}
        self.bindings: dict[int, Binding] = {}
        self.programs: dict[int, Program] = {}
        self._uncollected = 0

    def open(self, key: int) -> None:
        if key not in self.sealed:
            return
        kind, _, *fields = self.sealed[key]
        if kind == wire.SOURCE:
            self.sources[key] = self.stage.unpickle(*fields)
            source = self.sources[key][0]
            source.model.compile(source.data)
            self._uncollected += sum(len(part) for part in fields if part)
        else:
            source, self.programs[key] = self.sources[fields[0]]
            frozen = {name: wire.unpack_array(array) for name, array in fields[1]}
            self.bindings[key] = Binding(source, frozen)
        del self.sealed[key]

    def drop(self, key: int) -> None:
        for held in (self.sealed, self.sources, self.bindings, self.programs):
            held.pop(key, None)
        if self._uncollected > _COLLECT_AFTER_BYTES:
            self._uncollected = 0
            gc.collect()


def serve(descriptor: int, logbook: Logbook) -> None:
    """Answer the pool until it hangs up, or leaves this worker unused."""
    warm_up()
    gc.freeze()
    extensions = own_extensions()
    holdings = Holdings()
    channel = socket.socket(fileno=descriptor)
    channel.setblocking(True)
    with channel.makefile("rb") as incoming, suppress(ConnectionError, TimeoutError):
        while header := incoming.read(wire.LENGTH.size):
            (length,) = wire.LENGTH.unpack(header)
            if len(body := incoming.read(length)) < length:
                return
            message = wire.decode(body)
            del body
            match message[0]:
                case wire.RUN:
                    reply = _run(holdings, logbook, *message[1:])
                    logbook.begin(NO_TASK)
                    channel.sendall(reply)
                case wire.SOURCE | wire.BINDING:
                    holdings.sealed[message[1]] = message
                case wire.DROP:
                    holdings.drop(message[1])
                case wire.HELLO:
                    channel.setblocking(True)
                    channel.sendall(wire.encode(wire.READY, os.getpid()))
                case wire.REST:
                    if own_extensions() != extensions:
                        return  # Compiled modules cannot be unloaded, so they could go stale.
                    holdings.stage.clear()
                    holdings = Holdings()
                    gc.collect()
                    channel.settimeout(message[1])


def _run(
    holdings: Holdings,
    logbook: Logbook,
    task: int,
    keys: Sequence[int],
    batches: Sequence[wire.Message],
) -> bytes:
    try:
        logbook.begin(task)
        for key in keys:
            holdings.open(key)
        outcomes: list[Outcome] = []
        unpacked = list(wire.unpack_batches(batches, holdings.bindings))
        for index, (key, batch) in enumerate(unpacked):
            logbook.begin(task, index)
            holdings.stage.activate(holdings.programs[key])
            try:
                outcomes.append(evaluate(batch, logbook.watch))
            except ModelError as error:
                logbook.watch(None)
                outcomes += [error] * (len(unpacked) - index)
                break
        return wire.encode(wire.ANSWER, wire.pack_outcomes(outcomes))
    except Exception as error:
        logbook.watch(None)
        if isinstance(error, InputError):
            return wire.encode(wire.REFUSED, str(error))
        return wire.encode(wire.BROKEN, traceback.format_exc())
