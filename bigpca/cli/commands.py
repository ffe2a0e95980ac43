"""The commands. Each names its arguments and settings, and calls one job."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

import click

from bigpca.cli.flags import flag
from bigpca.cli.request import Request, with_config
from bigpca.errors import UsageError
from bigpca.settings import OPTIONS_OF, Options, Reading, Settings
from bigpca.version import __version__

Handler = Callable[[Any, Request, dict[str, Any]], Any]
"""Of the module `bigpca.jobs`, the request, and the keywords of a job that reads data."""

_FITTING, _READING = Settings.__struct_fields__, Reading.__struct_fields__
_STORAGE = ("storage_options",)
_SECTIONS = {"Settings": Settings, "Reading the input": Reading, "The job": Options}
_FEWER = {"n_components": "Use only this many of the model's components, or a variance fraction."}
_AS_BEFORE = {"n_components": "Components to keep, if not as many as the model was asked for."}


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        def section(option: click.Parameter) -> str:
            titles = (t for t, kind in _SECTIONS.items() if option.name in kind.__struct_fields__)
            return next(titles, "Options")

        options = (p for p in self.get_params(ctx) if isinstance(p, click.Option))
        for title, members in groupby(options, section):
            with formatter.section(title):
                formatter.write_dl([row for m in members if (row := m.get_help_record(ctx))])


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s")
def group() -> None:
    """Exact PCA for data larger than RAM.

    \b
    For example:
      bigpca run data.zarr pca.zarr -k 16
    """


def _common() -> list[click.Option]:
    return [
        click.Option(["--config"], metavar="FILE", help="A TOML job file. Flags override it."),
        click.Option(
            ["--date", "day"],
            type=click.DateTime(["%Y-%m-%d"]),
            metavar="YYYY-MM-DD",
            help="The {date} in the job file's paths.  [default: today]",
        ),
        click.Option(["--json", "as_json"], is_flag=True, help="Print the summary as JSON."),
        click.Option(
            ["--log-format"],
            type=click.Choice(["plain", "json"]),
            help="Log each pass as a line with its time, in place of a bar.",
        ),
        click.Option(["-q", "--quiet"], is_flag=True, help="Print only warnings and errors."),
    ]


def command(
    places: Mapping[str, str],
    settings: Sequence[str],
    meanings: Mapping[str, str] = {},
    needs_k: bool = False,
) -> Callable[[Handler], Handler]:
    """`places` has each path's key in a config file, with its name in the usage line."""

    def register(handler: Handler) -> Handler:
        name = handler.__name__
        flags = [*settings, *OPTIONS_OF.get(name, ())]
        # A plan is of a run, so it takes a run's file.
        allowed = {*places, *flags, *(("output", *OPTIONS_OF["run"]) if name == "plan" else ())}

        def callback(
            config: str | None,
            day: datetime | None,
            as_json: bool,
            log_format: str | None,
            quiet: bool,
            **parsed: Any,
        ) -> None:
            given = {key: value for key, value in parsed.items() if value not in (None, ())}
            values = with_config(given, config, day.date() if day else None, allowed)
            for key, shown in places.items():
                if not values.get(key):
                    raise click.UsageError(f"{shown} is missing.")
            if needs_k and "n_components" not in values:
                raise UsageError(
                    "n_components is missing. Add -k with a count such as 16, or a share of the "
                    "variance such as 0.9."
                )
            _perform(handler, values, as_json, log_format, quiet)

        params: list[click.Parameter] = [_place(key, shown) for key, shown in places.items()]
        params += [*(flag(key, meanings.get(key)) for key in flags), *_common()]
        group.add_command(_Command(name, callback=callback, params=params, help=handler.__doc__))
        return handler

    return register


def _place(key: str, shown: str) -> click.Parameter:
    """None is required, since a config file may give it."""
    if shown.startswith("--"):
        return click.Option(["-o", shown, key], metavar="MODEL", help="Where the result goes.")
    return click.Argument([key], False, metavar=shown, nargs=-1 if key == "models" else 1)


