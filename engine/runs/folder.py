"""A run folder: its files, its lock, and the requests that other processes leave in it. No torch here."""

import dataclasses
import errno
import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from filelock import FileLock, Timeout

from reverie.engine.errors import InputError
from reverie.engine.files import InUseError, followed, is_rooted, is_there, once_closed, replace_file, strict_json
from reverie.engine.runs.migrations import FORMAT_1_SETTINGS
from reverie.engine.runs.summary import Summary
from reverie.engine.settings import Settings, resolve
from reverie.engine.settings.presets import data_named

FORMAT = 2
RUNS = Path("runs")
MEMBERS = "members"
"""Where an ensemble keeps its runs."""
REFIT = "refit"
"""Where a run keeps the run that repeats it on every row."""
SWEEP = "sweep.json"
"""The file that marks a folder of trials."""
_LOCK = "lock"
_CHECKPOINTS = "checkpoints"
_DRAFTS = ".*.partial.*"
_FILES = ("config.toml", "metrics.jsonl", "summary.json", "estimates.json", "stop", "background.log", _LOCK)
_OWN = (*_FILES, _CHECKPOINTS, MEMBERS, REFIT)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self.config = self.path / "config.toml"
        self.log = self.path / "metrics.jsonl"
        self.checkpoints = self.path / _CHECKPOINTS
        self._summary = self.path / "summary.json"
        self._estimates = self.path / "estimates.json"
        self._stop = self.path / "stop"
        self._lock = FileLock(self.path / _LOCK, thread_local=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has a lock of its own."""
        return RunFolder, (self.path,)

    @classmethod
    def create(cls, out: Path | None, name: str) -> "RunFolder":
        """A new, locked folder: `out` if that is absent or empty, or else one under ./runs."""
        with _writing(f"make the run folder {out or RUNS}"):
            folder = cls(out or unused_folder(RUNS, name))
            require_unused(out or folder.path)
            folder.path.mkdir(parents=True, exist_ok=True)
            with folder.locking():
                require_unused(out or folder.path)  # Another process may have come and gone since the first look.
                folder.checkpoints.mkdir(exist_ok=True)
        return folder

    @classmethod
    @contextmanager
    def creating(cls, out: Path | None, name: str) -> Iterator["RunFolder"]:
        """`create`, undone if what follows fails."""
        existed = bool(out and is_there(out.expanduser()))
        folder = cls.create(out, name)
        try:
            yield folder
        except BaseException:
            folder.discard(keep_empty=existed)
            raise

    @classmethod
    def open(cls, path: str | Path) -> "RunFolder":
        folder = cls(path)
        if (folder.path / SWEEP).is_file():
            raise InputError(f"{path} is a sweep. Name one of its trials, such as {Path(path) / 'trial-000'}.")
        if not folder.config.is_file():
            problem = "it has no config.toml" if folder.path.exists() else "there is no such folder"
            raise InputError(f"{path} is not a run: {problem}. `reverie runs` lists the runs.")
        return folder

    def discard(self, *, keep_empty: bool) -> None:
        """Undo the making of a folder in which nothing could start."""
        self.config.unlink(missing_ok=True)  # First, so that a crash leaves nothing that looks like a run.
        self.unlock()
        for entry in self.path.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        if not keep_empty:
            self.path.rmdir()

    def settings(self, *, trusted: bool = False) -> Settings:
        self.summary()  # A newer format is named before its settings can confuse.
        if self.is_ensemble():
            raise InputError(f"{self.path} is an ensemble, which `predict`, `eval` and `compare` take.")
        settings = resolve(self.config, trusted=trusted, defaults=FORMAT_1_SETTINGS)
        for key, source in settings.sources.items():
            located = self._located(Path(source))
            if located != Path(source):
                settings = settings.replace({key: str(located)})
        return settings

    def _located(self, source: Path) -> Path:
        """Data that moved with the run is found by the end of its old path. Its hash shows whether it is the same."""
        if not is_rooted(source) or is_there(source):
            return source
        readings = source.parts, PureWindowsPath(source).parts
        ends = (Path(*parts[start:]) for parts in readings for start in range(1, len(parts)))
        return next(filter(is_there, (home / end for end in ends for home in (self.path, *self.path.parents))), source)

    def write_settings(self, settings: Settings) -> None:
        """Data kept in the folder, or in its sweep's, is named relative to it, so that the folder can move."""
        homes = self._homes()
        paths = {key: Path(source) for key, source in settings.sources.items()}
        inside = {key: homes[path.parent] + path.name for key, path in paths.items() if path.parent in homes}
        stored = dataclasses.replace(settings.replace(inside) if inside else settings, steps=())
        replace_file(self.config, stored.to_toml().encode())

    def copy_kept_data(self, settings: Settings, other: "RunFolder") -> Settings:
        """Settings for a copy of this run, which gets its own copy of data kept here or in this run's sweep."""
        for key, source in settings.sources.items():
            if Path(source).parent in self._homes():
                settings = settings.replace({key: shutil.copy(source, other.path)})
        return settings

    def _homes(self) -> dict[Path, str]:
        """Where data can be kept, and the way there."""
        return {self.path: ""} | ({self.path.parent: "../"} if (self.path.parent / SWEEP).exists() else {})

    def protect(self, out: str | Path | None) -> None:
        """Refuse to write over the files or the data of this run, or of a run in whose folder `out` lies."""
        if not out:
            return
        path = Path(out).expanduser()
        for folder in (self, *runs_around(path)):
            folder.require_spared(path)

    def require_spared(self, path: Path) -> None:
        from reverie.engine.data.read.named import files_of
        from reverie.engine.output.files import would_change  # The data package loads NumPy.

        for config in (self.config, *self.path.glob(f"{MEMBERS}/*/config.toml")):
            for source in data_named(config).values():
                if any(would_change(path, file) for file in (self._located(source), *files_of(source.name))):
                    raise InputError(
                        f"Writing {path} would overwrite the data that this run needs. Choose another file."
                    )
        own = [self.path / name for name in _OWN]
        files = [*own, *(file for entry in own if entry.is_dir() for file in entry.rglob("*") if file.is_file())]
        if any(followed(path).is_relative_to(file) or would_change(path, file) for file in files):
            raise InputError(f"{path} is among the run's own files, which are never replaced. Choose another file.")

    @property
    def refit(self) -> "RunFolder":
        return RunFolder(self.path / REFIT)

    def discard_refit(self) -> None:
        if (self.path / REFIT).is_dir():
            config = self.refit.config  # It goes first, so that what is left is no run.
            once_closed(partial(config.unlink, missing_ok=True), config)
            once_closed(partial(shutil.rmtree, self.path / REFIT), self.refit.path)

    def estimates(self) -> Any:
        """What `write_estimates` was given. They can be computed again, so a file that cannot be read is as none."""
        try:
            return json.loads(self._estimates.read_bytes())
        except (OSError, ValueError):
            return None

    def write_estimates(self, estimates: Any) -> None:
        if estimates:
            replace_file(self._estimates, json.dumps(estimates).encode())

    def is_ensemble(self) -> bool:
        return (self.path / MEMBERS).is_dir()

    def summary(self) -> Summary:
        """A run whose process was killed reads as stopped."""
        live = self.is_live()  # Asked first: a run writes its last summary before it unlocks.
        try:
            stored: dict[str, Any] = dict(json.loads(self._summary.read_bytes()))
            require_format(stored.pop("format"), self.path)
            summary = Summary(str(self.path), **stored)
        except InputError:
            raise
        except (OSError, ValueError, TypeError, KeyError):
            summary = Summary(str(self.path), "stopped")  # The checkpoints hold all that is needed to write it again.
        if live or summary.status == "running":
            return dataclasses.replace(summary, status="running" if live else "stopped")
        return summary

    def has_summary(self) -> bool:
        return self._summary.exists()

    def write_summary(self, summary: Summary) -> None:
        stored = {"format": FORMAT} | summary.as_dict()
        del stored["run"]
        content = strict_json(stored, indent=1).encode()
        try:
            replace_file(self._summary, content)
        except InUseError:  # A program that watches it must not end the run. A torn summary can be written again.
            self._summary.write_bytes(content)

    def lock(self) -> None:
        """Become the one writer. The system frees the lock however this process ends."""
        if not os.access(self.path, os.W_OK):
            advice = " `reverie resume RUN --out DIR` continues a copy elsewhere." if self.config.exists() else ""
            raise InputError(f"Cannot write to {self.path}: it is read-only.{advice}")
        with _writing(f"write to {self.path}"):
            try:
                self._lock.acquire(timeout=0.5)  # Long enough to outlast another process's `is_live`.
            except Timeout:
                raise InputError(f"{self.path} is being trained by another process. `reverie stop` ends it.") from None
            # A writer that was killed leaves its drafts, those of safetensors, and perhaps a request to stop.
            drafts = [*self.path.glob(_DRAFTS), *self.checkpoints.glob(_DRAFTS), *self.checkpoints.glob(".tmp*")]
            for stale in (self._stop, *drafts):
                stale.unlink(missing_ok=True)

    @contextmanager
    def locking(self) -> Iterator["RunFolder"]:
        """`lock`, undone if what follows fails."""
        self.lock()
        try:
            yield self
        except BaseException:
            self.unlock()
            raise

    def unlock(self) -> None:
        self._lock.release()

    def is_live(self) -> bool:
        if self._lock.is_locked or not is_there(self.path / _LOCK):  # Asking leaves no file behind.
            return self._lock.is_locked
        try:
            with self._lock.acquire(blocking=False):
                return False
        except Timeout:
            return True
        except OSError:
            return False  # Read-only, so nobody here is writing to it.

    def stop(self, patience: float = 120) -> None:
        """Ask the live writer to checkpoint and end, and wait until it has."""
        deadline = time.monotonic() + patience
        while self.is_live():
            if time.monotonic() > deadline:
                raise InputError(f"{self.path} was asked to stop, and has not yet after {patience:g} seconds.")
            with _writing(f"ask {self.path} to stop"):
                self._stop.touch()
            time.sleep(0.05)
        with suppress(OSError):
            self._stop.unlink()

    def stop_requested(self) -> bool:
        return self._stop.exists()


@contextmanager
def _writing(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # No mistake of the user's.
            raise
        raise InputError(f"Cannot {what}: {error.strerror}.") from None


def runs_around(path: Path) -> list[RunFolder]:
    """The runs in whose folders a path lies."""
    marks = ("config.toml", "summary.json")
    return [RunFolder(folder) for folder in followed(path).parents if all(is_there(folder / mark) for mark in marks)]


def require_unused(out: Path) -> None:
    """What a process leaves when it is killed before it has written anything does not count."""

    def is_litter(entry: Path) -> bool:
        if entry.name == _CHECKPOINTS:
            return entry.is_dir() and not any(entry.iterdir())
        return (entry.name == _LOCK and not entry.stat().st_size) or entry.match(_DRAFTS)

    path = out.expanduser()
    if path.exists() and not (path.is_dir() and all(map(is_litter, path.iterdir()))):
        advice = f", or continue it with `reverie resume {out}`" if (path / "config.toml").exists() else ""
        raise InputError(f"{out} already exists, and is never overwritten. Choose another --out{advice}.")


def require_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this Reverie reads up to {FORMAT}. Upgrade Reverie.")


def summaries(root: Path = RUNS) -> list[Summary]:
    """Of the runs in a folder, and in the sweeps there, newest first."""
    configs = [config for pattern in ("", "*/", "*/*/") for config in root.glob(f"{pattern}config.toml")]
    found = []
    for config in configs:
        with suppress(FileNotFoundError):  # A run that could not start has just been removed.
            is_refit = config.parent.name == REFIT and config.parent.with_name(config.name) in configs
            if (config.parent / _CHECKPOINTS).is_dir() and not is_refit:
                found.append((config.stat().st_mtime, listed_summary(RunFolder(config.parent))))
    return [summary for _, summary in sorted(found, key=lambda pair: -pair[0])]


def listed_summary(folder: RunFolder) -> Summary:
    try:
        return folder.summary()
    except InputError as error:  # One run from a newer release must not hide the rest.
        return Summary(str(folder.path), "failed", message=str(error))


def unused_folder(root: Path, name: str) -> Path:
    safe = "".join(letter if letter.isalnum() else "-" for letter in name).strip("-") or "run"
    stem = f"{safe[:60]}-{datetime.now():%Y%m%d-%H%M%S}"
    root.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count(1):
        path = root / (stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path
