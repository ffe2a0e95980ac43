"""Signs that stay steady from one fit to the next, and how far the components have moved."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.errors import DataError
from bigpca.jobs.inputs import Where, model_place
from bigpca.jobs.summary import Summary
from bigpca.model.model import Model
from bigpca.output.model_file import read_model
from bigpca.schema import Array, Features
from bigpca.storage.location import Location


@dataclass(frozen=True, eq=False)
class Reference:
    """The model of `align_to`. If that is the output itself, there is none on the first run."""

    place: Location | None = None
    model: Model | None = None
    is_output: bool = False

    @classmethod
    def of(
        cls, where: str | None, output: Where, storage_options: Mapping[str, Any]
    ) -> "Reference":
        if where is None:
            return cls()
        place = model_place(where, storage_options)
        is_output = place == model_place(output, storage_options)
        return cls(place, None if is_output else read_model(place), is_output)

    @property
    def terms(self) -> Any:
        """A job that is aligned to its own last result is still the same job."""
        return self.model.components if self.model else self.is_output

    @property
    def places(self) -> list[Location]:
        return [self.place] if self.place and not self.is_output else []

    def settled(self, features: Features) -> "Reference":
        """Ready to align models of these features. The output must be locked by now."""
        settled = self
        if self.place and self.is_output and (self.place / "zarr.json").exists():
            settled = Reference(self.place, read_model(self.place), True)
        if settled.model:
            settled._columns(features, settled.model)
        return settled

    def align(self, model: Model) -> tuple[Array, Summary]:
        """The signs that turn `model` towards the reference, and the drift. Angles are degrees."""
        if (old := self.model) is None:
            return np.ones(model.k), {}
        overlap = model.components[:, self._columns(model.features, old)] @ old.components.T
        cosines, shared, signs = overlap.diagonal(), min(model.k, old.k), model.signs_towards(old)
        before, after = old.variance[:shared], model.variance[:shared]
        drift = {
            "reference": str(self.place),
            "flipped": np.flatnonzero(signs < 0).tolist(),
            "angles": _degrees(np.abs(cosines)),
            "principal_angles": _degrees(np.linalg.svd(overlap, compute_uv=False)),
            "variance_shift": [
                new / was - 1 if was else None
                for new, was in zip(after.tolist(), before.tolist(), strict=True)
            ],
        }
        return signs, {"drift": drift}

    def _columns(self, features: Features, old: Model) -> Array | slice:
        try:
            columns = features.positions_of(old.features, any_units=True)
        except DataError as reason:
            raise DataError(
                f"The input does not match {self.place}: {reason}. "
                "Align to a model of the same features."
            ) from None
        return slice(None) if columns is None else columns


def _degrees(cosines: Array) -> list[float]:
    return list(map(float, np.degrees(np.arccos(np.minimum(cosines, 1)))))
