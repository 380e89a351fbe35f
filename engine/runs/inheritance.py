"""The settings that a run inherits from the run that it starts from. Nothing here loads torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.runs.folder import RunFolder
from reverie.engine.settings import Settings, resolve
from reverie.engine.settings.data import OF_THE_ENCODING, SOURCES
from reverie.engine.settings.settings import START_FROM, flatten

_OF_ONE_TRIAL = ("data.folds", "data.fold", "data.bag", "data.hold_out")


def resolve_run(preset: str | Path, overrides: Mapping[str, Any], *, trusted: bool = False) -> Settings:
    """As `resolve`. With `run.start_from`, that run's settings come between the preset and the overrides."""
    changes = flatten(overrides)
    settings = resolve(preset, changes, trusted=trusted)
    if not changes.get(START_FROM) or Path(changes[START_FROM]).is_file():
        return settings
    earlier = RunFolder.open(changes[START_FROM]).settings(trusted=trusted)
    _require_same_encoding(settings, earlier, changes)
    inherited = _of_model(settings, earlier, is_file=str(preset).lower().endswith(".toml"))
    inherited |= _of_data(earlier, is_new="data.source" in changes)
    inherited["train.dtype"] = earlier.train.dtype
    return settings.replace({key: value for key, value in inherited.items() if key not in changes})


def _of_model(settings: Settings, earlier: Settings, *, is_file: bool) -> dict[str, Any]:
    """The same built-in preset gives the same model. Any other takes only what it would have chosen for itself."""
    if settings.model.kind != earlier.model.kind:
        return {}
    is_same = settings.preset.name == earlier.preset.name and not is_file
    values = earlier.after(len(earlier.events)).values()
    keys = settings.fields().keys() if is_same else settings.auto
    return {key: value for key, value in values.items() if key in keys and key.startswith("model.")}


def _of_data(earlier: Settings, *, is_new: bool) -> dict[str, Any]:
    lapsed = (*_OF_ONE_TRIAL, *SOURCES, "data.readers") if is_new else _OF_ONE_TRIAL
    return {key: value for key, value in earlier.values().items() if key.startswith("data.") and key not in lapsed}


def _require_same_encoding(settings: Settings, earlier: Settings, changes: Mapping[str, Any]) -> None:
    asked, kept = settings.values(), earlier.values()
    for key in (*OF_THE_ENCODING, "train.dtype"):
        is_changed = any(change == key or change.startswith(f"{key}.") for change in changes)
        if is_changed and asked[key] != kept[key]:
            raise InputError(f"--from keeps the earlier run's encoding, so {key} cannot change. Leave it out.")
