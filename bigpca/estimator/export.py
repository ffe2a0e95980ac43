"""A model as plain scikit-learn objects."""

from typing import Any

import numpy as np
from sklearn import decomposition
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from bigpca.errors import UsageError
from bigpca.estimator.fitted import in_dtype
from bigpca.estimator.labels import string_names
from bigpca.model.model import Model


def to_sklearn(model: Model) -> Any:
    scaling, settings = model.scaling, model.settings
    if not scaling.seen.all() or not scaling.factor.all():
        raise UsageError(
            "scikit-learn's PCA cannot leave out masked features, or those of weight 0. "
            "Fit on the other features alone, or serve this model with bigpca.load."
        )
    if settings.whiten and not model.variance.all():
        raise UsageError(
            "scikit-learn would whiten the components of zero variance to huge numbers. "
            f"Call truncate({np.count_nonzero(model.variance)}) first."
        )
    pca = first = decomposition.PCA(model.k, whiten=settings.whiten)
    arrays = {
        "components_": model.components,
        "explained_variance_": model.variance,
        "explained_variance_ratio_": model.ratio,
        "singular_values_": model.singular_values,
        "noise_variance_": model.noise_variance,
        "mean_": scaling.centre,
    }
    d, n = model.features.size, model.record.counts.used
    if settings.standardize or model.feature_weights is not None:
        first, scale = StandardScaler(), 1 / scaling.factor
        first.mean_, first.scale_, first.var_ = scaling.centre.copy(), scale, scale**2
        first.n_features_in_, first.n_samples_seen_ = d, n
        arrays["mean_"] = np.zeros(d)
    vars(pca).update({name: in_dtype(model, values).copy() for name, values in arrays.items()})
    pca.n_components_, pca.n_samples_, pca.n_features_in_ = model.k, n, d
    if (names := string_names(model.features)) is not None:
        first.feature_names_in_ = names.astype(object)
    return pca if first is pca else Pipeline([("scale", first), ("pca", pca)])
