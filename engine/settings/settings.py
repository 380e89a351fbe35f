"""A run's complete, validated and frozen settings, to and from TOML."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from reverie.engine.errors import InputError, unknown
from reverie.engine.settings import kinds
from reverie.engine.settings.data import SOURCES, DataSettings
from reverie.engine.settings.schema import AUTO, Field, fields_of
from reverie.engine.settings.sections import ModelSettings, PresetInfo, RunSettings, TrainSettings

SECTIONS = ("preset", "model", "train", "data", "run")
CLOCK = "clock.last_step"
"""The key of an event by which a time budget moved the end of the stage."""
START_FROM = "run.start_from"
HARDWARE_KEYS = ("run.device", "run.threads", "run.kernels", "run.products")
"""These say how a run is computed, and change only its last bits."""
LENGTH_KEYS = ("train.epochs", "train.max_seconds", CLOCK)


@dataclass(frozen=True)
class Event:
    """A change made once `step` steps were done: a live edit, an extension, or the clock's decision."""

    step: int
    key: str
    value: Any

    def as_dict(self) -> dict[str, Any]:
        """As `config.toml` stores it."""
        return {"step": self.step, "key": self.key, "value": self.value}


@dataclass(frozen=True)
class Settings:
    preset: PresetInfo
    model: ModelSettings
    train: TrainSettings
    data: DataSettings
    run: RunSettings
    events: tuple[Event, ...] = ()
    auto: frozenset[str] = frozenset()
    """Keys still set to "auto". Their sections hold the schema's default until the data settles them."""
    steps: Any = dataclasses.field(default=(), compare=False)
    """A lesson's `[[steps]]` as they were written. They change no result, and `engine/lessons/` checks them."""

    @classmethod
    def build(cls, values: Mapping[str, Any]) -> "Settings":
        """Validate values given by dotted key. Keys left out take the schema's default."""
        values = dict(values)
        if "model.class" in values:
            values["model.class"] = kinds.absolute(str(values["model.class"]))
        model = _model_schema(values.pop("model.kind", None), values.get("model.class", ""))
        schemas: tuple[Any, ...] = (PresetInfo, model, model.train_schema, DataSettings, RunSettings)
        fields = _fields(schemas)
        events = values.pop("events", ())
        steps = values.pop("steps", ())
        given: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
        auto = set()
        for key, value in values.items():
            section, _, rest = key.partition(".")
            name, _, entry = rest.partition(".")
            field = fields.get(f"{section}.{name}")
            if field is None or (entry and not isinstance(field.default, Mapping)):
                raise unknown(f"setting for {model.kind}:", key, fields)
            if entry:
                table = given[section].get(field.attribute, {})
                given[section][field.attribute] = table | field.check({entry: value})
            elif field.auto and value == AUTO:
                auto.add(key)
            else:
                given[section][field.attribute] = field.check(value)
        sections: list[Any] = [schema(**given[name]) for schema, name in zip(schemas, SECTIONS, strict=True)]
        settings = cls(*sections)
        settings = dataclasses.replace(settings, events=_events(events, fields), auto=frozenset(auto), steps=steps)
        settings.data.check()
        settings.model.check(settings)
        return settings

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as plain values, since the schema of a user's own model may be in a file that is not yet loaded."""
        return Settings.build, (self.values(),)

    @property
    def sources(self) -> dict[str, str]:
        """Where the data, the separate splits and the starting weights are, by key."""
        return {key: attrgetter(key)(self) for key in (*SOURCES, START_FROM)}

    def fields(self) -> dict[str, Field]:
        """Every setting of this model, by dotted key."""
        return _fields([type(getattr(self, section)) for section in SECTIONS])

    def values(self) -> dict[str, Any]:
        """What `build` takes: every value by dotted key."""
        values: dict[str, Any] = {"model.kind": self.model.kind}
        for key, field in self.fields().items():
            section = getattr(self, key.partition(".")[0])
            values[key] = AUTO if key in self.auto else getattr(section, field.attribute)
        return values | {"events": [event.as_dict() for event in self.events]}

    def replace(self, changes: Mapping[str, Any]) -> "Settings":
        return Settings.build(self.values() | {"steps": self.steps} | dict(changes))

    def checked(self, key: str, value: Any) -> Any:
        """`value` as the setting `key` would hold it, whatever the other settings are."""
        fields = self.fields()
        if key in fields:
            return AUTO if fields[key].auto and value == AUTO else fields[key].check(value)
        return self.replace({key: value}).values().get(key, value)

    def after(self, count: int) -> "Settings":
        """As they stand once the first `count` events have been applied."""
        edits = {event.key: event.value for event in self.events[:count] if event.key != CLOCK}
        return self.replace(edits) if edits else self

    def event(self, step: int, key: str, value: Any) -> Event:
        """A checked change to these settings."""
        if key != CLOCK:
            self.replace({key: value})
        return _events([{"step": step, "key": key, "value": value}], self.fields())[0]

    def settle(self, suggestions: Mapping[str, Any]) -> "Settings":
        """Give each "auto" key its suggested value, or else its default."""
        fields = self.fields()
        return self.replace({key: suggestions.get(key, fields[key].default) for key in self.auto})

    def tailored(self, data: Any) -> "Settings":
        """With each "auto" key settled to suit a `Dataset`."""
        return self.settle(self.model.tailor(self, data))

    def to_toml(self) -> str:
        import tomli_w

        values = self.values()
        events = values.pop("events")
        tables: dict[str, Any] = {section: {} for section in SECTIONS}
        for key, value in values.items():
            section, _, name = key.partition(".")
            tables[section][name] = value
        if self.steps:
            tables["steps"] = self.steps
        blocks = [tomli_w.dumps(tables, multiline_strings=True)]
        text = "\n".join(blocks + [f"[[events]]\n{tomli_w.dumps(event)}" for event in events])
        if line := re.search(r"^.*[\ud800-\udfff].*", text, re.MULTILINE):
            raise InputError(f"A name that is not UTF-8 cannot be kept in a run's settings: {line[0]}. Rename it.")
        return text


