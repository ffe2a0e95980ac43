from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_limits

from bigpca.statistics import blas
from tests.oracle import decaying, fitted


@pytest.mark.parametrize("own", [1, 2])
def test_a_long_step_gets_the_callers_threads_and_no_more(own):
    with threadpool_limits(own):
        with blas.threads(1):
            with blas.step(0.001):
                assert blas.current() == 1
            with blas.step(60):
                assert blas.current() == own
            assert blas.current() == 1
        assert blas.current() == own


def test_fits_on_several_threads_leave_the_limit_as_it_was():
    x, before = decaying(3000, 80), blas.current()
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(lambda _: fitted(x, 3), range(60)))) == 60
    assert blas.current() == before
