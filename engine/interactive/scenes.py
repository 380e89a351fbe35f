"""What passes between the screen and a tool in the loop's thread. Nothing here loads torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reverie.engine.views import Scatter, Tiles, View


@dataclass(frozen=True)
class Press:
    """A place on the board, as shares of it from the top left."""

    x: float
    y: float
    erase: bool = False
    joined: bool = False
    """It continues the stroke of the last press."""


@dataclass(frozen=True)
class Pick:
    """Another tool, by name."""

    tool: str


Gesture = Press | Pick | int | str
"""A number makes one of the scene's choices, and a word is one of its actions."""


@dataclass(frozen=True)
class Scene:
    hint: str
    board: Tiles | Scatter | None = None
    """What is touched: one picture, or a plane."""
    results: Mapping[str, View] = field(default_factory=dict)
    film: tuple[Mapping[str, View], ...] = ()
    """Frames on the way to the results, to be played once."""
    actions: tuple[str, ...] = ()
    choices: tuple[str, ...] = ()
    choice: int = 0
    follows: bool = False
    """Moving the cursor is a press."""
    data: Any = None
    """Rows that the user has asked for a new run on."""
    tools: tuple[str, ...] = ()
    tool: str = ""
