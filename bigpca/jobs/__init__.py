"""Whole jobs, from an input to a committed result. The estimator and the command line call these.

`data` is anything that `open_source` takes, a model is a `Model` or its path, and `output` is a
path or a URL. `baseline` is the part of the memory budget that the process takes before any work.
"""

from bigpca.jobs.applying import convert, inverse, transform
from bigpca.jobs.fitting import fit, run
from bigpca.jobs.growing import merge, update
from bigpca.jobs.job import Outcome
from bigpca.jobs.models import cut, info, report, save
from bigpca.jobs.planning import plan

__all__ = [
    "Outcome",
    "convert",
    "cut",
    "fit",
    "info",
    "inverse",
    "merge",
    "plan",
    "report",
    "run",
    "save",
    "transform",
    "update",
]