def _perform(
    handler: Handler, values: Mapping[str, Any], as_json: bool, log_format: str | None, quiet: bool
) -> None:
    request = Request.of(values)
    from bigpca import jobs
    from bigpca.engine.resources import PROCESS_BYTES
    from bigpca.jobs.meters import shown

    with shown(quiet, every_pass=log_format is not None) as meter:
        summary = handler(jobs, request, {"progress": meter, "baseline": PROCESS_BYTES}).summary
    if as_json:
        click.echo(json.dumps(summary))
    elif not quiet:
        from bigpca.cli.display import display

        display(summary)


@command({"input": "INPUT", "output": "OUTPUT"}, _FITTING + _READING, needs_k=True)
def run(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Fit, and write the model with every row's scores.

    INPUT is Zarr, Parquet, CSV, NetCDF, HDF5, AnnData or .npy, at a path or a URL. OUTPUT is a Zarr
    group, or a Parquet file if its name ends in .parquet.
    """
    return jobs.run(r["input"], r["output"], r.settings, r.reading, r.options, **more)


@command({"input": "INPUT", "output": "MODEL"}, _FITTING + _READING, needs_k=True)
def fit(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Fit, and write the model alone."""
    return jobs.fit(r["input"], r["output"], r.settings, r.reading, r.options, **more)


@command(
    {"model": "MODEL", "input": "INPUT", "output": "OUTPUT"},
    ("n_components", "missing", "memory", *_READING),
    _FEWER | {"missing": "What to do on a gap, if not what the fit did."},
)
def transform(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Write the scores of new rows."""
    more |= {"missing": r.values.get("missing"), "n_components": r.count}
    places = r["model"], r["input"], r["output"]
    return jobs.transform(*places, r.reading, r.options, r.settings.memory, **more)


@command(
    {"model": "MODEL", "input": "SCORES", "output": "OUTPUT"},
    ("n_components", "memory", *_READING),
    _FEWER,
)
def inverse(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Turn scores back into rows."""
    places = r["model"], r["input"], r["output"]
    return jobs.inverse(
        *places, r.reading, r.options, r.settings.memory, n_components=r.count, **more
    )


@command({"input": "INPUT"}, _FITTING + _READING, needs_k=True)
def plan(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Show how a run would go, without reading the data."""
    return jobs.plan(r["input"], r.settings, r.reading, r.options, **more)


@command(
    {"model": "MODEL", "input": "INPUT", "output": "NEW_MODEL"},
    ("n_components", "memory", *_READING),
    _AS_BEFORE,
)
def update(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Add the rows appended to a model's input.

    INPUT is all of the data. Only the rows that MODEL has not seen are read.
    """
    places = r["model"], r["input"], r["output"]
    return jobs.update(
        *places, r.reading, r.options, r.settings.memory, n_components=r.count, **more
    )


@command({"models": "MODEL...", "output": "--output"}, ("n_components", *_STORAGE), _AS_BEFORE)
def merge(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Join models of different rows into the model of them all."""
    storage = r.reading.storage_options
    return jobs.merge(r["models"], r["output"], r.options, storage, n_components=r.count, **more)


@command({"model": "MODEL", "output": "NEW_MODEL"}, ("n_components", *_STORAGE), _FEWER, True)
def cut(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Keep only a model's first components."""
    return jobs.cut(r["model"], r["output"], r.count, r.options, r.reading.storage_options)


@command({"input": "INPUT", "output": "OUTPUT"}, ("memory", *_READING))
def convert(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Write any input as well-chunked Zarr."""
    return jobs.convert(r["input"], r["output"], r.reading, r.options, r.settings.memory, **more)


@command({"model": "MODEL"}, _STORAGE)
def info(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Describe a model, or any other result."""
    return jobs.info(r["model"], r.reading.storage_options)


@command({"model": "MODEL", "report": "PAGE"}, (*_STORAGE, "color_by", "overwrite"))
def report(jobs: Any, r: Request, more: dict[str, Any]) -> Any:
    """Draw a model, or the output of run, as one HTML page."""
    options, storage = r.options, r.reading.storage_options
    return jobs.report(r["model"], r["report"], options.color_by, options.overwrite, storage)
