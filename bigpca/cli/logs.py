"""Log lines on stderr, as text or JSON."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise

log = logging.getLogger("bigpca")


def printable(text: object) -> str:
    """One line, with the control codes that a name from a user's data may hold spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


class _Lines(logging.Handler):
    """`style` is None for bare messages, or `plain` or `json` for lines with their time."""

    def __init__(self, style: str | None) -> None:
        super().__init__()
        self._style = style

    def emit(self, record: logging.LogRecord) -> None:
        time = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="seconds")
        level, message = record.levelname.lower(), record.getMessage().strip()
        if self._style == "json":
            facts = getattr(record, "facts", {})
            line = json.dumps({"time": time, "level": level, "message": message, **facts})
        elif self._style == "plain":
            line = f"{time} {level.upper()} {printable(message)}"
        else:
            line = printable(message if level == "info" else f"{level.title()}: {message}")
        # Looked up each time, since progress bars put their own stream in its place.
        print(line, file=sys.stderr, flush=True)


@contextmanager
def to_stderr(arguments: Sequence[str]) -> Iterator[None]:
    """Reads its two options itself, because an error in the others must be logged too."""
    words = [part for argument in arguments for part in argument.split("=", 1)]
    handler, level = _Lines(dict(pairwise(words)).get("--log-format")), log.level
    loggers = (log, logging.getLogger("py.warnings"))
    log.setLevel(logging.WARNING if {"--quiet", "-q"} & set(arguments) else logging.INFO)
    logging.captureWarnings(True)
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        logging.captureWarnings(False)
        log.setLevel(level)
