"""The run browser: open, resume, use, overlay and compare this user's runs."""

import asyncio
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from reverie.engine.interactive.comparison import comparison, curves_of, overlaid
from reverie.engine.pictures.scales import number
from reverie.engine.runs.finding import Found, find_runs
from reverie.engine.runs.summary import Summary
from reverie.engine.training.request import RunRequest
from reverie.tui.drawing.words import short_path
from reverie.tui.jobs import InHand
from reverie.tui.panes.lines import Caption, Keys, Title
from reverie.tui.panes.menu import Item, Menu
from reverie.tui.panes.pane import Pane
from reverie.tui.screens.base import Base
from reverie.tui.screens.pair import Pair
from reverie.tui.screens.training import Training, ask_to_extend

_LETTERS = "ABCDEFGH"
_ONE = Binding.Group("One run")
_SEVERAL = Binding.Group("Several runs")


class Runs(Base):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open the run, following it if it is live", group=_ONE),
        Binding("u", "jobs", "Use it: predict, sample, export, sweep", group=_ONE),
        Binding("r", "resume", "Resume it, extend it, or take it over", group=_ONE),
        Binding("right", "turn(1)", "Show the next curve", key_display="← →", group=_ONE),
        Binding("left", "turn(-1)"),
        Binding("escape,o", "dismiss", "Go back", group=_ONE),
        Binding("space", "mark", "Mark a run, to compare with the others", group=_SEVERAL),
        Binding("c", "compare", "Put two side by side, and test which is better", group=_SEVERAL),
        Binding("v", "overlay", "Overlay the marked runs on the one in training", group=_SEVERAL),
    ]

    def __init__(self, marked: Path | None = None) -> None:
        super().__init__()
        self.found: list[Found] = []
        self.runs: dict[Path, Summary] = {}
        """All but the sweeps."""
        self.marked = [marked] if marked else []
        self.menu = Menu("Runs", empty="Looking…")
        self.curves = Pane("Curves")
        self.metrics = Pane("Metrics")
        self.curves.can_focus = self.metrics.can_focus = False
        self._curves_of = lru_cache(32)(curves_of)
        self.caption = Caption()
        self.keys = Keys()

    def compose(self) -> ComposeResult:
        self.menu.styles.height = 3
        yield from (Title("runs"), self.menu, Horizontal(self.curves, self.metrics), self.caption, self.keys)

    def on_mount(self) -> None:
        self.run_worker(self._find())

    async def _find(self) -> None:
        self.found = await asyncio.to_thread(find_runs, self.marked)
        self.runs = {found.path: found.summary for found in self.found if found.summary}
        self.menu.empty = "There are no runs yet."
        self.menu.styles.height = max(min(len(self.found) + 2, self.app.size.height // 3), 3)
        self._list(next((path for path in self.runs if path not in self.marked), None) if self.marked else None)

    def in_hand(self) -> InHand:
        return InHand(self.menu.value if self.menu.value in self.runs else None)

    def on_menu_moved(self) -> None:
        chosen = self._chosen()
        labels = _LETTERS[: len(chosen)]
        summaries = [self.runs[path] for path in chosen]
        curves = {label: self._curves_of(path) for label, path in zip(labels, chosen, strict=True)}
        self.curves.present(overlaid(curves, summaries[0].objective) if chosen else {})
        self.metrics.present({"metrics": comparison(summaries, labels)} if chosen else {})
        self.caption.say(short_path(self.menu.value) if self.menu.value else "", "dim")
        hints = [("enter", "open")] if self.menu.value else []
        hints += [("c", "compare")] if len(chosen) == 2 else []
        if run := self.runs.get(self.menu.value):
            mark = ("space", "unmark" if self.menu.value in self.marked else "mark to compare")
            hints += [("u", "use"), mark, ("r", "extend" if run.status == "finished" else "resume")]
        hints += [("v", "overlay")] if chosen and self._training() else []
        hints += [("←→", "curve")] if len(self.curves.tabs) > 1 else []
        self.keys.show([*hints, ("?", "help"), ("esc", "back")])

    def on_menu_chosen(self) -> None:
        self.action_open()

    def action_open(self) -> None:
        if path := self.menu.value:
            training = self._training()
            if training and training.snapshot.path == path:
                training.pop_until_active()  # Opening it anew would stop it.
            else:
                self.reverie.start(RunRequest(run=path, read_only=True))

    def action_resume(self) -> None:
        if (path := self.menu.value) not in self.runs:
            return
        if self.runs[path].status == "finished":
            self.app.push_screen(ask_to_extend(self, path, self.runs[path].epochs))
        else:
            self.reverie.start(RunRequest(run=path, take_over=True))

    def action_mark(self) -> None:
        if (path := self.menu.value) in self.marked:
            self.marked.remove(path)
        elif path in self.runs and len(self.marked) < len(_LETTERS) - 1:
            self.marked.append(path)
        self._list(path)

    def action_overlay(self) -> None:
        if training := self._training():
            others = [path for path in self.marked or self._chosen() if path != training.snapshot.path]
            training.haunt((path.name[-6:], path) for path in others)
            training.pop_until_active()
        else:
            self.caption.say("Open or train a run first. Until then, marked runs are overlaid here.", "warning")

    def action_turn(self, by: int) -> None:
        self.curves.turn(by)

    def action_job(self, job: str) -> None:
        if job == "compare":
            self.action_compare()
        else:
            super().action_job(job)

    def action_compare(self) -> None:
        pair = self.marked if len(self.marked) == 2 else self._chosen()
        if len(pair) == 2:
            self.app.push_screen(Pair(self.runs[pair[0]], self.runs[pair[1]]))
        else:
            self.caption.say("Mark one run with space, move to another, and press c.", "warning")

    def _training(self) -> Training | None:
        return next((screen for screen in self.app.screen_stack[::-1] if isinstance(screen, Training)), None)

    def _chosen(self) -> list[Path]:
        return [path for path in dict.fromkeys([*self.marked, self.menu.value]) if path in self.runs]

    def _list(self, at: Path | None) -> None:
        self.marked = [path for path in self.marked if path in self.runs]
        letters = dict(zip(self.marked, _LETTERS, strict=False))
        rows = []
        for found in self.found:
            name, *cells = run_cells(found)
            rows.append(Item((f"{letters.get(found.path, ' ')} {name}", *cells), found.path, found.path in letters))
        self.menu.fill(rows, at)


def run_cells(found: Found) -> tuple[str, ...]:
    """A narrow window cuts the end."""
    place = short_path(found.path.parent)
    if not (run := found.summary):
        return found.path.name, "sweep", "", f"{found.trials} trials", "", place
    headline = run.headline()
    result = f"{number(headline[2], 4)} {headline[0]} {headline[1]}" if headline else ""
    return found.path.name, run.preset, run.status, result, f"epoch {number(run.epochs)}", place
