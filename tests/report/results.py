"""Results to report on."""

from bigpca.jobs.fitting import run
from bigpca.settings import Options, Reading, Settings, build
from bigpca.storage.location import Location


def result_of(data, folder, k, diagnostics=False, reading=None, **settings):
    """The model and the place of a run."""
    outcome = run(
        data,
        str(folder / "out.zarr"),
        build(Settings, {"n_components": k, **settings}),
        build(Reading, reading or {}),
        Options(diagnostics=diagnostics),
    )
    return outcome.model, Location.of(folder / "out.zarr")
