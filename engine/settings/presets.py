"""Presets by name or from a file, and the options that override them."""

import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from reverie import presets
from reverie.engine.errors import InputError, unknown
from reverie.engine.files import is_there
from reverie.engine.settings import kinds, trust
from reverie.engine.settings.data import OF_ONE_SOURCE, SOURCES
from reverie.engine.settings.schema import parse_value
from reverie.engine.settings.sections import PresetInfo
from reverie.engine.settings.settings import CLOCK, HARDWARE_KEYS, LENGTH_KEYS, START_FROM, Settings, flatten

FOLDER = Path(presets.__file__).parent
FAMILIES = ("Energy", "Belief nets", "Supervised", "Sequence", "Codes and generators", "Density")

_OPTIONS = {
    "data": "data.source",
    "test_data": "data.test_source",
    "validation_data": "data.validation_source",
    "start_from": START_FROM,
    "target": "data.target",
    "epochs": "train.epochs",
    "max_seconds": "train.max_seconds",
    "seed": "run.seed",
    "device": "run.device",
    "threads": "run.threads",
}


@cache
def _files() -> dict[str, Path]:
    return {path.relative_to(FOLDER).with_suffix("").as_posix(): path for path in FOLDER.rglob("*.toml")}


@cache
def _built_in(name: str) -> Mapping[str, Any]:
    return _read(_files()[name])


def catalogue() -> list[PresetInfo]:
    """What each built-in preset says of itself, by family and then in course order."""
    infos = [PresetInfo(**(_built_in(name)["preset"] | {"name": name})) for name in _files()]
    rank = {family: place for place, family in enumerate(FAMILIES)}
    return sorted(infos, key=lambda info: (rank.get(info.family, 99), info.family, info.lecture or 99, info.name))


def resolve(
    preset: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    trusted: bool = False,
    defaults: Mapping[str, Any] | None = None,
) -> Settings:
    """The settings of a preset, given by name or as a TOML file, with `overrides` by dotted key.

    A run folder's own `config.toml` may name code. That runs only if it is `trusted`, or has run here before.
    `defaults` take the place of the schema's own, for those of their keys that this model has.
    """
    changes = flatten(overrides or {})
    values = _values(str(preset), trusted or "model.class" in changes)
    source = str(values.get("data.source", ""))
    if source and not Path(source).is_absolute() and changes.get("data.source", source) != source:
        # Settings and lessons that describe a named set do not apply to other data. Those for a user's own file do.
        values = {key: value for key, value in values.items() if key not in (*OF_ONE_SOURCE, "steps")}
    if values.get("events") and changes.keys() - set(HARDWARE_KEYS):
        # The clock's decisions were for the recorded run, and its extensions would overrule a length asked for.
        lapsed = LENGTH_KEYS if changes.keys() & set(LENGTH_KEYS) else (CLOCK,)
        values["events"] = [event for event in Settings.build(values).values()["events"] if event["key"] not in lapsed]
    if changes.get("train.max_seconds") and "train.epochs" not in changes:
        values["train.epochs"] = 0  # A budget given alone is there to be used.
    values |= changes
    settings = Settings.build(values)
    absent = {key: value for key, value in (defaults or {}).items() if key in settings.fields() and key not in values}
    return settings.replace(absent) if absent else settings


def by_key(**options: Any) -> dict[str, Any]:
    """The options of `run` that were given, as overrides."""
    return {key: options[name] for name, key in _OPTIONS.items() if options.get(name) is not None}


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` texts as a table of overrides."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"Expected KEY=VALUE, such as model.hidden=100; got {assignment!r}.")
        overrides[key.strip()] = parse_value(text)
    return overrides


def data_named(path: Path) -> dict[str, Path]:
    """Where a TOML file's data would be, by key. None of the file's code is loaded."""
    return _data_paths(flatten(_read(path)), path)


def _data_paths(values: Mapping[str, Any], path: Path) -> dict[str, Path]:
    """Paths in a file are relative to that file."""
    return {key: path.parent / str(values[key]) for key in (*SOURCES, START_FROM) if values.get(key)}


def _values(preset: str, trusted: bool) -> dict[str, Any]:
    if preset.lower() in _files():
        return flatten(_built_in(preset.lower())) | {"preset.name": preset.lower()}
    path = Path(preset).expanduser()
    if path.suffix.lower() != ".toml":
        raise unknown("preset", preset, _files())
    values = {"preset.name": path.stem} | flatten(_read(path))
    values |= {key: str(source.resolve()) for key, source in _data_paths(values, path).items() if is_there(source)}
    if values.get("model.class"):
        values["model.class"] = kinds.absolute(str(values["model.class"]), path.parent)
        if path.name == "config.toml" and not trusted:
            trust.require(values["model.class"])
    return values


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
