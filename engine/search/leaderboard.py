"""A sweep's folder, and its leaderboard. Nothing here loads torch."""

import hashlib
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.files import replace_file, strict_json
from reverie.engine.metrics import higher_is_better, main_metric
from reverie.engine.runs.folder import FORMAT, SWEEP, RunFolder, require_format
from reverie.engine.runs.summary import Summary
from reverie.engine.search.space import Trial
from reverie.engine.settings.settings import HARDWARE_KEYS

BAGGED = "bagged"
"""The ensemble that bagging leaves in a sweep's folder."""


@dataclass(frozen=True)
class TrialRun:
    path: Path
    choice: Mapping[str, Any]
    repeat: Mapping[str, int]
    summary: Summary | None
    """None until the trial begins."""

    @property
    def status(self) -> str:
        return self.summary.status if self.summary else "waiting"

    def metric(self, name: str, split: str = "validation") -> float:
        return self.summary.metrics_with_nan().get(split, {}).get(name, math.nan) if self.summary else math.nan


@dataclass(frozen=True)
class Candidate:
    """One choice of settings, with its repeats."""

    entries: Sequence[TrialRun]
    mean: float
    """Of the ranking metric on validation data. NaN unless every repeat has finished."""
    std: float

    @property
    def choice(self) -> Mapping[str, Any]:
        return self.entries[0].choice


@dataclass(frozen=True)
class Leaderboard:
    path: Path
    preset: str
    trials: Sequence[TrialRun]
    candidates: Sequence[Candidate]
    """Best first."""
    metric: str
    maximize: bool
    train_seconds: float

    @property
    def best(self) -> Path | None:
        """The first trial of the best choice. Picking the luckiest of its repeats would flatter it."""
        leader = self.candidates[0]
        return None if math.isnan(leader.mean) else leader.entries[0].path

    @property
    def best_summary(self) -> Summary | None:
        return self.candidates[0].entries[0].summary if self.best else None

    def as_dict(self) -> dict[str, Any]:
        trials = [
            {
                "run": str(entry.path),
                "settings": {**entry.choice, **entry.repeat},
                "status": entry.summary.status if entry.summary else "stopped",
                "metrics": entry.summary.metrics if entry.summary else {},
                "message": entry.summary.message if entry.summary else "",
            }
            for entry in self.trials
        ]
        ranking = [
            {"settings": c.choice, "mean": c.mean, "deviation": c.std, "runs": [str(e.path) for e in c.entries]}
            for c in self.candidates
        ]
        return {
            "sweep": str(self.path),
            "best": self.best and str(self.best),
            "train_seconds": self.train_seconds,
            "metric": self.metric,
            "baseline": self.best_summary and self.best_summary.baseline,
            "remarks": self.best_summary.caveats if self.best_summary else [],
            "trials": trials,
            "ranking": ranking,
        }


def is_sweep(path: Path) -> bool:
    return (path.expanduser() / SWEEP).is_file()


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = dict(json.loads((folder / SWEEP).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{folder} is not a sweep that can be read: {error}.") from None
    require_format(record["format"], folder)
    return record


def write_record(folder: Path, record: Mapping[str, Any]) -> None:
    replace_file(folder / SWEEP, strict_json(record, indent=1).encode())


def enrol(folder: Path, trials: Sequence[Trial], rank: str) -> dict[str, Any]:
    """The record for these trials. One whose settings have been run here before keeps its folder."""
    empty = {"format": FORMAT, "train_seconds": 0.0, "folders": {}, "fingerprints": {}}
    record: dict[str, Any] = read_record(folder) if is_sweep(folder) else empty
    folders = record["folders"]
    listed = []
    for trial in trials:
        values = trial.settings.values()
        ignored = [key for key in HARDWARE_KEYS if key not in trial.choice]
        shaping = {key: value for key, value in values.items() if not key.startswith("preset.") and key not in ignored}
        for key, source in trial.settings.sources.items():
            if Path(source).parent == folder:  # Data that the sweep keeps moves with it.
                shaping[key] = Path(source).name
        identity = hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:20]
        name = folders.setdefault(identity, f"trial-{len(folders):03d}")
        listed.append({"folder": name, "choice": trial.choice, "repeat": trial.repeat})
    return record | {"preset": trials[0].settings.preset.name, "rank": rank, "trials": listed}


def read_leaderboard(path: Path) -> Leaderboard:
    folder = path.expanduser().resolve()
    record = read_record(folder)
    entries = []
    for trial in record["trials"]:
        run = RunFolder(folder / Path(trial["folder"]).name)
        entries.append(
            TrialRun(run.path, trial["choice"], trial["repeat"], run.summary() if run.has_summary() else None)
        )
    repeats: dict[str, list[TrialRun]] = {}
    for entry in entries:
        repeats.setdefault(repr(entry.choice), []).append(entry)
    criteria = _criteria(entries, record["rank"])

    def losses(candidate: Candidate) -> list[float]:
        signed = [_mean(candidate.entries, name)[0] * (-1 if maximize else 1) for name, maximize in criteria]
        return [math.inf if math.isnan(loss) else loss for loss in signed]

    metric, maximize = criteria[0]
    candidates = sorted((Candidate(group, *_mean(group, metric)) for group in repeats.values()), key=losses)
    return Leaderboard(folder, record["preset"], entries, candidates, metric, maximize, record["train_seconds"])


def parse_rank(rank: str) -> tuple[str, bool]:
    """The metric and whether higher is better, from `NAME`, `NAME:max` or `NAME:min`."""
    name, _, way = rank.partition(":")
    maximize = {"max": True, "min": False, "": higher_is_better(name)}.get(way)
    if rank and maximize is None:
        raise InputError(f"Say which way {name!r} is better: --rank {name}:max or {name}:min.")
    return name, bool(maximize)


def _criteria(entries: Sequence[TrialRun], rank: str) -> list[tuple[str, bool]]:
    """The metric to rank by and then the one that breaks ties, each with whether higher is better."""
    summaries = [entry.summary for entry in entries if entry.summary and entry.summary.metrics.get("validation")]
    if not summaries:
        return [parse_rank(rank)]
    first = next((summary for summary in summaries if summary.status == "finished"), summaries[0])
    objective = (first.objective, first.maximize)
    rank = rank or main_metric(first.metrics["validation"])
    return [parse_rank(rank), objective] if rank else [objective]


def _mean(entries: Sequence[TrialRun], name: str) -> tuple[float, float]:
    """The mean and the standard deviation of a validation metric."""
    values = [entry.metric(name) if entry.status == "finished" else math.nan for entry in entries]
    if not all(map(math.isfinite, values)):
        return math.nan, math.nan
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else math.nan
