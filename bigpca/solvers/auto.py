"""Choose a solver, and move up to better arithmetic or another solver until the bound is met."""

import math
from dataclasses import dataclass

from bigpca.errors import BudgetError, UsageError
from bigpca.solvers.accuracy import BOUND, bound_for, meets, missed, settle
from bigpca.solvers.base import Arithmetic, Cost, Problem, Solver, TooSlowError
from bigpca.solvers.covariance import Covariance
from bigpca.solvers.gradient import Gradient
from bigpca.solvers.gram import GramSolver
from bigpca.solvers.krylov import Krylov
from bigpca.solvers.rank import most_components
from bigpca.solvers.spectrum import Counts, Spectrum
from bigpca.solvers.tsqr import Tsqr

SOLVERS: tuple[Solver, ...] = (Covariance(), GramSolver(), Krylov(), Gradient(), Tsqr())

# Below this many entries, float32 saves too little to be worth a possible second try.
_SMALL_ENTRIES = 200_000

# Covariance is taken without weighing the others if it needs less time than weighing them does.
_OBVIOUS_SECONDS = 0.02

# Up to this many features it is taken if it fits, so that users can rely on having its moments.
_NARROW_FEATURES = 1024

# Beyond that, another solver must be this much faster, as its model cannot be updated or merged.
_MOMENTS_BONUS = 1.3

# With this many features, the best solver depends on the rows, so unknown ones are worth counting.
_WIDE_FEATURES = 4096

# Products cannot tell an eigenvalue from 0 if its relative error is larger than this.
UNRESOLVED = 0.25


@dataclass(frozen=True)
class Candidate:
    solver: Solver
    arithmetic: Arithmetic
    cost: Cost | None
    refusal: BudgetError | UsageError | None = None

    @property
    def seconds(self) -> float:
        bonus = _MOMENTS_BONUS if self.solver is SOLVERS[0] else 1
        return math.inf if self.cost is None else self.cost.seconds / bonus


def weigh(problem: Problem, solver: Solver, arithmetic: Arithmetic | None = None) -> Candidate:
    arithmetic = arithmetic or _first_arithmetic(problem, solver)
    try:
        if solver.iterative and problem.settings.n_components == "mle":
            raise UsageError("n_components='mle' needs the whole spectrum. Use --svd-solver auto.")
        return Candidate(solver, arithmetic, solver.cost(problem, arithmetic))
    except (BudgetError, UsageError) as refusal:
        return Candidate(solver, arithmetic, None, refusal)


def choose(problem: Problem) -> Candidate:
    """The solver to start with. Reads no data, and refuses a job that cannot be done."""
    schema, asked = problem.schema, problem.settings.svd_solver
    if (n := schema.n_rows) is not None and (n < 2 or not schema.weighted):
        counts = Counts(n, n, 0, 0, n)
        most_components(problem.engine.source.name, problem.settings, counts, problem.d)
    enough = math.inf if problem.d <= min(_NARROW_FEATURES, problem.n) else _OBVIOUS_SECONDS
    candidates = []
    for solver in SOLVERS:
        if asked in (solver.name, "auto"):
            candidates.append(weigh(problem, solver))
            if candidates[0].seconds < enough:
                break
    best = min(candidates, key=lambda candidate: candidate.seconds)
    if best.refusal:
        refusals = (candidate.refusal for candidate in candidates if candidate.refusal)
        raise min(refusals, key=lambda refusal: getattr(refusal, "needed", 0) or math.inf)
    return best


def solve(problem: Problem) -> tuple[Spectrum, Candidate]:
    """A spectrum that keeps the accuracy promise, and the attempt that gave it."""
    asked = problem.settings.svd_solver
    if asked == GramSolver.name or (asked == "auto" and problem.d > _WIDE_FEATURES):
        problem.engine.count()
    attempt, earlier, dtype = choose(problem), None, problem.schema.dtype
    while True:
        solver, arithmetic = attempt.solver, attempt.arithmetic
        rival = _direct_rival(problem, attempt)
        try:
            earlier = solver.solve(
                problem, arithmetic, earlier, rival.seconds if rival else math.inf
            )
        except TooSlowError:
            assert rival is not None
            attempt = rival
            continue
        # QR is as exact as a float64 SVD of the data, so what it cannot resolve defines the rank.
        exact = arithmetic == "qr"
        bound = bound_for(dtype, direct=not (solver.iterative or exact))
        spectrum = settle(earlier, dtype, BOUND if exact else math.inf)
        if meets(spectrum, bound):
            return spectrum, attempt
        if (better := _better(problem, attempt)) is None:
            spectrum = settle(earlier, dtype, UNRESOLVED if arithmetic == "float64" else math.inf)
            if meets(spectrum, bound):
                return spectrum, attempt
            name = problem.engine.source.name
            raise missed(
                spectrum, bound, name, "raise --memory, so that more exact arithmetic fits"
            )
        attempt, earlier = better, earlier.without_state()
        del spectrum


def _first_arithmetic(problem: Problem, solver: Solver) -> Arithmetic:
    """Float32, unless it is unlikely to be enough: the smallest eigenvalues suffer most."""
    narrow = (
        problem.settings.tol >= BOUND if solver.iterative else problem.schema.dtype.itemsize <= 4
    )
    large = problem.n * problem.d >= _SMALL_ENTRIES and problem.settings.learning_rate is None
    leading = isinstance(problem.settings.n_components, float) or problem.k < min(
        problem.n, problem.d
    )
    cheap = narrow and large and leading
    return next(level for level in solver.arithmetic if cheap or level != "float32")


def _direct_rival(problem: Problem, attempt: Candidate) -> Candidate | None:
    """The direct solver to turn to if an iterative one converges slowly."""
    if not attempt.solver.iterative or problem.settings.svd_solver != "auto":
        return None
    level = None if attempt.arithmetic == "float32" else attempt.arithmetic
    direct = (s for s in SOLVERS if not s.iterative)
    return _fastest([weigh(problem, s, level if level in s.arithmetic else None) for s in direct])


def _better(problem: Problem, attempt: Candidate) -> Candidate | None:
    """The cheapest attempt with more exact arithmetic that fits."""
    if attempt.arithmetic == "qr":
        return None
    options = []
    if attempt.arithmetic == "float32":
        allowed = (s for s in SOLVERS if problem.settings.svd_solver in ("auto", s.name))
        options = [weigh(problem, s, "float64") for s in allowed if "float64" in s.arithmetic]
    return _fastest(options) or _fastest(
        [weigh(problem, s, "qr") for s in SOLVERS if "qr" in s.arithmetic]
    )


def _fastest(candidates: list[Candidate]) -> Candidate | None:
    return min((c for c in candidates if c.cost), key=lambda c: c.seconds, default=None)
