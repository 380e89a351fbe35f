"""Typed settings with help text and bounds. The form, `--set` and the reference all derive from these."""

import dataclasses
import math
import operator
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from reverie.engine.errors import InputError

T = TypeVar("T")
AUTO = "auto"
_BOUNDS = {"at least": operator.ge, "above": operator.gt, "at most": operator.le, "below": operator.lt}
_NOUNS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def setting(
    default: T,
    help: str,
    *,
    low: float | None = None,
    above: float | None = None,
    high: float | None = None,
    below: float | None = None,
    live: bool = False,
    stacks: bool = False,
    auto: bool = False,
    measures: bool = False,
    zero: str = "",
) -> T:
    """Declare a field of a settings dataclass.

    `live` fields may change mid-run. Runs that differ only in `stacks` fields can train as replicas of one
    model. An `auto` field also takes "auto", which `ModelSettings.tailor` settles once the data is known.
    A field that `measures` says how a trained model is evaluated, so `eval --set` may change it.
    Where 0 is no quantity, `zero` is the word for it, such as "all". The app shows that word, and it may be typed.
    """
    limits = zip(_BOUNDS, (low, above, high, below), strict=True)
    bounds = {word: limit for word, limit in limits if limit is not None}
    metadata = {"help": help, "bounds": bounds, "live": live, "stacks": stacks, "auto": auto, "zero": zero}
    return dataclasses.field(default_factory=lambda: default, metadata=metadata | {"measures": measures})


@dataclass(frozen=True)
class Field:
    """One setting: its dotted key, and what it accepts."""

    key: str
    attribute: str
    type: Any
    default: Any
    help: str
    bounds: Mapping[str, float]
    live: bool
    stacks: bool
    auto: bool
    zero: str
    measures: bool

    @property
    def choices(self) -> tuple[str, ...]:
        named = get_args(self.type) if get_origin(self.type) is Literal else ()
        return (AUTO, *named) if named and self.auto else named

    @property
    def accepts(self) -> str:
        """The type and range in words."""
        limits = " and ".join(f"{word} {_spell_limit(limit)}" for word, limit in self.bounds.items())
        words = [f"or {word}" for word in (self.zero, AUTO if self.auto else "") if word]
        return ", ".join(filter(None, [_describe(self.type), limits, *words]))

    def check(self, value: object) -> Any:
        """`value` in this field's type, or an error that names the key and its range."""
        if value is self.default or (self.type is str and type(value) is str):  # Most are, and building is frequent.
            return value
        if self.zero and isinstance(value, str) and value.lower() == self.zero:
            value = 0
        try:
            return self._convert(self.type, value)
        except (TypeError, OverflowError):
            raise InputError(f"{self.key} must be {self.accepts}; got {value!r}.") from None

    def _convert(self, kind: Any, value: Any) -> Any:
        origin, inner = get_origin(kind), get_args(kind)
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if origin is tuple:
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(self._convert(inner[0], item) for item in items)
        if origin is Mapping and isinstance(value, Mapping):
            return {str(name): self._convert(inner[1], item) for name, item in value.items()}
        if origin is Literal and str(value).lower() in inner:
            return str(value).lower()
        if kind is bool and str(value).lower() in ("true", "false"):
            return str(value).lower() == "true"
        if kind is str and isinstance(value, bool):  # A column called "true", typed as a bare word.
            return str(value).lower()
        if kind is str and (is_number or isinstance(value, str | PurePath)):
            return str(value)
        if kind in (int, float) and is_number and math.isfinite(value):
            whole = isinstance(value, Integral) or float(value).is_integer()
            within = all(_BOUNDS[word](value, limit) for word, limit in self.bounds.items())
            if within and (kind is float or whole):
                return kind(value)
        raise TypeError


def _spell_limit(limit: float) -> str:
    return "2^63" if limit == 2**63 else f"{limit:,.12g}"


def _describe(kind: Any) -> str:
    origin, inner = get_origin(kind), get_args(kind)
    if origin is tuple:
        return f"a list, each {_describe(inner[0])}"
    if origin is Mapping:
        return f"a table, each {_describe(inner[1])}"
    if origin is Literal:
        return f"one of {', '.join(inner)}"
    return _NOUNS[kind]


@cache
def fields_of(schema: Any, section: str) -> dict[str, Field]:
    """The fields of a settings dataclass by dotted key. A trailing underscore frees a keyword: `class_`."""
    types = get_type_hints(schema)
    fields = {}
    for field in dataclasses.fields(schema):
        if not callable(field.default_factory) or "help" not in field.metadata:
            continue  # It was not declared by `setting`.
        key = f"{section}.{field.name.rstrip('_')}"
        try:
            _describe(types[field.name])
        except (KeyError, TypeError, IndexError):
            allowed = "int, float, bool, str, a Literal of strings, or tuple[X, ...] of one of those"
            raise InputError(f"The type of {schema.__name__}.{field.name} must be {allowed}.") from None
        fields[key] = Field(key, field.name, types[field.name], field.default_factory(), **field.metadata)
    return fields


def parse_value(text: str) -> Any:
    """A value as typed: TOML, or a bare word as a string."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        try:
            return float(text) if "." in text else text.strip()  # TOML has no ".5".
        except ValueError:
            return text.strip()
    return value if isinstance(value, int | float | str | list | dict) else text.strip()
