"""Checkpoints as safetensors files, and the bounded history of them that a run keeps."""

import json
import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from zlib import crc32

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from reverie.engine import stored
from reverie.engine.arrays import Array
from reverie.engine.errors import InputError
from reverie.engine.files import drafting, once_closed
from reverie.engine.runs.folder import FORMAT, RunFolder, require_format

T = TypeVar("T")
HISTORY = 16
"""The most checkpoints that a run keeps."""


@dataclass(frozen=True)
class Checkpoint:
    step: int
    state: Mapping[str, Array]
    encoding: Mapping[str, Array]
    facts: Mapping[str, Any]
    """JSON values: the position, the stopping record, the encoding, the data's hash and the log's length."""
    warnings: tuple[str, ...] = field(default=(), compare=False)
    """About checkpoints that could not be read, and would have been used before this one."""

    @property
    def best_step(self) -> int | None:
        """With early stopping, where its stage had validated best so far."""
        best: int | None = self.facts["stopping"]["best_step"]
        return best

    @property
    def events_applied(self) -> int:
        return int(self.facts["position"]["events"])

    def load(self, cls: type[T], key: str) -> T:
        """The stored dataclass that is among the facts under this key."""
        try:
            return stored.load(cls, self.facts[key])
        except stored.DamagedRecord as error:
            raise InputError(f"The checkpoint at step {self.step:,} is damaged: {error}.") from None

    def without_best(self) -> "Checkpoint":
        """To go on from, when the weights of the best step are no longer kept."""
        stopping = {**self.facts["stopping"], "best": None, "best_step": None, "waited": 0}
        return replace(self, facts={**self.facts, "stopping": stopping})


def steps(folder: RunFolder) -> list[int]:
    names = (re.fullmatch(r"step-(\d+)\.safetensors", path.name) for path in folder.checkpoints.glob("step-*"))
    return sorted(int(name[1]) for name in names if name)


def path_of(folder: RunFolder, step: int) -> Path:
    return folder.checkpoints / f"step-{step:09d}.safetensors"


def write(folder: RunFolder, checkpoint: Checkpoint) -> None:
    arrays = {f"state/{name}": array for name, array in checkpoint.state.items()}
    arrays |= {f"coding/{name}": array for name, array in checkpoint.encoding.items()}
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    facts = json.dumps(checkpoint.facts)
    metadata = {"format": str(FORMAT), "facts": facts, "crc32": _checksum(arrays, facts)}
    with drafting(path_of(folder, checkpoint.step)) as draft:
        draft.touch()
        mode = draft.stat().st_mode
        try:
            save_file(arrays, draft, metadata)
        except SafetensorError as error:  # It wraps the system's error, such as a full disk, and keeps only its text.
            if number := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
            raise
        draft.chmod(mode)  # The library makes a file that only its owner can read.


def read(folder: RunFolder, at: int | None = None) -> Checkpoint:
    """The last sound checkpoint, at or before step `at` if that is given."""
    kept = [step for step in steps(folder) if at is None or step <= at]
    if found := _last_sound(folder, kept):
        return found
    where = f"{folder.path}" + ("" if at is None else f" at or before step {at:,}")
    if kept:
        raise InputError(f"Every checkpoint is damaged in {where}. `reverie run {folder.config}` trains it again.")
    raise InputError(f"There is no checkpoint in {where}.")


def result(folder: RunFolder, at: int | None = None) -> Checkpoint:
    """What answers come from: the best checkpoint where early stopping is on, otherwise the latest."""
    latest = read(folder, at)
    if at is not None:
        return latest
    if best := _best(folder, latest):
        return replace(best, warnings=latest.warnings)
    return replace(latest, warnings=(*latest.warnings, _best_is_lost(latest, latest)))


def resumable(folder: RunFolder) -> Checkpoint:
    """What training goes on from: the latest or, if the best is lost, one from which that will be reached again."""
    latest = read(folder)
    if _best(folder, latest):
        return latest
    earlier = _last_sound(folder, [step for step in steps(folder) if step < (latest.best_step or 0)]) or latest
    warnings = (*latest.warnings, _best_is_lost(latest, earlier))
    return replace(earlier if _best(folder, earlier) else earlier.without_best(), warnings=warnings)


def prune(folder: RunFolder, protected: Collection[int | None]) -> None:
    """Thin the history, evenly in the logarithm of the step. The first and the last two always stay."""
    kept = steps(folder)
    while len(kept) > HISTORY:
        spare = [i for i in range(1, len(kept) - 2) if kept[i] not in protected]
        crowded = min(spare, key=lambda i: math.log((kept[i + 1] + 1) / (kept[i - 1] + 1)))
        with suppress(PermissionError):  # On Windows a reader may have it open. It will go next time.
            path_of(folder, kept.pop(crowded)).unlink()


def set_aside(folder: RunFolder, after: int) -> None:
    """A run that resumes from this step does those after it again. Their checkpoints were damaged."""
    for step in steps(folder):
        if step > after:
            path = path_of(folder, step)
            once_closed(partial(path.replace, path.with_suffix(".damaged")), path)


def _best(folder: RunFolder, checkpoint: Checkpoint) -> Checkpoint | None:
    step = checkpoint.best_step
    return checkpoint if step is None or step == checkpoint.step else _last_sound(folder, [step])


def _best_is_lost(latest: Checkpoint, used: Checkpoint) -> str:
    return f"The best checkpoint, at step {latest.best_step:,}, is damaged or missing; using step {used.step:,}."


def _last_sound(folder: RunFolder, candidates: Sequence[int]) -> Checkpoint | None:
    damaged = []
    for step in reversed(candidates):
        try:
            found = _read(folder, step)
        except FileNotFoundError:
            continue  # A live run has just thinned it out.
        except OSError as error:  # Perhaps a passing fault, so nothing may be done again in its place.
            raise InputError(f"Cannot read {path_of(folder, step)}: {error.strerror or error}.") from None
        except InputError:
            raise
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            damaged.append(f"The checkpoint at step {step:,} is damaged ({error})")
        else:
            return replace(found, warnings=tuple(f"{fault}; using step {step:,}." for fault in damaged))
    return None


def _read(folder: RunFolder, step: int) -> Checkpoint:
    path_of(folder, step).open("rb").close()  # safetensors reports any failure to open as a missing file.
    with safe_open(path_of(folder, step), "np") as file:
        metadata = file.metadata()
        require_format(int(metadata["format"]), folder.path)
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    if metadata["crc32"] != _checksum(arrays, metadata["facts"]):
        raise SafetensorError("its checksum is wrong")
    return Checkpoint(step, under("state/", arrays), under("coding/", arrays), json.loads(metadata["facts"]))


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _checksum(arrays: Mapping[str, Array], facts: str) -> str:
    total = crc32(facts.encode())
    for name, array in sorted(arrays.items()):
        total = crc32(f"{name} {array.dtype.str} {array.shape}".encode(), total)
        total = crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"
