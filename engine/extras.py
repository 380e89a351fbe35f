"""Imports the optional packages."""

from importlib import import_module
from typing import Any

from reverie.engine.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a module that comes with one of Reverie's extras. If it is missing, the error has the install line."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the package {module.partition('.')[0]} ({error}). "
            f"In Reverie's folder, install it with: pip install '.[{extra}]'"
        ) from None
