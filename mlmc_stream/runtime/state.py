"""A method's resumable state as bytes. Reading one never runs code that it holds."""

import zlib
from importlib import import_module
from typing import Any, NamedTuple

import msgpack
import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.methods.warm_start import WarmStart
from mlmc_stream.runtime.wire import pack_array, unpack_array

_MAGIC = b"mlmc-stream checkpoint\n"
_FORMAT = 1
_ARRAY, _TUPLE, _RECORD = range(3)
_RECORD_HOMES = ("mlmc_stream.core.", "mlmc_stream.methods.")


class State(NamedTuple):
    """`x` and `seed` serve in any case; `start` only for the problem of that `identity`."""

    identity: str
    seed: int
    x: Floats
    start: WarmStart | None

    def is_for(self, identity: str) -> bool:
        return self.identity in (identity, identity.partition(".")[0])

    def resumed(self, identity: str) -> WarmStart | None:
        if self.start is None or not self.is_for(identity):
            return None
        return self.start._replace(same_data=True)


def pack_state(state: State) -> bytes:
    body = _pack([_FORMAT, state.identity, state.seed, state.x, _pack(state.start)])
    return _MAGIC + zlib.crc32(body).to_bytes(4) + body


def unpack_state(content: bytes) -> State | None:
    """None unless the bytes are a whole state in this format."""
    body = content[len(_MAGIC) + 4 :]
    if not content.startswith(_MAGIC + zlib.crc32(body).to_bytes(4)):
        return None
    layout, *fields = _unpack(body)
    if layout != _FORMAT:
        return None
    identity, seed, x, packed_start = fields
    try:
        start = _unpack(packed_start)
    except (ValueError, TypeError, ImportError, AttributeError):
        start = None  # Its records have changed since.
    return State(identity, seed, x, start if isinstance(start, WarmStart) else None)


def _pack(value: Any) -> bytes:
    content: bytes = msgpack.packb(value, default=_encode, strict_types=True)
    return content


def _unpack(content: bytes) -> Any:
    return msgpack.unpackb(content, ext_hook=_decode, strict_map_key=False)


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return msgpack.ExtType(_ARRAY, _pack(pack_array(value)))
    if hasattr(value, "_fields"):
        kind = type(value)
        return msgpack.ExtType(_RECORD, _pack([kind.__module__, kind.__name__, value._asdict()]))
    if isinstance(value, tuple):
        return msgpack.ExtType(_TUPLE, _pack(list(value)))
    raise TypeError(f"A checkpoint cannot hold a {type(value).__name__}.")


def _decode(code: int, content: bytes) -> Any:
    value = _unpack(content)
    if code == _TUPLE:
        return tuple(value)
    if code == _ARRAY and np.dtype(value[0]).kind in "biuf":
        return unpack_array(value)
    if code == _RECORD and value[0].startswith(_RECORD_HOMES):
        module, name, fields = value
        kind = getattr(import_module(module), name)
        # Fields that were added since have defaults.
        if kind._fields[: len(fields)] == tuple(fields):
            return kind(**fields)
    raise ValueError("The checkpoint holds something unknown.")
