"""The contract between an iteration and the matrix that it multiplies by. Vectors are rows."""

from dataclasses import dataclass, replace
from typing import Protocol

from bigpca.engine.keeping import FRESH_BYTES_PER_SECOND
from bigpca.schema import Array
from bigpca.solvers.accuracy import product_slack
from bigpca.solvers.base import Cost, Problem
from bigpca.solvers.rank import padded
from bigpca.solvers.spectrum import Counts, Spectrum, Step
from bigpca.statistics.base import Footprint
from bigpca.statistics.rates import CUTTING_SECONDS, SPARSE_CUTTING_SECONDS
from bigpca.statistics.scaling import Scaling
from bigpca.statistics.tiles import Recipe

LABEL = "Iterating"

# Random vectors whose images estimate Σ λ² over the rest of the spectrum.
PROBES = 6


@dataclass(frozen=True, eq=False)
class Start:
    """What the first pass finds."""

    counts: Counts
    most: int
    """The most components that the data allows."""
    live: Array
    """Shape (size,): false where the matrix has a row of zeros."""
    total: float
    """The trace, at least if a fraction of it is asked for. Not finite after an overflow."""
    image: Array
    """The matrix times the first block if `exact`, and otherwise only a better place to start."""
    exact: bool = True


@dataclass(frozen=True, eq=False)
class Found:
    """The result of an iteration, as in `Spectrum`, but in the operator's space."""

    k: int
    values: Array
    vectors: Array
    residuals: Array
    slack: Array
    """One for each vector, without the rounding in products."""
    rest_squares: float
    history: tuple[Step, ...]

    def spectrum(
        self, components: Array, scaling: Scaling, counts: Counts, lag: Array | None = None
    ) -> Spectrum:
        values = padded(self.values, max(self.k, len(self.values)))
        kept = values[: len(components)]
        rounding = product_slack(components, kept, scaling.noise, scaling.variance, lag)
        slack = padded(self.slack + rounding, self.k)
        parts = values, components, slack, self.rest_squares, scaling, counts
        return Spectrum(*parts, history=self.history)


class Operator(Protocol):
    """A symmetric matrix whose eigenvalues are the variances. Making one takes the first pass."""

    start: Start
    passes: int
    held: int
    """The bytes that the driver holds during a pass."""

    def __call__(self, vectors: Array) -> Array:
        """The matrix times vectors of shape (b, size), in one pass."""

    def spectrum(self, found: Found | None) -> Spectrum:
        """The components, with the products' rounding in their errors. None is a failure."""


@dataclass(frozen=True)
class Pace:
    """What an iteration's passes cost, without the driver's arithmetic."""

    once: Cost
    """What does not depend on their number: copying or keeping the data, and any last pass."""
    seconds: float
    """Of each."""
    kept: int
    """The bytes of data that stay in memory."""

    @classmethod
    def of(
        cls,
        problem: Problem,
        recipe: Recipe,
        footprint: Footprint,
        held: int,
        passes: int,
        across: bool = False,
    ) -> "Pace":
        """Of passes over a recipe's tiles or, if `across`, its slabs."""
        engine = problem.engine
        kept = engine.keep_size(recipe, footprint, held, passes, across)
        route = engine.route(footprint, across=across, held=held + kept)
        plan, first = route.plan, Cost.of(route, engine.afford(held), 0)
        each = plan.seconds - (plan.reading if kept else 0)
        if not (kept or across):
            density = problem.schema.density or 1
            entry = SPARSE_CUTTING_SECONDS * density if recipe.sparse else CUTTING_SECONDS
            each += problem.n * problem.d * entry / plan.threads
        once = first.seconds - each + kept / FRESH_BYTES_PER_SECOND / plan.threads
        return cls(replace(first, passes=first.passes - 1, seconds=once), each, kept)


class Side(Protocol):
    """The space in which to iterate: that of the features, or that of the rows."""

    @property
    def size(self) -> int: ...

    def pace(self, b: int, held: int, passes: int) -> Pace:
        """For about so many passes with b vectors. Reads no data, and may raise `BudgetError`."""

    def operator(self, block: Array, held: int, passes: int, earlier: Spectrum | None) -> Operator:
        """Take the first pass. `block` is random, and `earlier` may improve some rows of it."""
