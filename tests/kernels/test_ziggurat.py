import numpy as np
from scipy import special, stats

from mlmc_stream.kernels import ziggurat
from mlmc_stream.kernels.ziggurat import LANES, ROUND, TAIL_START, layer_edges, sfc64


def normals(key, n):
    out = np.empty(-(-n // ROUND) * ROUND)
    ziggurat.fill_ziggurat(ziggurat.seeded(key), out)
    return out[:n]


def test_the_generator_is_numpys():
    reference = np.random.SFC64(5)
    state = tuple(reference.state["state"]["state"])
    for expected in reference.random_raw(50):
        bits, state = sfc64(tuple(map(np.uint64, state)))
        assert bits == expected


def test_each_lane_scales_the_bits_of_numpys_generator():
    states, edges = ziggurat.seeded(3)[: 4 * LANES].reshape(4, LANES), layer_edges()
    for state, drawn in zip(states.T, normals(3, 100 * ROUND).reshape(-1, LANES).T, strict=True):
        reference = np.random.SFC64()
        reference.state |= {"state": {"state": state}}
        bits = reference.random_raw(drawn.size)
        layers, centred = bits % 2048, ((bits >> 12) + 0.5) / 2**51 - 1
        inside = layers < edges.size
        np.testing.assert_array_equal(drawn[inside], centred[inside] * edges[layers[inside]])


def test_layers_and_leftovers_fill_the_density():
    edges = np.append(layer_edges(), 0)
    layers = edges[:-1] * np.diff(np.exp(-(edges[:-1] ** 2) / 2), prepend=0)
    np.testing.assert_allclose(layers, np.sqrt(np.pi / 2) / 2048, rtol=1e-10)
    total = layers.sum() + ziggurat.leftover_areas(edges).sum()
    np.testing.assert_allclose(total, np.sqrt(np.pi / 2), rtol=1e-13)


def test_leftovers_follow_what_the_layers_leave():
    state, sizes = tuple(np.random.SFC64(1).state["state"]["state"]), []
    for _ in range(20_000):
        size, state = ziggurat._leftover(tuple(map(np.uint64, state)))
        sizes.append(size)
    edges = layer_edges()

    def below(points):
        layers = np.array([np.minimum(point / edges, 1).sum() for point in points])
        return (2048 * special.erf(points / np.sqrt(2)) - layers) / (2048 - edges.size)

    assert stats.kstest(sizes, below).pvalue > 1e-3


def test_counts_match_the_normal_distribution_into_the_tails():
    tail = [3.5, 3.8, 4, TAIL_START, 4.5, 5, np.inf]
    edges = np.concatenate([-np.flip(tail), np.linspace(-3.3, 3.3, 133), tail])
    counts = sum(np.histogram(normals(part, 10**6), edges)[0] for part in range(20))
    assert stats.chisquare(counts, 2e7 * np.diff(special.ndtr(edges))).pvalue > 1e-3


def test_streams_are_independent_and_repeatable():
    first, second = normals(1, 100_020), normals(2, 100_000)
    lagged = [first[lag : lag + 100_000] for lag in (0, 1, 2, LANES, LANES + 1)]
    np.testing.assert_allclose(np.corrcoef([*lagged, second]), np.eye(6), atol=0.013)
    np.testing.assert_array_equal(normals(1, 777), first[:777])
    assert stats.kstest([normals(key, 1)[0] for key in range(5000)], "norm").pvalue > 1e-3
