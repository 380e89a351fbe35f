"""Two runs side by side: the same picture of each, their curves and metrics, and a test of their difference."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from reverie.engine.interactive.comparison import comparison, curves_of, overlaid
from reverie.engine.runs.summary import Summary
from reverie.engine.views import View, ViewInfo
from reverie.tui.drawing.letters import shorten
from reverie.tui.panes.lines import Caption, Keys, Title
from reverie.tui.panes.pane import Pane
from reverie.tui.screens.base import Base
from reverie.tui.screens.watching import ROOMY

if TYPE_CHECKING:
    from reverie.engine.interactive.pair import RunPair


class Pair(Base):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right", "turn(1)", "Show the next picture of both runs", key_display="← →"),
        Binding("left", "turn(-1)"),
        Binding("down", "turn_curve(1)", "Show the next curve", key_display="↑ ↓"),
        Binding("up", "turn_curve(-1)"),
        Binding("enter,z", "zoom", "Show or hide the curves and the metrics"),
        Binding("escape", "dismiss", "Go back"),
    ]

    def __init__(self, first: Summary, second: Summary) -> None:
        super().__init__()
        self.summaries = (first, second)
        self.paths = (Path(first.run), Path(second.run))
        self.sides = [
            Pane(f"{letter}: {shorten(path.name, 28)}") for letter, path in zip("AB", self.paths, strict=True)
        ]
        self.curves = Pane("Curves")
        self.metrics = Pane("Metrics")
        self.caption = Caption()
        self.keys = Keys()
        self._numbers = Horizontal(self.curves, self.metrics)
        self._place = 0
        self._pair: RunPair | None = None
        for pane in (*self.sides, self.curves, self.metrics):
            pane.can_focus = False
            pane.notice = "loading"

    def compose(self) -> ComposeResult:
        self._numbers.styles.height = "35%"
        self._numbers.display = self.app.size.height >= ROOMY[1]
        yield from (Title("two runs"), Horizontal(*self.sides), self._numbers, self.caption, self.keys)

    def on_mount(self) -> None:
        curves = {letter: curves_of(path) for letter, path in zip("AB", self.paths, strict=True)}
        self.curves.notice = ""
        self.curves.present(overlaid(curves, self.summaries[0].objective))
        self.metrics.present({"metrics": comparison(self.summaries, "AB")})
        self.caption.say("Testing, row by row…", "dim")
        self._hint()
        self.action_turn(0)
        self._ask(self._test)

    def action_turn(self, by: int) -> None:
        def look(pair: "RunPair") -> None:
            if place == self._place:  # Or a later key has asked for another.
                self.call_later(self._show, pair.pictures(place))

        place = self._place = self._place + by
        self._ask(look)

    def action_turn_curve(self, by: int) -> None:
        self.curves.turn(by)

    def action_zoom(self) -> None:
        self._numbers.display = not self._numbers.display
        self._hint()

    def _hint(self) -> None:
        shown = self._numbers.display
        curve = [("↑↓", "curve")] if shown and len(self.curves.tabs) > 1 else []
        self.keys.show(
            [("←→", "picture"), *curve, ("enter", "zoom" if shown else "metrics"), ("?", "help"), ("esc", "back")]
        )

    def _show(self, pictures: list[tuple[ViewInfo, View]]) -> None:
        for pane, (info, view) in zip(self.sides, pictures, strict=True):
            pane.offer([info])
            pane.show({info.name: view})

    def _test(self, pair: "RunPair") -> None:
        self.call_later(self.caption.say, pair.verdict())

    def _ask(self, question: Callable[["RunPair"], None]) -> None:
        """In the thread that touches torch."""

        def errand() -> None:
            from reverie.engine.interactive.pair import RunPair

            try:
                self._pair = self._pair or RunPair(*self.paths)
                question(self._pair)
            except Exception as error:  # It runs between a training run's steps, and must not end it.
                self.call_later(self.caption.say, str(error), "warning")

        self.reverie.worker.run_errand(errand)
        self.reverie.employ()
