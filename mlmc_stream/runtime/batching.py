"""Cut a request into batches. The cuts depend on declared figures only, never on timing."""

import math
from collections.abc import Iterator

from mlmc_stream.core.batch import Batch

# Samples of level 0 in a batch. Dearer levels get fewer, but stay wide enough to vectorise.
_LARGEST = 32_768
_PIECES = 16
_GRADIENT_ENTRIES = 1 << 19


def cut(request: Batch, relative_price: float) -> Iterator[Batch]:
    """Batches of near-equal size that together make the request."""
    shrink = math.sqrt(max(relative_price * request.calls, 1.0))
    size = min(
        max(request.n / _PIECES, request.model.least_batch / shrink),
        _LARGEST / shrink,
        _GRADIENT_ENTRIES / (request.terms[0].x.size or 1),
        request.model.batch_size(request.stream.level) or math.inf,
        1 if request.handling.singly else math.inf,
    )
    if request.n <= size:
        yield request
        return
    pieces = math.ceil(request.n / max(math.floor(size), 1))
    for piece in range(pieces):
        start, end = request.n * piece // pieces, request.n * (piece + 1) // pieces
        stream = request.stream._replace(offset=request.stream.offset + start)
        yield request._replace(stream=stream, n=end - start)
