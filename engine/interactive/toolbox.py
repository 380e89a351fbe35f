"""The tools that a model's abilities allow, which run in the loop's thread."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.interactive.draw_tool import DrawTool
from reverie.engine.interactive.plane_tools import CodesTool, PointsTool
from reverie.engine.interactive.scenes import Gesture, Pick, Press, Scene
from reverie.engine.interactive.tool import Tool
from reverie.engine.interactive.unit_tools import DreamTool, UnitTool
from reverie.engine.models.base import Model

TOOL_STREAM = 9
"""The random stream that tools draw from, so that touching a model never changes its run."""
_TOOLS: tuple[type[Tool], ...] = (DrawTool, PointsTool, DreamTool, UnitTool, CodesTool)


def has_tools(model: Model[Any]) -> bool:
    with model.random.aside(TOOL_STREAM):
        return any(_suitable(model))


def _suitable(model: Model[Any]) -> Iterator[type[Tool]]:
    has_rows = "train" in model.data and model.data["train"].x.ndim == 2
    return (tool for tool in _TOOLS if has_rows and tool.suits(model))


class Toolbox:
    def __init__(self, model: Model[Any]) -> None:
        with model.random.aside(TOOL_STREAM):
            self._tools = {tool.name: tool(model) for tool in _suitable(model)}
        self._name = next(iter(self._tools), "")
        self._draws = 0
        """Every gesture but a press brings new random numbers, so that dragging the cursor does not flicker."""

    def apply(self, model: Model[Any], gestures: Iterable[Gesture]) -> Scene:
        """Make the gestures, and show what the model now makes of the result."""
        if not self._tools:
            return Scene("There is nothing to touch in this model. Try rbm, mlp, hopfield, gmm or autoencoder.")
        for tool in self._tools.values():
            tool.model = model
        tool = self._tools[self._name]
        for gesture in gestures:
            if isinstance(gesture, Press):
                tool.press(gesture)
                continue
            self._draws += 1
            if isinstance(gesture, Pick):
                self._name = gesture.tool
                tool = self._tools[self._name]
            elif isinstance(gesture, int):
                tool.choice = gesture
            else:
                with model.random.aside(TOOL_STREAM, self._draws):
                    tool.act(gesture)
        with model.random.aside(TOOL_STREAM, self._draws):
            try:
                scene = tool.scene()
            except InputError as error:  # The ability comes with a later stage, and the other tools still work.
                scene = Scene(str(error))
        return replace(scene, choice=tool.choice, tools=tuple(self._tools), tool=self._name)
