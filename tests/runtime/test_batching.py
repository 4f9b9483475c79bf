import pytest

from mlmc_stream.core.ledger import Ledger
from mlmc_stream.core.moments import SECONDS
from mlmc_stream.models.evaluate import evaluate
from mlmc_stream.runtime.batching import cut
from tests.runtime.pools import batch_of, bind


def sizes(workers, seconds=0.01, cap=None, **options):
    """Of the batches of 100,000 samples that take so many seconds each."""
    one = batch_of(bind(abs, **options))
    ledger, answer = Ledger(one.model, cap), evaluate(one)
    answer.tally[SECONDS] = seconds
    ledger.record(one, answer)
    return [batch.n for batch in cut(one._replace(n=100_000), ledger, workers)]


@pytest.mark.parametrize("promise", [{"cap": 1e9}, {"cost": lambda level: 1.0}])
def test_a_reproducible_run_is_cut_alike_for_any_workers_and_says_when_they_starve(promise):
    with pytest.warns(UserWarning, match="batch_size"):
        assert sizes(256, **promise) == sizes(1, **promise)


@pytest.mark.filterwarnings("error")
def test_a_batch_size_feeds_many_workers():
    assert sizes(256, cap=1e9, batch_size=10) == [10] * 10_000


def test_with_measured_costs_slow_samples_are_shared_among_many_workers():
    slow = sizes(256)
    assert (sum(slow), len(slow) > 4 * 256) == (100_000, True)
    assert sizes(256, seconds=1e-7) == sizes(1)
