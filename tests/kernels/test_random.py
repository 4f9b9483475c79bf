import numpy as np
import pytest
from scipy import stats

from mlmc_stream.core.protocols import Stream
from mlmc_stream.kernels.jit import kernel
from mlmc_stream.kernels.random import fill_normals, fill_uniforms, philox, stream_key

FILLS = [fill_normals, fill_uniforms]


def draw(fill, key, substream, n):
    out = np.full(n, np.nan)
    fill(key, substream, out)
    return out


def join(words):
    """Pairs of 32-bit words in hexadecimal, the lower first, as 64-bit numbers."""
    return np.array([int(word, 16) for word in words.split()], dtype="<u4").view("<u8")


@kernel
def fill_rows(key, out):
    for row in range(len(out)):
        fill_normals(key, row, out[row])


# The known-answer vectors of Random123, by the authors of Philox.
@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_known_answers(counter, key, expected):
    assert list(philox(*join(counter), *join(key))) == join(expected).tolist()


def test_fills_are_the_textbook_transforms_of_philox():
    key, substream = 2**62 + 12345, 2**40 + 7

    def uniforms(start):
        bits = [philox(*np.array([start + i, substream, key], dtype=np.uint64)) for i in range(99)]
        return ((np.array(bits, dtype=np.uint64) >> 12) + 0.5) / 2**52

    assert np.array_equal(draw(fill_uniforms, key, substream, 198), uniforms(0).ravel())
    for_radius, turns = uniforms(2**63).T
    expected = (np.sqrt(-2 * np.log(for_radius)) * np.exp(2j * np.pi * turns)).view(float)
    np.testing.assert_allclose(draw(fill_normals, key, substream, 198), expected, atol=1e-14)


@pytest.mark.parametrize("fill", FILLS)
def test_a_short_fill_starts_a_long_one(fill):
    for substream in range(20):
        long = draw(fill, 5, substream, 1000)
        for n in [*range(70), 999]:
            assert np.array_equal(draw(fill, 5, substream, n), long[:n])


def test_a_kernel_gets_the_same_numbers_in_strided_rows():
    out = np.zeros((101, 3)).T
    fill_rows(9, out)
    assert np.array_equal(out, [draw(fill_normals, 9, row, 101) for row in range(3)])


@pytest.mark.parametrize(("fill", "law"), [(fill_normals, "norm"), (fill_uniforms, "uniform")])
def test_distribution(fill, law):
    assert stats.kstest(draw(fill, 1, 0, 500_000), law).pvalue > 1e-3


def test_tail_counts():
    thresholds, blocks, n = np.array([2.0, 3.0, 4.0, 4.5, 5.0]), 50, 1_000_000
    counts = np.zeros((2, thresholds.size))
    for block in range(blocks):
        normals = draw(fill_normals, 2, block, n)
        far = normals[np.abs(normals) > thresholds[0], None]
        counts += (far > thresholds).sum(axis=0), (far < -thresholds).sum(axis=0)
    low, high = stats.binom.interval(0.9999, blocks * n, stats.norm.sf(thresholds))
    assert ((low <= counts) & (counts <= high)).all()


def test_neighbouring_keys_substreams_and_entries_are_uncorrelated():
    n = 200_000
    series = [draw(fill, *names, n) for fill in FILLS for names in [(0, 0), (0, 1), (1, 0)]]
    series += [np.roll(series[0], 1), np.roll(series[0], 2)]
    series += [(values - values.mean()) ** 2 for values in series]
    assert np.abs(np.corrcoef(series) - np.eye(len(series))).max() < 5 / np.sqrt(n)


def test_every_field_of_a_stream_stirs_every_bit_of_its_key():
    base = Stream(2**63 - 1)
    for field in Stream._fields:
        keys = np.array([stream_key(base._replace(**{field: i})) for i in range(2000)])
        assert keys.dtype == np.int64
        assert len(set(keys)) == len(keys)
        shares = ((keys[:, None] >> np.arange(63)) & 1).mean(axis=0)
        assert np.abs(shares - 0.5).max() < 0.06
    assert stream_key(Stream(1, step=2)) != stream_key(Stream(1, level=2))
