"""Command-line options, made from the fields of the settings."""

import csv
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click
from msgspec import NODEFAULT, inspect

from bigpca.errors import UsageError
from bigpca.settings import Options, Reading, Settings

FIELDS = {
    field.name: field
    for kind in (Settings, Reading, Options)
    for field in inspect.type_info(kind).fields  # type: ignore[attr-defined]
}

_METAVARS = {
    "n_components": "K",
    "memory": "SIZE",
    "report": "PAGE",
    "align_to": "MODEL",
    "scheduler": "ADDRESS",
    "delimiter": "CHARACTER",
}


def flag(name: str, meaning: str | None = None) -> click.Option:
    """An option whose value is None unless it is given, so that a config file can fill it."""
    field, long = FIELDS[name], "--" + name.replace("_", "-")
    assert isinstance(field.type, inspect.Metadata)
    meaning = meaning or (field.type.extra_json_schema or {})["description"]
    if (
        not any(field.default is blank for blank in (None, False, NODEFAULT))
        and field.default != ()
    ):
        meaning += f"  [default: {'on' if field.default is True else field.default}]"
    names = ["-k", long] if name == "n_components" else [long]
    how: dict[str, Any]
    match _alternatives(field.type):
        case [inspect.BoolType()]:
            names, how = [f"{long}/--no-{long[2:]}"], {}
        case [inspect.LiteralType(values=values)]:
            how = {"type": click.Choice(values)}
        case [inspect.VarTupleType()]:
            how = {"multiple": True, "callback": _given(_names), "metavar": "NAME,..."}
        case [inspect.DictType()]:
            how = {"multiple": True, "callback": _given(_mapping), "metavar": "KEY=VALUE"}
        case [inspect.StrType()]:
            how = {"metavar": _METAVARS.get(name, "NAME")}
        case _:
            how = {
                "callback": _given(_number),
                "metavar": _METAVARS.get(name, "NUMBER"),
                "type": str,
            }
    return click.Option([*names, name], help=meaning, default=None, **how)


def takes_number(name: str) -> bool:
    """Whether the setting may be a number or a truth value."""
    kinds = inspect.IntType, inspect.FloatType, inspect.BoolType
    return any(isinstance(kind, kinds) for kind in _alternatives(FIELDS[name].type))


def _alternatives(kind: inspect.Type) -> list[inspect.Type]:
    """The types that a value may have, None apart."""
    if isinstance(kind, inspect.Metadata):
        return _alternatives(kind.type)
    if isinstance(kind, inspect.UnionType):
        return [inner for member in kind.types for inner in _alternatives(member)]
    return [] if isinstance(kind, inspect.NoneType) else [kind]


def _given(parse: Callable[[Any], Any]) -> Callable[[Any, Any, Any], Any]:
    return lambda context, option, value: None if value in (None, ()) else parse(value)


def _number(text: str) -> int | float | str:
    """What is no number stays text, for the settings to accept or refuse."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _names(lists: tuple[str, ...]) -> tuple[str, ...]:
    """As in CSV, a name that holds a comma goes in double quotes."""
    return tuple(name for text in lists for row in csv.reader(text.splitlines()) for name in row)


def _mapping(entries: tuple[str, ...]) -> dict[str, Any]:
    """A value stays text, as a key of digits must, unless it is true, false or a JSON object."""
    options: dict[str, Any] = {}
    try:
        for entry in entries:
            if entry.startswith("{"):
                options |= json.loads(entry)
            else:
                key, value = entry.split("=", 1)
                is_json = value in ("true", "false") or value.startswith("{")
                options[key] = json.loads(value) if is_json else value
    except ValueError:
        # The entry may be a secret, so it is not shown.
        raise UsageError("--storage-options takes KEY=VALUE, or a JSON object.") from None
    return options
