"""Which files are a bigpca result's own, and so what a new result may replace."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from bigpca.errors import BigPCAError, UsageError
from bigpca.storage.location import Location

METADATA = "zarr.json"
# The root attribute that lists a result's arrays, to tell them from any that a user adds.
MEMBERS = "bigpca_members"
# How many foreign files a refusal names.
NAMED_FILES = 5


def root_metadata(result: Location) -> dict[str, Any] | None:
    """The Zarr metadata of a bigpca result, or None if `result` is anything else."""
    if result.is_local and not result.is_folder():
        return None
    with suppress(FileNotFoundError, ValueError):
        match json.loads((result / METADATA).read()):
            case {"attributes": {"bigpca": dict()}} as metadata:
                return dict(metadata)
    return None


def is_metadata(name: str) -> bool:
    return name.rpartition("/")[2] == METADATA


def record_members(result: Location) -> None:
    """List the arrays and groups of a finished result in its root attributes."""
    metadata = root_metadata(result)
    if metadata is None:
        raise BigPCAError(f"The staged result {result} is gone or unfinished. Run the job again.")
    nodes = (name.rpartition("/")[0] for name in result.files(folder=True) if is_metadata(name))
    metadata["attributes"][MEMBERS] = sorted(filter(None, nodes))
    (result / METADATA).write(json.dumps(metadata, indent=2).encode())


def own_files(metadata: dict[str, Any]) -> re.Pattern[str]:
    """Matches the relative names of the files that the result with this root metadata wrote."""
    root, node = re.escape(METADATA), rf"({re.escape(METADATA)}|c([/.]\d+)*)"
    members = (f"{re.escape(name)}/{node}" for name in metadata["attributes"].get(MEMBERS, ()))
    return re.compile("|".join([node if metadata.get("node_type") == "array" else root, *members]))


def refuse_foreign_files(output: Location, own: Sequence[re.Pattern[str]]) -> None:
    foreign = (name for name in output.files() if not any(p.fullmatch(name) for p in own))
    names = sorted(islice(foreign, NAMED_FILES + 1))
    if names:
        listed = ", ".join(names[:NAMED_FILES]) + (" and more" if names[NAMED_FILES:] else "")
        raise UsageError(
            f"{output} holds files that bigpca did not write: {listed}. "
            "Move them out, or choose another output."
        )


def refuse_overlap(output: Location, inputs: Iterable[Location]) -> None:
    for source in inputs:
        holds, inside = _holds(output, source), _holds(source, output)
        if holds or inside:
            relation = "is" if holds and inside else "holds" if holds else "is inside"
            raise UsageError(f"{output} {relation} the input {source}. Choose another output.")


def _holds(outer: Location, inner: Location) -> bool:
    if outer.is_local != inner.is_local:
        return False
    if not outer.is_local:
        return f"{_object_name(inner)}/".startswith(f"{_object_name(outer)}/")
    # By identity, not by name: bind mounts and case-blind disks give a folder several names.
    path = Path(os.path.realpath(inner.url))
    for ancestor in (path, *path.parents):
        with suppress(OSError):
            if ancestor.samefile(outer.url):
                return True
    return False


def _object_name(place: Location) -> str:
    """The same for every spelling of the scheme, such as s3:// and s3a://."""
    return f"{type(place.fs).__name__}/{str(place).partition('://')[2]}"