def flatten(tables: Mapping[str, Any]) -> dict[str, Any]:
    """TOML's sections as dotted keys. Keys that are dotted already pass through."""
    flat: dict[str, Any] = {}
    for name, value in tables.items():
        if name in SECTIONS and isinstance(value, Mapping):
            flat |= {f"{name}.{key}": item for key, item in value.items()}
        else:
            flat[name] = value
    return flat


def _fields(schemas: Sequence[Any]) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for section, schema in zip(SECTIONS, schemas, strict=True):
        fields |= fields_of(schema, section)
    return fields


def _model_schema(kind: object, own: str) -> type[ModelSettings]:
    if own:
        schema: type[ModelSettings] = kinds.own_class(own).schema
        return schema
    if kind is None:
        raise InputError("The settings name no model: set model.kind, or model.class for your own.")
    return kinds.schema_of(str(kind))


def _events(entries: Any, fields: Mapping[str, Field]) -> tuple[Event, ...]:
    try:
        events = [Event(int(entry["step"]), str(entry["key"]), entry["value"]) for entry in entries]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError("Each of the events needs a step, a key and a value.") from None
    if not events:
        return ()
    changeable = {key: field for key, field in fields.items() if field.live or key in LENGTH_KEYS}
    changeable[CLOCK] = dataclasses.replace(fields["train.patience"], key=CLOCK)  # Any count of steps.
    checked = []
    for event in events:
        if event.key not in changeable:
            raise InputError(f"{event.key} cannot change during a run.")
        field = dataclasses.replace(changeable[event.key], auto=False)
        checked.append(Event(event.step, event.key, field.check(event.value)))
    return tuple(sorted(checked, key=lambda event: event.step))
