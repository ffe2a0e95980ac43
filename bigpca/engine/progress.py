"""What the engine tells a front end as it works."""


class Progress:
    """Reports nothing. Subclasses draw bars or write log lines."""

    def start(self, label: str, rows: int | None, row_bytes: float) -> None:
        """A pass begins. `rows` is None if they are not yet counted."""

    def advance(self, rows: int) -> None:
        """More rows are done. May be called from several threads."""

    def finish(self) -> None:
        """The pass is over, whether or not it succeeded."""
