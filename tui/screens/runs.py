"""The run browser: open, resume, overlay and compare the runs under ./runs."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from reverie.engine.interactive.comparison import comparison, curves_of
from reverie.engine.pictures.scales import number
from reverie.engine.runs.folder import summaries
from reverie.engine.runs.summary import Summary
from reverie.engine.search.leaderboard import is_sweep
from reverie.engine.training.request import RunRequest
from reverie.engine.views import Curve, Line
from reverie.tui.panes.lines import Caption, Keys, Title
from reverie.tui.panes.menu import Item, Menu, Paragraph
from reverie.tui.panes.pane import Pane
from reverie.tui.screens.base import Base
from reverie.tui.screens.training import Training, ask_to_extend

_LETTERS = "ABCDEFGH"


class Runs(Base):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open the run, following it if it is live"),
        Binding("r", "resume", "Resume it, extend it, or take it over"),
        Binding("space", "mark", "Mark it, to compare with the others"),
        Binding("c", "test", "Test whether one of two runs is really better"),
        Binding("v", "overlay", "Overlay the marked runs on the one that is training"),
        Binding("right", "turn(1)", "Show the next curve", key_display="← →"),
        Binding("left", "turn(-1)"),
        Binding("escape,o", "dismiss", "Go back"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.runs = {Path(summary.run): summary for summary in summaries()}
        sweeps = {path.parent: None for path in self.runs if is_sweep(path.parent)}
        self.entries = [*dict.fromkeys(path.parent if path.parent in sweeps else path for path in self.runs)]
        """Runs, and each sweep in place of its trials."""
        self.marked: list[Path] = []
        self.menu = Menu("Runs", empty="There are no runs under ./runs yet.")
        self.curves = Pane("Curves")
        self.metrics = Pane("Metrics")
        self.curves.can_focus = self.metrics.can_focus = False
        self._curves_of = lru_cache(32)(curves_of)
        self.caption = Caption()

    def compose(self) -> ComposeResult:
        yield Title("runs")
        self.menu.styles.height = max(min(len(self.entries) + 2, self.app.size.height // 3), 3)
        yield self.menu
        yield Horizontal(self.curves, self.metrics)
        yield self.caption
        hints = [
            ("enter", "open"),
            ("r", "resume"),
            ("space", "mark"),
            ("c", "compare"),
            ("v", "overlay"),
            ("←→", "curve"),
        ]
        yield Keys(*hints, ("esc", "back"), ("q", "quit"))

    def on_mount(self) -> None:
        self._list()

    def on_menu_moved(self) -> None:
        chosen = self._chosen()
        self.caption.say("")
        labels = _LETTERS[: len(chosen)]
        lines: dict[str, list[Line]] = {self.runs[chosen[0]].objective: []} if chosen else {}
        for label, path in zip(labels, chosen, strict=True):
            for name, curve in self._curves_of(path).items():
                # Among several runs, each is told by its held-out line alone.
                own = curve.lines if len(chosen) == 1 else [replace(curve.lines[-1], name=label)]
                lines.setdefault(name, []).extend(own)
        self.curves.present({name: Curve(tuple(found), "epoch") for name, found in lines.items() if found})
        self.metrics.present({"metrics": comparison([self.runs[path] for path in chosen], labels)} if chosen else {})

    def on_menu_chosen(self) -> None:
        self.action_open()

    def action_open(self) -> None:
        if path := self.menu.value:
            session = self.reverie.worker.current
            if session and session.control.snapshot.path == path and isinstance(self.app.screen_stack[-2], Training):
                self.dismiss()  # Opening it anew would stop it.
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
        self._list()

    def action_overlay(self) -> None:
        for screen in self.app.screen_stack:
            if isinstance(screen, Training):
                others = [path for path in self.marked or self._chosen() if path != screen.snapshot.path]
                screen.haunt((path.name[-6:], path) for path in others)
                screen.pop_until_active()
                return
        self.caption.say("Open or train a run first. Until then, marked runs are overlaid here.", "warning")

    def action_turn(self, by: int) -> None:
        self.curves.turn(by)

    def action_test(self) -> None:
        def test() -> None:
            from reverie.engine.interactive.comparison import verdict

            try:
                words = Paragraph(verdict(*pair))
            except Exception as error:  # It runs between a training run's steps, and must not end it.
                words = Paragraph(str(error), "bad")
            self.call_later(tell, words)

        def tell(words: Paragraph) -> None:
            self.caption.say(words.text, words.tone)

        pair = self._chosen()
        if len(pair) != 2:
            self.caption.say("Mark one run with space, and move to another.", "warning")
            return
        self.caption.say("Testing, row by row…", "dim")
        self.reverie.worker.run_errand(test)
        self.reverie.employ()

    def _chosen(self) -> list[Path]:
        return [path for path in dict.fromkeys([*self.marked, self.menu.value]) if path in self.runs]

    def _list(self) -> None:
        letters = dict(zip(self.marked, _LETTERS, strict=False))
        rows = []
        for path in self.entries:
            if path in self.runs:
                rows.append(Item(_cells(self.runs[path], letters.get(path, " ")), path, path in letters))
            else:
                trials = sum(run.parent == path for run in self.runs)
                rows.append(Item((f"  {path.name}", "sweep", f"{trials} trials", ""), path))
        self.menu.fill(rows, self.menu.value)


def _cells(run: Summary, letter: str) -> tuple[str, ...]:
    headline = run.headline()
    result = (
        f"{number(headline[2], 4)} {headline[0]} {headline[1]}" if headline else ""
    )  # A narrow window cuts the end.
    return f"{letter} {Path(run.run).name}", run.status, f"epoch {number(run.epochs)}", result
