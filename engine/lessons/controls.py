"""The settings that a lesson changes. In a comparison of nets, `NET.KEY` is a setting of that net alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from reverie.engine.errors import InputError, unknown
from reverie.engine.interactive.reproduce import format_value, nets_own_settings
from reverie.engine.models.supervised.settings import ComparisonSettings
from reverie.engine.settings import Field, Settings
from reverie.engine.settings.settings import SECTIONS


def nets_of(settings: Settings) -> dict[str, Settings]:
    model = settings.model
    return model.entrant_settings(settings) if isinstance(model, ComparisonSettings) else {}


def with_nets(settings: Settings, names: Sequence[object]) -> Settings:
    """A comparison of only these of its nets."""
    entrants = settings.values().get("model.entrants", {})
    for name in names:
        if str(name) not in entrants:
            raise unknown("net", str(name), entrants)
    return settings.replace({"model.entrants": {name: entrants[name] for name in names}})


def net_and_key(key: str) -> tuple[str, str]:
    """The net is empty for a setting of the whole run."""
    first, _, rest = key.partition(".")
    return (first, rest) if first not in SECTIONS and "." in rest else ("", key)


def look_up(settings: Settings, key: str) -> tuple[Field, Any]:
    """What a setting takes, and its value."""
    net, key = net_and_key(key)
    if net:
        if net not in (nets := nets_of(settings)):
            raise unknown("net", net, nets)
        settings = nets[net]
    for name, own in nets_own_settings(settings).items():
        if key in own:
            raise InputError(f"The net {name!r} has its own {key}, so name the net: {name}.{key}.")
    if key not in settings.fields():
        raise unknown("setting", key, settings.fields())
    return settings.fields()[key], settings.values()[key]


def is_live(settings: Settings, key: str) -> bool:
    return not net_and_key(key)[0] and look_up(settings, key)[0].live


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    if any(net_and_key(key)[1] == "model.class" for key in changes):
        raise InputError("A step cannot change model.class.")
    settings = settings.replace({key: value for key, value in changes.items() if not net_and_key(key)[0]})
    for key, value in changes.items():
        look_up(settings, key)
        net, key = net_and_key(key)
        if net:
            own = nets_own_settings(settings)[net] | {key: value}
            text = "; ".join(f"{name}={format_value(each)}" for name, each in own.items())
            settings = settings.replace({f"model.entrants.{net}": text})
    return settings
