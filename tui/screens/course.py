"""The course: each lecture by its title, with its lessons and a mark for those done."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from reverie.engine.lessons.course import is_done, lectures
from reverie.engine.settings import resolve
from reverie.engine.training.request import RunRequest
from reverie.tui.panes.lines import Keys, Title
from reverie.tui.panes.menu import Item, Menu, Page, Paragraph
from reverie.tui.screens.base import Base


class Course(Base):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "begin", "Begin the lesson", key_display="enter"),
        Binding("p,slash", "presets", "Search all the presets"),
        Binding("escape", "back", "Go back"),
    ]

    def __init__(self, at: str = "") -> None:
        """The cursor starts on the lesson `at`, or on the next that has not been done."""
        super().__init__()
        self.lectures = lectures()
        self.lessons = {info.name: info for lecture in self.lectures for info in lecture.lessons}
        self.done = set(filter(is_done, self.lessons))
        names = list(self.lessons)
        ahead = names[names.index(at) :] if at in names else names
        self.at = next((name for name in ahead if name not in self.done), at)
        self.menu = Menu(f"Lessons: {len(self.done)} of {len(self.lessons)} done")
        self.about = Page("About")
        self.about.can_focus = False
        self.about.styles.height = 7

    def compose(self) -> ComposeResult:
        hints = [("enter", "begin"), ("↑↓", "move"), ("p", "presets"), ("?", "help"), ("q", "quit")]
        yield from (Title("Hinton's Neural Networks for Machine Learning"), self.menu, self.about, Keys(*hints))

    def on_mount(self) -> None:
        width = max(len(name.removeprefix("lesson/")) for name in self.lessons)
        items = []
        for lecture in self.lectures:
            items.append(Item((lecture.heading,)))
            for info in lecture.lessons:
                mark = "✓" if info.name in self.done else " "
                items.append(Item((f"{mark} {info.name.removeprefix('lesson/'):{width}}", info.summary), info.name))
        self.menu.fill(items, self.at)

    def on_menu_moved(self) -> None:
        info = self.lessons[self.menu.value]
        self.about.write(info.name, [Paragraph(info.summary, "bright"), Paragraph(info.about)])

    def on_menu_chosen(self) -> None:
        self.action_begin()

    def action_begin(self) -> None:
        self.reverie.start(RunRequest(resolve(self.menu.value)))

    def action_presets(self) -> None:
        self.reverie.pick(self.menu.value)

    def action_back(self) -> None:
        if len(self.app.screen_stack) > 2:
            self.dismiss()
