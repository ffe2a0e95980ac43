"""Every setting, defined once for Python, TOML and the command line.

This module loads no numerical library, so that `bigpca --help` starts at once.
"""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from bigpca.errors import UsageError

SolverName = Literal["auto", "covariance_eigh", "gram", "randomized", "full", "gradient"]
Missing = Literal["error", "drop", "mean"]
Names = tuple[str, ...]
Memory = int | float | str

DEFAULT_MEMORY = 0.5


class Settings(Struct, frozen=True, kw_only=True):
    """What to fit, and in how much memory."""

    n_components: Annotated[
        int | float | Literal["mle"] | None,
        Meta(description="Components to keep: a count, a variance fraction, or mle."),
    ] = None
    svd_solver: Annotated[SolverName, Meta(description="How to find the components.")] = "auto"
    center: Annotated[bool, Meta(description="Subtract each feature's mean.")] = True
    standardize: Annotated[
        bool, Meta(description="Divide each feature by its standard deviation.")
    ] = False
    whiten: Annotated[bool, Meta(description="Scale the scores to unit variance.")] = False
    missing: Annotated[
        Missing, Meta(description="On a gap: stop, drop the row, or use the feature's mean.")
    ] = "error"
    tol: Annotated[
        float, Meta(gt=0, description="Iterative solvers: the largest relative residual.")
    ] = 1e-4
    max_iter: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description="Iterative solvers: the most passes.")
    ] = None
    learning_rate: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="Gradient solver: take fixed steps of this size."),
    ] = None
    random_state: Annotated[
        int, Meta(ge=0, description="Iterative solvers: the seed of the starting vectors.")
    ] = 0
    memory: Annotated[
        Memory,
        Meta(description="Memory budget: a size such as 2GB, or a share of what is allowed."),
    ] = DEFAULT_MEMORY

    def __post_init__(self) -> None:
        k = self.n_components
        if (isinstance(k, int) and k < 1) or (isinstance(k, float) and not 0 < k < 1):
            raise UsageError(
                f"n_components is {k}. Give a count of 1 or more, a fraction between 0 and 1, "
                "or mle."
            )
        if self.learning_rate is not None and self.svd_solver != "gradient":
            raise UsageError("learning_rate applies only when svd_solver is gradient.")
        memory_bytes(self.memory, allowed=1)


class Reading(Struct, frozen=True, kw_only=True):
    """How to turn an input into rows of features."""

    variable: Annotated[
        str | None, Meta(description="The array or variable to read, where there are several.")
    ] = None
    sample_dims: Annotated[
        Names | None, Meta(description="Dimensions that index the samples (default: the first).")
    ] = None
    columns: Annotated[Names | None, Meta(description="Table columns to use as features.")] = None
    exclude: Annotated[Names, Meta(description="Table columns to leave out.")] = ()
    id_columns: Annotated[
        Names, Meta(description="Table columns to carry to the output, never features.")
    ] = ()
    layer: Annotated[str | None, Meta(description="AnnData layer to read in place of X.")] = None
    feature_mask: Annotated[
        str | None, Meta(description="AnnData: a true/false column of var that picks the genes.")
    ] = None
    sample_weight: Annotated[
        str | None, Meta(description="The column or variable that weights the rows.")
    ] = None
    feature_weights: Annotated[
        str | None,
        Meta(description="Weights on the features' variance: coslat, or a variable's name."),
    ] = None
    delimiter: Annotated[
        str | None, Meta(description="CSV: the separator, where it cannot be detected.")
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, Meta(description="CSV: the decimal mark, where it is ambiguous.")
    ] = None
    header: Annotated[
        bool | None, Meta(description="CSV: whether there is a row of names, where ambiguous.")
    ] = None
    absent_chunks: Annotated[
        Literal["error", "fill"],
        Meta(
            description="On an absent chunk or an undeclared fill value: stop, or read it as data."
        ),
    ] = "error"
    storage_options: Annotated[
        dict[str, Any], Meta(description="Options for URLs, passed to fsspec.")
    ] = {}


