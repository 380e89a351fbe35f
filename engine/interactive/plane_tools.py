"""Tools on a plane: place points for a model to judge or learn, and walk through its codes."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.interactive.scenes import Press, Scene
from reverie.engine.interactive.tool import Tool
from reverie.engine.models.abilities import Decodes, Encodes, Predicts, Scores
from reverie.engine.models.base import Model
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.plane import Plane
from reverie.engine.models.showing import rows_view
from reverie.engine.views import Bars, View

_SPRAY = 8
"""Points that one press adds to the data: one alone would barely move a model."""


def _labels(cases: Batch, classes: tuple[str, ...]) -> Tensor | None:
    return cases.y if classes and cases.y is not None and cases.y.ndim == 1 else None


class PointsTool(Tool):
    name = "points"

    def __init__(self, model: Model[Any]) -> None:
        super().__init__(model)
        cases = self.cases(5000)
        labels = _labels(cases, self.classes) if model.config.needs().target != "unused" else None
        self.labelled = labels is not None
        self.plane = Plane(cases.x, model.coding, margin=0.15)
        self.points = self.plane.points(cases.x)
        self.groups = np.zeros(len(cases), np.int64) if labels is None else to_array(labels)
        self._cursor: Array | None = None
        self._train = False

    @staticmethod
    def suits(model: Model[Any]) -> bool:
        encoding = model.coding
        flat = encoding.features == 2 and encoding.inputs == "real" and not encoding.groups
        regression = encoding.outputs and not encoding.classes and model.config.needs().target != "unused"
        return flat and not regression and isinstance(model, Predicts | Scores)

    def press(self, at: Press) -> None:
        self._cursor = self.plane.point_at(at.x, at.y)
        spans = np.ptp(np.reshape(self.plane.extent, (2, 2)), axis=1)
        if at.erase:
            kept = np.linalg.norm((self.points - self._cursor) / spans, axis=1) > 0.05
            self.points, self.groups = self.points[kept], self.groups[kept]
            return
        spray = np.random.default_rng(len(self.points)).normal(0, 0.015, (1 if at.joined else _SPRAY, 2))
        self.points = np.vstack([self.points, self._cursor + spray * spans])
        self.groups = np.append(self.groups, [self.choice] * len(spray))

    def act(self, action: str) -> None:
        self._train = action == "train"
        if action == "clear":
            self.points, self.groups = self.points[:0], self.groups[:0]

    def scene(self) -> Scene:
        field = self._answer(self.plane.grid)
        label = ""
        if field.ndim == 1:
            label = "density"
            field = ((field - field.max()) / 2).exp()
        choices = self.classes if self.labelled else ()
        groups = torch.tensor(self.groups) if self.labelled else None
        board = self.plane.scatter(self.plane.rows(self.points), groups, choices, field, field_label=label)
        hint = "Click, or press space, to add points. Then train a new run on what is on the board."
        results: dict[str, View] = {}
        if self._cursor is not None:
            answer = to_array(self._answer(self.plane.rows(self._cursor[None]))[0])
            where = f"({self._cursor[0]:.3g}, {self._cursor[1]:.3g})"
            if answer.ndim:
                names = choices or tuple(f"cluster {place}" for place in range(len(answer)))
                results["answer"] = Bars(names, answer.round(3), value_label="probability")
                hint = f"The answer is for {where}. {hint}"
            else:
                hint = f"The log-density at {where} is {answer + self.model.coding.log_jacobian:.3g}. {hint}"
        scene = Scene(hint, board, results, actions=("train", "clear"), choices=choices)
        if not self._train:
            return scene
        self._train = False
        if len(self.points) < 2 * _SPRAY:
            return replace(scene, hint="Add more points first.")
        if self.labelled and len(set(self.groups)) < 2:
            return replace(scene, hint="Add more points first, of two classes or more.")
        return replace(scene, data=self._data())

    def _answer(self, x: Tensor) -> Tensor:
        """Probabilities [count, groups], or else log-densities [count]."""
        return self.model.predict(x).value if isinstance(self.model, Predicts) else self.model.score(x)

    def _data(self) -> Any:
        if not self.labelled:
            return self.points
        known = self.groups >= 0
        return self.points[known], np.array(self.model.coding.classes)[self.groups[known]]


class CodesTool(Tool):
    name = "codes"
    _at = Press(0.5, 0.5)

    @staticmethod
    def suits(model: Model[Any]) -> bool:
        return isinstance(model, Encodes) and isinstance(model, Decodes)

    def press(self, at: Press) -> None:
        self._at = at

    def scene(self) -> Scene:
        model = self.model
        cases = self.cases(600)
        codes = model.encode(cases.x)
        plane = Plane(codes, margin=0.05, stem="code ")
        here = plane.rows(plane.point_at(self._at.x, self._at.y)[None])
        flat = plane.rows(plane.points(codes))
        # What the plane leaves out of a code is borrowed from the cases nearby.
        distances = torch.linalg.vector_norm(flat - here, dim=1)
        near = distances.argsort()[:6]
        pull = 1 / (distances[near] + 1e-6 * distances.mean() + 1e-12) ** 2
        code = (here + pull @ (codes - flat)[near] / pull.sum()).clamp(codes.amin(0), codes.amax(0))
        labels = _labels(cases, self.classes)
        names = () if labels is None else self.classes
        board = plane.scatter(codes, labels, names, paths=[plane.path(here, dots=True)])
        results = {
            "decoded": rows_view(model.decode(code), model.coding),
            "nearest cases": rows_view(cases.x[near], model.coding),
        }
        hint = "Walk among the codes." if plane.whole else "Walk among the codes, on their first two principal axes."
        return Scene(hint, board, results, follows=True)
