"""Several nets that differ in a setting or two, trained side by side so that a lesson can show what it changes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.encode.whitening import Whitening
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.plane import Plane
from reverie.engine.models.rehearsal import Rehearsal, step_views
from reverie.engine.models.showing import histogram
from reverie.engine.models.supervised import backprop_views, layer_views
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.mlp import MLP
from reverie.engine.models.supervised.settings import RESCALINGS, ComparisonSettings, MLPSettings
from reverie.engine.models.supervised.surface import error_surface
from reverie.engine.models.supervised.trace import ThinnedTrace
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.settings import Settings
from reverie.engine.views import Curve, Derivation, Diagram, Line, Scatter, Table


class Entrant:
    """An MLP whose state the comparison keeps, and the rescaling of its inputs if it alone has that."""

    def __init__(self, owner: "Comparison", name: str, setup: Setup) -> None:
        self.mlp: MLP[MLPSettings] = MLP(setup)
        (self.stage,) = self.mlp.stages()
        owner.adopt(name, self.mlp)
        self.whitening = None
        """A matrix, with the inputs' mean as a last row."""
        if setup.settings[0].data != owner.settings.data:
            features = owner.coding.features
            self.whitening = owner.keep(f"{name}.whitening", owner.zeros(features + 1, features))

    def start(self, train: Batch) -> None:
        if self.whitening is not None:
            fitted = _rescaling(to_array(train.x), self.mlp.settings.data.normalize)
            self.whitening.copy_(torch.from_numpy(np.vstack([fitted.axes / fitted.scale, fitted.mean])))
        self.mlp.start(self.transform(train))

    def transform(self, batch: Batch) -> Batch:
        if self.whitening is None:
            return batch
        return replace(batch, x=(batch.x - self.whitening[-1]) @ self.whitening[:-1])

    def predict(self, x: Tensor) -> Prediction:
        return self.mlp.predict(self.transform(Batch(x)).x)

    def measure(self, batch: Batch) -> Figures:
        return self.mlp.measure(self.transform(batch))

    def first_layer(self) -> list[Tensor]:
        return [self.mlp.net.weights[0][0]]


def _rescaling(x: Array, normalize: str) -> Whitening:
    if normalize == "whiten":
        return Whitening.fit(x, np.arange(len(x)), whiten=True, floor=1e-8)
    scale = x.std(0).clip(min=1e-8) if normalize == "standard" else np.ones(x.shape[1])
    return Whitening(x.mean(0), np.eye(x.shape[1]), scale)


