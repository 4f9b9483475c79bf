"""The moments of one batch."""

import numpy as np
import pytest

import mlmc_stream as ms
from mlmc_stream.core.batch import Batch, Binding, Source, Tail, Term
from mlmc_stream.models.evaluate import evaluate


@pytest.mark.parametrize("variables", [2, 40])
@pytest.mark.parametrize("rows", [1, 3, 1 << 30])
@pytest.mark.parametrize("has_tail", [False, True])
def test_cross_products_are_numpy_s_covariances(variables, rows, has_tail):
    rng, n = np.random.default_rng(variables), 50
    losses, slopes = 5 + rng.standard_normal(n), rng.standard_normal((n, variables))
    model = ms.Simulator(lambda *_: ms.Pair(losses, fine_gradient=slopes), max_level=0)
    term = Term(np.zeros(variables), Binding(Source(model, {}), {}))
    tail = Tail(0.5, 1.0, 5.0, 0.1, np.zeros(variables)) if has_tail else None
    cross = evaluate(Batch((term,), ms.Stream(0), n, True, tail, cross_rows=rows)).cross[0]

    columns = losses, np.zeros(n), losses, slopes
    if has_tail:
        above = losses > 5
        columns = 2 * np.maximum(losses - 5, 0), above, losses, 2 * above[:, None] * slopes
    expected = (n - 1) * np.cov(np.column_stack(columns).T)[:rows]
    np.testing.assert_allclose(cross, expected, atol=1e-9)
