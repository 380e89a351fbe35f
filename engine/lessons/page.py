"""What a lesson shows at one moment: plain values that the screen draws. Nothing here loads torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from reverie.engine.settings import Field, Settings
from reverie.engine.training.control import Control
from reverie.engine.views import View

State = Literal["loading", "seeking", "waiting", "done", "unsolved", "solved"]
"""A lesson is `seeking` while it trains its way back to a step's beginning, and `waiting` until the step's end."""


@dataclass(frozen=True)
class Panel:
    name: str
    title: str
    view: View | None = None
    caption: str = ""


@dataclass(frozen=True)
class Dial:
    """A setting that is on offer, as it stands."""

    key: str
    label: str
    field: Field
    value: Any
    values: tuple[Any, ...]
    changed: bool


@dataclass(frozen=True)
class Page:
    index: int = 0
    state: State = "loading"
    text: str = ""
    then: str = ""
    """What follows the text: what has been seen, or a hint."""
    rows: tuple[tuple[Panel, ...], ...] = ()
    dials: tuple[Dial, ...] = ()
    moving: bool = False
    """There is training in hand, whether or not the learner has paused it."""
    flat_out: bool = False
    """That training has no pace, so drawing should spare it."""
    place: str = ""
    """Where training stands, in words."""
    problems: tuple[str, ...] = ()
    """Claims that are false in this run, and faults of the script."""
    notice: str = ""
    evidence: Mapping[str, str] = field(default_factory=dict)
    """The numbers behind each claim."""
    settings: Settings | None = None
    """Those of a run that would begin as the one in sight did, and make its edits."""


class LessonControl(Control):
    """Its commands act on a `Player`. Each snapshot follows a new page."""

    page = Page()
