import numpy as np
from scipy import special, stats

from mlmc_stream.kernels.ziggurat import TAIL_START, fill_ziggurat, layer_edges, sfc64


def normals(key, substream, n):
    out = np.empty(n)
    fill_ziggurat(key, substream, out)
    return out


def test_the_generator_is_numpys():
    reference = np.random.SFC64(5)
    state = tuple(reference.state["state"]["state"])
    for expected in reference.random_raw(50):
        bits, state = sfc64(tuple(map(np.uint64, state)))
        assert bits == expected


def test_the_layers_end_at_the_top_of_the_density():
    assert layer_edges()[-1] < 1e-6


def test_counts_match_the_normal_distribution_into_the_tails():
    tail = [3.5, 3.8, TAIL_START, 4.2, 4.5, 5, np.inf]
    edges = np.concatenate([-np.flip(tail), np.linspace(-3.3, 3.3, 133), tail])
    counts = sum(np.histogram(normals(1, part, 10**6), edges)[0] for part in range(20))
    assert stats.chisquare(counts, 2e7 * np.diff(special.ndtr(edges))).pvalue > 1e-3


def test_streams_are_independent_and_repeatable():
    streams = np.array([normals(*key, 100_001) for key in [(1, 0), (1, 1), (2, 0)]])
    np.testing.assert_allclose(
        np.corrcoef([*streams[:, 1:], streams[0, :-1]]), np.eye(4), atol=0.013
    )
    np.testing.assert_array_equal(normals(1, 0, 777), streams[0, :777])
    firsts = [normals(1, substream, 1)[0] for substream in range(5000)]
    assert stats.kstest(firsts, "norm").pvalue > 1e-3
