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
from reverie.engine.runs.files import replace_file, strict_json
from reverie.engine.runs.folder import FORMAT, SWEEP, RunFolder, require_format
from reverie.engine.runs.summary import Summary
from reverie.engine.search.space import Trial

BAGGED = "bagged"
"""The ensemble that bagging leaves in a sweep's folder."""
_PREFERRED = ("accuracy", "rmse", "log_likelihood")
"""The figures to rank by where a model has them."""
_HIGHER = {"accuracy", "likelihood", "precision", "auc", "modes"}
_LOWER = {"loss", "error", "rmse", "nrmse", "mae"}
"""Last words of figures' names that say which way is better."""


@dataclass(frozen=True)
class Entry:
    path: Path
    choice: Mapping[str, Any]
    repeat: Mapping[str, int]
    summary: Summary | None
    """None until the trial begins."""

    @property
    def status(self) -> str:
        return self.summary.status if self.summary else "waiting"

    def figure(self, name: str, part: str = "validation") -> float:
        return self.summary.figures().get(part, {}).get(name, math.nan) if self.summary else math.nan


@dataclass(frozen=True)
class Candidate:
    """One choice of settings, with its repeats."""

    entries: Sequence[Entry]
    mean: float
    """Of the ranking figure on validation data. NaN unless every repeat has finished."""
    deviation: float

    @property
    def choice(self) -> Mapping[str, Any]:
        return self.entries[0].choice


@dataclass(frozen=True)
class Leaderboard:
    path: Path
    preset: str
    trials: Sequence[Entry]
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
            {"settings": c.choice, "mean": c.mean, "deviation": c.deviation, "runs": [str(e.path) for e in c.entries]}
            for c in self.candidates
        ]
        best = self.best and str(self.best)
        head = {"sweep": str(self.path), "best": best, "train_seconds": self.train_seconds, "metric": self.metric}
        summary = self.best_summary
        worth = {"baseline": summary.baseline if summary else None, "remarks": summary.caveats if summary else []}
        return head | worth | {"trials": trials, "ranking": ranking}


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
    folders, listed = record["folders"], []
    for trial in trials:
        values = trial.settings.values()
        ignored = [key for key in ("run.device", "run.threads") if key not in trial.choice]
        shaping = {key: value for key, value in values.items() if not key.startswith("preset.") and key not in ignored}
        for key in ("data.source", "data.test_source"):  # Data that the sweep keeps moves with it.
            shaping[key] = Path(values[key]).name if Path(values[key]).parent == folder else values[key]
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
        entries.append(Entry(run.path, trial["choice"], trial["repeat"], run.summary() if run.has_summary() else None))
    metric, maximize, tie_break, tie_maximize = _ranking(entries, record["rank"])
    repeats: dict[str, list[Entry]] = {}
    for entry in entries:
        repeats.setdefault(repr(entry.choice), []).append(entry)

    def order(candidate: Candidate) -> tuple[float, float]:
        tie = _mean(candidate.entries, tie_break)[0]
        first, second = -candidate.mean if maximize else candidate.mean, -tie if tie_maximize else tie
        return math.inf if math.isnan(first) else first, math.inf if math.isnan(second) else second

    candidates = sorted((Candidate(group, *_mean(group, metric)) for group in repeats.values()), key=order)
    return Leaderboard(folder, record["preset"], entries, candidates, metric, maximize, record["train_seconds"])


def direction(rank: str) -> bool:
    """Whether higher is better, for `NAME`, `NAME:max` or `NAME:min`."""
    name, _, way = rank.partition(":")
    word = name.rpartition("_")[2]
    if rank and way not in ("max", "min") and (way or word not in _HIGHER | _LOWER):
        raise InputError(f"Say which way {name!r} is better: --rank {name}:max or {name}:min.")
    return way == "max" if way else word in _HIGHER


def _ranking(entries: Sequence[Entry], rank: str) -> tuple[str, bool, str, bool]:
    """The figure to rank by and the one that breaks ties, each with whether higher is better."""
    summaries = [entry.summary for entry in entries if entry.summary and entry.summary.metrics.get("validation")]
    first = next(
        (summary for summary in summaries if summary.status == "finished"), summaries[0] if summaries else None
    )
    if first is None:
        return rank.partition(":")[0], direction(rank), "", False
    rank = rank or next((name for name in _PREFERRED if name in first.metrics["validation"]), "")
    ranked = (rank.partition(":")[0], direction(rank)) if rank else (first.objective, first.maximize)
    return *ranked, first.objective, first.maximize


def _mean(entries: Sequence[Entry], name: str) -> tuple[float, float]:
    values = [entry.figure(name) if entry.status == "finished" else math.nan for entry in entries]
    if not all(map(math.isfinite, values)):
        return math.nan, math.nan
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else math.nan
