"""A run that averages the predictions of others. It holds copies of them, so it outlives its sources."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.backend import devices
from reverie.engine.caveats import Caveat, Verdict, warn
from reverie.engine.data.outcome import Outcome, averaged
from reverie.engine.data.read.sources import rereadable
from reverie.engine.data.seen import SPLITS
from reverie.engine.errors import InputError
from reverie.engine.files import replace_file
from reverie.engine.models.base import Model
from reverie.engine.results.baselines import with_verdict
from reverie.engine.results.evaluation import NO_TARGET, Evaluation
from reverie.engine.results.report import report
from reverie.engine.run import BaseRun, Run
from reverie.engine.runs import checkpoints, registry
from reverie.engine.runs.folder import MEMBERS, RunFolder
from reverie.engine.runs.summary import Summary
from reverie.engine.search.leaderboard import is_sweep, read_leaderboard


class Ensemble(BaseRun):
    def __init__(self, path: str | Path, *, trust: bool = False, device: str = "cpu") -> None:
        self.folder = RunFolder.open(path)
        self.path = self.folder.path
        folders = sorted((self.path / MEMBERS).iterdir())
        self.members = [Run(member, trust=trust, device=device) for member in folders if member.is_dir()]
        self.warnings = tuple(warning for member in self.members for warning in member.warnings)
        self.uses_kernels = all(member.uses_kernels for member in self.members)

    def outcome(self, data: Any) -> Outcome:
        with rereadable(data) as source:
            return averaged([member.outcome(source) for member in self.members])

    @property
    def models(self) -> list[Model[Any]]:
        return [member.model for member in self.members]

    def held_out(self) -> dict[str, str]:
        """Only the splits that are the same for every member: otherwise one may have trained on another's."""
        first, *others = (member.held_out() for member in self.members)
        return {name: rows for name, rows in first.items() if rows and all(other.get(name) == rows for other in others)}

    def outcome_on(self, split: str) -> Outcome:
        return averaged([member.outcome_on(split) for member in self.members])

    def evaluate(self, data: Any = None, settings: Mapping[str, Any] | None = None) -> Evaluation:
        if settings:
            raise InputError("An ensemble is measured by its predictions, which no setting changes.")
        found = self.measured(data)
        warn(found.remarks)
        return found

    def measured(self, data: Any = None) -> Evaluation:
        if data is None:
            if not self.held_out():
                raise InputError("The members hold out different rows, so the ensemble has no test split. Give --data.")
            return _evaluation({name: self.outcome_on(name) for name in self.held_out()}, self.members[0].backtest)
        with rereadable(data) as source:
            outcome = self.outcome(source)
            origins, notes = seen_by_any(self.members, source)
        splits = {SPLITS[origin]: outcome.rows(origins == origin) for origin in np.unique(origins)}
        found = _evaluation(splits, self.members[0]).counting(origins)
        return replace(found, remarks=tuple(dict.fromkeys([*outcome.notes, *notes, *found.remarks])))


def _evaluation(outcomes: Mapping[str, Outcome], member: Run) -> Evaluation:
    measurable = {name: each.rows(each.measurable) for name, each in outcomes.items() if each.measurable.any()}
    if not measurable:
        raise InputError(NO_TARGET)
    name, last = list(measurable.items())[-1]
    described = report(last, name, member.checkpoint.facts["baseline"])
    metrics = {split: _metrics(outcome) for split, outcome in measurable.items()}
    return Evaluation(metrics, len(last.value), described, tuple(with_verdict((), described)))


def seen_by_any(runs: Sequence[Run], source: Any) -> tuple[Array, list[str]]:
    """For each row of the source, whether it trained any of the runs, validated any, or is new. With notes."""
    origins = []
    notes: list[str] = []
    for run in runs:
        split, found = run.recognise(source)
        origins.append(split.for_source_rows(found))
        notes += split.notes
    return np.minimum.reduce(origins), list(dict.fromkeys(notes))


