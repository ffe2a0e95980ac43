"""Whole jobs, each of which returns a fitted estimator."""

import os
from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict

from bigpca import jobs
from bigpca.errors import UsageError
from bigpca.estimator import inputs
from bigpca.estimator.parameters import settings_of
from bigpca.estimator.pca import PCA
from bigpca.jobs.meters import shown
from bigpca.jobs.readings import remembering
from bigpca.model.growing import refuse_other_settings
from bigpca.output.model_file import read_model
from bigpca.settings import Options, Reading, Settings, build, refuse_unknown
from bigpca.storage.location import Location


def run(input: Any, output: str | os.PathLike[str], *, quiet: bool = False, **settings: Any) -> PCA:
    """The main job: fit `input`, of shape (n, d), and write the model with the scores, (n, k).

    `output` is Zarr, or Parquet if its name says so. It is written all or nothing, an interrupted
    run resumes, and a finished one returns at once. The result's `summary_` tells how it went.

    `settings` are those of `PCA` and of `open`, and `overwrite`, `diagnostics`, `report`,
    `color_by`, `align_to`, `scheduler` and `workers`, as on the command line. On a terminal it
    shows progress bars, unless `quiet`.

    >>> pca = bigpca.run("x.zarr", "out.zarr", n_components=2)
    >>> xr.open_zarr("out.zarr").scores.shape, pca.summary_["passes"]
    ((1000, 2), 2)
    """
    kinds = Settings, Reading, Options
    refuse_unknown(settings, (name for kind in kinds for name in kind.__struct_fields__))
    fitting, reading, options = (
        {name: settings[name] for name in kind.__struct_fields__ if name in settings}
        for kind in kinds
    )
    how, where = settings_of(fitting), build(Options, options)
    weights = (reading.get(name) for name in ("sample_weight", "feature_weights"))
    if not all(isinstance(weight, str | None) for weight in weights):
        input = inputs.open(input, **reading)
        reading = {"storage_options": reading.get("storage_options", {})}
    with shown(quiet) as meter:
        outcome = jobs.run(input, output, how, build(Reading, reading), where, progress=meter)
    assert outcome.model is not None
    return PCA.of(outcome.model, outcome.summary)


def load(path: str | os.PathLike[str], storage_options: dict[str, Any] | None = None) -> PCA:
    """Read a saved model, or the one in the output of `run`. It keeps no tie to the place.

    >>> bigpca.PCA(2).fit(X).save("model.zarr")
    >>> bigpca.load("model.zarr").components_.shape
    (2, 5)
    """
    return PCA.of(read_model(Location.of(path, storage_options or {})))


def merge(parts: Iterable[PCA], n_components: int | float | str | None = None) -> PCA:
    """The PCA that one fit on the rows of all these would give.

    They must have the same features and settings. If their `n_components` differ, give one.

    >>> whole = bigpca.merge([bigpca.PCA(2).fit(X[:300]), bigpca.PCA(2).fit(X[300:])])
    >>> np.allclose(whole.components_, bigpca.PCA(2).fit(X).components_)
    True
    """
    streams = (part._stream(f"Part {i}").folded() for i, part in enumerate(parts, 1))
    if (first := next(streams, None)) is None:
        raise UsageError("There is nothing to merge. Give one or more fitted PCAs.")
    growth, settings = first.growth, first.settings
    for i, stream in enumerate(streams, 2):
        refuse_other_settings(settings, stream.settings, f"Part {i}")
        if n_components is None and stream.settings.n_components != settings.n_components:
            raise UsageError(f"Parts 1 and {i} differ in n_components. Give merge the one to use.")
        growth = growth.join(stream.growth, settings, f"Part {i}")
    if n_components is not None:
        settings = settings_of(asdict(settings) | {"n_components": n_components})
    return PCA.of(remembering(growth.model(settings, "The merged model"), first.reading))
