"""Touch the model as it trains. The tools are the engine's; this screen only passes gestures and shows scenes."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message

from reverie.engine.interactive.scenes import Gesture, Pick, Scene
from reverie.engine.settings.data import OF_ONE_SOURCE
from reverie.engine.training.control import Control, Subject
from reverie.engine.training.request import RunRequest
from reverie.engine.views import Tiles, View
from reverie.tui.panes.board import Board
from reverie.tui.panes.lines import Caption, Keys, Title
from reverie.tui.panes.pane import Pane
from reverie.tui.screens.base import Base

if TYPE_CHECKING:
    from reverie.engine.interactive.toolbox import Toolbox

_KEYS = {
    "settle": ("g", "Let the net settle from the picture"),
    "store": ("s", "Store the picture in the net, leaving the run as it is"),
    "clamp half": ("h", "Clamp one half, and have the net complete the other"),
    "example": ("e", "Load a held-out case"),
    "corrupt": ("n", "Flip a tenth of the pixels"),
    "clear": ("c", "Clear the board"),
    "train": ("r", "Train a new run on the board's points"),
    "again": ("a", "Dream again"),
}
_MOVES = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}


class Touch(Base):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "cycle(1)", "Take the next tool; the digits go straight to one"),
        Binding("shift+tab", "cycle(-1)"),
        *(Binding(str(place + 1), f"take({place})") for place in range(5)),
        Binding("right", "move(1, 0)", "Move the cursor; with shift, faster", key_display="arrows"),
        *(Binding(key, f"move({x}, {y})") for key, (x, y) in _MOVES.items() if key != "right"),
        *(Binding(f"shift+{key}", f"move({4 * x}, {4 * y})") for key, (x, y) in _MOVES.items()),
        Binding("space", "pen(False)", "Put the pen down or lift it, or place points"),
        Binding("x", "pen(True)", "The same with the eraser, which is also the right button"),
        Binding("right_square_bracket", "choose(1)", "Choose the next class"),
        Binding("left_square_bracket", "choose(-1)"),
        *(Binding(key, f"act({action!r})", words) for action, (key, words) in _KEYS.items()),
        Binding("escape,t", "dismiss", "Go back to the training"),
    ]

    @dataclass
    class Answered(Message):
        scene: Scene

    def __init__(self, control: Control) -> None:
        super().__init__()
        self.control = control
        self.scene = Scene("")
        self.board = Board()
        self.results = Pane("The model", overview=True)
        self.tools = Keys()
        self.choices = Keys()
        self.caption = Caption()
        self.keys = Keys()
        self.results.can_focus = False
        self.results.notice = "thinking"
        self._toolbox: Toolbox | None = None
        self._gestures: deque[Gesture] = deque()
        self._film: deque[Mapping[str, View]] = deque()
        self._asked = False
        self._erasing: bool | None = None
        """None while the pen is up."""

    def compose(self) -> ComposeResult:
        yield Title("touch")
        yield from (self.tools, Horizontal(self.board, self.results), self.choices, self.caption, self.keys)

    def on_mount(self) -> None:
        self._projector = self.set_interval(1 / min(self.reverie.link.fps or 12, 12), self._project, pause=True)
        self.send()

    def send(self, *gestures: Gesture) -> None:
        """One scene answers all the gestures made while the last was being worked out."""
        self._gestures += gestures
        if not self._asked:
            self._asked = True
            self.control.submit(self._answer)

    def _answer(self, subject: Subject) -> None:
        from reverie.engine.interactive.toolbox import Toolbox

        self._asked = False
        try:
            self._toolbox = self._toolbox or Toolbox(subject.model)
            scene = self._toolbox.apply(subject.model, [self._gestures.popleft() for _ in range(len(self._gestures))])
        except Exception as error:  # Play must never cost the run.
            scene = replace(self.scene, hint=f"The model could not do that: {error}", film=(), data=None)
        self.post_message(self.Answered(scene))

    def on_touch_answered(self, event: Answered) -> None:
        scene = self.scene = event.scene
        if scene.data is not None and (settings := self.control.snapshot.settings):
            fields = settings.fields()
            fresh = replace(settings, events=()).replace({key: fields[key].default for key in OF_ONE_SOURCE})
            self.reverie.start(RunRequest(fresh, source=scene.data))
            return
        self.board.view = scene.board
        self.board.display = scene.board is not None
        self.board.styles.width = "3fr" if isinstance(scene.board, Tiles) else "5fr"
        self.results.display = bool(scene.results or not scene.board)
        self.results.notice = ""
        self._film = deque([*scene.film, scene.results])
        self._project()
        self._projector.resume()
        self._describe()

    def on_board_pressed(self, event: Board.Pressed) -> None:
        self.send(event.press)

    def _project(self) -> None:
        if not self._film:
            self._projector.pause()
        elif not self.reverie.link.behind or len(self._film) == 1:
            self.results.present(self._film.popleft())

    def _describe(self) -> None:
        scene = self.scene
        pen = {None: "", False: ": pen down", True: ": eraser down"}[self._erasing]
        self.board.heading = scene.tool.capitalize() + pen
        self.board.repaint()
        self.tools.show([(str(place), name) for place, name in enumerate(scene.tools, 1)], str(self._place() + 1))
        self.choices.display = bool(scene.choices)
        if scene.choices:
            self.choices.show([("[", "previous"), ("class", scene.choices[scene.choice]), ("]", "next")], "class")
        self.caption.say(scene.hint)
        pens = [("space", "pen"), ("x", "erase")] if scene.board and not scene.follows else []
        self.keys.show([*((_KEYS[a][0], a) for a in scene.actions), *pens, ("?", "help"), ("esc", "back")])

    def _place(self) -> int:
        return self.scene.tools.index(self.scene.tool) if self.scene.tools else 0

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "act" or not parameters or parameters[0] in self.scene.actions

    def action_take(self, place: int) -> None:
        if place < len(self.scene.tools):
            self._erasing = None
            self.send(Pick(self.scene.tools[place]))

    def action_cycle(self, by: int) -> None:
        self.action_take((self._place() + by) % max(len(self.scene.tools), 1))

    def action_move(self, right: int, down: int) -> None:
        if not self.scene.board:
            self.action_choose(1 if right + down > 0 else -1)
            return
        at = self.board.move(right, down)
        if self.scene.follows or self._erasing is not None:
            self.send(replace(at, erase=bool(self._erasing), joined=True))

    def action_pen(self, erase: bool) -> None:
        holds = isinstance(self.scene.board, Tiles) and not self.scene.follows
        self._erasing = erase if holds and self._erasing != erase else None
        if self._erasing is not None or not holds:
            self.send(replace(self.board.cursor, erase=erase))
        self._describe()

    def action_choose(self, by: int) -> None:
        if self.scene.choices:
            self.scene = replace(self.scene, choice=(self.scene.choice + by) % len(self.scene.choices))
            self._describe()
            self.send(self.scene.choice)

    def action_act(self, action: str) -> None:
        self.send(action)