def open_run(path: str | Path, *, at: int | None = None, trust: bool = False, device: str = "cpu") -> Run | Ensemble:
    devices.use(devices.CPU, devices.threads_now())
    if not RunFolder.open(path).is_ensemble():
        return Run(path, at=at, trust=trust, device=device)
    if at is not None:
        raise InputError("An ensemble has no earlier checkpoints.")
    return Ensemble(path, trust=trust, device=device)


def make_ensemble(paths: Sequence[str | Path], out: str | Path | None = None, *, trust: bool = False) -> Ensemble:
    """Average runs. An ensemble among them gives its members, and a sweep the repeats of its best choice."""
    runs = [run for path in paths for run in _runs_in(Path(path), trust)]
    if len(runs) < 2:
        raise InputError("An ensemble needs at least two runs.")
    for run in runs:
        if not run.predicts_a_target:
            raise InputError(f"{run.path} does not predict a target, so it cannot be averaged.")
    require_one_target(runs)
    with RunFolder.creating(Path(out) if out else None, "ensemble") as folder:
        for number, run in enumerate(runs):
            _copy(run, RunFolder(folder.path / MEMBERS / f"{number:04d}"))
        sources = "".join(f"# {run.path.name!r}\n" for run in runs)
        replace_file(folder.config, f"# The average of the runs in {MEMBERS}/, copied from:\n{sources}".encode())
        ensemble = Ensemble(folder.path, trust=True)
        shared = ensemble.held_out()
        remarks = [f"The average of {len(runs)} runs."]
        if "test" not in shared:
            remarks.append("They were not tested on the same rows: measure it with `eval --data`.")
        found = ensemble.measured() if shared else Evaluation({}, 0)
        summary = Summary("", "finished", "ensemble", "cpu", metrics=found.metrics, data=runs[0].summary.data)
        remarks = with_verdict([*remarks, *_shared_caveats(runs)], found.report)
        folder.write_summary(summary.concluded(remarks, found.report))
    folder.unlock()
    registry.remember(folder.path)
    return ensemble


def require_one_target(runs: Sequence[Run]) -> None:
    encodings = [run.model.coding for run in runs]
    targets = {
        (tuple(name.casefold() for name in encoding.target_names), bool(encoding.classes)) for encoding in encodings
    }
    if len(targets) > 1:
        named = sorted(f"{', '.join(names)} as {'classes' if classes else 'numbers'}" for names, classes in targets)
        raise InputError(f"These runs predict different things: {'; '.join(named)}.")


def _shared_caveats(runs: Sequence[Run]) -> list[Caveat]:
    """Those of every member, which are about their data. The ensemble is set beside the baseline afresh."""
    first, *others = (run.summary for run in runs)
    shared = [caveat for caveat in first.caveats if all(caveat in other.caveats for other in others)]
    own = with_verdict((), first.report)
    return [(Verdict if caveat in first.verdicts else Caveat)(caveat) for caveat in shared if caveat not in own]


def _runs_in(path: Path, trust: bool) -> list[Run]:
    if is_sweep(path):
        leaderboard = read_leaderboard(path)
        if leaderboard.best is None:
            raise InputError(f"The sweep {path} has no finished, ranked trial.")
        return [Run(entry.path, trust=trust) for entry in leaderboard.candidates[0].entries]
    run = open_run(path, trust=trust)
    return run.members if isinstance(run, Ensemble) else [run]


def _copy(run: Run, member: RunFolder) -> None:
    member.checkpoints.mkdir(parents=True)
    shutil.copyfile(checkpoints.path_of(run.folder, run.step), checkpoints.path_of(member, run.step))
    member.write_settings(run.folder.copy_kept_data(run.settings, member))
    member.write_summary(run.summary)
    if run.refitted:
        shutil.copytree(run.folder.refit.path, member.refit.path)


def _metrics(outcome: Outcome) -> Mapping[str, float]:
    def mean(values: Array) -> float:
        return float(np.average(values, weights=outcome.weights))

    if not outcome.classes:
        return {"rmse": mean(outcome.errors()) ** 0.5}
    probabilities = outcome.value[np.arange(len(outcome.value)), outcome.truth]
    return {"loss": mean(-np.log(probabilities.clip(min=1e-30))), "accuracy": 1 - mean(outcome.errors())}
