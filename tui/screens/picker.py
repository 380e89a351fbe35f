"""The first screen: find a preset, change its settings, and train it."""

import threading
from dataclasses import dataclass
from importlib import import_module
from itertools import groupby
from typing import Any, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message

from reverie.engine.errors import InputError
from reverie.engine.interactive.reproduce import spell_value
from reverie.engine.settings import PresetInfo, Settings, catalogue, resolve
from reverie.engine.settings.search import search
from reverie.engine.training.request import RunRequest
from reverie.engine.views import View
from reverie.tui.jobs import InHand
from reverie.tui.panes.lines import Keys, Title
from reverie.tui.panes.menu import Item, Menu, Page, Paragraph
from reverie.tui.panes.pane import Pane
from reverie.tui.screens.base import Base, about
from reverie.tui.screens.dialogs import Box, Choice
from reverie.tui.screens.form import Draft, ask_value, explained, form_items

_TRAIN = "train"
_PREDICTOR = "mlp"
"""The preset that is offered for a column to predict."""
_CHOOSING = Binding.Group("Choosing")
_CHANGING = Binding.Group("Settings and data")
_ELSEWHERE = Binding.Group("Elsewhere")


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
        Binding("ctrl+r", "train", "Train the preset", key_display="enter", group=_CHOOSING),
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "move(-10)"),
        Binding("pagedown", "move(10)"),
        Binding("tab,shift+tab", "switch", "Go between the presets and their settings", group=_CHANGING),
        Binding("slash", "search", "Search the presets", group=_CHOOSING),
        Binding("ctrl+f", "data", "Choose a file of your own", priority=True, group=_CHANGING),
        Binding("ctrl+n", "reset", "Go back to the preset's own settings and data", group=_CHANGING),
        Binding("ctrl+l", "order", "List by family, or in course order", group=_CHOOSING),
        Binding("ctrl+g", "app.course", "Go to the course: the lectures and their lessons", group=_ELSEWHERE),
        Binding("ctrl+o", "app.browse", "Browse the runs", group=_ELSEWHERE),
        Binding("escape", "back", "Clear the search, or go back", group=_ELSEWHERE),
    ]

    @dataclass
    class Previewed(Message):
        preset: str
        views: dict[str, View]

    def __init__(self, start: str, draft: Draft) -> None:
        super().__init__()
        self.start = start
        self.in_course_order = False
        self.infos = {info.name: info for info in catalogue()}
        self.draft = draft
        self.changes = draft.changes
        self.data = draft.data
        self.search = Search("Search", placeholder="type a name, a few words, or a lecture's number: lecture 3")
        self.presets = Menu("Presets", empty="no preset matches", wraps=True)
        self.about = Page("About")
        self.preview = Pane("Preview", "preview")
        self.form = Menu("Settings", empty="", wraps=True)
        self.keys = Keys()
        self.presets.can_focus = self.about.can_focus = self.preview.can_focus = False
        self.form.display = False
        self._previewed = ""

    def compose(self) -> ComposeResult:
        yield Title("watch the classic neural networks learn")
        yield from (self.search, self.presets, self.form, Horizontal(self.about, self.preview, id="details"), self.keys)

    def on_mount(self) -> None:
        self._list(self.start)

    def on_input_changed(self) -> None:
        self._list()
        self._hint()

    def on_input_submitted(self) -> None:
        self.action_train()

    def on_menu_moved(self, event: Menu.Moved) -> None:
        self._explain()
        self._hint()
        if event.menu is self.presets:
            self._fill_form()
            self.set_timer(0.1, self._load_preview)  # The first frame does not wait for NumPy.

    def on_descendant_focus(self) -> None:
        self.form.display = self.form.has_focus
        self.presets.display = not self.form.has_focus
        self._explain()
        self._hint()

    def on_picker_previewed(self, event: Previewed) -> None:
        if event.preset == self.presets.value:
            self.preview.notice = "This preset has no preview."
            self.preview.present(event.views)

    def on_menu_chosen(self, event: Menu.Chosen) -> None:
        if event.menu is self.presets or event.value == _TRAIN:
            self.action_train()
        elif event.value == "data.source":
            self.action_data()
        elif settings := self._settings():
            key = event.value
            ask_value(self.app, settings.fields()[key], settings.values()[key], lambda v: self._change({key: v}))

    def in_hand(self) -> InHand:
        return InHand(settings=self._settings())

    def action_train(self) -> None:
        if not (settings := self._settings()):
            return
        needs = settings.model.needs()
        if self.draft.lacks_target and needs.supervised and needs.layout == "rows" and not settings.data.target:
            self.action_data()
        else:
            self.reverie.start(RunRequest(settings))

    def action_move(self, rows: int) -> None:
        self.presets.action_move(rows)

    def action_switch(self) -> None:
        if self.form.has_focus:
            self.search.focus()
        elif self.presets.value:
            self.form.display = True
            self._fill_form()
            self.set_focus(self.form)

    def action_search(self) -> None:
        self.search.focus()

    def action_reset(self) -> None:
        self.data.clear()
        self.draft.lacks_target = False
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
        from reverie.tui.screens.files import Chosen, Files

        def accept(chosen: Chosen) -> None:
            self.data.clear()
            self.data.update(chosen.data)
            self.draft.lacks_target = chosen.lacks_target
            for changes in self.changes.values():
                for key in chosen.data:
                    changes.pop(key, None)
            self._list(self.presets.value)
            if target := chosen.data.get("data.target"):
                self.call_later(self._offer_predictor, target)  # The answer is then sent to this screen.

        settings = self._settings() or resolve(self.presets.value or _PREDICTOR)
        self.app.push_screen(Files(settings, accept, self.data))

    def _offer_predictor(self, target: str) -> None:
        """The data may have been chosen first, with the cursor on a preset that predicts nothing."""
        settings = self._settings()
        if settings and settings.model.needs().target != "unused":
            return

        def chosen(name: str | None) -> None:
            if name == _PREDICTOR:
                with self.search.prevent(Search.Changed):
                    self.search.clear()
                self._list(name)
                self.action_train()

        items = [
            Item((f"Train {_PREDICTOR}", f"A multilayer perceptron learns to predict {target}"), _PREDICTOR),
            Item(("Go to the presets", "Choose another model for this data"), ""),
        ]
        self.app.push_screen(Choice("What next?", items), chosen)

    def _hint(self) -> None:
        is_typing = self.search.has_focus and self.search.value
        if self.form.has_focus:
            hints = [("enter", "train")] if self.form.value == _TRAIN else [("enter", "edit"), ("^r", "train")]
            hints += [("esc", "presets"), ("^f", "your data"), ("^n", "reset")]
        else:
            hints = [("enter", "train"), ("tab", "settings"), ("^f", "your data")] if self.presets.value else []
            hints += [("esc", "clear")] if is_typing else [("^g", "course"), ("^o", "runs")]
            hints += [("^p", "commands"), ("^l", "order")]
        self.keys.show([*hints, ("f1" if is_typing else "?", "help"), ("^c" if is_typing else "q", "quit")])

    def _load_preview(self) -> None:
        def load(name: str) -> None:
            import_module("reverie.tui.drawing.views")
            from reverie.engine.pictures import previews

            path = previews.path_of(name)
            self.post_message(self.Previewed(name, dict([previews.read(path)]) if path.exists() else {}))
            # What the next key may need is loaded now, so that it is answered at once.
            search(self.infos.values(), name)
            resolve(name)
            import_module("reverie.tui.screens.offering")

        if (name := self.presets.value) != self._previewed:
            self._previewed = name
            self.preview.notice = ""
            self.preview.present({})
            if name:
                threading.Thread(target=load, args=(name,), daemon=True).start()

    def _explain(self) -> None:
        """The setting under the cursor, or else the preset."""
        name = self.presets.value
        key = self.form.value
        if not name:
            self.about.write("About", [])
        elif self.form.has_focus and key != _TRAIN:
            if (settings := self._settings()) and key in settings.fields():
                self.about.write(key, [Paragraph(explained(settings.fields()[key]))])
        else:
            _summary, *rest = about(self.infos[name])  # That is in the list.
            self.about.write(name, [*self._changed(), *rest])

    def _changed(self) -> list[Paragraph]:
        changed = self._changed_keys()
        if not changed:
            return []
        try:
            settings = self._resolved()
        except InputError as error:
            return [Paragraph(f"{error} Choose another preset, or press ctrl+n for this one's own data.", "bad")]
        fields = settings.fields()
        values = settings.values()
        texts = (f"{key.partition('.')[2]} {spell_value(fields[key], values[key])}" for key in changed)
        return [Paragraph(", ".join(texts), "warning", "Yours")]

    def _changed_keys(self) -> list[str]:
        chosen = [key for key, value in self.data.items() if value and value != "auto"]
        return [*dict.fromkeys([*chosen, *self.changes.get(self.presets.value, {})])]

    def _list(self, at: str | None = None) -> None:
        query = self.search.value.strip()
        infos = list(self.infos.values())
        if query:
            infos = search(infos, query)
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
            return self._resolved()
        except InputError as error:
            self.about.write(name, [Paragraph(str(error), "bad")])
            return None

    def _resolved(self) -> Settings:
        name = self.presets.value
        return resolve(name, self.data | self.changes.get(name, {}))

    def _change(self, change: dict[str, Any]) -> None:
        changes = self.changes.get(name := self.presets.value, {}) | change
        resolve(name, self.data | changes)
        self.changes[name] = changes
        self._fill_form()

    def _fill_form(self) -> None:
        settings = self._settings() if self.form.display else None
        items = []
        if settings:
            keys = [key for key in settings.fields() if not key.startswith("preset.") and key != "model.class"]
            changed = self._changed_keys()
            self.form.heading = f"Settings of {settings.preset.name}"
            keys.sort(key=lambda key: not (self.data and key.startswith("data.")))
            items = [
                Item(("▶ Train", "", "^n resets what is marked" if changed else ""), _TRAIN),
                *form_items(settings, keys, changed),
            ]
        self.form.fill(items, self.form.value if self.form.has_focus else None)
