import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bigpca.engine.plan import plan_pass
from bigpca.engine.resources import Resources
from bigpca.errors import BudgetError
from bigpca.schema import Features, Schema
from bigpca.sources.base import Layout
from bigpca.statistics.base import Footprint

MB = 10**6


def plan(n, resources, band=10_000, value=MB, **options):
    schema = Schema(n, Features.unnamed(100), np.dtype("f4"))
    layout = Layout.regular(n, band, 10 * MB)
    return plan_pass(schema, layout, Footprint(value, MB, 1e-7), resources, **options)


@given(st.integers(1, 10**9), st.integers(1, 16), st.integers(0, 3), st.integers(1, 9))
def test_runs_cover_the_bands_once(n, threads, workers, align):
    made = plan(n, Resources(10**10, threads, workers=workers), align=align)
    cuts = np.array([made.cut(run) for run in range(made.runs + 1)])
    assert (cuts[0], cuts[-1]) == (0, made.bands)
    assert (np.diff(cuts) > 0).all()
    assert not (cuts[:-1] % align).any()


def test_memory_does_not_grow_with_the_rows():
    assert plan(10**9, Resources(10**10, 4)).memory == plan(10**12, Resources(10**10, 4)).memory


def test_tasks_do_not_follow_the_chunks():
    assert plan(10**7, Resources(10**10, 4), band=10).runs == plan(10**7, Resources(10**10, 4)).runs


def test_threads_give_way_to_the_budget():
    made = plan(10**8, Resources(100 * MB, 16))
    assert 1 < made.threads < 16
    assert made.memory <= 100 * MB
    with pytest.raises(BudgetError, match="budget is 10MB"):
        plan(10**8, Resources(10 * MB, 16))
