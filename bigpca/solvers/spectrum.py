"""What a solver finds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bigpca.schema import Array
from bigpca.statistics.centred import Summary
from bigpca.statistics.columns import Columns
from bigpca.statistics.scaling import Scaling


@dataclass(frozen=True)
class Counts:
    """What became of the input's rows."""

    rows: int
    used: int
    """Rows that were not dropped and have a weight."""
    dropped: int
    filled: int
    """Gaps that took their feature's mean."""
    weight: float

    @classmethod
    def of(cls, columns: Columns) -> "Counts":
        return cls(columns.rows, columns.used, columns.dropped, columns.filled, columns.weight)

    @property
    def samples(self) -> int:
        """A row of weight w counts as w rows."""
        return max(self.used, round(self.weight))


@dataclass(frozen=True, eq=False)
class State:
    """All that a later fit needs to know about these rows."""

    summary: Summary
    root: bool = False
    """Whether the summary's matrix is a root R of the scatter matrix RᵀR, and not that matrix."""


@dataclass(frozen=True)
class Step:
    """An iterative solver's progress after one pass."""

    variance: float
    """Of the components so far."""
    residual: float
    """The largest ‖Cv − λv‖ / λ among them."""
    converged: int


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The leading eigenpairs of C = ZᵀWZ / (Σw − 1)."""

    values: Array
    """Every eigenvalue that is known, descending; the first k are kept."""
    vectors: Array
    """Shape (at most k, d). Eigenvalues of 0 may lack theirs until the spectrum is settled."""
    slack: Array
    """Shape (k,): an estimate of each kept eigenvalue's absolute error."""
    rest_squares: float
    """Σ λ² over the eigenvalues that are not in `values`."""
    scaling: Scaling
    counts: Counts
    state: State | None = None
    left: Array | None = None
    """Shape (n, k): the scores divided by √((n − 1) λ), if they came for free."""
    history: tuple[Step, ...] = ()

    @cached_property
    def error(self) -> Array:
        """Shape (k,): the estimated relative errors."""
        kept = self.values[: len(self.slack)]
        unresolved = np.where(self.slack == 0, 0, np.inf)
        return np.divide(self.slack, kept, out=unresolved, where=kept > 0)

    def without_state(self) -> "Spectrum":
        return replace(self, state=None, left=None)

    @classmethod
    def failed(cls, scaling: Scaling, counts: Counts) -> "Spectrum":
        """The result of arithmetic that overflowed or underflowed."""
        return cls(
            np.zeros(1), np.zeros((0, len(scaling.seen))), np.full(1, np.inf), 0, scaling, counts
        )
