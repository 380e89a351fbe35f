"""A run's settings as a command or a preset, so that what was steered by hand can be done again."""

import dataclasses
import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.models.supervised.settings import ComparisonSettings
from reverie.engine.settings import Field, Settings, catalogue, parse_value, resolve

_OPTIONS = {
    "data.source": "--data",
    "data.test_source": "--test-data",
    "data.validation_source": "--validation-data",
    "data.target": "--target",
    "run.seed": "--seed",
    "run.start_from": "--from",
}


def format_value(value: Any, *, bare: bool = True) -> str:
    """A value as `--set` takes it: TOML, with no quotes around text that needs none."""
    if isinstance(value, Mapping):
        pairs = (f"{_format_key(key)}={format_value(item, bare=False)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(format_value(item, bare=False) for item in value)}]"
    if bare and isinstance(value, str) and parse_value(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def spell_value(field: Field, value: Any) -> str:
    """As it would be typed, with a word for a 0 that is no quantity."""
    if field.zero and value == 0:
        return field.zero
    return value if field.type is str else format_value(value)


def _format_key(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)


def command_for(settings: Settings, run: Path) -> str:
    """The `reverie run` command that repeats a run, given its first settings and its events."""
    name = settings.preset.name
    if name not in {info.name for info in catalogue()} or resolve(name).model.kind != settings.model.kind:
        return shlex.join(["reverie", "run", str(run / "config.toml")])
    values = settings.values()
    source = {"data.source": settings.data.source}
    # Some of a preset's keys apply only to its own data, so the comparison is with the preset on this data.
    usual = resolve(name, source).values() | {"data.source": resolve(name).data.source}
    words = ["reverie", "run", name]
    for key, value in values.items():
        # A budget given alone would lift the limit on epochs.
        needed = key == "train.epochs" and values["train.max_seconds"] != usual["train.max_seconds"]
        if (needed or value != usual.get(key)) and not key.startswith("preset."):
            words += [_OPTIONS[key], str(value)] if key in _OPTIONS else ["--set", f"{key}={format_value(value)}"]
    return shlex.join(words)


def save_preset(settings: Settings, path: Path) -> None:
    """Write the settings as they now stand, as a preset that starts from them on any machine."""
    fresh = dataclasses.replace(settings, events=(), steps=())
    fresh = fresh.replace({"preset.name": path.stem, "run.device": "auto", "run.threads": 0, "run.products": "auto"})
    if path.suffix.lower() != ".toml":
        raise InputError("A preset's file name ends in .toml.")
    path.write_text(fresh.to_toml(), encoding="utf-8")


def unused_keys(settings: Settings) -> set[str]:
    """Settings that the update rule does not read, or that a schedule or a compared net's own value replaces."""
    if own := nets_own_settings(settings):
        return {"model.entrants", *(key for changes in own.values() for key in changes)}
    values = settings.values()
    is_unused = {
        "train.momentum": values.get("train.optimizer") in ("sgd", "adaptive-gains", "rprop", "rmsprop"),
        "model.cd_steps": bool(values.get("model.cd_schedule")),
    }
    return {key for key, unused in is_unused.items() if unused}


def nets_own_settings(settings: Settings) -> dict[str, dict[str, Any]]:
    """What sets each net apart, in a comparison of several."""
    return settings.model.differences() if isinstance(settings.model, ComparisonSettings) else {}
