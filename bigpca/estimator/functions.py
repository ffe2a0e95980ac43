"""Whole jobs, each of which returns a fitted estimator."""

import os
from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict

from bigpca.errors import UsageError
from bigpca.estimator.parameters import settings_of
from bigpca.estimator.pca import PCA
from bigpca.model.growing import refuse_other_settings
from bigpca.output.model_file import read_model
from bigpca.storage.location import Location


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
    return PCA.of(growth.model(settings, "The merged rows"))
