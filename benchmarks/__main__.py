"""python -m benchmarks [GROUP or CASE ...], then python -m benchmarks report."""

import argparse
import json
import os
import shutil
import warnings
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.cases import GROUPS
from benchmarks.contenders import CONTENDERS
from benchmarks.services import ROOT
from benchmarks.specs import Case
from benchmarks.tables import cells, ratio_table

# These would hold BLAS to another processor's kernels, or to fewer threads, for some contenders.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")


def main() -> None:
    for name in _UNSET:
        os.environ.pop(name, None)
    warnings.filterwarnings("ignore", module="anndata")
    parser = _parser()
    options = parser.parse_args()
    options.data = options.data.resolve()
    options.data.mkdir(parents=True, exist_ok=True)
    file = options.data / f"results-{options.scale:g}.json"
    if options.names == ["report"]:
        from benchmarks.report import write_report

        if not file.exists():
            parser.error(f"{file} does not exist. Run some cases first.")
        return write_report(_read(file), options.docs)

    for name in options.only or ():
        if name.partition(":")[0] not in CONTENDERS:
            parser.error(f"There is no contender {name!r}. Choose from {', '.join(CONTENDERS)}.")
    cases = []
    for name in options.names:
        named = [case for group in GROUPS.values() for case in group if fnmatch(case.name, name)]
        if not (found := GROUPS.get(name, named)):
            parser.error(f"There is no group or case {name!r}. See benchmarks/cases.py.")
        cases += [replace(case, data=case.data.scaled(options.scale)) for case in found]
    for case in cases:
        _run_case(case, options, file)
    print("\n" + ratio_table(cases, _read(file)))
    return None


def _run_case(case: Case, options: argparse.Namespace, file: Path) -> None:
    from benchmarks.datasets import stored
    from benchmarks.driver import measure

    fleeting = case.huge and case.data.format != "lazy"
    if options.generate:
        if not fleeting:
            print(case.name, stored(case.data, options.data)[0], flush=True)
        return
    size = [case.data.rows, case.data.features]
    for name in case.contenders:
        if options.only and name not in options.only:
            continue
        earlier = _read(file).get(case.name, {}).get(name, {})
        known = None if options.retune else earlier.get("variant")
        try:
            row = measure(case, name, options.data, options.repeat, known, options.timeout)
        except Exception as error:
            row = {"failed": str(error) if type(error) is RuntimeError else repr(error)}
        # Read again, to keep the rows that another run has added meanwhile.
        results = _read(file)
        results.setdefault(case.name, {})[name] = row | {"size": size}
        file.write_text(json.dumps(results, indent=1))
        print("{:26}{:28}{:25}{:10}{:30}{:9}{}".format(case.name, *cells(name, row)), flush=True)
    if fleeting:
        shutil.rmtree(options.data / case.data.key, ignore_errors=True)


def _read(file: Path) -> dict:
    return json.loads(file.read_text()) if file.exists() else {}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=list(GROUPS), help=f"{', '.join(GROUPS)}, or cases (* matches)")
    add("--scale", type=float, default=1.0, help="share of each data set's full size")
    add("--repeat", type=int, default=3, help="runs to take the best of (default 3)")
    add("--only", type=lambda text: text.split(","), help="contenders, separated by commas")
    add("--retune", action="store_true", help="try every thread setting again")
    add("--timeout", type=float, default=600, help="seconds for all of one contender's runs")
    add("--generate", action="store_true", help="make the data and run nothing")
    add("--data", type=Path, default=ROOT / "benchmarks/data", help="holds the data and results")
    add("--docs", type=Path, default=ROOT / "docs", help="where report writes")
    return parser


if __name__ == "__main__":
    main()
