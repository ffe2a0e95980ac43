"""A job as a TOML file."""

import os
import re
import tomllib
from collections.abc import Collection
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from bigpca.cli.flags import FIELDS, takes_number
from bigpca.errors import UsageError
from bigpca.settings import refuse_unknown

PLACES = ("input", "output", "model", "models")
_PATHS = (*PLACES, "report", "align_to")

_VARIABLE = r"\$\$|\$\{(?P<name>\w+)(?::-(?P<default>[^}]*))?\}"
_IN_TEXT = re.compile(_VARIABLE)
_IN_PATHS = re.compile(_VARIABLE + r"|\$(?P<bare>[A-Za-z_]\w*)|\{date(?::(?P<format>[^}]+))?\}")


def read_config(file: str, day: date, overridden: Collection[str]) -> dict[str, Any]:
    """The file's values, with variables filled in and paths made absolute.

    Those that flags override are left out, so the variables that they name need not be set.
    """
    try:
        table = tomllib.loads(Path(file).read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}.") from None
    folder = os.path.dirname(os.path.abspath(file))
    try:
        if "k" in table:
            raise UsageError("There is no setting 'k'. Its name here is 'n_components'.")
        refuse_unknown(table, [*FIELDS, *PLACES])
        return {
            key: _paths(key, value, folder, day) if key in _PATHS else _setting(key, value, day)
            for key, value in table.items()
            if key not in overridden
        }
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None


def _paths(key: str, value: Any, folder: str, day: date) -> Any:
    if key == "models":
        if not isinstance(value, list):
            raise UsageError('models is not valid: give a list, such as ["a.zarr", "b.zarr"].')
        return [_paths("An entry of models", item, folder, day) for item in value]
    if not isinstance(value, str) or not value:
        raise UsageError(f"{key} is not valid: give a path or a URL, in quotes.")
    path = _filled(key, value, day, _IN_PATHS)
    return path if "://" in path else os.path.join(folder, os.path.expanduser(path))


def _setting(key: str, value: Any, day: date) -> Any:
    """A variable is text, which may spell a number or a truth value."""
    filled = _filled(key, value, day)
    if filled != value and takes_number(key):
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {filled}")["value"]
    return filled


def _filled(key: str, value: Any, day: date, pattern: re.Pattern[str] = _IN_TEXT) -> Any:
    """In one sweep, so that what a variable holds is never filled in its turn."""

    def fill(match: re.Match[str]) -> str:
        parts = match.groupdict()
        if (name := parts["name"] or parts.get("bare")) is None:
            return "$" if match[0] == "$$" else format(day, parts["format"] or "")
        # An empty variable would turn ${ROOT}/x into /x.
        if (text := os.environ.get(name) or parts["default"]) is None:
            raise UsageError(f"{key} needs the environment variable {name}. Set it.")
        return text

    if isinstance(value, dict):
        return {name: _filled(key, item, day) for name, item in value.items()}
    return pattern.sub(fill, value) if isinstance(value, str) else value
