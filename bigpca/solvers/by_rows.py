"""The Gram matrix as a function, U ↦ G U, at one pass over slabs of columns a call.

With far fewer rows than features, the vectors are short, and a slab knows its own scales.
"""

from dataclasses import dataclass, replace

import numpy as np

from bigpca.schema import Array
from bigpca.solvers import wide
from bigpca.solvers.base import Cost, Problem
from bigpca.solvers.operator import LABEL, Found, Pace, Start
from bigpca.solvers.rank import most_components
from bigpca.solvers.spectrum import Spectrum
from bigpca.statistics.inner import Gram, GramProduct, Inner

# Rounding blurs a weak component's scores in proportion to the strongest one's. Counted this many
# times in the error, that calls for float64 before it reaches 1e-4 of their spread.
_BLUR = 2

# What each pass spends anew on an entry: to mask it, and to mend gaps.
_MASK_SECONDS, _GAP_SECONDS = 6e-10, 3e-9

# To turn one sparse entry from rows to columns, once.
_TURNING_SECONDS = 2e-8

# What it saves on an entry of a kept slab, whose sums are known.
_NOTED_SECONDS = 5e-10


@dataclass(frozen=True)
class ByRows:
    problem: Problem
    dtype: str

    @property
    def size(self) -> int:
        return self.problem.n

    def pace(self, b: int, held: int, passes: int) -> Pace:
        problem, vectors = self.problem, np.broadcast_to(0.0, (self.size, b))
        statistic = GramProduct(wide.slabs_of(problem, self.dtype), vectors)
        footprint = statistic.footprint(wide.slab_schema(problem))
        pace = Pace.of(problem, statistic.slabs.recipe, footprint, held, passes, across=True)
        last, memory = wide.components_route(problem, self.dtype, held)
        # Kept slabs stay for the last pass, if they still fit.
        memory = max(memory, min(last.memory + pace.kept, problem.engine.resources.memory))
        entries, density = problem.n * problem.d, problem.schema.density
        turning = _TURNING_SECONDS * entries * (density or 0)
        once, seconds = pace.once, pace.once.seconds + last.plan.seconds + turning
        once = Cost(once.passes + 1, max(once.memory, memory), seconds, once.copies, scores=True)
        entry = self._entry_seconds() - _NOTED_SECONDS * bool(pace.kept) if density is None else 0
        return Pace(once, pace.seconds + entries * entry / last.plan.threads, pace.kept)

    def _entry_seconds(self) -> float:
        schema, gaps = self.problem.schema, self.problem.settings.missing != "error"
        return _MASK_SECONDS * schema.maskable + _GAP_SECONDS * gaps

    def operator(
        self, block: Array, held: int, passes: int, earlier: Spectrum | None
    ) -> "GramOperator":
        return GramOperator(self.problem, self.dtype, block, held, passes)


class GramOperator:
    def __init__(self, problem: Problem, dtype: str, block: Array, held: int, passes: int) -> None:
        engine, slabs = problem.engine, wide.slabs_of(problem, dtype)
        self._problem, self._dtype, self.held, self.passes = problem, dtype, held, 0
        first = GramProduct(slabs, block.T, variances=problem.count is None)
        footprint = first.footprint(wide.slab_schema(problem))
        engine.keep(slabs.recipe, footprint, held, passes, across=True)
        inner, weights, counts = wide.first_pass(problem, first, self._pass)
        self._slabs, census = replace(slabs, weights=weights), inner.census
        most = most_components(engine.source.name, problem.settings, counts, census.features)
        live = np.ones(problem.n, bool) if weights is None else weights > 0
        image = inner.matrix.T / (counts.weight - 1)
        self.start = Start(counts, most, live, census.variance, image)

    def __call__(self, vectors: Array) -> Array:
        inner = self._pass(GramProduct(self._slabs, vectors.T))
        return np.divide(inner.matrix.T, self.start.counts.weight - 1, order="C")

    def spectrum(self, found: Found | None) -> Spectrum:
        counts, weights = self.start.counts, self._slabs.weights
        left = np.zeros((0, counts.rows)) if found is None else found.vectors
        vectors, mending, scaling = wide.components(
            self._problem, self._dtype, weights, left.T.copy(), self.held
        )
        if found is None or not scaling.finite:
            return Spectrum.failed(scaling, counts)
        roots = np.sqrt(found.values[: len(left)])
        blur = _BLUR * np.finfo(self._dtype).eps * roots.max(initial=0) * roots
        found = replace(found, slack=found.slack + blur)
        spectrum = found.spectrum(vectors, scaling, counts)
        if weights is not None:
            return spectrum
        # The scores along Aᵀ u are G u / √λ, and G u is λ u plus the residual.
        roots = roots[:, None]
        inverse = np.divide(1, roots, out=np.zeros_like(roots), where=roots > 0)
        scores = mending @ (roots * left + inverse * found.residuals)
        return replace(spectrum, left=(inverse * scores).T)

    def _pass(self, statistic: Gram | GramProduct) -> Inner:
        self.passes += 1
        return self._problem.engine.reduce(statistic, LABEL, across=True, held=self.held)
