"""Where a job's result goes: one Zarr group, or a Parquet file of scores with its model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from bigpca.errors import UsageError, require
from bigpca.model.model import Model
from bigpca.model.projection import ERROR, T2
from bigpca.output.group import Group
from bigpca.output.model_file import read_model, write_model
from bigpca.schema import Schema
from bigpca.sources import FORMATS
from bigpca.storage.location import Location
from bigpca.storage.staging import Staging

Description = dict[str, Any]
IsCurrent = Callable[[Description | None], bool]

# Measured: Arrow, and a row group being gathered and encoded.
_PARQUET_BYTES = 150 * 10**6


def is_parquet(place: Location) -> bool:
    return place.name.lower().endswith(FORMATS["parquet"].endings)


def parquet_module() -> ModuleType:
    return require("bigpca.output.parquet", "tables")


def model_beside(table: Location) -> Location:
    return table.parent / f"{table.name.rpartition('.')[0]}.model.zarr"


class ZarrDestination:
    """The job fills `group`, which then becomes the output."""

    memory = 0
    """What the commit takes."""

    def __init__(self, stage: Staging, output: Location) -> None:
        self.stage, self.group = stage, Group(stage.result)
        self.places: dict[str, str] = {"output": str(output)}

    def is_finished(self, is_current: IsCurrent) -> bool:
        return is_current(self.stage.existing)

    def earlier_model(self) -> Model | None:
        return read_model(self.stage.output) if "model" in (self.stage.existing or ()) else None

    def committed_group(self) -> Location | None:
        return self.stage.output

    def prepare(self, is_current: IsCurrent) -> None:
        self.stage.prepare()

    def check(self, schema: Schema, k: int, diagnostics: bool) -> None:
        """Refuse scores that could not be written."""

    def commit(
        self, description: Description, model: Model | None, schema: Schema | None
    ) -> Location:
        """Returns where the whole group now is."""
        self._close(self.group, description, model)
        self.stage.commit()
        return self.stage.output

    @staticmethod
    def _close(group: Group, description: Description, model: Model | None) -> None:
        group.close(description | ({"model": write_model(group, model)} if model else {}))


class ParquetDestination(ZarrDestination):
    """Workers cannot share one file, so they fill a temporary group, which is then exported."""

    memory = _PARQUET_BYTES

    def __init__(self, stage: Staging, output: Location, beside: Staging | None) -> None:
        super().__init__(stage, output)
        self.group, self._beside = Group(stage.work / "scores"), beside
        self._extras: Sequence[str] = ()
        if beside:
            self.places["model"] = str(model_beside(output))

    def is_finished(self, is_current: IsCurrent) -> bool:
        return all(is_current(stage.existing) for stage in (self.stage, self._beside) if stage)

    def earlier_model(self) -> Model | None:
        return read_model(self._beside.output) if self._beside else None

    def committed_group(self) -> None:
        return None

    def prepare(self, is_current: IsCurrent) -> None:
        # A run that was killed between its two commits has left this job's own model.
        if self._beside and not self.stage.existing and is_current(self._beside.existing):
            self._beside = None
        if self._beside:
            self._beside.prepare()
        self.stage.prepare()

    def check(self, schema: Schema, k: int, diagnostics: bool) -> None:
        parquet, self._extras = parquet_module(), (T2, ERROR) * diagnostics
        parquet.refuse_clashes(schema.ids, [*parquet.score_names(k), *self._extras])

    def commit(
        self, description: Description, model: Model | None, schema: Schema | None
    ) -> Location:
        assert schema is not None
        parquet = parquet_module()
        self._close(self.group, description, model)
        keys: Mapping[str, str] = {name: key for key, name in self.group.keys("id").items()}
        table = parquet.StoredScores(self.group.location, schema, keys, self._extras)
        ids = {name: name for name in schema.ids}
        names = list(table.schema.features.names)
        parquet.write_parquet(table, self.stage.result, names, description | {"ids": ids})
        if self._beside:
            self._close(Group(self._beside.result), description | {"kind": "fit"}, model)
            self._beside.commit()
        self.stage.commit()
        return self.group.location


def claim(
    stack: ExitStack,
    command: str,
    output: Location,
    key: str | None,
    overwrite: bool,
    inputs: Sequence[Location],
) -> ZarrDestination:
    """Lock the output until `stack` closes."""
    if not is_parquet(output):
        return ZarrDestination(stack.enter_context(Staging(output, key, overwrite, inputs)), output)
    if command not in ("run", "transform"):
        raise UsageError(
            f"{output}: only the scores of run and transform can be Parquet. "
            "Give a name that ends in .zarr."
        )
    describe = parquet_module().describe_parquet
    stage = stack.enter_context(Staging(output, key, overwrite, inputs, True, describe))
    beside = Staging(model_beside(output), None, overwrite, inputs) if command == "run" else None
    return ParquetDestination(stage, output, beside and stack.enter_context(beside))
