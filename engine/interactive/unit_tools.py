"""Pick a hidden unit to see what it answers to, or clamp a label and let the model dream."""

from typing import Any

import torch
from torch import Tensor

from reverie.engine.interactive.scenes import Press, Scene
from reverie.engine.interactive.tool import Tool, samples_with
from reverie.engine.models.abilities import codes_if_any
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array
from reverie.engine.models.showing import filters_view, rows_view, units_view
from reverie.engine.views import Bars, View

_MOST_FEATURES = 3072


class UnitTool(Tool):
    name = "unit"
    _at = Press(0.0, 0.0)

    @staticmethod
    def suits(model: Model[Any]) -> bool:
        x = model.data["train"].x[:2]
        codes = codes_if_any(model, x)
        return codes is not None and not torch.equal(codes, x)  # Else it has no hidden layer.

    def press(self, at: Press) -> None:
        self._at = at

    def scene(self) -> Scene:
        encoding = self.model.coding
        x = self.cases(1000).x
        activities = self.model.encode(x).flatten(1)
        sizes = activities.abs().mean(0, keepdim=True)
        board = units_view(0.15 + 0.85 * sizes / sizes.max().clamp(min=1e-12))
        rows, columns = board.images.shape[1:]
        row, column = min(int(self._at.y * rows), rows - 1), min(int(self._at.x * columns), columns - 1)
        unit = min(row * columns + column, activities.shape[1] - 1)
        activity = activities[:, unit]
        results: dict[str, View] = {}
        if encoding.features <= _MOST_FEATURES:
            squashed = bool(activities.min() > 0 and activities.max() <= 1)
            weights = self._filter(x[(activity - activity.max() / 2).abs().argmin()], unit, squashed)
            names = encoding.feature_names or tuple(map(str, range(encoding.features)))
            bars = Bars(names, to_array(weights), value_label="weight")
            results["filter"] = filters_view(weights[:, None], encoding) if encoding.picture else bars
        results["cases that excite it"] = rows_view(x[activity.argsort(descending=True)[:12]], encoding)
        hint = f"Unit {unit}: mean activity {activity.mean():.3g}, top {activity.max():.3g}. Brighter is busier."
        return Scene(hint, board, results, follows=True)

    def _filter(self, case: Tensor, unit: int, squashed: bool) -> Tensor:
        """How the unit's input changes as each feature of `case` is turned on.

        For a logistic unit in the first layer that is its weights; deeper, it is the filter near this case.
        """
        sides = []
        for value in (1.0, 0.0):
            activity = self.model.encode(case.repeat(len(case), 1).fill_diagonal_(value)).flatten(1)[:, unit]
            sides.append(torch.logit(activity, 1e-7) if squashed else activity)
        weights: Tensor = sides[0] - sides[1]
        return weights


class DreamTool(Tool):
    name = "dream"

    @staticmethod
    def suits(model: Model[Any]) -> bool:
        return bool(model.coding.classes) and samples_with(model, "label")

    def scene(self) -> Scene:
        label = self.classes[self.choice]
        dreams = {f"dreams of {label}": rows_view(self.model.sample(24, label=self.choice), self.model.coding)}
        hint = f"The label is clamped to {label}, and the rest of the net runs free."
        return Scene(hint, results=dreams, actions=("again",), choices=self.classes)
