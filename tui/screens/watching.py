"""Shows a session: lays the panes out, and draws each new snapshot within the budget."""

from asyncio import TimerHandle, get_running_loop
from contextlib import suppress
from dataclasses import replace
from time import monotonic, thread_time
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.message import Message

from reverie.engine.training.control import ENDED, Snapshot, Subject
from reverie.engine.views import Curve
from reverie.tui.commands.output import beside_baseline
from reverie.tui.drawing.look import Tone
from reverie.tui.drawing.words import short_path, wrap
from reverie.tui.link import BUSY_SHARE, Cadence
from reverie.tui.panes.lines import Caption, Keys, Status
from reverie.tui.panes.pane import Pane
from reverie.tui.panes.side import Folded, Side
from reverie.tui.panes.surface import Surface
from reverie.tui.screens.base import Base
from reverie.tui.worker import Session

if TYPE_CHECKING:
    from reverie.engine.interactive.diagnostics import Checkup, Diagnostics
    from reverie.engine.interactive.offers import Offer

ROOMY = (100, 30)
"""In a smaller window the panes become tabs."""
_CHECKUP_SECONDS = 3.0
_LOOKING = Binding.Group("Looking")


class Watching(Base):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "cycle(1)", "Go to the next pane, as 1 to 4 do", group=_LOOKING),
        Binding("shift+tab", "cycle(-1)"),
        *(Binding(str(place + 1), f"go({place})") for place in range(4)),
        Binding("right", "turn(1)", "Show the next view, or move the cursor", key_display="← →", group=_LOOKING),
        Binding("left", "turn(-1)"),
        Binding("shift+right", "turn(10)"),
        Binding("shift+left", "turn(-10)"),
        Binding("enter,z", "zoom", "Zoom the pane to the whole window, and back", group=_LOOKING),
        Binding("escape", "unzoom"),
        Binding(
            "plus,equals_sign", "magnify(1)", "Magnify tiles, or a stretch of a curve", key_display="+", group=_LOOKING
        ),
        Binding("minus", "magnify(-1)", "Shrink them", key_display="-", group=_LOOKING),
        Binding("l", "log", "Switch the curve's log scale", group=_LOOKING),
        Binding("m", "smooth", "Switch the curve's smoothing", group=_LOOKING),
        Binding("x", "cursor", "Read values off the curve with a cursor", group=_LOOKING),
        Binding("h", "history", "Show the histograms over time", group=_LOOKING),
    ]

    class Fresh(Message):
        """There is a snapshot that has not been drawn."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.request = session.request
        self.control = session.control
        self.status = Status()
        self.side = Side()
        self.folded = Folded(self.side)
        self.caption = Caption()
        self.tabs = Keys()
        self.keys = Keys()
        self.curve = Pane("Curves", "curve")
        self.weights = Pane("Weights", "weights")
        self.states = Pane("States", "states", overview=True)
        self.panes = (self.curve, self.weights, self.states)
        self.current: Surface = self.states
        self.zoomed = False
        self.checkup: Checkup | None = None
        self.offer: Offer | None = None
        self._has_asked = False
        self._top = Horizontal(self.curve, self.weights, id="top")
        self._main = Vertical(self._top, self.states)
        self._news: tuple[str, Tone, float] | None = None
        self._summoned = self._eager = self._moved = self._under_way = False
        self._heard = ""
        self._timer: TimerHandle | None = None
        self._arranged: object = None
        self._diagnostics: Diagnostics | None = None
        self._examined: tuple[float, int] = (0.0, -1)

    @property
    def snapshot(self) -> Snapshot:
        return self.control.snapshot

    def compose(self) -> ComposeResult:
        self._arrange()
        yield from (self.status, self.tabs, Horizontal(self.side, self._main))
        yield from (self.folded, self.caption, self.keys)

    def on_mount(self) -> None:
        self._cadence = Cadence(self.reverie.link)
        self.control.on_snapshot = self._summon
        self.set_focus(self.current)
        self.draw()

    def on_resize(self) -> None:
        self.draw()

    def on_screen_resume(self) -> None:
        self.draw()

    def on_screen_suspend(self) -> None:
        self.control.watch(())

    def on_pane_changed(self) -> None:
        self.draw()

    def on_descendant_focus(self) -> None:
        if isinstance(self.focused, Surface):
            self.current = self.focused

    # Frames. No timer runs unless a snapshot is waiting, so a paused run costs nothing.

    def _summon(self, snapshot: Snapshot | None = None) -> None:
        """Called in the loop's thread too. One message is on its way at most, and one for each change of state."""
        if snapshot and snapshot.status != self._heard:
            self._heard = snapshot.status
            self._summoned = False
        if not self._summoned:
            self._summoned = True
            self.post_message(self.Fresh())

    def on_watching_fresh(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._busy and not self._under_way:
            # There is no curve yet, so the panes would be laid out and drawn twice, on training's time.
            self._eager = False
            self._examined = (monotonic() + _CHECKUP_SECONDS, -1)
            self._cadence.begin()
        self._under_way = self.snapshot.status != "loading"
        wait = 0.0 if self._eager and not self.reverie.link.behind else self._cadence.wait(self._busy)
        if wait:
            self._timer = get_running_loop().call_later(wait, self.post_message, self.Fresh())
        elif self.is_active:
            self._eager = False
            self.control.view_interval = self._cadence.interval(self._busy) * 0.8
            self._cadence.begin()
            self.draw(thrifty=self._busy)

    @property
    def _busy(self) -> bool:
        return self.snapshot.status in ("running", "evaluating") and not self.pace

    @property
    def pace(self) -> float:
        """Steps a second in the present stage; 0 at full speed."""
        return self.control.pace * self.snapshot.stage_pace

    def hurry(self) -> None:
        """Draw now, and again as soon as the loop has answered."""
        self.draw()
        self._eager = True

    def draw(self, *, thrifty: bool = False) -> None:
        if not self.is_active:
            return
        self._summoned = False
        now = self.snapshot
        for pane in self.panes:
            pane.offer([info for info in now.catalogue if info.pane == pane.id])
        self._arrange()
        # Histograms are cheap, and their past can be shown only if it was seen.
        shown = [pane for pane in self.panes if pane.display or pane.records]
        waiting = [pane.show(now.views, now.step, BUSY_SHARE / 5 if thrifty else 1.0) for pane in shown]
        wanted = frozenset(name for pane in shown for name in pane.wanted())
        if wanted != self.control.watched:
            self.control.watch(wanted)
            self._eager = True
        self._describe(now)
        self._examine(now)
        self._ask_what_it_offers(now)
        if any(waiting):
            self._summon()

    def tell(self, text: str, tone: Tone = "accent") -> None:
        """Put news in the caption, for a few seconds of training."""
        self._news = (text, tone, monotonic() + 5)
        self.draw()

    def _describe(self, now: Snapshot) -> None:
        status = self.status
        side = self.side
        settings = now.settings or self.request.settings
        state: str = now.status
        if state in ("running", "paused", "evaluating"):
            unpaused = "running" if state == "paused" else state
            state = "following" if self.request.read_only else "paused" if self.control.paused else unpaused
        status.snapshot = now
        status.settings = settings
        status.state = state
        status.pace = self.pace
        status.repaint()
        if settings:
            side.describe(settings)
            texts = settings.preset.captions or [settings.preset.watch]
            self.caption.least = max(len(wrap(text, self.app.size.width - 2)) for text in texts) or 1
        side.metrics = now.metrics
        side.machine = self.checkup.machine if self.checkup else {}
        if side.display:
            side.repaint()
        has_ended = now.status in ENDED or self.request.read_only
        self.folded.saved_in = short_path(now.path) if now.path and has_ended else ""
        if self.folded.display:
            self.folded.repaint()
        notice = now.message or ("loading" if now.status == "loading" else "")
        if notice != self.states.notice:
            self.states.notice = notice
            self.states.repaint()
        self.caption.say(*self._words(now))
        self.keys.show(self.hints())

    def hints(self) -> list[tuple[str, str]]:
        """The keys that would now change what is in sight."""
        hints = []
        if isinstance(pane := self.current, Pane) and pane.lens.cursor is not None:
            hints.append(("←→", "cursor"))
        elif isinstance(pane, Pane) and len(pane.tabs) > 1:
            hints.append(("←→", "view"))
        if not self._is_small:
            hints.append(("enter", "unzoom" if self.zoomed else "zoom"))
        if not self._tabbed and not self.side.display:
            hints.append((str(len(self._offered())), "settings"))
        return hints

    def _words(self, now: Snapshot) -> tuple[str, Tone]:
        settings = now.settings or self.request.settings
        if self._news and monotonic() < self._news[2]:
            return self._news[:2]
        if now.message and now.status != "loading":
            return now.message, "bad"
        if settings and (captions := settings.preset.captions):
            return captions[min(int((now.progress or 0.0) * len(captions)), len(captions) - 1)], "bright"
        if now.summary and now.summary.caveats:
            return " ".join(now.summary.caveats), "warning"
        diagnoses = self.checkup.diagnoses[:1] if self.checkup else ()
        if now.summary and (result := [*beside_baseline(now.summary.report), *now.summary.remarks]):
            if now.summary.result_step < now.summary.steps:  # The weights that were examined are not those kept.
                diagnoses = ()
            return " ".join(f"{line.removesuffix('.')}." for line in [*result, *diagnoses]), "text"
        if diagnoses:
            return diagnoses[0], "warning"
        return settings.preset.watch if settings else "", "text"

    def _examine(self, now: Snapshot) -> None:
        due, step = self._examined
        if not now.path or now.message or step == now.step or (monotonic() < due and now.status not in ENDED):
            return
        self._examined = (float("inf"), now.step)
        path = now.path

        def examine(subject: Subject) -> None:
            from reverie.engine.interactive.diagnostics import Diagnostics

            began = thread_time()
            try:
                self._diagnostics = self._diagnostics or Diagnostics(subject.model, path)
                self.checkup = self._diagnostics.examine(subject.model, now.step)
            except Exception as error:  # A second opinion must never cost the run.
                self._news = (f"No diagnoses for this model: {error}", "dim", monotonic() + 5)
            else:
                self._examined = (monotonic() + max(_CHECKUP_SECONDS, 250 * (thread_time() - began)), now.step)

        self.control.submit(examine)

    def _ask_what_it_offers(self, now: Snapshot) -> None:
        def ask(subject: Subject) -> None:
            from reverie.engine.interactive.offers import offer_of

            with suppress(Exception):  # Every job is then offered, and each says if it does not apply.
                self.offer = offer_of(subject.model)

        if now.path and not self._has_asked:
            self._has_asked = True
            self.control.submit(ask)

    # The layout.

    @property
    def _tabbed(self) -> bool:
        return self.zoomed or self._is_small

    @property
    def _is_small(self) -> bool:
        return self.app.size.width < ROOMY[0] or self.app.size.height < ROOMY[1]

    def _offered(self) -> list[Surface]:
        panes: list[Surface] = [pane for pane in self.panes if pane.tabs] or [self.states]
        return [*panes, self.side] if self.snapshot.settings or self.request.settings else panes

    def _arrange(self) -> None:
        offered = self._offered()
        tabbed = self._tabbed
        if self.current not in offered or (not self._moved and self.states in offered):
            self.current = self.states if self.states in offered else offered[0]
        is_unfolded = self.current is self.side
        has_ended = self.snapshot.status in ENDED
        arrangement = (offered, tabbed and self.current, is_unfolded, has_ended, self.app.size.height)
        if arrangement != self._arranged:
            self._arranged = arrangement
            for pane in self.panes:
                pane.display = pane is self.current if tabbed else pane in offered
            self.side.display = is_unfolded
            self.folded.display = not tabbed or has_ended
            self._top.display = self.curve.display or self.weights.display
            self._main.display = not (tabbed and self.side.display)
            self.tabs.display = tabbed
            self.side.styles.width = "1fr" if tabbed else 32
            # The states get a whole number of rows of small digits, and the curves the rest.
            spare = self.app.size.height - 7 - (9 if self.app.size.height < 36 else 11)
            rows = max((spare * 2 + 1) // 15, 1)
            self.states.styles.height = (min(rows, 4) * 15) // 2 + 3 if self._top.display else "1fr"
        if self.is_mounted and self.focused is not self.current:
            self.set_focus(self.current, scroll_visible=False)
        names = [(str(place), getattr(pane, "heading", "Settings")) for place, pane in enumerate(offered, 1)]
        self.tabs.show(names, str(offered.index(self.current) + 1))

    # Looking.

    def action_go(self, place: int) -> None:
        if place < len(offered := self._offered()):
            self.current = offered[place]
            self._moved = True
            self.draw()

    def action_cycle(self, by: int) -> None:
        offered = self._offered()
        self.action_go((offered.index(self.current) + by) % len(offered))

    def action_turn(self, by: int) -> None:
        if isinstance(self.current, Pane):
            self.current.turn(by)

    def action_zoom(self) -> None:
        self.zoomed = not self.zoomed
        self.draw()

    def action_unzoom(self) -> None:
        if self.curve.lens.cursor is not None:
            self.action_cursor()
        elif self.zoomed:
            self.action_zoom()
        elif self.current is self.side:
            self.action_cycle(-1)
        elif len(self.app.screen_stack) > 2:  # A sweep's trial, which is only being shown.
            self.reverie.worker.release()
            self.dismiss()

    def action_magnify(self, by: int) -> None:
        if isinstance(pane := self.current, Pane):
            least = 0 if isinstance(pane.view, Curve) else -4
            pane.adjust(replace(pane.lens, zoom=min(max(pane.lens.zoom + by, least), 8)))

    def action_log(self) -> None:
        pane = self._reach_curve()
        if isinstance(view := pane.view, Curve):
            from reverie.engine.pictures.arrays import prefers_log

            log = not (prefers_log(view) if pane.lens.log is None else pane.lens.log)
            if log and any((line.y < 0).any() for line in view.lines):
                self.tell("This curve goes below zero, so it has no log scale.")
            else:
                pane.adjust(replace(pane.lens, log=log))

    def action_smooth(self) -> None:
        pane = self._reach_curve()
        pane.adjust(replace(pane.lens, smooth=not pane.lens.smooth))

    def action_cursor(self) -> None:
        pane = self._reach_curve()
        pane.adjust(replace(pane.lens, cursor=1.0 if pane.lens.cursor is None else None))

    def action_history(self) -> None:
        self.weights.over_time = not self.weights.over_time
        self.weights.repaint()
        self._reach(self.weights)

    def _reach_curve(self) -> Pane:
        if isinstance(self.current, Pane) and isinstance(self.current.view, Curve):
            return self.current
        return self._reach(self.curve)

    def _reach(self, pane: Pane) -> Pane:
        if pane.tabs:
            self.action_go(self._offered().index(pane))
        return pane
