"""The lesson screen. The player in the engine decides what is shown; this passes keys on, and draws."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message

from reverie.engine.errors import InputError
from reverie.engine.lessons.controls import changed
from reverie.engine.lessons.page import Dial, LessonControl, Page
from reverie.engine.lessons.script import Script
from reverie.engine.training.request import RunRequest
from reverie.engine.views import Pick
from reverie.tui.drawing.canvas import Canvas
from reverie.tui.drawing.lesson import LessonPainter, Stance
from reverie.tui.link import Cadence
from reverie.tui.panes.lines import Keys
from reverie.tui.panes.menu import Paragraph
from reverie.tui.panes.surface import Surface
from reverie.tui.screens.base import Base, about
from reverie.tui.screens.dialogs import Sheet
from reverie.tui.screens.form import ask_value
from reverie.tui.screens.training import nudged
from reverie.tui.worker import Session

if TYPE_CHECKING:
    from reverie.engine.lessons.player import Player

_MOVING = Binding.Group("The lesson")
_TRYING = Binding.Group("Trying things")


class Slide(Surface):
    def __init__(self, script: Script) -> None:
        super().__init__()
        self.painter = LessonPainter(script)
        self.page = Page()
        self.stance = Stance()

    def paint(self, canvas: Canvas) -> None:
        self.painter.paint(canvas, self.page, self.stance)


class Lesson(Base):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n,enter,pagedown", "next", "Go to the next step, or to the end of this one", group=_MOVING),
        Binding("N,backspace,pageup", "back", "Go back a step", group=_MOVING),
        Binding("r", "again", "Play this step again, without your changes", group=_MOVING),
        Binding("space", "pause", "Pause, or run", group=_MOVING),
        Binding("full_stop", "step(False)", "Take one update", group=_MOVING),
        Binding("comma", "step(True)", "Take one phase of an update", group=_MOVING),
        Binding("tab", "turn", "Show the views that do not fit", group=_MOVING),
        Binding("i", "about", "Read about the lesson, and the numbers behind this step's claims", group=_MOVING),
        Binding("escape", "app.course", "Go to the list of lessons", group=_MOVING),
        Binding("down", "select(1)", "Choose a setting", key_display="↑ ↓", group=_TRYING),
        Binding("up", "select(-1)"),
        Binding("right,right_square_bracket", "nudge(1)", "Change it", key_display="← →", group=_TRYING),
        Binding("left,left_square_bracket", "nudge(-1)"),
        Binding("e", "edit", "Type a value for it", group=_TRYING),
        Binding("j", "pick_weight(1)", "Follow the next weight, or the last", key_display="j k", group=_TRYING),
        Binding("k", "pick_weight(-1)"),
        Binding("f", "pick_case(1)", "Follow the next case, or the last", key_display="f F", group=_TRYING),
        Binding("F", "pick_case(-1)"),
        Binding("T", "train", "Leave the lesson, and train this net as a run, with every view", group=_TRYING),
        Binding("p,slash", "presets", "Switch to another preset", group=_TRYING),
    ]

    class Fresh(Message):
        """There is a page that has not been drawn."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        assert session.script and isinstance(session.control, LessonControl)
        self.script = session.script
        self.control = session.control
        self.slide = Slide(self.script)
        self.keys = Keys()
        self._summoned = False
        self._eager = False
        """A key has been passed on, so the next page is drawn as soon as it comes."""
        self._was_paused = self.control.paused
        self._asked: dict[str, Any] = {}
        """Changes sent in this step, which a page may not show yet."""

    def compose(self) -> ComposeResult:
        yield from (self.slide, self.keys)

    def on_mount(self) -> None:
        self._cadence = Cadence(self.reverie.link)
        self.control.on_snapshot = lambda _: self._summon()
        self.draw()

    def on_resize(self) -> None:
        self.call_after_refresh(self.draw)

    def on_screen_suspend(self) -> None:
        self._was_paused = self.control.paused
        self.control.pause()

    def on_screen_resume(self) -> None:
        self.control.pause(self._was_paused)
        self.draw()

    def _summon(self) -> None:
        """Called in the player's thread. One message is on its way at most, unless a key or the step calls for one."""
        if not self._summoned or self._eager or not self._is_same_state():
            self._summoned = True
            self.post_message(self.Fresh())

    def _is_same_state(self) -> bool:
        new, shown = self.control.page, self.slide.page
        return (new.index, new.state, new.moving) == (shown.index, shown.state, shown.moving)

    def on_lesson_fresh(self) -> None:
        page = self.control.page
        may_wait = self._is_same_state() and page.moving and not self.control.paused and not self._eager
        wait = self._cadence.wait(busy=page.flat_out) if may_wait else 0.0
        if wait:
            self.set_timer(wait, self.on_lesson_fresh)
        else:
            self._eager = False
            self._cadence.begin()
            self.draw()

    def draw(self) -> None:
        self._summoned = False
        page = self.control.page
        if self.control.snapshot.status in ("failed", "loading"):
            page = replace(page, notice=self.control.snapshot.message)
        shown = self.slide.page
        if page.index != shown.index:
            self.slide.stance = Stance()
        elif page.state == "seeking":  # What was there stays in sight until there is something new.
            page = replace(shown, state="seeking", then="", problems=(), notice=page.notice)
        if page.index != shown.index or not page.moving:
            self._asked.clear()
        dials = (replace(dial, value=self._asked.get(dial.key, dial.value)) for dial in page.dials)
        self.slide.page = page = replace(page, dials=tuple(dials))
        self.slide.stance.paused = self.control.paused
        self.slide.repaint()
        self.keys.show(self.slide.painter.hints(page, self.slide.stance))

    def tell(self, text: str) -> None:
        self.slide.page = replace(self.slide.page, notice=text)
        self.slide.repaint()

    def _send(self, command: "Callable[[Player], object]", *, paused: bool = False) -> None:
        self.control.paused = self._was_paused = paused
        self._eager = True
        self.control.submit(lambda player: command(cast("Player", player)))
        if paused != self.slide.stance.paused:
            self.draw()

    def _wind(self, command: "Callable[[Player], object]") -> None:
        """Send a command that has to train before there is anything new to show, and say so at once."""
        self._send(command)
        self.slide.page = replace(self.slide.page, state="seeking")
        self.slide.repaint()

    # The lesson.

    def action_next(self) -> None:
        page = self.control.page
        if page.index == len(self.script.steps) - 1 and page.state in ("done", "solved"):
            self.reverie.action_course()
        elif page.state in ("done", "solved"):
            self._send(lambda player: player.next())
        else:
            self._wind(lambda player: player.next())

    def action_back(self) -> None:
        self._wind(lambda player: player.back())

    def action_again(self) -> None:
        self._asked.clear()
        self._wind(lambda player: player.again())

    def action_pause(self) -> None:
        self._send(lambda player: player.run_on(), paused=self.control.page.moving and not self.control.paused)

    def action_step(self, phase: bool) -> None:
        self._send(lambda player: player.take_step(phase=phase), paused=True)

    def action_turn(self) -> None:
        self.slide.stance.turn += 1
        self.draw()

    def action_about(self) -> None:
        evidence = [Paragraph(f"“{words}”: {numbers}") for words, numbers in self.slide.page.evidence.items()]
        preset = self.script.settings.preset
        self.app.push_screen(Sheet(preset.name, [*about(preset), Paragraph(), *evidence]))

    # Trying things.

    def _dial(self) -> Dial | None:
        dials = self.slide.page.dials
        return dials[self.slide.stance.dial % len(dials)] if dials else None

    def action_select(self, by: int) -> None:
        self.slide.stance.dial += by
        self.draw()

    def action_nudge(self, by: int) -> None:
        if dial := self._dial():
            try:
                self._set(dial, _next_value(dial, by))
            except InputError as error:
                self.tell(str(error))

    def action_edit(self) -> None:
        if dial := self._dial():
            ask_value(self.app, dial.field, dial.value, lambda value: self._set(dial, value))

    def _set(self, dial: Dial, value: Any) -> None:
        if settings := self.slide.page.settings:
            changed(settings, {dial.key: value})
            self._asked = {dial.key: value}
            self._send(lambda player: player.edit(dial.key, value))
            self.draw()

    def action_pick_weight(self, by: int) -> None:
        self._pick("weight", lambda pick: pick.next_weight(by))

    def action_pick_case(self, by: int) -> None:
        self._pick("case", lambda pick: replace(pick, case=pick.case + by))

    def _pick(self, tool: str, move: Callable[[Pick], Pick]) -> None:
        if tool in self.script.steps[self.slide.page.index].tools:
            self._send(lambda player: player.pick(move), paused=self.control.paused)

    def action_train(self) -> None:
        if settings := self.slide.page.settings:
            self.reverie.start(RunRequest(settings), paused=True, news="Press space to train.")

    def action_presets(self) -> None:
        self.reverie.pick(self.script.settings.preset.name)


def _next_value(dial: Dial, by: int) -> Any:
    if not dial.values:
        return nudged(dial.field, dial.value, by)
    if dial.value not in dial.values:
        return dial.values[0]
    return dial.values[min(max(dial.values.index(dial.value) + by, 0), len(dial.values) - 1)]
