"""The settings form, derived from `Settings.fields()`."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from textual.app import App

from reverie.engine.interactive.reproduce import spell_value
from reverie.engine.settings import Field, Settings, parse_value
from reverie.tui.panes.menu import Item
from reverie.tui.screens.dialogs import Choice, Prompt


@dataclass
class Draft:
    """What the user has set in the picker, which is still there when they come back to it."""

    changes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By preset."""
    data: dict[str, Any] = field(default_factory=dict)
    """The user's own file, which stays chosen from one preset to the next."""
    lacks_target: bool = False
    """Whether that file was taken with no column to predict."""


def form_items(settings: Settings, keys: Iterable[str], changed: Collection[str] = ()) -> list[Item]:
    """A row for each key, under its section's heading."""
    fields = settings.fields()
    values = settings.values()
    section = ""
    items = []
    for key in keys:
        if section != (section := key.partition(".")[0]):
            items.append(Item((section,)))
        value = spell_value(fields[key], values[key]) or "-"
        cells = (key.partition(".")[2], value if len(value) <= 18 else f"…{value[-17:]}", fields[key].help)
        items.append(Item(cells, key, key in changed))
    return items


def explained(field: Field) -> str:
    return f"{field.help}.\nIt takes {field.accepts}."


def ask_value(app: App[Any], field: Field, value: Any, accept: Callable[[Any], object]) -> None:
    """`accept` raises `InputError` to have the user try again."""
    choices = ("true", "false") if field.type is bool else field.choices
    text = spell_value(field, value)
    prompt = Prompt(
        field.key,
        explained(field),
        text,
        lambda typed: accept(typed.strip() if field.type is str else parse_value(typed)),
    )
    if not choices:
        app.push_screen(prompt)
        return

    def chosen(choice: str | None) -> None:
        if choice:
            prompt.box.value = choice
            if not prompt.attempt(choice):  # It does not go with the other settings, and the prompt says why.
                app.push_screen(prompt)

    app.push_screen(Choice(f"{field.key}: {field.help}", [Item((choice,), choice) for choice in choices], text), chosen)
