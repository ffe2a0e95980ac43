"""Who runs, and the variants that each may choose its best from."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.cores import CORES
from benchmarks.specs import Case

# Threads of Dask, and of BLAS.
THREADS = {
    "BLAS threads": (1, CORES),
    "Dask threads": (CORES, 1),
    "Dask and BLAS threads": (CORES, CORES),
    "one thread": (1, 1),
}

# The floor's direct methods are hopeless beyond the first size, and Krylov below the second.
_DIRECT_SIZE = 4096
_KRYLOV_SIZE = 1000


def _as_it_is(case: Case) -> list[str]:
    return [""]


def _in_ram(case: Case) -> list[str]:
    return ["BLAS threads", "one thread"]


def _on_dask(case: Case) -> list[str]:
    return [""] if case.workers else ["Dask threads", "Dask and BLAS threads", "BLAS threads"]


def _methods(case: Case) -> list[str]:
    n, d = case.data.rows, case.data.features
    possible = {
        "covariance": d <= min(n, _DIRECT_SIZE),
        "gram": n < d and n <= _DIRECT_SIZE,
        "krylov": min(n, d) > _KRYLOV_SIZE,
    }
    return [method for method in possible if possible[method]]


@dataclass(frozen=True)
class Contender:
    function: str
    """`module:name` in this package. It takes a job, and may return figures of its own."""
    role: str
    variants: Callable[[Case], list[str]] = _as_it_is
    once: bool = False
    whole_process: bool = False


CONTENDERS = {
    "bigpca": Contender("ours:python", "ours"),
    "bigpca-cli": Contender("ours:command_line", "ours", whole_process=True),
    "floor": Contender("floor:floor", "floor", _methods),
    "imports": Contender("ours:imports", "floor", whole_process=True),
    "scikit-learn": Contender("peers:scikit_learn", "peer", _in_ram),
    "scanpy": Contender("peers:scanpy", "peer", _on_dask),
    "incremental": Contender("peers:incremental", "peer", _in_ram, once=True),
    "dask-ml": Contender("peers:dask_ml", "peer", _on_dask, once=True),
    "xeofs": Contender("peers:xeofs", "peer", _in_ram, once=True),
}


def contender_of(name: str) -> Contender:
    return CONTENDERS[name.partition(":")[0]]
