"""What every full screen has: one list of keys that gives its bindings, its help and its command palette."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, cast

from textual.binding import Binding, BindingType
from textual.screen import Screen

from reverie.engine.errors import InputError
from reverie.engine.settings import PresetInfo
from reverie.tui.jobs import JOBS, InHand, summary_of
from reverie.tui.panes.lines import spelt
from reverie.tui.panes.menu import Item, Paragraph, TwoColumnPage
from reverie.tui.screens.dialogs import Choice, Sheet, ask_for_file

if TYPE_CHECKING:
    from reverie.tui.app import Reverie

_ANYWHERE = Binding.Group("Anywhere")


class Base(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark,f1", "help", "List the keys", group=_ANYWHERE),
        Binding("ctrl+p,colon", "palette", "Search the commands and the jobs, such as predict", group=_ANYWHERE),
        Binding("ctrl+t", "app.switch_look", "Switch between light and dark", group=_ANYWHERE),
        Binding("ctrl+s", "photograph", "Save the whole screen as a picture", group=_ANYWHERE),
        Binding("q", "app.quit", "Save and quit", key_display="q ^c", group=_ANYWHERE),
    ]

    @property
    def reverie(self) -> "Reverie":
        return cast("Reverie", self.app)

    def in_hand(self) -> InHand:
        """What a job that is asked for on this screen is for."""
        return InHand()

    def commands(self) -> dict[str, list[Item]]:
        """Each action once, with its first key, under the name of its group."""
        bindings: dict[str, Binding] = {}
        for screen in type(self).__mro__[: type(self).__mro__.index(Base) + 1]:
            for binding in Binding.make_bindings(vars(screen).get("BINDINGS", ())):
                if binding.description and self.check_action(binding.action, ()):
                    bindings.setdefault(binding.action, binding)
        groups: dict[str, list[Item]] = {}
        for action, binding in bindings.items():
            key = spelt(self.app.get_key_display(binding), self.reverie.look)
            name = binding.group.description if binding.group else "On this screen"
            groups.setdefault(name, []).append(Item((binding.description, key), action))
        return groups

    def action_help(self) -> None:
        paragraphs = []
        for name, items in self.commands().items():
            keys = (Paragraph(item.cells[0], label=item.cells[1]) for item in items)
            paragraphs += [Paragraph(), Paragraph(name, "bright"), *keys]
        self.app.push_screen(Sheet("Keys", paragraphs[1:], TwoColumnPage))

    def action_palette(self) -> None:
        items = [Item(("Jobs",)), *job_items(JOBS)]
        for name, commands in self.commands().items():
            items += [Item((name,)), *commands]
        self.app.push_screen(Choice("Commands", items, search=True), self.run_chosen)

    async def run_chosen(self, action: str | None) -> None:
        if action:
            await self.run_action(action)

    def action_photograph(self) -> None:
        rows = self._compositor.render_strips()  # Textual's own screenshot is an SVG that fetches its font.
        saved: list[Path] = []

        def write(path: Path) -> None:
            from reverie.tui.drawing.photograph import photograph, save_picture

            if path.suffix.lower() != ".png":
                raise InputError("End the name in .png.")
            save_picture(photograph(rows, ascii=self.reverie.look.ascii), path)
            saved.append(path.resolve())

        def confirm(_: object) -> None:
            if saved:
                self.app.push_screen(Sheet("Saved", [Paragraph(str(saved[0]), "good")]))

        names = (f"screen-{number}.png" for number in count(1))
        name = next(name for name in names if not Path(name).exists())
        self.app.push_screen(ask_for_file("Save the screen", "It is saved as a picture.", name, write), confirm)

    def action_job(self, job: str) -> None:
        from reverie.tui.screens.offering import begin

        begin(self, job, self.in_hand())

    def action_jobs(self) -> None:
        """Offer the jobs that suit the run in hand."""
        offer = self.in_hand().offer
        items = job_items(job for job in JOBS if not offer or job in offer.commands)
        self.app.push_screen(Choice("Use this run", items), self.run_chosen)


def job_items(jobs: Iterable[str]) -> list[Item]:
    return [Item((job, summary_of(job)), f"job({job!r})") for job in jobs]


def about(info: PresetInfo) -> list[Paragraph]:
    """What a preset says of itself."""
    facts = {
        "Rule": info.rule,
        "Watch": info.watch,
        "Lecture": f"{info.lecture} of Hinton's course" * bool(info.lecture),
    }
    labelled = [Paragraph(text, label=label) for label, text in facts.items() if text]
    return [Paragraph(info.summary, "bright"), Paragraph(info.about), Paragraph(), *labelled]
