"""Every run and sweep that this user can be expected to look for."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from reverie.engine.runs import registry
from reverie.engine.runs.folder import RUNS, SWEEP, RunFolder, listed_summary
from reverie.engine.runs.summary import Summary


@dataclass(frozen=True)
class Found:
    path: Path
    summary: Summary | None
    """None for a sweep, whose trials are not read."""
    trials: int = 0


def find_runs(also: Iterable[Path] = ()) -> list[Found]:
    """Those under ./runs and those made anywhere else, newest first."""
    near = [path for path in RUNS.glob("*/") if not (path / SWEEP).exists() and not (path / "config.toml").exists()]
    paths = [*RUNS.glob("*/"), *(inner for path in near for inner in path.glob("*/")), *registry.remembered(), *also]
    dated = []
    for folder in map(RunFolder, dict.fromkeys(path.resolve() for path in paths)):
        with suppress(OSError):  # It is no run, or it has just been removed.
            if (folder.path / SWEEP).is_file():
                found = Found(folder.path, None, len(list(folder.path.glob("trial-*"))))
                dated.append(((folder.path / SWEEP).stat().st_mtime, found))
            elif folder.checkpoints.is_dir():
                dated.append((folder.config.stat().st_mtime, Found(folder.path, listed_summary(folder))))
    return [found for _, found in sorted(dated, key=lambda pair: -pair[0])]
