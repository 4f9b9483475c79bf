"""Cut a request into batches. In a reproducible run the cuts depend on declared figures only."""

import math
import warnings
from collections.abc import Iterator

from mlmc_stream.core.batch import Batch
from mlmc_stream.core.ledger import Ledger

# Samples of level 0 in a batch. Dearer levels get fewer, but stay wide enough to vectorise.
_LARGEST = 32_768
_PIECES = 16
_GRADIENT_ENTRIES = 1 << 19
# Past this many workers the pieces are too few, and slow samples are cut finer if that is allowed.
_MANY_WORKERS = _PIECES // 2
_PIECES_PER_WORKER = 24
_LEAST_SECONDS, _STARVING_SECONDS = 0.02, 10.0
_TOO_FEW = (
    "Some workers are idle because the batches are too long: give the model a batch_size whose "
    "samples take about a tenth of a second."
)


def cut(request: Batch, ledger: Ledger, workers: float) -> Iterator[Batch]:
    """Batches of near-equal size that together make the request."""
    level = request.stream.level
    shrink = math.sqrt(max(ledger.price(level) / ledger.price(0) * request.calls, 1.0))
    least = request.handling.least_piece
    size = min(
        max(request.n / _PIECES, request.model.least_batch / shrink, least),
        _LARGEST / shrink,
        _GRADIENT_ENTRIES / (request.terms[0].x.size or 1),
        request.model.batch_size(level) or math.inf,
        1 if request.handling.singly else math.inf,
    )
    if workers > _MANY_WORKERS and (seconds := request.calls * ledger.seconds(level)):
        if ledger.measures:  # Then timing decides the counts too.
            share = request.n / (_PIECES_PER_WORKER * workers)
            size = min(size, max(share, _LEAST_SECONDS / seconds, 1))
        elif (
            request.n > size > 1
            and request.n / size < workers
            and size * seconds > _STARVING_SECONDS
        ):
            warnings.warn(_TOO_FEW, stacklevel=1)
    if request.n <= size:
        yield request
        return
    pieces = math.ceil(request.n / max(math.floor(size), 1))
    for piece in range(pieces):
        start, end = request.n * piece // pieces, request.n * (piece + 1) // pieces
        yield request.piece(request.stream.offset + start, end - start)
