"""Finds the schema and the class of a model, built in or the user's own.

Models lie above settings, and load torch, so they are imported by name and only when they are asked for.
"""

import dataclasses
import importlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from reverie.engine.errors import InputError, unknown
from reverie.engine.settings.sections import ModelSettings, TrainSettings

_MODELS = "reverie.engine.models"


def schemas(first: str = "") -> Iterator[type[ModelSettings]]:
    """Every built-in model's schema, found in the `settings` module of each family.

    Families are imported as they are reached, starting with the one whose text declares the kind `first`.
    """
    files = sorted(Path(importlib.import_module(_MODELS).__path__[0]).glob("*/settings.py"))
    for file in sorted(files, key=lambda file: f'kind = "{first}"' not in file.read_text(encoding="utf-8")):
        module = importlib.import_module(f"{_MODELS}.{file.parent.name}.settings")
        for value in vars(module).values():
            if _is_subclass(value, ModelSettings) and "kind" in vars(value) and value.__module__ == module.__name__:
                yield value


@cache
def schema_of(kind: str) -> type[ModelSettings]:
    for schema in schemas(first=kind):
        if schema.kind == kind:
            return schema
    raise unknown("model.kind", kind, (schema.kind for schema in schemas()))


def model_class(settings: ModelSettings) -> Any:
    if settings.class_:
        return own_class(settings.class_)
    owner = next(base for base in type(settings).__mro__ if "implementation" in vars(base))
    return pkgutil.resolve_name(
        importlib.util.resolve_name(settings.implementation, owner.__module__.rpartition(".")[0])
    )


def overrides(settings: ModelSettings, *methods: str, of: str = "") -> bool:
    """Whether the user's model, or the class in its attribute `of`, has its own version of any of these methods.

    An "auto" setting must not choose an algorithm that would never call it.
    """
    if not settings.class_:
        return False
    owner = own_class(settings.class_)
    bases = (getattr(owner, of, object) if of else owner).__mro__
    return any(method in vars(base) for base in bases if not base.__module__.startswith(_MODELS) for method in methods)


def absolute(reference: str, folder: Path = Path()) -> str:
    """A `model.class` value that means the same from any working directory."""
    source, _, name = reference.rpartition(":")
    return f"{(folder / Path(source).expanduser()).resolve()}:{name}" if source.endswith(".py") else reference


@cache
def own_class(reference: str) -> Any:
    """Import the class that `model.class` names, and check how it is declared. This runs the user's code."""
    source, _, name = reference.rpartition(":")
    if not source:
        raise InputError(f"model.class must be file.py:Class or module:Class; got {reference!r}.")
    try:
        module = _import_file(source) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        raise InputError(f"model.class: could not load {source}: {type(error).__name__}: {error}") from error
    classes = dict(inspect.getmembers(module, inspect.isclass))
    if name not in classes:
        raise unknown(f"class in {source}:", name, classes)
    if mistake := _mistake_in(classes[name]):
        raise InputError(f"model.class: {mistake}")
    return classes[name]


def ran_users_code() -> bool:
    return own_class.cache_info().misses > 0


def _mistake_in(model: type) -> str:
    """What is wrong with the declaration of a user's model, or an empty string."""
    if not issubclass(model, pkgutil.resolve_name(f"{_MODELS}.base:Model")):
        return f"{model.__name__} must subclass Model, or one of Reverie's models."
    if missing := sorted(getattr(model, "__abstractmethods__", ())):
        return f"{model.__name__} must define {' and '.join(missing)}."
    schema: Any = getattr(model, "schema", None)
    if not _is_subclass(schema, ModelSettings):
        return f"{model.__name__}.schema must be a subclass of ModelSettings, or ModelSettings itself."
    if not _is_subclass(schema.train_schema, TrainSettings):
        return f"{schema.__name__}.train_schema must be a subclass of TrainSettings, such as GradientSettings."
    for base in (*schema.__mro__, *schema.train_schema.__mro__):
        # The decorator takes each `setting(...)` out of the class, so any that is left was never declared.
        if any(isinstance(value, dataclasses.Field) for value in vars(base).values()):
            return f"{base.__name__} needs @dataclass(frozen=True) above it."
    return ""


def _is_subclass(value: Any, base: type) -> bool:
    return isinstance(value, type) and issubclass(value, base)


def _import_file(path: str) -> Any:
    spec = importlib.util.spec_from_file_location(f"reverie_own_{Path(path).stem}", path)
    assert spec and spec.loader
    # Dataclasses look their module up by name while it is still being run.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
