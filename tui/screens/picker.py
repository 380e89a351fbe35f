"""The first screen: find a preset, change its settings, and train it."""

from itertools import groupby
from typing import Any, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from reverie.engine.errors import InputError
from reverie.engine.settings import PresetInfo, Settings, catalogue, resolve
from reverie.engine.training.request import RunRequest
from reverie.tui.panes.lines import Keys, Title
from reverie.tui.panes.menu import Item, Menu, Page, Paragraph
from reverie.tui.screens.base import Base, about
from reverie.tui.screens.dialogs import Box
from reverie.tui.screens.form import Draft, ask_value, explained, form_items

_TRAIN = "train"


class Search(Box):
    def check_consume_key(self, key: str, character: str | None) -> bool:
        """Until something has been typed, these keys mean what they do everywhere else."""
        return super().check_consume_key(key, character) and bool(self.value or character not in ("q", "?", "/"))

    def on_key(self, event: events.Key) -> None:
        """A binding with priority would be tested before the letters sent with it had reached the box."""
        if event.is_printable and not self.check_consume_key(event.key, event.character):
            event.prevent_default()


class Picker(Base):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "train", "Train the preset", key_display="enter"),
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "move(-10)"),
        Binding("pagedown", "move(10)"),
        Binding("tab,shift+tab", "app.focus_next", "Go between the presets and their settings"),
        Binding("slash", "search", "Search the presets"),
        Binding("ctrl+f", "data", "Choose a file of your own", priority=True),
        Binding("ctrl+n", "reset", "Go back to the preset's own settings and data"),
        Binding("ctrl+l", "order", "List by family, or in course order"),
        Binding("ctrl+o", "app.browse", "Browse the runs"),
        Binding("escape", "back", "Clear the search, or go back"),
    ]

    def __init__(self, start: str, draft: Draft) -> None:
        super().__init__()
        self.start = start
        self.in_course_order = False
        self.infos = {info.name: info for info in catalogue()}
        self.changes = draft.changes
        self.data = draft.data
        self.search = Search("Search", placeholder="type a name or a few words")
        self.presets = Menu("Presets", empty="no preset matches")
        self.about = Page("About")
        self.form = Menu("Settings", empty="")
        self.presets.can_focus = self.about.can_focus = False

    def compose(self) -> ComposeResult:
        yield Title("watch the classic neural networks learn")
        with Horizontal():
            yield Vertical(self.search, self.presets, id="choices")
            yield Vertical(self.about, self.form, id="details")
        hints = [("enter", "train"), ("tab", "settings"), ("^f", "your data"), ("^o", "runs"), ("^l", "order")]
        yield Keys(*hints, ("?", "help"), ("q", "quit"))

    def on_mount(self) -> None:
        self._list(self.start)

    def on_input_changed(self) -> None:
        self._list()

    def on_input_submitted(self) -> None:
        self.action_train()

    def on_menu_moved(self, event: Menu.Moved) -> None:
        if event.menu is self.presets or self.form.has_focus:
            self._explain()
        if event.menu is self.presets:
            self.set_timer(0.05, self._fill_form)  # The first frame does not wait for the models' schemas.

    def on_descendant_focus(self) -> None:
        self._explain()

    def on_menu_chosen(self, event: Menu.Chosen) -> None:
        if event.menu is self.presets or event.value == _TRAIN:
            self.action_train()
        elif event.value == "data.source":
            self.action_data()
        elif settings := self._settings():
            key = event.value
            ask_value(self.app, settings.fields()[key], settings.values()[key], lambda v: self._change({key: v}))

    def action_train(self) -> None:
        if settings := self._settings():
            self.reverie.start(RunRequest(settings))

    def action_move(self, rows: int) -> None:
        self.presets.action_move(rows)

    def action_search(self) -> None:
        self.search.focus()

    def action_reset(self) -> None:
        self.data.clear()
        self.changes.pop(self.presets.value, None)
        self._list(self.presets.value)

    def action_order(self) -> None:
        self.in_course_order = not self.in_course_order
        self._list(self.presets.value)

    def action_back(self) -> None:
        if self.form.has_focus:
            self.search.focus()
        elif self.search.value:
            self.search.clear()
        elif len(self.app.screen_stack) > 2:
            self.dismiss()

    def action_data(self) -> None:
        from reverie.tui.screens.files import Files

        def chosen(data: dict[str, Any]) -> None:
            self.data.clear()
            self.data.update(data)
            for changes in self.changes.values():
                for key in data:
                    changes.pop(key, None)
            self._list(self.presets.value)

        if settings := self._settings():
            self.app.push_screen(Files(settings, chosen))

    def _explain(self) -> None:
        """The setting under the cursor, whose row has room for only a few words; or else the preset."""
        name = self.presets.value
        key = self.form.value
        if not name:
            self.about.write("About", [])
        elif self.form.has_focus and key != _TRAIN:
            if (settings := self._settings()) and key in settings.fields():
                self.about.write(key, [Paragraph(explained(settings.fields()[key]))])
        else:
            note = [Paragraph(self.data["data.source"], "warning", "Data")] if self.data else []
            self.about.write(name, [*about(self.infos[name]), *note])

    def _list(self, at: str | None = None) -> None:
        query = self.search.value.casefold().strip()
        infos = [info for info in self.infos.values() if _matches(info, query)]
        if query:
            infos.sort(key=lambda i: (i.name != query, not i.name.startswith(query), query not in i.name))
        elif self.in_course_order:
            infos.sort(key=lambda info: info.lecture or 99)
        items = []
        for heading, members in groupby(infos, lambda info: "" if query else self._heading(info)):
            items += [Item((heading,))] if heading else []
            items += [Item((info.name, info.summary), info.name) for info in members]
        self.presets.fill(items, at)

    def _heading(self, info: PresetInfo) -> str:
        if not self.in_course_order:
            return info.family
        return f"Lecture {info.lecture}" if info.lecture else "Beyond the course"

    def _settings(self) -> Settings | None:
        if not (name := self.presets.value):
            return None
        try:
            return resolve(name, self.data | self.changes.get(name, {}))
        except InputError as error:
            self.about.write(name, [Paragraph(str(error), "bad")])
            return None

    def _change(self, change: dict[str, Any]) -> None:
        changes = self.changes.get(name := self.presets.value, {}) | change
        resolve(name, self.data | changes)
        self.changes[name] = changes
        self._fill_form()

    def _fill_form(self) -> None:
        settings = self._settings()
        items = []
        if settings:
            keys = [key for key in settings.fields() if not key.startswith("preset.") and key != "model.class"]
            changed = [key for key, value in self.data.items() if value and value != "auto"]
            changed += self.changes.get(settings.preset.name, {})
            keys.sort(key=lambda key: not (self.data and key.startswith("data.")))
            items = [
                Item(("▶ Train", "", "^n resets what is marked" if changed else ""), _TRAIN),
                *form_items(settings, keys, changed),
            ]
        self.form.fill(items, self.form.value if self.form.has_focus else None)


def _matches(info: PresetInfo, query: str) -> bool:
    text = f"{info.name} {info.family} {info.summary} {info.about}".casefold()
    return all(word in text for word in query.split())
