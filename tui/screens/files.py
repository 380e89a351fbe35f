"""The file picker: previews a table and its roles, and sets the target."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, get_args

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.message import Message

from reverie.engine.data import describe
from reverie.engine.data.description import Description
from reverie.engine.settings import DataSettings, Settings
from reverie.engine.settings.data import Role
from reverie.engine.views import Table
from reverie.tui.panes.lines import Caption, Keys, Title
from reverie.tui.panes.menu import Item, Menu
from reverie.tui.panes.pane import Pane
from reverie.tui.screens.base import Base
from reverie.tui.screens.dialogs import Box, Choice
from reverie.tui.screens.folders import file_items
from reverie.tui.screens.form import ask_value

_GLANCE_BYTES = 5_000_000
"""A larger file is read only once it is chosen."""
_USE = -1
_CHOSEN = ("source", "target", "roles", "missing", "dates", "decimal")


@dataclass(frozen=True)
class Chosen:
    data: dict[str, Any]
    """Its settings, by key."""
    lacks_target: bool = False


class Files(Base):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("tab,shift+tab", "app.focus_next", "Go between the files and the columns"),
        Binding("r", "role", "Overrule the column's role"),
        Binding("m", "ask('missing')", "Name a further spelling of a missing value"),
        Binding("d", "ask('dates')", "Say whether dates put the day or the month first"),
        Binding("full_stop", "ask('decimal')", "Say which mark is the decimal one"),
        Binding("u", "use", "Use the data as it is shown"),
        Binding("escape", "dismiss", "Go back"),
    ]

    @dataclass
    class Read(Message):
        data: DataSettings
        found: Description | str

    def __init__(self, settings: Settings, accept: Callable[[Chosen], None], earlier: Mapping[str, Any]) -> None:
        """It opens at the file that was chosen `earlier`, if there is one."""
        super().__init__()
        self.settings = settings
        self.accept = accept
        self.data = DataSettings(source="")
        self.earlier = DataSettings(**{key.removeprefix("data."): value for key, value in earlier.items()})
        self.found: Description | None = None
        self.path = Box("File", placeholder="type a path, or choose below")
        self.entries = Menu("Files", empty="nothing matches")
        self.columns = Menu("Columns", empty="")
        self.preview = Pane("First rows")
        self.caption = Caption()
        self.keys = Keys()
        self.entries.can_focus = self.preview.can_focus = False
        self._reading = threading.Lock()

    def compose(self) -> ComposeResult:
        yield Title("your data")
        self.preview.styles.max_height = 11
        with Horizontal():
            yield Vertical(self.path, self.entries, id="folder")
            yield Vertical(self.columns, self.preview)
        yield self.caption
        yield self.keys

    def on_descendant_focus(self) -> None:
        """In the box, letters are typed."""
        if self.path.has_focus:
            hints = [("↑↓", "move"), ("enter", "choose"), ("tab", "columns"), ("f1", "help")]
        else:
            hints = [("enter", "set target"), ("u", "use"), ("r", "role"), ("m", "missing"), ("d", "dates")]
            hints += [(".", "decimal"), ("?", "help")]
            if self.columns.value == _USE:
                hints[:2] = [("enter", "use"), ("↑↓", "columns")]
        self.keys.show([*hints, ("esc", "back")])

    def on_mount(self) -> None:
        self.on_input_changed()
        if Path(self.earlier.source).is_absolute():  # A named set's name is no path.
            self.set_focus(self.columns)
            self._read(self.earlier)

    def on_input_changed(self) -> None:
        self.entries.fill(file_items(self.path.value))

    def on_input_submitted(self) -> None:
        self.entries.action_choose()

    def on_menu_moved(self, event: Menu.Moved) -> None:
        self.on_descendant_focus()
        if (
            event.menu is self.entries
            and self.focused is not self.columns
            and isinstance(entry := self.entries.value, str)
        ):
            path = Path(entry).expanduser()
            if path.is_file() and path.stat().st_size <= _GLANCE_BYTES:
                self._open(path)

    def on_menu_chosen(self, event: Menu.Chosen) -> None:
        if event.menu is self.columns:
            self.action_use() if event.value == _USE else self._aim(event.value)
        elif isinstance(event.value, tuple):  # A named set needs no questions, and may need a download.
            self._leave_with(Chosen({"data.source": event.value[0]}))
        elif event.value.endswith("/"):
            self.path.value = event.value
            self.path.action_end()
        else:
            self._open(Path(event.value).expanduser())
            self.columns.focus()

    def on_files_read(self, event: Read) -> None:
        if event.data != self.data:
            return
        if isinstance(found := event.found, str):
            self._show(None)
            self.caption.say(found, "bad")
            return
        self._show(found)
        if found.problems:
            self.caption.say(found.problems[0], "warning")
        else:
            self.caption.say(" ".join([self._lack() or self._advice(found), *found.notes]).strip())

    def action_move(self, rows: int) -> None:
        self.entries.action_move(rows)

    def action_role(self) -> None:
        if self.found and self.columns.value != _USE:
            place = self.columns.value
            column = self.found.columns[self.columns.value]

            def overrule(role: Role | None) -> None:
                if role == "target":
                    self._aim(place)
                elif role:
                    target = "" if self.data.target == column.name else self.data.target
                    self._read(replace(self.data, target=target, roles={**self.data.roles, column.name: role}))

            self.app.push_screen(Choice(column.name, [Item((r,), r) for r in get_args(Role)], column.role), overrule)

    def action_ask(self, name: str) -> None:
        def accept(value: Any) -> None:
            self._read(replace(self.data, **{name: field.check(value)}))

        field = self.settings.fields()[f"data.{name}"]
        if self.data.source:
            ask_value(self.app, field, getattr(self.data, name), accept)

    def action_use(self) -> None:
        if self.found and (obstacle := next(iter(self.found.problems), self._lack())):
            self.caption.say(obstacle, "bad")
        elif self.found:
            data = {f"data.{key}": getattr(self.data, key) for key in _CHOSEN}
            self._leave_with(Chosen(data, lacks_target=not _has_target(self.found)))

    def _leave_with(self, chosen: Chosen) -> None:
        self.dismiss()
        self.accept(chosen)

    def _lack(self) -> str:
        if self.settings.model.needs().supervised and self.found and not _has_target(self.found):
            return f"{self.settings.preset.name} needs a target: press enter on the column to predict."
        return ""

    def _advice(self, found: Description) -> str:
        if found.preview and not _has_target(found):
            return "To predict a column, move to it and press enter."
        return ""

    def _open(self, path: Path) -> None:
        if (source := str(path.resolve())) != self.data.source:
            self._show(None)
            self._read(DataSettings(source=source))

    def _aim(self, place: int) -> None:
        assert self.found
        name = self.found.columns[place].name
        roles = {column: role for column, role in self.data.roles.items() if column != name}
        self._read(replace(self.data, target="" if self.data.target == name else name, roles=roles))
        if self.data.target:  # Another enter goes on, where it would have undone the choice.
            self.columns.fill(self.columns.items, _USE)

    def _read(self, data: DataSettings) -> None:
        def read() -> None:
            with self._reading:
                if data == self.data:  # The cursor may have passed over this file while another was being read.
                    try:
                        self.post_message(self.Read(data, describe(data)))
                    except Exception as error:  # A thread's traceback would be printed over the screen.
                        self.post_message(self.Read(data, str(error)))

        self.data = data
        self.caption.say("Reading…", "dim")
        threading.Thread(target=read, daemon=True).start()  # Unlike a worker, it does not hold up quitting.

    def _show(self, found: Description | None) -> None:
        self.found = found
        items = []
        if found:
            items = [Item(("▶ Use this data", "", f"{found.rows:,} rows"), _USE)]
            for place, column in enumerate(found.columns):
                holds = f"{column.missing:,} missing, " * bool(column.missing) + column.reason
                items.append(Item((column.name, column.role, holds), place, column.role == "target"))
        self.columns.fill(items, self.columns.value)
        table = found and found.preview and Table(tuple(column.name for column in found.columns), found.preview)
        self.preview.present({"first rows": table} if table else {})


def _has_target(found: Description) -> bool:
    return any(column.role == "target" for column in found.columns)
