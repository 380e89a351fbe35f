"""The refit: once a run has been measured on its held-out rows, a second run inside it learns from them too."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Dataset
from reverie.engine.errors import InputError
from reverie.engine.runs import checkpoints
from reverie.engine.runs.folder import RunFolder
from reverie.engine.settings import Settings

BUDGET_SHARE = 0.5
"""Of a time budget, for each of the backtest and the refit."""
_STALE = "so it answers without having learned from its held-out rows"
MISSING = Caveat(f"This run has no finished refit, {_STALE}. If it was stopped, `reverie resume` finishes it.")


def is_due(settings: Settings, data: Dataset) -> bool:
    """Whether rows of the run's own data are held out, and it is to learn from them afterwards."""
    validates = data.validation is not None and not settings.data.validation_source
    tests = data.test is not None and not settings.data.test_source
    is_whole_job = not (settings.data.folds or settings.data.bag)
    gains = data.split == "time" or (is_whole_job and settings.model.gains_by_refit(len(data.train)))
    return settings.data.refit and gains and (validates or tests)


def settings_for(backtest: Settings, chosen: Mapping[str, Any], epochs: int, budget: float) -> Settings:
    """With nothing left to validate on, what validation decided in the backtest is taken as given."""
    length = {"train.epochs": epochs, "train.max_seconds": budget * BUDGET_SHARE, "train.patience": 0}
    return backtest.replace({**chosen, **length, "data.hold_out": False, "run.tensorboard": False, "events": ()})


def success(rows: int) -> str:
    return f"Refitted on all {rows:,} rows to answer with (data.refit). The metrics are those from before the refit."


def failure(reason: str) -> Caveat:
    return Caveat(f"This run could not be refitted, {_STALE}. {reason}")


def stored_settings(folder: RunFolder, backtest: Settings, *, trusted: bool = False) -> Settings:
    """Those of a begun refit. Its data and its device are wherever the backtest's now are."""
    stored = folder.settings(trusted=trusted)
    return replace(stored.replace(backtest.sources), run=replace(backtest.run, tensorboard=False))


def is_whole(folder: RunFolder) -> bool:
    """Whether a refit has finished, and its last checkpoint is sound."""
    if not folder.config.is_file():
        return False
    summary = folder.summary()
    try:
        return summary.status == "finished" and checkpoints.read(folder).step == summary.steps
    except InputError:
        return False
