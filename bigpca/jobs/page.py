"""The report's file, written all or nothing."""

import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

from bigpca.errors import UsageError, require
from bigpca.storage.location import Location
from bigpca.storage.staging import Staging

_GENERATOR = b'<meta name="generator" content="bigpca">'
_HEAD_BYTES = 1000

# The last line says which result the page shows, so that a finished job need not draw it again.
_SUBJECT = "\n<!-- subject {} -->\n"
_LAST_LINE = re.compile(_SUBJECT.format(r"(\w+)").encode() + rb"\Z")


class Page:
    """The right to write a report at `place`, until `stack` closes."""

    def __init__(
        self,
        stack: ExitStack,
        place: Location,
        color_by: str | None,
        overwrite: bool,
        others: Sequence[Location],
    ) -> None:
        # Looked for, and not yet imported: they would take memory from the job.
        for library in ("jinja2", "matplotlib"):
            if find_spec(library) is None:
                require(library, "report")
        for other in others:
            if f"{place}/".startswith(f"{other}/"):
                raise UsageError(f"The report {place} would lie in {other}. Choose another place.")
        self.place, self._color_by = place, color_by
        self._stage = stack.enter_context(Staging(place, None, overwrite, others, True, _describe))

    def shows(self, subject: str) -> bool:
        return self._stage.existing == {"subject": subject}

    def prepare(self) -> None:
        self._stage.prepare()

    def check(self, ids: Collection[str]) -> None:
        """Refuse to colour by something that the result will not have."""
        if self._color_by is not None and self._color_by not in ids:
            known = f"Choose from {', '.join(map(repr, ids))}" if ids else "The input has no ids"
            raise UsageError(
                f"color_by is {self._color_by!r}, which is not an id. {known}. "
                "A table's numeric column becomes one with --id-columns."
            )

    def write(self, result: Location, summary: dict[str, Any] | None, subject: str) -> None:
        html = require("bigpca.report.page", "report").render(result, self._color_by, summary)
        self._stage.result.write((html + _SUBJECT.format(subject)).encode())
        self._stage.commit()


def _describe(page: Location) -> dict[str, Any] | None:
    if _GENERATOR not in page.read(0, _HEAD_BYTES):
        return None
    match = _LAST_LINE.search(page.read())
    return {"subject": match and match[1].decode()}
