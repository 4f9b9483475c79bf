"""An SDE made ready to sample, for one length of x and one shape of the data."""

from collections.abc import Mapping
from functools import lru_cache, partial

import numpy as np

from mlmc_stream.core.arrays import Floats
from mlmc_stream.core.protocols import Frozen, Pair, Stream
from mlmc_stream.kernels.compiler.graph import Buffer
from mlmc_stream.kernels.compiler.program import Program, variables
from mlmc_stream.kernels.paths import walk_paths
from mlmc_stream.kernels.random import stream_key
from mlmc_stream.kernels.sobol import brownian_bridge, direction_table, scramble_key
from mlmc_stream.models.sde.domain import with_safe_roots, with_steep_roots
from mlmc_stream.models.sde.dynamics import Dynamics
from mlmc_stream.models.sde.schedule import (
    END,
    START,
    STEP,
    lane_count,
    route_of,
    routines_of,
    step_count,
)
from mlmc_stream.models.sde.scheme import Scheme, Settings
from mlmc_stream.models.sde.smoothing import Smoothing
from mlmc_stream.models.sde.timing import profiles, with_whole_periods

_NO_SOBOL = (*brownian_bridge(1), np.empty((0, 0), dtype=np.uint32))


class Compiled:
    """Building one checks the model and prints its code. The first sample compiles that."""

    def __init__(self, dynamics: Dynamics, settings: Settings) -> None:
        self.profiles = profiles(dynamics)
        self.smoothing = Smoothing(Scheme(with_safe_roots(with_whole_periods(dynamics)), settings))
        steep = with_steep_roots(self.smoothing.dynamics, self.smoothing.active)
        self.scheme = Scheme(steep, settings)
        is_one_step = step_count(settings, 0) == 1 and not settings.dates
        short_run = (START, STEP, END) if is_one_step else ()
        self.program = Program(routines_of(self.scheme), variables(dynamics.dimension), short_run)
        self._is_warm = False
        self._outputs = len(dynamics.loss)
        self._lanes = lru_cache(maxsize=1024)(partial(lane_count, self.scheme, self.program))
        self._route = lru_cache(maxsize=128)(partial(route_of, self.scheme, self.program))

    def warm_up(self, inputs: Mapping[Buffer, Floats], sobol: bool) -> None:
        """Compile the routines and the kernel, and with `sobol` read the table of those points."""
        if not self._is_warm:
            x = np.zeros(self.scheme.dynamics.dimension)
            self.sample(self.shared(inputs, {}), x, 0, 1, Stream(0, sobol=sobol), 1)
            self._is_warm = True

    def shared(self, inputs: Mapping[Buffer, Floats], frozen: Frozen) -> Floats:
        ramps = {b: frozen.get(b.kind, np.ones(b.size)) for b in self.smoothing.buffers}
        return self.program.shared({**inputs, **ramps})

    def sample(
        self, shared: Floats, x: Floats, level: int, n: int, stream: Stream, gradients: int
    ) -> Pair:
        antithetic = level > 0 and self.scheme.needs_antithetic
        wanted = min(int(gradients), self._outputs) if x.size else 0
        route = self._route(level, self._lanes(level, n), antithetic, level == 0 and wanted == 1)
        paths = route.ends.size - 1
        values, slopes = np.empty((paths, n, self._outputs)), np.empty((paths, wanted, n, x.size))
        if stream.sobol:
            points = (*brownian_bridge(len(route.places)), direction_table())
            key = scramble_key(stream)
        else:
            points, key = _NO_SOBOL, stream_key(stream)
        walk_paths(*route, *points, shared, x, key, stream.offset, values, slopes)
        fine = slice(2) if antithetic else 0
        values = values[..., 0] if self._outputs == 1 else values
        slopes = slopes[:, 0] if wanted == 1 else slopes.swapaxes(1, 2)
        return Pair(
            values[fine],
            values[-1] if level else None,
            slopes[fine] if wanted else None,
            slopes[-1] if wanted and level else None,
            fine_replicas=2 if antithetic else None,
        )


# Equal graphs are the same objects, so an edit that changes the trace changes the key.
compiled = lru_cache(maxsize=32)(Compiled)