class Options(Struct, frozen=True, kw_only=True):
    """Where a job runs, and what it writes besides its result."""

    overwrite: Annotated[bool, Meta(description="Replace an earlier bigpca result.")] = False
    diagnostics: Annotated[
        bool, Meta(description="Also write each row's Hotelling's T² and reconstruction error.")
    ] = False
    report: Annotated[str | None, Meta(description="Also write an HTML report here.")] = None
    color_by: Annotated[
        str | None, Meta(description="The id that colours the scores in the report.")
    ] = None
    align_to: Annotated[
        str | None, Meta(description="A model to take the signs from, and to measure drift from.")
    ] = None
    scheduler: Annotated[
        str | None, Meta(description="The address of a Dask scheduler to run on.")
    ] = None
    workers: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        Meta(description="Run on a local cluster of this many worker processes."),
    ] = None

    def __post_init__(self) -> None:
        if self.scheduler is not None and self.workers is not None:
            raise UsageError("scheduler joins a cluster, and workers starts one. Give only one.")
        if self.color_by is not None and self.report is None:
            raise UsageError("color_by applies only to a report. Add --report PAGE.html.")


_ON_CLUSTER = ("overwrite", "scheduler", "workers")

OPTIONS_OF: Mapping[str, Names] = {
    "run": Options.__struct_fields__,
    "fit": (*_ON_CLUSTER, "align_to", "report"),
    "transform": (*_ON_CLUSTER, "diagnostics"),
    "inverse": _ON_CLUSTER,
    "convert": _ON_CLUSTER,
    "update": (*_ON_CLUSTER, "align_to"),
    "merge": ("overwrite", "align_to"),
    "cut": ("overwrite",),
    "save": ("overwrite",),
    "plan": ("diagnostics", "scheduler", "workers"),
}
"""The fields of `Options` that each command honours."""

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:(%)|([kmgt]?)(i?)b?)", re.IGNORECASE)


def memory_bytes(memory: Memory, allowed: int) -> int:
    """Turn a size (`"2GB"`, `"512MiB"`, bytes) or a share (`0.5`, `"50%"`) into bytes."""
    match = _SIZE.fullmatch(str(memory).strip())
    if match is None or float(match[1]) == 0:
        raise UsageError(f"memory is {memory!r}. Give a size such as 2GB, or a share such as 0.5.")
    number, percent, unit, binary = float(match[1]), match[2], match[3], match[4]
    if percent:
        return int(allowed * number / 100)
    if not unit and number <= 1:
        return int(allowed * number)
    return int(number * (1024 if binary else 1000) ** _UNITS[unit.lower()])


S = TypeVar("S", bound=Struct)


def build(kind: type[S], values: Mapping[str, Any]) -> S:
    """Make validated settings, refusing an unknown key or a wrong value by name."""
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    refuse_unknown(values, fields)
    checked = {}
    for name, value in values.items():
        plain = value.tolist() if hasattr(value, "tolist") else value
        plain = os.fspath(plain) if isinstance(plain, os.PathLike) else plain
        if isinstance(plain, str) and "tuple" in str(fields[name].type):
            plain = (plain,)
        try:
            checked[name] = msgspec.convert(plain, fields[name].type)
        except msgspec.ValidationError as error:
            raise UsageError(f"{name} is not valid: {error}.{_choices(fields[name])}") from None
    return kind(**checked)


def refuse_unknown(keys: Iterable[str], known: Iterable[str]) -> None:
    """Refuse the first key that is not known, and name the nearest one that is."""
    known = list(known)
    for key in keys:
        if key not in known:
            (nearest,) = difflib.get_close_matches(key, known, n=1, cutoff=0)
            raise UsageError(f"There is no setting {key!r}. The nearest is {nearest!r}.")


def _choices(field: msgspec.structs.FieldInfo) -> str:
    info = msgspec.inspect.type_info(field.type)
    kind = getattr(info, "type", info)
    if isinstance(kind, msgspec.inspect.LiteralType):
        return f" Choose from {', '.join(map(str, kind.values))}."
    if field.name == "n_components":
        return " Give a count, a fraction between 0 and 1, or mle."
    return ""
