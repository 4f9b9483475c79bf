"""Compiled kernels on disk: one file for each fingerprint, so an entry is never out of date.

numba's own cache misses edits to a callee or constant in another file. This one is only ever a
shortcut: when the folder cannot be used, or an entry is damaged, the kernel is compiled in memory.
"""

import gc
import logging
import os
import pickle
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from numba import types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature
from platformdirs import user_cache_path

from mlmc_stream.kernels.fingerprint import UncacheableError, fingerprint
from mlmc_stream.kernels.linking import LinkedDispatcher

MAX_BYTES = 256 * 2**20
MAX_IDLE_SECONDS = 30 * 24 * 3600
# A process that is suspended while it compiles must not hold up the others for ever.
LOCK_SECONDS = 120
# Raise this when what an entry holds changes.
_FORMAT = 1
_ENTRY_PATTERN = "[0-9a-f]" * 32 + ".kernel"

_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    """The folder named by MLMC_STREAM_CACHE, or else one in the user's cache."""
    chosen = os.environ.get("MLMC_STREAM_CACHE")
    return Path(chosen) if chosen else user_cache_path("mlmc-stream", appauthor=False)


def prune(folder: Path, max_bytes: int = MAX_BYTES) -> None:
    """Remove entries that have long been idle, and the least recently used beyond `max_bytes`."""
    files = []
    for path in folder.glob(_ENTRY_PATTERN + "*"):
        with suppress(FileNotFoundError):
            status = path.stat()
            files.append((time.time() - status.st_mtime, status.st_size, path))
    total = 0
    for idle, size, path in sorted(files):
        total += size
        if idle > MAX_IDLE_SECONDS or (size and total > max_bytes):
            path.unlink(missing_ok=True)


class _DiskCache(NullCache):  # type: ignore[misc]
    """The entries of one kernel, behind the interface that numba's dispatcher calls."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._paths: dict[Any, Path | None] = {}

    @contextmanager
    def claim(self, signature: Any) -> Iterator[None]:
        """While an entry is missing, let one process at a time try to load or else compile it."""
        with ExitStack() as held:
            # Older versions of filelock raise the second on a file system without locks.
            with suppress(OSError, NotImplementedError):
                if (path := self._path(signature)) and not path.exists():
                    from filelock import FileLock  # Slow to import, and a warm start needs none.

                    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    held.enter_context(FileLock(f"{path}.lock", timeout=LOCK_SECONDS))
            yield

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (path := self._path(signature)) is None:
            return None
        # Machine code needs only this, not the thousands of rules that numba compiles with.
        rtsys.initialize(context)
        try:
            # zlib's checksum keeps damaged machine code from being run.
            arguments, payload = pickle.loads(zlib.decompress(path.read_bytes()))
        except (OSError, zlib.error):
            return None
        if arguments != tuple(normalize_signature(signature)[0]):
            # A named tuple from a script is unpickled as a copy, which no call would match.
            return None
        with suppress(OSError):
            os.utime(path)
        return CompileResult._rebuild(context, *payload)

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self._path(signature)
        if path is None or result.lifted or result.library.has_dynamic_globals:
            return
        draft = Path(f"{path}.{os.urandom(8).hex()}")
        try:
            entry = dumps((result.signature.args, result._reduce()))
            draft.write_bytes(zlib.compress(entry, level=1))
            draft.replace(path)
            prune(path.parent)
        except OSError as error:
            _log.info("%s is not cached: %s", self._dispatcher.__name__, error)

    def _path(self, signature: Any) -> Path | None:
        if signature not in self._paths:
            try:
                arguments, result = normalize_signature(signature)
                pointer = types.CPointer(types.float64)
                named = tuple(str(kind) if kind == pointer else kind for kind in arguments)
                name = fingerprint(self._dispatcher, (_FORMAT, (named, result)))
                self._paths[signature] = cache_folder() / "kernels" / f"{name}.kernel"
            except UncacheableError as error:
                _log.info("%s is not cached: %s", self._dispatcher.__name__, error)
                self._paths[signature] = None
        return self._paths[signature]


class CachedDispatcher(LinkedDispatcher):
    """A numba function that keeps its code in the cache folder. It needs no source file."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._cache = _DiskCache(self)

    def compile(self, signature: Any) -> Any:
        # numba's lock comes first, as it does when a caller is being compiled, or threads deadlock.
        with global_compiler_lock, self._cache.claim(signature), _collector_paused():
            return super().compile(signature)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """numba makes millions of objects, and searching them for cycles takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
