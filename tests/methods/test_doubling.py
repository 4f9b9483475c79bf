from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlmc_stream.methods.doubling import Prospect, doubled, prospects

PROSPECTS = st.builds(
    lambda *law: Prospect(16, *law), st.floats(0.01, 1), st.floats(1, 2), st.sampled_from([1, 2, 8])
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(PROSPECTS, min_size=1, max_size=3), st.floats(0.01, 0.5))
def test_no_cheaper_counts_reach_the_same_variance(levels, goal):
    counts, reached = doubled(levels, goal, np.inf)
    _, variances, powers, costs, *_ = np.array(levels).T
    assert reached == pytest.approx(variances @ (np.array(counts) / 16) ** -powers)
    assert reached <= goal
    others = 2.0 ** np.array(list(product(range(11), repeat=len(levels))))
    is_better = others**-powers @ variances < reached * (1 - 1e-9)
    assert (16 * others[is_better] @ costs > counts @ costs).all()


def test_a_round_keeps_to_its_work_and_leaves_a_level_without_variance_alone():
    levels = [Prospect(16, 1.0, 1.0, 1.0, most=64), Prospect(16, 0.0, 1.0, 1.0)]
    assert doubled(levels, 0.0, np.inf) == ([64, 16], 0.25)
    assert doubled(levels, 0.0, 20) == ([32, 16], 0.5)


def test_the_power_comes_from_the_gain_over_plain_samples():
    levels = prospects([1024, 16, 1024], [1, 1, 1], [8, 1, 8], [1, 2, 4], [True, True, False])
    assert [level.power for level in levels] == pytest.approx([1.5, 1.5, 1])
