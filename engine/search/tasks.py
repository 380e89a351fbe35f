"""Groups a sweep's unfinished trials into tasks, and does one. A task is one trial, or a stack of them."""

import gc
import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reverie.engine.backend import devices
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Dataset
from reverie.engine.errors import InputError, NoMemoryError, ReverieError
from reverie.engine.runs import checkpoints
from reverie.engine.runs.datasets import Progress, load_data
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.summary import Summary
from reverie.engine.settings import Settings, trust
from reverie.engine.training import setup
from reverie.engine.training.control import Control
from reverie.engine.training.session import drive, plain_faults

_LARGEST_STACK = 256 if sys.platform == "linux" else 128
"""Each trial holds its lock open, and macOS allows 256 open files."""
_STACK_VALUES = {"cpu": 2e6, "cuda": 2e8}
"""Learned values in a stack. Past a CPU's cache, stacking gains nothing."""


@dataclass(frozen=True)
class SweepTask:
    """Plain values, so that it can travel to another process or machine."""

    settings: Sequence[Mapping[str, Any]]
    folders: Sequence[str]
    work: float = 0.0
    """The multiply-adds in a step."""
    replays: bool = True
    """Whether a GPU would replay its steps as graphs."""
    caveats: Sequence[str] = ()

    def of(self, trials: Sequence[int]) -> "SweepTask":
        """A task of only these trials."""
        settings, folders = [self.settings[i] for i in trials], [self.folders[i] for i in trials]
        return replace(self, settings=settings, folders=folders, work=self.work * len(trials) / len(self.folders))


class DataCache:
    """Holds the data set last asked for. Tasks come in order of their data."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._progress = progress
        self._held: tuple[str, Dataset] | None = None

    def get(self, settings: Settings) -> Dataset:
        if self._held is None or self._held[0] != data_key(settings):
            self._held = None  # Freed before the next is read.
            self._held = data_key(settings), load_data(settings, self._progress)
        return self._held[1]


def data_key(settings: Settings) -> str:
    return repr((settings.data, settings.model.needs(), settings.train.dtype, settings.run.start_from))


def plan(trials: Sequence[tuple[Settings, Path]], cache: DataCache, slots: int, device: str) -> Iterator[SweepTask]:
    """The tasks for trials that share their data. Stacks are cut so that `slots` of them can run at once."""
    groups: dict[str, list[tuple[Settings, Path]]] = {}
    data = cache.get(trials[0][0])
    for settings, path in trials:
        settings = settings.tailored(data)
        fields = settings.fields()
        shape = {key: value for key, value in settings.values().items() if key not in fields or not fields[key].stacks}
        groups.setdefault(json.dumps([shape, _stopped_at(RunFolder(path))]), []).append((settings, path))
    for group in groups.values():
        most_replicas, work, replays = _stack_limit(group[0][0], data, device)
        stacks = min(len(group), max(math.ceil(len(group) / most_replicas), slots // len(groups)))
        for number in range(stacks):
            stack = group[len(group) * number // stacks : len(group) * (number + 1) // stacks]
            values, folders = [settings.values() for settings, _ in stack], [str(path) for _, path in stack]
            yield SweepTask(values, folders, work * len(stack), replays)


def _stack_limit(settings: Settings, data: Dataset, device: str) -> tuple[int, float, bool]:
    """The most trials like this one that can train as one stack, the work in a step of each, and if it replays."""
    try:
        model = setup.build_model([settings], data)
    except InputError:
        return 1, 0.0, False  # Doing the task records the reason with each trial.
    # A stack would have to share one time budget, and only its first trial has views to write.
    if not model.stackable or settings.train.max_seconds or settings.run.tensorboard:
        return 1, model.work(), model.replays
    size = sum(group.size for group in model.parameters) or 1
    return max(1, min(_LARGEST_STACK, int(_STACK_VALUES[device] / size))), model.work(), model.replays


def perform(task: SweepTask, data: Dataset, control: Control, device: str, most_threads: int) -> None:
    """Train a task's trials from wherever they stand. A fault is recorded in their summaries.

    A stack that does not fit in memory is halved, and each half goes on from its last checkpoint.
    """
    fitted = _attempt(task, data, control, device, most_threads)
    if not fitted or device.startswith("cuda"):
        gc.collect()  # A trainer is in reference cycles, and the collector does not feel the GPU's memory fill.
    for half in () if fitted else _halves(task):
        if not control.stopping:
            perform(half, data, control, device, most_threads)


def _halves(task: SweepTask) -> Iterator[SweepTask]:
    """Of the trials that have not ended. Those that stand at different steps cannot share a stack."""
    groups: dict[str, list[int]] = {}
    for trial, folder in enumerate(map(RunFolder, task.folders)):
        if not (folder.has_summary() and folder.summary().status in ("finished", "diverged")):
            groups.setdefault(json.dumps([2 * trial // len(task.folders), _stopped_at(folder)]), []).append(trial)
    return map(task.of, groups.values())


def _attempt(task: SweepTask, data: Dataset, control: Control, device: str, most_threads: int) -> bool:
    """Returns False for a stack that ran out of memory."""
    folders = [RunFolder(path) for path in task.folders]
    locked = []
    try:
        with plain_faults():
            resuming = bool(checkpoints.steps(folders[0]))
            for folder in folders:
                if not resuming:
                    folder.checkpoints.mkdir(parents=True, exist_ok=True)
                folder.lock()
                locked.append(folder)
            threads = task.settings[0]["run.threads"] or min(most_threads, devices.suitable_threads(task.work))
            placed = {"run.threads": threads} | ({"run.device": device} if device else {})
            if resuming:
                trainer = setup.resume([_stored(folder, task, device) for folder in folders], data, folders)
                trainer.save()
            else:
                trainer = setup.begin([Settings.build({**values, **placed}) for values in task.settings], data, folders)
            trainer.remark([Caveat(note) for note in task.caveats])
            drive(trainer, control)
    except Exception as error:  # Whatever ends one task, the user's own model included, must not end the rest.
        if isinstance(error, NoMemoryError) and len(folders) > 1:
            return False
        plain = isinstance(error, ReverieError)
        record_failure(task, str(error) if plain else f"{type(error).__name__}: {error}", locked)
    finally:
        for folder in locked:
            folder.unlock()
    return True


def _stored(folder: RunFolder, task: SweepTask, device: str) -> Settings:
    """A begun trial's settings, with its own thread count. It may run only the code that this sweep was given."""
    trust.grant(task.settings[0]["model.class"])
    return folder.settings().replace({"run.device": device or task.settings[0]["run.device"]})


def record_failure(task: SweepTask, message: str, folders: Sequence[RunFolder]) -> None:
    for folder in folders:
        known = folder.summary() if folder.has_summary() else Summary("", "failed", task.settings[0]["preset.name"])
        if known.status not in ("finished", "diverged"):
            folder.path.mkdir(exist_ok=True)
            folder.write_summary(replace(known, status="failed", message=message))


def _stopped_at(folder: RunFolder) -> object:
    """Trials that were stopped together can go on together."""
    if not checkpoints.steps(folder):
        return None
    try:
        position = checkpoints.resumable(folder).facts["position"]
    except InputError:
        return str(folder.path)  # Alone, it will fail with the reason.
    return {key: value for key, value in position.items() if "seconds" not in key}
