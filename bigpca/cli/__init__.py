"""The `bigpca` command. Nothing numerical is imported until a job starts."""

import gc
import json
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from bigpca.cli import logs
from bigpca.cli.commands import group
from bigpca.cli.signals import Stopped, stopping_on_signals
from bigpca.errors import BigPCAError, BudgetError, OptionError, UsageError


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    code = invoke(sys.argv[1:])
    # Collecting the libraries' objects at exit would take longer than a small job.
    gc.freeze()
    sys.exit(code)


def invoke(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit code."""
    with logs.to_stderr(arguments):
        try:
            with stopping_on_signals():
                group.main(list(arguments) or ["--help"], "bigpca", standalone_mode=False)
        except click.UsageError as error:
            command = error.ctx.command_path if error.ctx else "bigpca"
            failure: BigPCAError = UsageError(f"{error.format_message()} See {command} --help.")
        except Stopped as stop:
            failure = _StoppedError(stop.number)
        except MemoryError:
            failure = BudgetError("The machine ran out of memory. Set a lower --memory.")
        except OptionError as error:
            # --json reports the class's name, and scripts match on the public one.
            failure = UsageError(str(error))
        except BigPCAError as error:
            failure = error
        except Exception as error:
            traceback.print_exc()
            failure = BigPCAError(
                f"Unexpected {type(error).__name__}. This is a bug in bigpca: please report it."
            )
        else:
            return 0
        logs.log.error("%s", failure)
    if "--json" in arguments:
        kind = type(failure).__name__.lstrip("_")
        report = {"type": kind, "message": str(failure), "exit_code": failure.exit_code}
        if needed := getattr(failure, "needed", 0):
            report["needed"] = needed
        click.echo(json.dumps({"error": report}))
    return failure.exit_code


class _StoppedError(BigPCAError):
    def __init__(self, number: int) -> None:
        name = signal.Signals(number).name
        super().__init__(f"Stopped by {name}. Run the same command to go on from its checkpoint.")
        self.exit_code = 128 + number
