"""A sweep, live: its leaderboard, the leading curves, and a heat map over two keys."""

import math
import statistics
import threading
import time
from itertools import combinations
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from reverie.engine.errors import ReverieError
from reverie.engine.interactive.comparison import overlaid
from reverie.engine.interactive.reproduce import format_value
from reverie.engine.pictures.scales import number
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.log import MetricLog
from reverie.engine.search.leaderboard import Candidate, Leaderboard, TrialRun, read_leaderboard
from reverie.engine.training.request import RunRequest
from reverie.engine.views import View
from reverie.tui.drawing.matrices import Ranked
from reverie.tui.drawing.words import short_path
from reverie.tui.jobs import InHand
from reverie.tui.panes.lines import Caption, Keys, Title
from reverie.tui.panes.menu import Item, Menu
from reverie.tui.panes.pane import Pane
from reverie.tui.screens.base import Base
from reverie.tui.screens.dialogs import Choice

_OVERLAID = 5


class Sweep(Base):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open the trial; escape comes back"),
        Binding("u", "jobs", "Use the trial: predict, eval, export"),
        Binding("x", "stop", "Stop the sweep"),
        Binding("s", "sort", "Sort by the next column"),
        Binding("r", "reverse", "Reverse the order"),
        Binding("right", "turn(1)", "Show the next curve", key_display="← →"),
        Binding("left", "turn(-1)"),
        Binding("h", "pair", "Show the heat map of the next two keys"),
        Binding("o,ctrl+o", "app.browse", "Browse the runs"),
        Binding("escape", "back", "Go back"),
    ]

    def __init__(self, path: Path, trusted: bool = False) -> None:
        super().__init__()
        self.path = path
        self.trusted = trusted
        self.board: Leaderboard | None = None
        self.column = 0
        self.reversed = False
        self.banner = Title()
        self.caption = Caption()
        self.keys = Keys()
        self.menu = Menu("")
        self.curves = Pane("Curves")
        self.heat = Pane("Heat map")
        self.curves.can_focus = self.heat.can_focus = False
        self._ranked: list[tuple[Candidate, float]] = []
        self._logs: dict[Path, MetricLog] = {}

    def compose(self) -> ComposeResult:
        yield from (self.banner, self.menu, Horizontal(self.curves, self.heat), self.caption, self.keys)

    def in_hand(self) -> InHand:
        candidate = self._current()
        is_begun = candidate and candidate.entries[0].summary
        return InHand(self.menu.value if is_begun else None, trusted=self.trusted)

    def on_mount(self) -> None:
        self._poll()

    def _poll(self) -> None:
        began = time.monotonic()
        live = RunFolder(self.path).is_live()
        if self.is_active or not live or not self.board:
            try:
                self._show(read_leaderboard(self.path), live)
            except ReverieError as error:
                self.banner.text = str(error)
            self.banner.repaint()
        if live:  # A large sweep is read less often, so that watching takes little from it.
            self.set_timer(max(1.0, 30 * (time.monotonic() - began)), self._poll)

    def _show(self, board: Leaderboard, live: bool) -> None:
        self.board = board
        sign = -1 if board.maximize else 1
        scored = [(candidate, self._score(candidate, board.metric)) for candidate in board.candidates]
        self._ranked = sorted(scored, key=lambda pair: math.inf if math.isnan(pair[1]) else sign * pair[1])
        done = sum(entry.status in ("finished", "diverged", "failed") for entry in board.trials)
        self.banner.text = f"sweep of {board.preset}  {'▶' if live else '■'} {done} of {len(board.trials)} trials done"
        if (best := board.best_summary) and best.report:
            result = f"{best.report['part']} {best.report['metric']} {number(best.report['value'], 4)}"
            self.banner.text += f"  best: {result}, baseline {number(best.report['baseline'], 4)}"
        self.menu.styles.height = max(min(len(scored) + 2, self.app.size.height // 2 - 1), 3)
        self._list()
        maps = _heat_maps([(candidate.choice, score) for candidate, score in self._ranked], board.maximize)
        self.heat.display = bool(maps)
        self.heat.present(maps)
        going = " It goes on in the background if you leave." if live else ""
        self.caption.say(f"Saved in {short_path(self.path)}.{going}", "dim")
        hints = [("enter", "open"), ("u", "use"), *([("x", "stop")] if live else []), ("s", "sort"), ("←→", "curve")]
        hints += [("h", "heat map")] if len(maps) > 1 else []
        hints += [("esc", "back")] if len(self.app.screen_stack) > 2 else []
        self.keys.show([*hints, ("r", "reverse"), ("o", "runs"), ("?", "help"), ("q", "quit")])

    def _log(self, entry: TrialRun) -> MetricLog:
        log = self._logs.setdefault(entry.path, MetricLog(RunFolder(entry.path).log))
        log.read()
        return log

    def _score(self, candidate: Candidate, metric: str) -> float:
        """The mean over the repeats that have a value so far, and none if any has gone wrong."""
        scores = [
            self._log(entry).latest.get("validation", {}).get(metric, math.nan)
            if entry.status == "running"
            else entry.metric(metric)
            for entry in candidate.entries
        ]
        spoilt = any(entry.status in ("diverged", "failed") for entry in candidate.entries)
        known = [score for score in scores if math.isfinite(score)]
        return statistics.fmean(known) if known and not spoilt else math.nan

    def _list(self) -> None:
        if not self.board:
            return
        keys = list(self.board.candidates[0].choice)
        names = ["rank", *(key.partition(".")[2] for key in keys), "status", "epochs", "seconds"]
        rows = []
        for rank, (candidate, score) in enumerate(self._ranked, 1):
            begun = [entry.summary for entry in candidate.entries if entry.summary]
            status = next((e.status for e in candidate.entries if e.status != "finished"), "finished")
            spent = max((run.epochs for run in begun), default=0), sum(run.train_seconds for run in begun)
            values = [rank, *(candidate.choice.get(key, "") for key in keys), status, *spent]
            shown = "" if math.isnan(score) else number(score, 4)
            shown += "" if math.isnan(candidate.std) else f" ± {number(candidate.std, 2)}"
            cells = (str(rank), shown, *map(format_value, values[1:-2]), *map(number, spent))
            rows.append((values, Item(cells, candidate.entries[0].path)))
        self.column %= len(names)
        rows.sort(key=lambda row: _orderly(row[0][self.column]), reverse=self.reversed)
        names[self.column] += "▼" if self.reversed else "▲"
        self.menu.header = (names[0], f"validation {self.board.metric}", *names[1:])
        self.menu.fill([item for _, item in rows], self.menu.value)

    def _current(self) -> Candidate | None:
        return next((c for c, _ in self._ranked if c.entries[0].path == self.menu.value), None)

    def on_menu_moved(self) -> None:
        """The chosen trial's held-out curves, with the leaders'."""
        ranks = [rank for rank, (candidate, _) in enumerate(self._ranked) if candidate is self._current()]
        curves = {}
        for rank in [*dict.fromkeys([*ranks, *range(len(self._ranked))])][:_OVERLAID]:
            log = self._log(self._ranked[rank][0].entries[0])
            curves[f"#{rank + 1}"] = {name: log.curve(name) for name in log.names}
        self.curves.present(overlaid(curves, self.board.metric if self.board else ""))

    def on_menu_chosen(self) -> None:
        self.action_open()

    def action_open(self) -> None:
        def show(path: Path | None) -> None:
            if path:
                self.reverie.start(RunRequest(run=path, read_only=True, trusted=self.trusted), over=self)

        candidate = self._current()
        begun = [entry for entry in candidate.entries if entry.summary] if candidate else []
        if len(begun) > 1:
            items = [Item((entry.path.name, format_value(entry.repeat), entry.status), entry.path) for entry in begun]
            self.app.push_screen(Choice("Which repeat", items), show)
        elif begun:
            show(begun[0].path)

    def action_stop(self) -> None:
        def stop() -> None:
            try:
                RunFolder(self.path).stop()
            except ReverieError as error:
                self.call_later(self.caption.say, str(error), "bad")

        if RunFolder(self.path).is_live():
            self.caption.say("Stopping…", "warning")
            threading.Thread(target=stop, daemon=True).start()

    def action_sort(self) -> None:
        self.column = self.column + 1
        self.reversed = False
        self._list()

    def action_reverse(self) -> None:
        self.reversed = not self.reversed
        self._list()

    def action_turn(self, by: int) -> None:
        self.curves.turn(by)

    def action_pair(self) -> None:
        self.heat.turn(1)

    def action_back(self) -> None:
        if len(self.app.screen_stack) > 2:
            self.dismiss()


def _orderly(value: Any) -> tuple[str, list[float]]:
    """A key that sorts numbers, lists of numbers and words, even when they are mixed."""
    items = value if isinstance(value, list) else [value]
    return ("", items) if all(isinstance(item, int | float) for item in items) else (str(value), [])


def _heat_maps(scored: list[tuple[Any, float]], maximize: bool) -> dict[str, View]:
    """For each two keys that vary, the best value at each pair of their values."""
    axes = {
        key: [*dict.fromkeys(map(format_value, sorted((choice.get(key, "") for choice, _ in scored), key=_orderly)))]
        for key in scored[0][0]
    }
    maps: dict[str, View] = {}
    for down, across in combinations([key for key, values in axes.items() if len(values) > 1], 2):
        best = np.full((len(axes[down]), len(axes[across])), np.nan)
        for choice, score in scored:
            place = tuple(axes[key].index(format_value(choice.get(key, ""))) for key in (down, across))
            best[place] = (np.fmax if maximize else np.fmin)(best[place], score)
        y_label, x_label = (key.partition(".")[2] for key in (down, across))
        maps[f"{y_label} × {x_label}"] = Ranked(
            best, tuple(axes[down]), tuple(axes[across]), "counts", x_label, y_label, maximize=maximize
        )
    return maps
