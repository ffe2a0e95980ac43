"""The contract between a solver and the code that chooses one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from bigpca.engine.engine import Engine
from bigpca.engine.plan import blas_gain, likely_rows
from bigpca.engine.route import Route
from bigpca.errors import BudgetError, DataError
from bigpca.schema import Schema
from bigpca.settings import Settings
from bigpca.solvers.rank import fixed_count
from bigpca.solvers.spectrum import Spectrum
from bigpca.statistics.centred import Centred, Summary
from bigpca.statistics.tiles import Recipe

C = TypeVar("C", bound=Centred)

Arithmetic = Literal["float32", "float64", "qr"]
"""From cheapest to most exact: products in float32, products in float64, or no squares at all."""

# For planning alone: the components that a variance fraction is guessed to need.
_GUESSED_COMPONENTS = 64


@dataclass(frozen=True)
class Problem:
    engine: Engine
    settings: Settings

    @property
    def schema(self) -> Schema:
        return self.engine.source.schema

    @property
    def n(self) -> int:
        """The rows; a guess until they are counted."""
        return likely_rows(self.schema, self.engine.source.layout)

    @property
    def d(self) -> int:
        return self.schema.features.size

    @property
    def count(self) -> int | None:
        return fixed_count(self.settings)

    @property
    def k(self) -> int:
        """The components; a guess if they depend on the spectrum."""
        guess = _GUESSED_COMPONENTS if isinstance(self.settings.n_components, float) else self.d
        return max(1, min(self.count or guess, self.n, self.d))

    def recipe(self, dtype: str, rows: int, **options: Any) -> Recipe:
        missing = self.settings.missing
        maskable = self.schema.maskable or missing != "error"
        return Recipe(dtype, rows, missing, maskable, **options)

    def cheapest(
        self,
        make: Callable[[Recipe], C],
        dtype: str,
        rows: int,
        sparse: bool,
        squared: bool = False,
    ) -> C:
        """The statistic on dense tiles or, if `sparse` allows it and it is cheaper, sparse ones."""
        forms = (False, True) if sparse and self.schema.density is not None else (False,)
        choices = [make(self.recipe(dtype, rows, sparse=form, squared=squared)) for form in forms]
        return min(choices, key=self._rank) if len(choices) > 1 else choices[0]

    def _rank(self, statistic: Centred) -> tuple[int, float]:
        """What fits comes first, by its time; and then the rest, by the memory that it needs."""
        try:
            return 0, self.engine.route(statistic.footprint(self.schema)).plan.seconds
        except BudgetError as refusal:
            return refusal.needed, math.inf

    def reduce(self, statistic: Centred, label: str, held: int = 0) -> Summary:
        summary: Summary | None = self.engine.reduce(statistic, label, held=held)
        if summary is None:
            raise DataError(f"{self.engine.source.name} has no rows, and PCA needs at least 2.")
        return summary

    def driver_seconds(self, seconds_on_one_core: float) -> float:
        return seconds_on_one_core / blas_gain(self.engine.driver.threads)


@dataclass(frozen=True)
class Cost:
    passes: int
    memory: int
    """The peak, per process."""
    seconds: float
    copies: bool = False
    """Whether it makes a temporary copy of the data."""
    scores: bool = False
    """Whether it works in the rows' space, and so finds their scores."""

    @classmethod
    def of(cls, route: Route, driver_memory: int, driver_seconds: float) -> "Cost":
        """Of one pass, with the copy that it may need, and the driver's work after it."""
        seconds = route.plan.seconds + (route.copy.seconds if route.copy else 0) + driver_seconds
        return cls(
            2 if route.copy else 1, max(route.memory, driver_memory), seconds, bool(route.copy)
        )


class TooSlowError(Exception):
    """An iterative solver would take longer to finish than another would from the start."""


class Solver(Protocol):
    name: str
    arithmetic: tuple[Arithmetic, ...]
    """What it can use, cheapest first."""
    iterative: bool

    def cost(self, problem: Problem, arithmetic: Arithmetic) -> Cost:
        """Reads no data. Raises `BudgetError` if the solver does not fit."""

    def solve(
        self, problem: Problem, arithmetic: Arithmetic, earlier: Spectrum | None, patience: float
    ) -> Spectrum:
        """`earlier` is an attempt that was not exact enough.

        Raises `TooSlowError` if it finds that it needs more than `patience` further seconds.
        """
