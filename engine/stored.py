"""Dataclasses as JSON records.

Their keys are written out, so that renaming a field cannot change the run format:

    @stored("best waited", last_metric="last_figure")
    @dataclass
    class Stopping: ...

`dump(stopping)` gives the record, and `load(Stopping, record)` gives the object back. A field that a record lacks takes
its default, which is how a run that is older than the field opens.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from reverie.engine.arrays import Array

T = TypeVar("T")

_KEYS: dict[type, dict[str, str]] = {}
"""For each stored class, the key of each of its fields."""
_JSON_TYPES: dict[Any, Any] = {float: int | float, bool: int}
"""What else may stand for a type in JSON."""


class DamagedRecord(ValueError):
    """A record does not fit the class that it is loaded as."""


def stored(*same: str, **renamed: str) -> Callable[[type[T]], type[T]]:
    """Declare the key of every field of a dataclass. The keys of a stored base class are inherited.

    `same` lists, with spaces between them, the keys that are the name of their field. Any other is `field="key"`.
    """

    def declare(cls: type[T]) -> type[T]:
        keys = _KEYS.get(cls.__mro__[1], {}) | {key: key for key in " ".join(same).split()} | renamed
        if unmatched := keys.keys() ^ {field.name for field in fields(cls)}:  # type: ignore[arg-type]
            raise TypeError(f"The fields of {cls.__name__} and its stored keys differ in {sorted(unmatched)}.")
        _KEYS[cls] = keys
        return cls

    return declare


def dump(value: Any) -> Any:
    """A stored dataclass, and those within it, as JSON values."""
    if type(value) in _KEYS:
        return {key: dump(getattr(value, name)) for name, key in _KEYS[type(value)].items()}
    if isinstance(value, list):
        return [dump(item) for item in value]
    if isinstance(value, dict):
        return {key: dump(item) for key, item in value.items()}
    return value


def load(cls: type[T], record: Any) -> T:
    """The inverse of `dump`. Each value is checked against the type of its field."""
    loaded: T = _load(cls, record, "the record")
    return loaded


_field_types = cache(get_type_hints)


def _load(wanted: Any, value: Any, where: str) -> Any:
    origin, arguments = get_origin(wanted), get_args(wanted)
    if wanted is Any or (origin is Literal and value in arguments):
        return value
    if origin in (Union, UnionType):  # The only unions are `X | None`.
        return None if value is None else _load(arguments[0], value, where)
    if origin is list and isinstance(value, list):
        if set(map(type, value)) == {arguments[0]}:  # A long list of names or numbers is checked at once.
            return value
        return [_load(arguments[0], item, where) for item in value]
    if origin is dict and isinstance(value, Mapping):
        return {key: _load(arguments[1], item, where) for key, item in value.items()}
    if wanted in _KEYS and isinstance(value, Mapping):
        return _load_fields(wanted, value, where)
    if origin is None and isinstance(value, _JSON_TYPES.get(wanted, wanted)):
        return value
    if wanted == Array and isinstance(value, np.ndarray):
        return value
    raise DamagedRecord(f"{where} cannot hold {value!r:.40}")


def _load_fields(cls: type, record: Mapping[str, Any], where: str) -> Any:
    names = {key: name for name, key in _KEYS[cls].items()}
    if unknown := record.keys() - names.keys():
        raise DamagedRecord(f"{where} has the unknown key {min(unknown)!r}")
    types = _field_types(cls)
    values = {names[key]: _load(types[names[key]], value, repr(key)) for key, value in record.items()}
    try:
        return cls(**values)
    except TypeError as error:
        raise DamagedRecord(f"{where} is incomplete: {error}") from None
