"""The files of a table, in order, with their Hive partition keys."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from bigpca.errors import DataError
from bigpca.sources import FORMATS
from bigpca.sources.files import is_glob
from bigpca.storage.location import Location

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def list_files(location: Location, format_: str) -> dict[Location, dict[str, str]]:
    """The files that a file's name, a folder or a glob stands for, each with its keys."""
    root, endings = location, FORMATS[format_.lower()].endings
    if location.exists():
        if not location.is_folder():
            return {location: {}}
        names = set(_folder_files(root, "", endings))
    else:
        while is_glob(root):
            root = root.parent
        base, names = root.path, set()
        matches = location.attempt(lambda: location.fs.glob(location.path, detail=True))
        for path, info in matches.items():
            name = path.removeprefix(base).lstrip("/")
            names.update(
                _folder_files(root, f"{name}/", endings) if info["type"] == "directory" else [name]
            )
    visible = sorted((name for name in names if not _is_hidden(name)), key=_natural)
    if not visible:
        raise DataError(f"There is no {format_} file at {location}. Check the path.")
    if (root / "_delta_log").exists():
        raise DataError(
            f"{root} is a Delta table, whose files include deleted rows. Export it to Parquet."
        )
    return {root / name: _keys(name) for name in visible}


def _folder_files(root: Location, prefix: str, endings: tuple[str, ...]) -> Iterator[str]:
    """Those with one of the endings, or with none, as Hive names them."""
    for name in (prefix + name for name in (root / prefix.rstrip("/")).files()):
        if root.is_local and (root / name).is_folder():
            # A link, which `files` does not follow.
            yield from _folder_files(root, f"{name}/", endings)
        elif name.lower().endswith(endings) or "." not in (root / name).name:
            yield name


def _is_hidden(name: str) -> bool:
    return any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in name.split("/"))


def _natural(name: str) -> tuple[list[Any], str]:
    """Sorts part.2 before part.10."""
    pieces = re.split("([0-9]+)", name)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], name


def _keys(name: str) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}
