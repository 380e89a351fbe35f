"""Runs the `reverie` command in forked children of a process that has imported everything, so that each is cheap."""

import ctypes
import gc
import importlib
import json
import math
import os
import pkgutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drills import samples
from reverie import engine
from reverie.engine import forks
from reverie.engine.runs import checkpoints
from reverie.engine.runs.folder import RunFolder
from reverie.engine.training import trainer
from reverie.tui.commands import main

LIBC = ctypes.CDLL(None, use_errno=True)
_PATIENCE = 300
"""Seconds after which a child is taken to hang."""
_CHUNK_SECONDS = 0.005

Preparation = Callable[[ExitStack], object]
"""Done in the child before the command. What it puts on the stack is undone after the command."""


@dataclass(frozen=True)
class Ending:
    status: int
    """Negative for the signal that ended the process."""
    out: str
    err: str

    def expect(self, status: int, *words: str) -> "Ending":
        assert "Traceback" not in self.err, self.err
        assert self.status == status, f"Exit status {self.status}, not {status}: {self.err}"
        assert all(word in self.err for word in words), f"Expected {words} in: {self.err}"
        return self


class Child:
    """The command, started now. It saves every few milliseconds, so that a short run has many checkpoints."""

    def __init__(self, *arguments: object, prepare: Preparation = lambda _: None) -> None:
        self._streams = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        sys.stdout.flush()
        self.pid = os.fork()
        if not self.pid:
            status = 70
            try:
                status = self._command([str(argument) for argument in arguments], prepare)
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                os._exit(status)

    def _command(self, arguments: list[str], prepare: Preparation) -> int:
        signal.alarm(_PATIENCE)
        forks.vouch()
        for number, stream in enumerate(self._streams, 1):
            os.dup2(stream.fileno(), number)
        sys.argv = ["reverie", *arguments]
        trainer.SAVE_SECONDS = _CHUNK_SECONDS
        advance = trainer.Trainer.advance
        trainer.Trainer.advance = lambda self, steps=math.inf: advance(self, _CHUNK_SECONDS, steps)  # type: ignore
        with ExitStack() as stack:
            prepare(stack)
            try:
                main()
            except SystemExit as end:
                return int(end.code or 0)
        return 0

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> Ending:
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        texts = []
        for stream in self._streams:
            with stream:
                stream.seek(0)
                texts.append(stream.read().decode())
        return Ending(status, *texts)


def reverie(*arguments: object, prepare: Preparation = lambda _: None) -> Ending:
    return Child(*arguments, prepare=prepare).wait()


def import_everything() -> None:
    """Nothing is computed: a process that has started its pools of threads cannot safely fork."""
    for module in pkgutil.walk_packages(engine.__path__, f"{engine.__name__}."):
        importlib.import_module(module.name)
    importlib.import_module("rich.table")
    gc.freeze()  # Otherwise each child's first collection copies every page.


def run_command(preset: str, changes: Mapping[str, Any] = {}, data: Path = Path("data")) -> list[str]:
    """A small run of a preset on the sample data, less its --out."""
    settings = samples.small(preset, data) | dict(changes)
    return ["run", preset, *(f"--set={key}={json.dumps(value)}" for key, value in settings.items())]


def result_of(path: str | Path) -> dict[str, Any]:
    """All of a finished run that must not depend on what happened to it: weights, metrics and log, but no times."""
    folder = RunFolder(path)
    summary = folder.summary().as_dict()
    assert summary["status"] == "finished", f"{path} is {summary['status']}"
    assert not list(folder.path.rglob(".*")), f"Drafts are left in {path}"
    records = [json.loads(line) for line in folder.log.read_text().splitlines()]
    return {
        "last weights": {name: array.tobytes() for name, array in checkpoints.read(folder).state.items()},
        "result's weights": {name: array.tobytes() for name, array in checkpoints.result(folder).state.items()},
        "summary": summary | {"run": None, "train_seconds": None},
        "log": [record | {"seconds": None} for record in records],
        "refit": result_of(folder.refit.path) if folder.refit.path.exists() else None,
    }


def assert_same(path: str | Path, unbroken: str | Path) -> None:
    found, expected = result_of(path), result_of(unbroken)
    differing = [part for part in expected if found[part] != expected[part]]
    assert not differing, f"{path} differs from the unbroken run in its {', '.join(differing)}"


@contextmanager
def untouched(path: str | Path) -> Iterator[None]:
    """What is done within must leave a folder's files as they are."""

    def contents() -> dict[Path, bytes]:
        return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}

    before = contents()
    yield
    assert contents() == before, f"{path} was changed"
