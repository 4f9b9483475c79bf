"""Plain paths through the stages, for one risk measure of the final loss."""

from functools import lru_cache

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Pair, Stream
from mlmc_stream.kernels.compiler.primitives import LANE_MULTIPLE, STRIDE, WIDTH
from mlmc_stream.kernels.compiler.program import CLOCK_SIZE
from mlmc_stream.kernels.paths import Route, Sizes, walk_paths
from mlmc_stream.kernels.random import stream_key
from mlmc_stream.kernels.sobol import brownian_bridge, direction_table, scramble_key
from mlmc_stream.models.multistage.stages import Stages, addresses_of, linked


def sample_paths(
    stages: Stages, shared: Floats, x: Floats, n: int, stream: Stream, gradients: int
) -> Pair:
    route = _route(stages, min(WIDTH, n + -n % LANE_MULTIPLE))
    wanted = stages.wanted(gradients)
    values, slopes = np.empty((1, n, stages.outputs)), np.empty((1, wanted, n, x.size))
    points = (*brownian_bridge(len(route.places)), direction_table()[: None if stream.sobol else 0])
    key = scramble_key(stream) if stream.sobol else stream_key(stream)
    walk_paths(*route, *points, shared, x, key, stream.offset, values, slopes)
    return Pair(values[0], None, slopes[0].swapaxes(0, 1) if wanted else None)


@lru_cache(maxsize=128)
def _route(stages: Stages, lanes: int) -> Route:
    program, length = linked(stages), len(stages.routines)
    places = WIDTH * np.arange((length - 2) * stages.noise).reshape(-1, stages.noise)
    slot = program.rows.state * STRIDE
    moves = np.column_stack([addresses_of(stages), np.r_[0, places[:, 0], 0]])
    return Route(
        np.ascontiguousarray(moves),
        np.zeros((length, CLOCK_SIZE)),
        np.array([0, length]),
        slot * np.arange(length),
        places,
        np.array(Sizes(lanes, 1, WIDTH * places.size, slot * length, *program.rows)),
    )
