"""Expected failures. A message names the cause and the remedy; the class gives the exit code."""

from importlib import import_module
from types import ModuleType


class BigPCAError(Exception):
    """Base of every expected failure."""

    exit_code = 1


class UsageError(BigPCAError, ValueError):
    """A setting or an argument is wrong."""

    exit_code = 2


class OptionError(UsageError):
    """A reading option does not apply to an input, or names a column or dimension that it lacks."""

    def __init__(self, message: str, option: str = "", column: str | None = None) -> None:
        super().__init__(message)
        self.option, self.column = option, column


class DataError(BigPCAError, ValueError):
    """The input or the model is missing, damaged or unsuitable."""

    exit_code = 3


class BudgetError(BigPCAError):
    """The job does not fit in the memory budget."""

    exit_code = 4

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


class AccuracyError(BigPCAError):
    """No available arithmetic meets the accuracy bound."""

    exit_code = 4


class ConvergenceError(AccuracyError):
    """An iterative solver ran out of passes."""


class RetryableError(BigPCAError):
    """The same command may succeed later: a lock is held, or a cluster or store is unreachable."""

    exit_code = 75


def require(module: str, extra: str) -> ModuleType:
    """Import a module that needs an optional library, or say how to install that library."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("bigpca"):
            raise
        raise UsageError(
            f"This needs {error.name}, which is not installed. "
            f"In the bigpca folder, run: pip install '.[{extra}]'"
        ) from error
