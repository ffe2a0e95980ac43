import dask.array as da
import numpy as np
import pytest
import zarr

from bigpca.errors import AccuracyError, BudgetError
from bigpca.settings import Settings
from bigpca.solvers import auto
from bigpca.solvers.base import Problem
from tests.oracle import assert_right, decaying, engine_of, fitted, normal, truth, with_spectrum


def unreadable(shape, chunks, dtype="f4"):
    def refuse(block):
        raise AssertionError("The data was read.")

    return da.empty(shape, chunks=chunks, dtype=dtype).map_blocks(
        refuse, meta=np.empty((0, 0), dtype)
    )


@pytest.mark.parametrize(
    ("shape", "chunks", "name"),
    [
        ((10**7, 100), (10**5, 100), "covariance_eigh"),
        ((300, 10**6), (300, 10**4), "gram"),
        ((50_000, 100_000), (250, 100_000), "randomized"),
    ],
)
def test_the_shape_decides_without_reading(shape, chunks, name):
    problem = Problem(engine_of(unreadable(shape, chunks), "2GB"), Settings(n_components=10))
    choice = auto.choose(problem)
    assert choice.solver.name == name
    assert choice.cost.memory <= 2e9


def test_a_refusal_names_a_size_that_is_enough():
    x = unreadable((10**6, 3000), (2000, 3000))
    with pytest.raises(BudgetError, match=r"needs \d+MB") as caught:
        fitted(x, 10, memory="20MB")
    assert auto.choose(Problem(engine_of(x, caught.value.needed), Settings(n_components=10))).cost


@pytest.mark.parametrize(
    ("dtype", "last", "arithmetic", "passes"),
    [("f4", 0.3, "float32", 1), ("f4", 1e-3, "float64", 2), ("f8", 1e-6, "qr", 2)],
)
def test_arithmetic_moves_up_only_as_far_as_needed(dtype, last, arithmetic, passes):
    x = with_spectrum(20_000, 20, np.geomspace(1, last, 10)).astype(dtype)
    model = fitted(x, 10, svd_solver="covariance_eigh")
    assert (model.record.arithmetic, model.record.passes) == (arithmetic, passes)
    assert_right(model, truth(x), 1e-9 if dtype == "f8" else 1e-5)


def test_different_units_need_no_second_pass():
    x = (decaying(2000, 10) + normal(2000, 1, 1)) * 10.0 ** np.linspace(-3, 3, 10)
    model = fitted(x)
    assert model.record.passes == 1
    assert_right(model, truth(x), 1e-9)


@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized", "gram"])
@pytest.mark.parametrize("seed", range(4))
def test_few_distinct_values_round_alike_and_are_still_right(solver, seed):
    random = np.random.default_rng(seed)
    shape = (300, 1500) if solver == "gram" else (6000, 60)
    x = (
        (decaying(*shape, 1, seed) @ normal(shape[1], shape[1]) > 0) * random.uniform(0.05, 3)
    ).astype("f4")
    assert_right(fitted(x, 25, svd_solver=solver), truth(x))


def test_slow_convergence_moves_to_a_direct_solver(monkeypatch):
    x = normal(3000, 400).astype(np.float32)
    monkeypatch.setattr(auto, "choose", lambda problem: auto.weigh(problem, auto.SOLVERS[2]))
    model = fitted(x, 5)
    assert model.record.solver == "covariance_eigh"
    assert 1 < model.record.passes < 8
    assert_right(model, truth(x))


def test_an_error_if_nothing_exact_enough_fits(monkeypatch):
    monkeypatch.setattr(auto, "SOLVERS", auto.SOLVERS[:1])
    with pytest.raises(AccuracyError, match=r"component 2 has an estimated relative error"):
        fitted(with_spectrum(500, 10, [1, 1e-5]), 2)


def test_values_too_large_to_square():
    with pytest.raises(AccuracyError, match="too large"):
        fitted(normal(50, 4) * 1e200, 2)


@pytest.mark.parametrize("rows", [1024, 10**4, 10**7])
def test_up_to_1024_features_the_model_has_moments(rows):
    x = np.broadcast_to(np.float32(0), (rows, 1024))
    chosen = auto.choose(Problem(engine_of(x), Settings(n_components=2)))
    assert chosen.solver.name == "covariance_eigh"


def test_slow_reading_is_worth_wider_blocks():
    def passes(compressors):
        options = {"dtype": "f4", "chunks": (200, 20_000), "compressors": compressors}
        x = zarr.create_array({}, shape=(200_000, 20_000), **options)
        return auto.choose(Problem(engine_of(x, "2GB"), Settings(n_components=20))).cost.passes

    assert passes(zarr.codecs.GzipCodec()) < passes(None)
