"""A tiny job that stages a result, and ways to run it in a process that dies or fails."""

import errno
import itertools
import json
import multiprocessing
import os
import signal

from bigpca.storage.location import Location
from bigpca.storage.staging import Staging

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["s3fs", __name__])


def contents(number):
    """The files of a Zarr group whose array `x` holds `number`, in `4 - number` chunks."""
    length = 4 - number
    array = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [length],
        "data_type": "uint8",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [1]}},
        "chunk_key_encoding": {"name": "default"},
        "fill_value": 0,
        "codecs": [{"name": "bytes"}],
    }
    group = {"zarr_format": 3, "node_type": "group", "attributes": {"bigpca": {"number": number}}}
    chunks = {f"x/c/{index}": bytes([number]) for index in range(length)}
    metadata = {"x/zarr.json": array, "zarr.json": group}
    return chunks | {name: json.dumps(value).encode() for name, value in metadata.items()}


def build(result, number):
    for name, data in contents(number).items():
        (result / name).write(data)


def run(output, number, key=None, overwrite=True, inputs=()):
    with Staging(output, key, overwrite, inputs) as stage:
        stage.prepare()
        build(stage.result, number)
        (stage.work / "checkpoint").write(b"done")
        stage.commit()


def seen(output):
    """The number that a Zarr reader finds, or None if nothing opens. Fails on a part or a mix."""
    import zarr

    try:
        values = zarr.open_array((output / "x").store(), mode="r")[:].tolist()
    except FileNotFoundError:
        assert not (output / "zarr.json").exists()
        return None
    number = 4 - len(values)
    assert values == [number] * len(values)
    if (output / "zarr.json").exists():
        assert zarr.open_group(output.store(), mode="r").attrs["bigpca"] == {"number": number}
    return number


def assert_only(output, number):
    """`output` is that whole result, and nothing else lies in it or beside it."""
    assert seen(output) == number
    assert sorted(output.files()) == sorted(contents(number))
    assert output.parent.names() == [output.name]


def before_step(step, action, patch=setattr):
    """Call `action` in place of the `step`-th change to a disk. Returns the count of changes."""
    counter = itertools.count()
    for name in ("mkdir", "replace", "fsync", "unlink", "rmdir"):
        patch(os, name, _counted(getattr(os, name), counter, step, action))
    return counter


def _counted(function, counter, step, action):
    def counted(*arguments, **options):
        if next(counter) == step:
            action()
        return function(*arguments, **options)

    return counted


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def no_space():
    raise OSError(errno.ENOSPC, "No space left on device")


def run_until_killed(output, number, step):
    if output.is_local:
        before_step(step, die)
    else:
        fs, counter = output.fs, itertools.count()
        for name in ("pipe_file", "rm_file"):
            setattr(fs, name, _counted(getattr(fs, name), counter, step, die))
        Location.copy_object = _counted(Location.copy_object, counter, step, die)
    run(output, number, key="job")


def hold(output, entered, leave):
    with Staging(output, None, True, ()) as stage:
        entered.set()
        leave.wait(60)
        build(stage.result, 2)
        stage.commit()


def exit_code(function, *arguments):
    process = processes.Process(target=function, args=arguments)
    process.start()
    process.join(120)
    return process.exitcode
