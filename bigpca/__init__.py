"""Exact PCA for data larger than RAM.

Names are imported on first use, so that the command line loads no numerical library to start.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from bigpca.errors import (
    AccuracyError,
    BigPCAError,
    BudgetError,
    ConvergenceError,
    DataError,
    RetryableError,
    UsageError,
)
from bigpca.version import __version__

__all__ = [
    "PCA",
    "AccuracyError",
    "BigPCAError",
    "BudgetError",
    "ConvergenceError",
    "DataError",
    "RetryableError",
    "UsageError",
    "__version__",
    "load",
    "merge",
    "open",
    "run",
]

_HOMES = {
    "PCA": "pca",
    "load": "functions",
    "merge": "functions",
    "open": "inputs",
    "run": "functions",
}

if TYPE_CHECKING:
    from bigpca.estimator.functions import load, merge, run
    from bigpca.estimator.inputs import open
    from bigpca.estimator.pca import PCA
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'bigpca' has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f"bigpca.estimator.{_HOMES[name]}"), name)
        return found

    def __dir__():
        return __all__
