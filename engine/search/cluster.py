"""Does a sweep's tasks on a Dask cluster. No file system is shared: data goes out, and run folders come back."""

import dataclasses
import re
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import tomli_w

from reverie.engine.data.dataset import Dataset
from reverie.engine.errors import InputError
from reverie.engine.extras import import_extra
from reverie.engine.files import replace_file
from reverie.engine.runs.folder import RunFolder
from reverie.engine.search.tasks import DataCache, SweepTask, data_key, perform, record_failure
from reverie.engine.settings import Settings, trust
from reverie.engine.training.control import Control

Files = dict[str, bytes]
"""A run folder, by relative path."""
_CONNECT_SECONDS = 15
_WORKER_SECONDS = 300
_ATTEMPTS = 3


@contextmanager
def connected(address: str) -> Iterator[Any]:
    distributed = import_extra("distributed", "cluster", "--cluster")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise InputError(f"The scheduler at {address} has no workers.") from None
        yield client


def slots(client: Any) -> int:
    return int(sum(client.nthreads().values()))


def run_tasks(tasks: Sequence[SweepTask], cache: DataCache, control: Control, client: Any) -> None:
    """Dask itself runs a dead worker's task again. If the data died with it, that is sent again too."""
    from distributed import Event

    halt = Event(f"reverie-stop-{uuid.uuid4()}", client)
    sent: dict[str, Any] = {}

    def submit(task: SweepTask) -> Any:
        settings = Settings.build(task.settings[0])
        key = data_key(settings)
        if key not in sent or sent[key].status != "finished":
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            (sent[key],) = client.scatter([cache.get(settings)], broadcast=True, hash=False)
        source = Path(settings.model.class_.rpartition(":")[0])
        code = source.read_bytes() if source.suffix == ".py" else None
        begun = [_pack(Path(path)) for path in task.folders]
        return client.submit(_perform_remotely, _Parcel(task, begun, code, halt.name), sent[key], pure=False)

    running = {submit(task): (task, 1) for task in tasks}
    while running:
        if control.stopping:
            halt.set()
            if not client.nthreads():  # No worker is left to hand anything back.
                client.cancel(list(running))
                return
        time.sleep(0.02)
        for future in [future for future in running if future.done()]:
            task, attempt = running.pop(future)
            try:
                for path, files in zip(task.folders, future.result(), strict=True):
                    _unpack(files, Path(path))
                trust.grant(task.settings[0]["model.class"])
            except Exception as error:
                if future.cancelled() and attempt < _ATTEMPTS and not control.stopping:
                    running[submit(task)] = (task, attempt + 1)
                elif future.status == "finished":
                    raise  # The fault is here, such as a full disk, and not the worker's.
                else:
                    message = f"On the cluster: {type(error).__name__}: {error}"
                    record_failure(task, message, [RunFolder(path) for path in task.folders])


@dataclasses.dataclass(frozen=True)
class _Parcel:
    """Opaque to Dask, which would otherwise look for task keys among the settings."""

    task: SweepTask
    begun: Sequence[Files]
    code: bytes | None
    halt: str


def _perform_remotely(parcel: _Parcel, data: Dataset) -> list[Files]:
    from distributed import Event

    halt = Event(parcel.halt)
    control = Control()
    asked = time.monotonic()
    if halt.is_set():
        return list(parcel.begun)

    def check_halt(_: object) -> None:
        nonlocal asked
        if time.monotonic() - asked > 1:
            asked = time.monotonic()
            if halt.is_set():
                control.stop()

    control.on_snapshot = check_halt
    with tempfile.TemporaryDirectory() as scratch:
        home = here = parcel.task.settings[0]["model.class"]
        if parcel.code is not None:
            source = Path(scratch, "own.py")
            source.write_bytes(parcel.code)
            here = f"{source.resolve()}:{home.rpartition(':')[2]}"
        folders = [Path(scratch, str(number)) for number in range(len(parcel.begun))]
        for files, folder in zip(parcel.begun, folders, strict=True):
            _unpack(_naming(files, here), folder)
        settings = [{**values, "model.class": here} for values in parcel.task.settings]
        perform(SweepTask(settings, list(map(str, folders)), parcel.task.work), data, control, "", most_threads=1)
        return [_naming(_pack(folder), home) for folder in folders]


def _naming(files: Files, own_class: str) -> Files:
    """The same run, with its own model's file named as it is on this side."""
    if not own_class or "config.toml" not in files:
        return files
    line = tomli_w.dumps({"class": own_class}).encode()
    return files | {"config.toml": re.sub(rb"(?m)^class = .*\n", lambda _: line, files["config.toml"], count=1)}


def _pack(folder: Path) -> Files:
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != "lock"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _unpack(files: Mapping[str, bytes], folder: Path) -> None:
    """The summary goes last, since it is what says that a trial is finished."""
    for name in sorted(files, key=lambda name: name == "summary.json"):
        path = folder.joinpath(*PurePosixPath(name).parts)
        if not path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"A worker sent a file from outside its run: {name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, files[name])
