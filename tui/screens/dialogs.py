"""Small screens that ask one thing or tell one thing."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input

from reverie.engine.errors import InputError, ReverieError
from reverie.tui.drawing.letters import printable
from reverie.tui.panes.lines import Keys
from reverie.tui.panes.menu import Item, Menu, Page, Paragraph

_WIDTH = 84


class Box(Input):
    """A line of text under a title. Its cursor does not blink, so an idle app sends nothing."""

    def __init__(self, title: str, value: str = "", placeholder: str = "") -> None:
        super().__init__(printable(value), placeholder)
        self.cursor_blink = False
        self.border_title = title


class Dialog(ModalScreen[Any]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def fit(self, page: Page, spare: int) -> Page:
        """Make the page as tall as its text."""
        rows = len(page.lines(min(_WIDTH, self.app.size.width))) + 2
        page.styles.height = max(min(rows, self.app.size.height - spare), 3)
        return page


class Sheet(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,q,question_mark,i,c", "dismiss")]

    def __init__(self, title: str, paragraphs: Sequence[Paragraph]) -> None:
        super().__init__()
        self.page = Page(title, paragraphs)

    def compose(self) -> ComposeResult:
        yield Vertical(self.fit(self.page, 1), Keys(("↑↓", "scroll"), ("esc", "close")))


class Prompt(Dialog):
    """Asks for text until `accept` takes it without raising a fault that the user can mend."""

    def __init__(self, title: str, help: str, value: str, accept: Callable[[str], object]) -> None:
        super().__init__()
        self.help = Paragraph(help)
        self.accept = accept
        self.page = Page(title, [self.help])
        self.box = Box("", value)
        self.page.can_focus = False

    def compose(self) -> ComposeResult:
        yield Vertical(self.fit(self.page, 4), self.box, Keys(("enter", "accept"), ("esc", "cancel")))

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


def ask_for_file(title: str, help: str, name: str, write: Callable[[Path], object]) -> Prompt:
    def accept(text: str) -> None:
        from reverie.engine.runs.folder import runs_around

        path = Path(text.strip()).expanduser()
        if path.exists():
            raise InputError(f"{path} already exists, and is never overwritten. Choose another name.")
        for folder in runs_around(path):
            folder.require_spared(path)
        write(path)

    return Prompt(title, help, name, accept)


class Choice(Dialog):
    """Dismissed with the chosen item's value."""

    def __init__(self, title: str, items: Sequence[Item], at: Any = None, *, search: bool = False) -> None:
        super().__init__()
        self.menu = Menu(title)
        self.items = items
        self.at = at
        self.search = search

    def compose(self) -> ComposeResult:
        self.menu.styles.height = max(min(len(self.items) + 2, self.app.size.height - 1 - 3 * self.search), 3)
        self.menu.can_focus = not self.search
        with Vertical():
            if self.search:
                yield Box("Search")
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
        words = event.value.casefold().split()
        self.menu.fill([item for item in self.items if all(w in " ".join(item.cells).casefold() for w in words)])

    def on_input_submitted(self) -> None:
        self.menu.action_choose()

    def on_menu_chosen(self, event: Menu.Chosen) -> None:
        if self.is_active:
            self.dismiss(event.value)
