"""Draw a picture, and have the model read it, complete it, redraw it or remember it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.errors import InputError
from reverie.engine.interactive.scenes import Press, Scene
from reverie.engine.interactive.tool import Tool, samples_with
from reverie.engine.models.abilities import Decodes, Encodes, Prediction, Predicts, Recalls, Settles, Stores
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array
from reverie.engine.models.showing import rows_view
from reverie.engine.pictures.scales import number
from reverie.engine.runs.state import capture, restore
from reverie.engine.views import Bars, Text, Tiles, View

_FRAMES = 40
_HALVES = ("", "lower", "upper", "right", "left")
"""Which half is left to the model, in the order that "clamp half" goes through them."""


class DrawTool(Tool):
    name = "draw"

    def __init__(self, model: Model[Any]) -> None:
        super().__init__(model)
        assert model.coding.picture
        self.ink: Array = np.zeros(model.coding.picture)
        self.free = ""
        self.stored: list[Tensor] = []
        self._last = np.zeros(2)
        self._examples = 0
        self._settled: list[Tensor] = []
        self._play = False

    @staticmethod
    def suits(model: Model[Any]) -> bool:
        return bool(model.coding.picture) and isinstance(model, Predicts | Recalls | Decodes | Settles)

    def press(self, at: Press) -> None:
        size = np.array(self.ink.shape[:2])
        here = np.minimum(np.array([at.y, at.x]) * size, size - 1).astype(int)
        grid = np.indices(tuple(size)).transpose(1, 2, 0)
        # A pen about as broad as the strokes of a digit, and one pixel on a small grid.
        reach = 2.4 if at.erase else 1.75
        reach = reach * size.max() / 28 if size.max() >= 20 else 1.0
        for point in np.linspace(self._last if at.joined else here, here, size.max()).round():
            cover = (1.5 * (reach - np.linalg.norm(grid - point, axis=2))).clip(0, 1)
            cover = cover if self.ink.ndim == 2 else cover[..., None]
            self.ink = np.minimum(self.ink, 1 - cover) if at.erase else np.maximum(self.ink, cover)
        self._last = here
        self._settled = []

    def act(self, action: str) -> None:
        model = self.model
        self._settled = []
        if action == "clear":
            self.ink = np.zeros_like(self.ink)
            self.free = ""
        elif action == "example":
            examples = model.examples.x
            self.ink = model.coding.pictures(to_array(examples[self._examples % len(examples)]))
            self._examples += 1
        elif action == "corrupt":
            flipped = to_array(model.random.uniform(1, self.ink.size)).reshape(self.ink.shape) < 0.1
            self.ink = np.where(flipped, 1 - self.ink, self.ink)
        elif action == "clamp half":
            self.free = _HALVES[(_HALVES.index(self.free) + 1) % len(_HALVES)]
        elif action == "store":
            self.stored.append(self._row())
        if action in ("settle", "clamp half") and self._completes():
            with self._remembering():
                frames = [state.clone() for state in islice(self._settle(), 2000)]
            self._settled = [*frames[: -1 : len(frames) // _FRAMES + 1], *frames[-1:]]
            self._play = True

    def scene(self) -> Scene:
        model = self.model
        x = self._row()
        results: dict[str, View] = {}
        if self._settled:
            results["settled"] = self._picture(self._settled[-1])
        if isinstance(model, Predicts):
            with suppress(InputError):  # A staged model cannot predict until its last stage.
                results |= self._reading(model.predict(x))
        if isinstance(model, Encodes) and isinstance(model, Decodes) and not self._settled:
            results["reconstruction"] = self._picture(model.decode(model.encode(x)))
        if self.stored:
            results["stored here"] = self._picture(torch.cat(self.stored))
        film = tuple(results | {"settled": self._picture(state)} for state in self._settled) if self._play else ()
        self._play = False
        actions: tuple[str, ...] = ("example", "corrupt", "clear")
        if self._completes():
            actions = ("settle", "clamp half", *actions)
        if isinstance(model, Stores):
            actions = ("store", *actions)
        hint = "Draw with the mouse, or move with the arrows and put the pen down with space."
        if self.free:
            hint = f"The {self.free} half is left to the model; the rest is clamped."
        board = Tiles(np.where(self._known(), self.ink, 0.25)[None])
        return Scene(hint, board, results, film, actions)

    def _reading(self, prediction: Prediction) -> dict[str, View]:
        if not prediction.clusters and not self.classes:
            value = self.model.coding.restore_target(to_array(prediction.value))
            return {"predicts": Text(", ".join(map(number, np.ravel(value).tolist())))}
        probabilities = to_array(prediction.value[0])
        names = [f"cluster {place}" for place in range(len(probabilities))] if prediction.clusters else self.classes
        top = np.sort(np.argsort(-probabilities)[:12])
        bars = Bars(tuple(names[i] for i in top), probabilities[top].round(3), value_label="probability")
        return {f"reads {names[probabilities.argmax()]}": bars}

    def _completes(self) -> bool:
        return isinstance(self.model, Settles | Recalls) or samples_with(self.model, "start", "known", "steps")

    def _settle(self) -> Iterator[Tensor]:
        model = self.model
        known = self.tensor(self._known().reshape(1, -1)) if self.free else None
        state = self._row() if known is None else self._row() * known
        yield state
        if isinstance(model, Settles):
            yield from model.settle(state, known)
        elif samples_with(model, "start", "known", "steps"):
            for frame in range(_FRAMES if self.free else 5):
                state = model.sample(1, start=state, known=known, steps=1 + frame // 4)
                yield state
        else:
            yield model.recall(state, known)

    @contextmanager
    def _remembering(self) -> Iterator[None]:
        """The model with the drawings stored in it. The run's own weights come back untouched."""
        before = capture(self.model) if self.stored else None
        try:
            if self.stored:
                self.model.store(torch.cat(self.stored))
            yield
        finally:
            if before:
                restore(self.model, before)

    def _known(self) -> Array:
        height, width = self.ink.shape[:2]
        known = np.ones(self.ink.shape, bool)
        halves = np.s_[:0], np.s_[height // 2 :], np.s_[: height // 2], np.s_[:, width // 2 :], np.s_[:, : width // 2]
        known[halves[_HALVES.index(self.free)]] = False
        return known

    def _row(self) -> Tensor:
        ink = self.ink.round() if self.model.coding.inputs == "bits" else self.ink
        return self.tensor(ink.reshape(1, -1) - self.model.coding.mean_picture)

    def _picture(self, rows: Tensor) -> View:
        return rows_view(rows, self.model.coding)
