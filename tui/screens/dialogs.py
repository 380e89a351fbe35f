"""Small screens that ask one thing or tell one thing."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input

from reverie.engine.errors import InputError, ReverieError
from reverie.tui.drawing.canvas import Canvas
from reverie.tui.drawing.letters import printable
from reverie.tui.panes.lines import Keys
from reverie.tui.panes.menu import Item, Menu, Page, Paragraph
from reverie.tui.panes.surface import Surface


class Box(Input):
    """A line of text under a title. Its cursor does not blink, so an idle app sends nothing."""

    def __init__(self, title: str, value: str = "", placeholder: str = "") -> None:
        super().__init__(printable(value), placeholder)
        self.cursor_blink = False
        self.border_title = title


class Backdrop(Surface):
    """What the screen under a dialog shows in these rows, less its keys, which do not work now."""

    def paint(self, canvas: Canvas) -> None:
        under = next(screen for screen in self.app.screen_stack[::-1] if not isinstance(screen, Dialog))
        for surface in under.query(Surface):
            if surface.canvas and (place := surface.region) and not isinstance(surface, Keys):
                canvas.paste(place.x, place.y - self.region.y, surface.canvas.rows)


class Dialog(ModalScreen[Any]):
    """It hangs from the top of the window, so the picture that it is about stays in sight."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def parts(self) -> Iterable[Widget]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield from (*self.parts(), Backdrop())

    def fit(self, page: Page, spare: int) -> Page:
        """Make the page as tall as its text."""
        page.styles.height = max(min(page.height_for(self.app.size.width), self.app.size.height - spare), 3)
        return page


class Sheet(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,q,question_mark,i,c", "dismiss")]

    def __init__(self, title: str, paragraphs: Sequence[Paragraph], kind: type[Page] = Page, *, spare: int = 0) -> None:
        """It scrolls, rather than cover the last `spare` rows of the screen."""
        super().__init__()
        self.page = kind(title, paragraphs)
        self.spare = spare + 1

    def parts(self) -> Iterable[Widget]:
        scrolls = self.page.height_for(self.app.size.width) > self.app.size.height - self.spare
        return self.fit(self.page, self.spare), Keys(*([("↑↓", "scroll")] if scrolls else []), ("esc", "close"))


class Prompt(Dialog):
    """Asks for text until `accept` takes it without raising a fault that the user can mend."""

    def __init__(self, title: str, help: str, value: str, accept: Callable[[str], object]) -> None:
        super().__init__()
        self.help = Paragraph(help)
        self.accept = accept
        self.page = Page(title, [self.help])
        self.box = Box("", value)
        self.page.can_focus = False

    def parts(self) -> Iterable[Widget]:
        return self.fit(self.page, 4), self.box, Keys(("enter", "accept"), ("esc", "cancel"))

    def attempt(self, text: str) -> bool:
        try:
            self.accept(text)
        except (ReverieError, OSError) as error:
            self.page.write(self.page.heading, [self.help, Paragraph(str(error), "bad")])
            return False
        return True

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if not self.attempt(event.value):
            self.fit(self.page, 4)
        elif self.is_active:
            self.dismiss()


def require_new(path: Path) -> None:
    """Refuse a file that is there already, or that a run may yet write."""
    from reverie.engine.runs.folder import runs_around

    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and is never overwritten. Choose another name.")
    for folder in runs_around(path):
        folder.require_spared(path)


def ask_for_file(title: str, help: str, name: str, write: Callable[[Path], object]) -> Prompt:
    def accept(text: str) -> None:
        path = Path(text.strip()).expanduser()
        require_new(path)
        write(path)

    return Prompt(title, help, name, accept)


class Choice(Dialog):
    """Dismissed with the chosen item's value."""

    def __init__(self, title: str, items: Sequence[Item], at: Any = None, *, search: bool = False) -> None:
        super().__init__()
        self.menu = Menu(title)
        self.box = Box("Search")
        self.items = items
        self.at = at
        self.search = search

    def parts(self) -> Iterable[Widget]:
        self.menu.styles.height = max(min(len(self.items) + 2, self.app.size.height - 1 - 3 * self.search), 3)
        self.menu.can_focus = not self.search
        if self.search:
            yield self.box
        yield self.menu
        yield Keys(("↑↓", "move"), ("enter", "choose"), ("esc", "cancel"))

    def on_mount(self) -> None:
        self.menu.fill(self.items, self.at)

    def key_up(self) -> None:
        if self.search:
            self.menu.action_move(-1)

    def key_down(self) -> None:
        if self.search:
            self.menu.action_move(1)

    def on_input_changed(self, event: Input.Changed) -> None:
        self.menu.fill(self.matching(event.value))

    def matching(self, typed: str) -> list[Item]:
        words = typed.casefold().split()
        found = [item for item in self.items if all(word in " ".join(item.cells).casefold() for word in words)]
        if words:  # What begins with the first word comes first, and headings go.
            found = [item for item in found if item.value is not None]
            found.sort(key=lambda item: not item.cells[0].casefold().startswith(words[0]))
        return found

    def on_input_submitted(self) -> None:
        self.menu.action_choose()

    def on_menu_chosen(self, event: Menu.Chosen) -> None:
        if self.is_active:
            self.chosen(event.value)

    def chosen(self, value: Any) -> None:
        self.dismiss(value)
