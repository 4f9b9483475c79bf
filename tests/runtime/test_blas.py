from threadpoolctl import threadpool_info

import mlmc_stream as ms
from mlmc_stream.runtime.blas import single_threaded


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_a_model_sees_one_thread_and_the_caller_gets_its_own_back():
    seen = set()

    def sample(x, level, n, rng):
        seen.update(blas_threads())
        return ms.Pair(rng.random(n))

    problem = ms.Problem(ms.Simulator(sample, max_level=0))
    before = blas_threads()
    with single_threaded():  # As a factory does, on this thread.
        assert blas_threads() == {1}
    ms.estimate(problem, work=10, workers=0)
    assert (seen, blas_threads()) == ({1}, before)
