"""The tools that a model's abilities allow, and the toolbox that runs them in the loop's thread."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.interactive.plane_tools import Points, Walk
from reverie.engine.interactive.scenes import Gesture, Pick, Press, Scene
from reverie.engine.interactive.sketch import Sketch
from reverie.engine.interactive.tool import Tool
from reverie.engine.interactive.units import Dream, Units
from reverie.engine.models.base import Model

TOUCHING = 9
"""The random streams that tools draw from, so that touching a model never changes its run."""
_TOOLS: tuple[type[Tool], ...] = (Sketch, Points, Dream, Units, Walk)


class Toolbox:
    def __init__(self, model: Model[Any]) -> None:
        rows = "train" in model.data and model.data["train"].x.ndim == 2
        with model.random.aside(TOUCHING):
            self._tools = {tool.name: tool(model) for tool in _TOOLS if rows and tool.suits(model)}
        self._name = next(iter(self._tools), "")
        self._uses = 0

    def apply(self, model: Model[Any], gestures: Iterable[Gesture]) -> Scene:
        """Make the gestures, and show what the model now makes of the result."""
        if not self._tools:
            return Scene("There is nothing to touch in this model. Try rbm, mlp, hopfield, gmm or autoencoder.")
        tool = self._tools[self._name]
        for gesture in gestures:
            self._uses += not isinstance(gesture, Press)
            tool.model = model
            with model.random.aside(TOUCHING, self._uses):
                match gesture:
                    case Pick(name):
                        self._name, tool = name, self._tools[name]
                    case Press():
                        tool.press(gesture)
                    case int():
                        tool.choice = gesture
                    case str():
                        tool.act(gesture)
        tool.model = model
        with model.random.aside(TOUCHING, self._uses):
            try:
                scene = tool.scene()
            except InputError as error:  # The ability comes with a later stage, and the other tools still work.
                scene = Scene(str(error))
        return replace(scene, choice=tool.choice, tools=tuple(self._tools), tool=self._name)
