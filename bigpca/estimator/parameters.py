"""Constructor arguments, which may be scikit-learn's, as settings."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from bigpca.settings import Settings, build


def settings_of(parameters: Mapping[str, Any]) -> Settings:
    """From those of `parameters` that are settings."""
    values = {name: parameters[name] for name in Settings.__struct_fields__ if name in parameters}
    # ARPACK stands for converged results at the least cost, which is what `auto` gives.
    if values.get("svd_solver") == "arpack":
        del values["svd_solver"]
    if isinstance(tol := values.get("tol"), Real) and tol == 0:
        del values["tol"]
    values["random_state"] = _seed(values.get("random_state"))
    try:
        return msgspec.convert(values, Settings)
    except msgspec.ValidationError:
        # A hundred times slower, but it takes NumPy's scalars and explains what it refuses.
        return build(Settings, values)


def _seed(state: Any) -> Any:
    if isinstance(state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(state.bytes(4))
    return 0 if state is None else state
