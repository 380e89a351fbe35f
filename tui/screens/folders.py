"""Lists a folder as its path is typed, and asks for a file in that way."""

from pathlib import Path

from reverie.engine.data.read import named
from reverie.engine.pictures.scales import number
from reverie.tui.panes.menu import Item
from reverie.tui.screens.dialogs import Box, Choice


def file_items(typed: str) -> list[Item]:
    """The folder that is typed so far, with the names that hold what follows it.

    A value is a path, which ends in a slash if it is to be entered, or else a named set, in a tuple.
    """
    head, slash, tail = typed.strip().rpartition("/")
    folder = head + slash
    items = []
    try:
        paths = sorted(Path(folder).expanduser().iterdir(), key=lambda path: (not path.is_dir(), path.stem.lower()))
        paths = [path for path in paths if tail.casefold() in path.name.casefold() and path.exists()]
        paths.sort(key=lambda path: path.name != tail)
        for path in [path for path in paths if tail.startswith(".") or not path.name.startswith(".")][:2000]:
            name = f"{path.name}/" if path.is_dir() else path.name
            items.append(Item((name, "" if path.is_dir() else f"{number(path.stat().st_size)}B"), folder + name))
    except (OSError, RuntimeError, ValueError):
        items = []
    if not tail:
        items += [Item(("../", ""), f"{folder}../"), Item(("this folder's pictures", ""), f"{folder}.")]
    if not folder and (sets := [name for name in named.names() if tail.casefold() in name]):
        items += [Item(("Named sets",)), *(Item((name, ""), (name,)) for name in sets)]
    return items


class FileChoice(Choice):
    """Dismissed with a full path, the name of a set, or what was typed, such as the words for a net of words."""

    def __init__(self, title: str) -> None:
        super().__init__(title, file_items(""), search=True)
        self.box = Box("File", placeholder="type a path, or choose below")

    def matching(self, typed: str) -> list[Item]:
        as_typed = [Item(("As typed",)), Item((typed, ""), (typed,))] if typed.strip() else []
        return [*file_items(typed), *as_typed]

    def chosen(self, value: str | tuple[str]) -> None:
        if isinstance(value, tuple):
            self.dismiss(value[0])
        elif value.endswith("/"):
            self.box.value = value
            self.box.action_end()
        else:
            self.dismiss(str(Path(value).expanduser().absolute()))