class Comparison(SupervisedModel[ComparisonSettings]):
    """The run's own metrics and answers are those of the last entrant."""

    schema = ComparisonSettings

    def __init__(self, setup: Setup) -> None:
        self.entrants: dict[str, Entrant] = {}
        super().__init__(setup)
        for name, settings in self.config.entrant_settings(self.settings).items():
            self.entrants[name] = self.last = Entrant(self, name, replace(setup, settings=[settings]))
        self.steps = self.keep("steps", self.zeros(1))
        self.history = ThinnedTrace(self, "history", 256, 1 + 2 * len(self.entrants))
        """The step, and then each entrant's loss on training and on held-out cases."""

    def configure(self, settings: Sequence[Settings]) -> None:
        super().configure(settings)
        own = self.config.entrant_settings(self.settings)
        for name, entrant in self.entrants.items():
            entrant.mlp.configure([own[name]])

    def start(self, train: Batch) -> None:
        for entrant in self.entrants.values():
            entrant.start(train)
        self._monitor()

    def stages(self) -> Sequence[Stage]:
        batch_size = min(entrant.stage.batch_size for entrant in self.entrants.values())
        return [Stage(self.learn, batch_size=batch_size, monitor=self._monitor, capturable=False)]

    def learn(self, batch: Batch) -> Phases:
        self.steps += 1
        for name, entrant in self.entrants.items():
            for phase in entrant.stage.step(entrant.transform(batch)):
                yield f"{name}: {phase}"

    def predict(self, x: Tensor) -> Prediction:
        return self.last.predict(x)

    def measure(self, batch: Batch) -> Figures:
        return self.last.measure(batch)

    def _losses(self, entrant: Entrant) -> Tensor:
        splits = self.data["train"], self.data.get("validation") or self.data["train"]
        return torch.stack([entrant.measure(split.spread(2001))["loss"].mean() for split in splits])

    def _monitor(self) -> Figures:
        losses = [self._losses(entrant) for entrant in self.entrants.values()]
        self.history.offer(lambda: torch.cat([self.steps, *losses]))
        for entrant in self.entrants.values():
            entrant.mlp.monitor()
            entrant.mlp.loss_sum.zero_()
        return {"loss": losses[-1][0]}

    def remarks(self) -> Sequence[str]:
        if not self.data:
            return ()
        split = "Validation" if "validation" in self.data else "Training"
        losses = (f"{name} {float(self._losses(entrant)[1]):.3g}" for name, entrant in self.entrants.items())
        return [f"{split} loss: {', '.join(losses)}. The run's metrics are those of the last."]

    def export(self) -> dict[str, Tensor]:
        weights = {f"{name}.{key}": w for name, each in self.entrants.items() for key, w in each.mlp.export().items()}
        return weights | {name: tensor for name, tensor in self.state.items() if name.endswith(".whitening")}

    def views(self) -> Sequence[Showing]:
        shared, entrants = PredictionViews.of(self), self.entrants
        offered = [Showing("race", partial(self._curves, 0), "curve", "Each net's loss on the training cases.")]
        if "validation" in self.data:
            offered.insert(0, Showing("held-out", partial(self._curves, 1), "curve", "Each net's validation loss."))
        if all(entrant.mlp.sizes == (2, 1) for entrant in entrants.values()):
            # Entrants that see the same inputs share an error surface.
            groups: dict[str, list[str]] = {}
            for name, entrant in entrants.items():
                key = "surface" if entrant.whitening is None else RESCALINGS[entrant.mlp.settings.data.normalize]
                groups.setdefault(key, []).append(name)
            caption = "The paths of the two weights. The stronger the colour, the lower the error."
            offered += [Showing(key, partial(self._surface, groups[key]), caption=caption) for key in sorted(groups)]
            for names in groups.values():
                offered += [Showing(f"{name} surface", partial(self._surface, names, name)) for name in names]
        elif self.coding.features == 1:
            fits = {name: entrant.predict for name, entrant in entrants.items()}
            offered.append(Showing("fit", lambda: shared.fit(fits), caption="Each net's fit to the training cases."))
            offered += [Showing(name, partial(shared.fit, {name: predict})) for name, predict in fits.items()]
        elif self.coding.features == 2:
            for name, entrant in entrants.items():
                regions = partial(shared.regions, None, entrant.predict)
                offered.append(Showing(name, regions, caption=f"The answer at each point: {name}."))
            for name, entrant in entrants.items():
                if self.coding.classes and len(entrant.mlp.sizes) > 2 and entrant.mlp.sizes[-1] == 1:
                    caption = "The cases, placed by their hidden activities."
                    offered.append(Showing(f"{name} features", partial(self._features, entrant), caption=caption))
        else:
            offered += [replace(shared.of_weights(each.first_layer)[0], name=name) for name, each in entrants.items()]
        layers = {name: entrant.first_layer()[0] for name, entrant in entrants.items()}
        scores = Showing("scores", self._scores, "weights", "Each net's metrics, on held-out cases if there are any.")
        followed = (view for name in entrants for view in step_views(partial(self._follow, name, shared), name))
        insides = layer_views.of_nets({name: entrant.mlp for name, entrant in entrants.items()}, self._cases_of)
        return [*offered, Showing("weights", lambda: histogram(layers), "weights"), scores, *followed, *insides]

    def _cases_of(self, name: str) -> Batch:
        return self.entrants[name].transform(self.shown_cases())

    def _follow(self, name: str, shared: PredictionViews, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
        entrant = rehearsal.rewind(self).entrants[name]
        plane = shared.plane if self.coding.features == 2 and entrant.whitening is None else None
        return backprop_views.follow(rehearsal, entrant.mlp, plane, f"{name}: ")

    def _scores(self) -> Table:
        split = self.data.get("validation") or self.data["train"]
        rows = []
        for name, entrant in self.entrants.items():
            found = finish(entrant.mlp.evaluate({"held-out": entrant.transform(split)}, final=False))["held-out"]
            rows.append((name, *(f"{float(value):.4g}" for value in found.values())))
        return Table(("net", *found), tuple(rows))

    def _curves(self, column: int) -> Curve:
        steps, *losses = to_array(self.history.entries()).T
        lines = (Line(name, steps, loss) for name, loss in zip(self.entrants, losses[column::2], strict=True))
        return Curve(tuple(lines), "step", log=True, y_label="loss")

    def _features(self, entrant: Entrant) -> Scatter:
        """A flat slice of the hidden units' space: along the output's weights, and where the rest varies most."""
        cases = entrant.transform(self.shown_cases())
        h = entrant.mlp.encode(cases.x)
        w = entrant.mlp.net.weights[-1][0, :, 0]
        z = entrant.mlp.forward(cases.x[None]).output[0, :, 0]
        rest = h - torch.outer(h @ w, w) / (w @ w).clamp(min=1e-12)
        rest -= rest.mean(0)
        axis = torch.linalg.svd(rest, full_matrices=False).Vh[0]
        points = torch.stack([z, rest @ axis * axis.sum().sign()], 1)
        plane = Plane(points)
        plane.labels = ["output's input", "across"]
        y = plane.grid[:, 0].sigmoid()
        return plane.scatter(points, cases.target, self.coding.classes, torch.stack([1 - y, y], 1))

    def _surface(self, names: list[str], only: str | None = None) -> Scatter:
        train = self.entrants[names[0]].transform(self.data["train"])
        return error_surface({name: self.entrants[name].mlp for name in names}, train, only)
