import numpy as np
import pytest

import mlmc_stream as ms
from mlmc_stream.core.batch import Batch, Binding, Handling, Source, Tail, Term
from mlmc_stream.core.moments import IN_TAIL, MEAN, VALUE
from mlmc_stream.models.evaluate import evaluate

POINTS = np.array([[1.0, 2.0], [1.5, 2.0], [0.0, -1.0]])
STREAM = ms.Stream(5)


def means_at_points(sample, tail=None):
    binding = Binding(Source(ms.Simulator(sample), {}), {})
    terms = tuple(Term(x, binding) for x in POINTS)
    moments = evaluate(Batch(terms, STREAM, 50, True, tail, handling=Handling(apart=True)))
    return moments.table[0, MEAN].reshape(len(POINTS), -1)


def linear(x, level, n, rng):
    prices = 1 + rng.standard_normal((n, 2))
    return ms.Pair(prices @ x, fine_gradient=prices)


def test_each_point_gets_its_own_means_under_the_same_noise():
    prices = 1 + STREAM.generator().standard_normal((50, 2))
    means = means_at_points(linear)
    assert means[:, VALUE] == pytest.approx(POINTS @ prices.mean(axis=0))
    assert means[:, -2:] == pytest.approx(np.tile(prices.mean(axis=0), (3, 1)))


def test_a_threshold_follows_its_centre_from_the_first_point():
    tail = Tail(0.8, 1.0, 4.0, 0.1, np.array([1.0, 1.5]))
    losses = (1 + STREAM.generator().standard_normal((50, 2))) @ POINTS.T
    thresholds = 4 + (POINTS - POINTS[0]) @ tail.centre
    means = means_at_points(linear, tail)
    assert means[:, IN_TAIL] == pytest.approx((losses > thresholds).mean(axis=0))
    hinges = np.maximum(losses - thresholds, 0).mean(axis=0)
    assert means[:, VALUE] == pytest.approx(thresholds + hinges / 0.2)


def test_a_point_whose_samples_are_not_finite_is_an_error():
    def sample(x, level, n, rng):
        return ms.Pair(np.full(n, np.nan if x[1] < 0 else 1.0), fine_gradient=np.ones((n, 2)))

    with pytest.raises(ms.ModelError, match="NaN or infinite"):
        means_at_points(sample)
