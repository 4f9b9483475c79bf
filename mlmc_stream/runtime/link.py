"""The pool's end of one worker's sockets.

It runs on the event loop's callbacks, since a task for each direction would cost more than the
messages do. It never blocks, and always reads, so large messages cannot deadlock.
"""

import asyncio
import os
import signal
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import msgpack

from mlmc_stream.runtime import wire
from mlmc_stream.runtime.keeper import Ending
from mlmc_stream.runtime.process import Process

_READ_BYTES = 1 << 16


class Link:
    def __init__(
        self,
        process: Process,
        on_message: Callable[[wire.Message], None],
        on_end: Callable[[Ending], None],
    ) -> None:
        self.process = process
        self.unsent: deque[memoryview] = deque()
        self._on_message, self._on_end = on_message, on_end
        self._received = bytearray()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(process.channel, self._read)
        self._loop.add_reader(process.lifeline, self._end)

    def send(self, frame: bytes) -> None:
        self.unsent.append(memoryview(frame))
        if len(self.unsent) == 1:
            self._write()
            if self.unsent:
                self._loop.add_writer(self.process.channel, self._resume)

    def detach(self) -> None:
        """Leave the event loop. The process goes on."""
        self._loop.remove_reader(self.process.channel)
        self._loop.remove_writer(self.process.channel)
        self._loop.remove_reader(self.process.lifeline)

    def _write(self) -> None:
        try:
            sent = self.process.channel.send(self.unsent[0])
        except BlockingIOError:
            return
        except OSError:  # The worker has died, and the lifeline is about to say how.
            self.unsent.clear()
            return
        self.unsent[0] = self.unsent[0][sent:]
        if not self.unsent[0]:
            self.unsent.popleft()

    def _resume(self) -> None:
        self._write()
        if not self.unsent:
            self._loop.remove_writer(self.process.channel)

    def _read(self) -> bool:
        try:
            chunk = self.process.channel.recv(_READ_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            chunk = b""
        if not chunk:
            self._loop.remove_reader(self.process.channel)
            return False
        received = self._received
        received += chunk
        while len(received) >= wire.LENGTH.size:
            end = wire.LENGTH.size + wire.LENGTH.unpack_from(received)[0]
            if len(received) < end:
                break
            message = wire.decode(received[wire.LENGTH.size : end])
            del received[:end]
            self._on_message(message)
        return True

    def _end(self) -> None:
        while self._read():  # Answers sent before the end still count.
            pass
        report = b""
        with suppress(OSError):
            report = self.process.lifeline.recv(_READ_BYTES)
        if not report and self.process.pid is not None:
            with suppress(OSError):  # The keeper itself was killed, and could not do this.
                os.killpg(self.process.pid, signal.SIGKILL)
        self.detach()
        self.process.close()
        self._on_end(Ending(*msgpack.unpackb(report)) if report else Ending("no exit status"))
