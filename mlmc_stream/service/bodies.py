"""Bodies of requests and answers, in JSON or msgpack."""

import json
from http import HTTPStatus
from typing import Any

import anyio
import anyio.to_thread
import msgpack
from fastapi import Request, Response
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from mlmc_stream.core.errors import InputError
from mlmc_stream.report.export import as_plain
from mlmc_stream.service import limits

JSON, MSGPACK = "application/json", "application/msgpack"
_MSGPACK_NAMES = (MSGPACK, "application/x-msgpack", "application/vnd.msgpack")
_SCALARS = {str, float, bool, type(None)}
# Decoding less than this takes no longer than handing it to a thread.
_SMALL_BYTES = 4096


async def read_body(request: Request) -> dict[str, Any]:
    """The request's object, holding only what JSON could."""
    media_type = request.headers.get("content-type", JSON).partition(";")[0].strip().lower()
    if media_type != JSON and media_type not in _MSGPACK_NAMES:
        message = f"The Content-Type must be {JSON} or {MSGPACK}."
        raise limits.Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
    _check_size(int(request.headers.get("content-length", 0)))
    content = bytearray()
    try:
        with anyio.fail_after(limits.BODY_SECONDS):
            async for chunk in request.stream():
                content += chunk
                _check_size(len(content))
    except (TimeoutError, ClientDisconnect):
        message = f"The body did not arrive within {limits.BODY_SECONDS:g} s."
        raise limits.Refusal(HTTPStatus.REQUEST_TIMEOUT, message) from None
    if len(content) < _SMALL_BYTES:
        return _decoded(content, media_type)
    return await anyio.to_thread.run_sync(_decoded, content, media_type)


async def answer(request: Request, content: Any, status: int = HTTPStatus.OK) -> Response:
    """In msgpack if the request accepts that. `content` is a value, or the bytes of its JSON."""
    accepted = request.headers.get("accept", "")
    media_type = MSGPACK if any(name in accepted for name in _MSGPACK_NAMES) else JSON
    if not (isinstance(content, bytes) and media_type == JSON):
        content = await anyio.to_thread.run_sync(_encoded, content, media_type)
    return Response(content, status, {"Vary": "Accept"}, media_type)


def _encoded(content: Any, media_type: str) -> bytes:
    value = json.loads(content) if isinstance(content, bytes) else as_plain(content)
    if media_type == JSON:
        return json.dumps(value).encode()
    packed: bytes = msgpack.packb(value, default=float, unicode_errors="replace")
    return packed


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        message = f"The body is over the limit of {limits.BODY_BYTES >> 20} MB."
        raise limits.Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)


def _decoded(content: bytearray, media_type: str) -> dict[str, Any]:
    try:
        is_json = media_type == JSON
        value = from_json(content, allow_inf_nan=False) if is_json else msgpack.unpackb(content)
    except (ValueError, TypeError) as error:
        reason = str(error).rstrip(".") or type(error).__name__
        raise InputError(f"The body is not valid {media_type}: {reason}.") from None
    if not isinstance(value, dict):
        raise InputError("The body must be an object of names and values.")
    _check_contents(value, 1)
    return value


def _check_contents(container: dict[Any, Any] | list[Any], depth: int) -> None:
    if depth > limits.NESTING:
        raise InputError(f"The body is nested deeper than the limit of {limits.NESTING}.")
    items = [*container, *container.values()] if isinstance(container, dict) else container
    for item in items:
        if (kind := type(item)) in _SCALARS:
            continue
        if kind is dict or kind is list:
            _check_contents(item, depth + 1)
        elif kind is not int:
            raise InputError(f"The body may hold only what JSON can, not {kind.__name__}.")
        elif abs(item) >= 2**63:
            raise InputError("The body holds a whole number of more than 63 bits.")
