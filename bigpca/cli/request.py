"""What the user asked for: the arguments and the flags, over any config file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, TypeVar

from msgspec import Struct

from bigpca.cli.config import read_config
from bigpca.errors import UsageError
from bigpca.settings import Options, Reading, Settings, build

S = TypeVar("S", bound=Struct)


@dataclass(frozen=True)
class Request:
    values: Mapping[str, Any]
    """Only those that were given."""
    settings: Settings
    reading: Reading
    options: Options

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Request":
        def part(kind: type[S]) -> S:
            return build(kind, {k: v for k, v in values.items() if k in kind.__struct_fields__})

        return cls(values, part(Settings), part(Reading), part(Options))

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    @property
    def count(self) -> int | float | None:
        """`n_components`, for a command that cannot judge the whole spectrum."""
        if self.settings.n_components == "mle":
            raise UsageError("n_components='mle' needs a fit. Give a count or a fraction.")
        return self.settings.n_components


def with_config(
    given: dict[str, Any], file: str | None, day: date | None, allowed: Collection[str]
) -> dict[str, Any]:
    if file is None:
        if day is not None:
            raise UsageError("--date fills in {date} in a config file. Add --config.")
        return given
    overridden = given.keys() - {"storage_options"}
    if overridden & {"scheduler", "workers"}:
        overridden |= {"scheduler", "workers"}
    values = read_config(file, day or date.today(), overridden)
    if unused := [key for key in values if key not in allowed]:
        raise UsageError(f"{file}: {unused[0]} does not apply to this command. Leave it out.")
    if isinstance(stored := values.get("storage_options"), dict):
        given = given | {"storage_options": stored | given.get("storage_options", {})}
    return values | given
