"""Several nets that differ in a setting or two, trained side by side so that a lesson can show what it changes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from reverie.engine.data.rotation import Rotation
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.showing import histogram
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.mlp import MLP
from reverie.engine.models.supervised.settings import ComparisonSettings
from reverie.engine.models.supervised.trace import ThinnedTrace
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.settings import Settings
from reverie.engine.views import Curve, Line, Scatter


class Entrant:
    """A net, and the whitening of its inputs if it alone has that."""

    def __init__(self, race: "Comparison", name: str, setup: Setup) -> None:
        self.net = MLP(setup)
        (self.stage,) = self.net.stages()
        for key, tensor in self.net.state.items():
            race.keep(f"{name}.{key}", tensor, within=self.net.bounds.get(key))
        race.parameters += self.net.parameters
        race.schedulers += self.net.schedulers
        self.whitening = None
        if setup.settings[0].data != race.settings.data:
            self.whitening = race.keep(f"{name}.whitening", race.zeros(race.coding.features + 1, race.coding.features))

    def start(self, train: Batch) -> None:
        if self.whitening is not None:
            rotation = Rotation.fit(to_array(train.x), np.arange(len(train)), whiten=True, floor=1e-8)
            self.whitening.copy_(torch.from_numpy(np.vstack([rotation.axes / rotation.scale, rotation.mean])))
        self.net.start(self.sees(train))

    def sees(self, batch: Batch) -> Batch:
        if self.whitening is None:
            return batch
        return replace(batch, x=(batch.x - self.whitening[-1]) @ self.whitening[:-1])

    def predict(self, x: Tensor) -> Prediction:
        return self.net.predict(self.sees(Batch(x)).x)


class Comparison(SupervisedModel[ComparisonSettings]):
    """The run's own figures and answers are those of the last entrant."""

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
        for entrant, own in zip(
            self.entrants.values(), self.config.entrant_settings(self.settings).values(), strict=False
        ):
            entrant.net.configure([own])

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
            for phase in entrant.stage.step(entrant.sees(batch)):
                yield f"{name}: {phase}"

    def predict(self, x: Tensor) -> Prediction:
        return self.last.predict(x)

    def measure(self, batch: Batch) -> Figures:
        return self.last.net.measure(self.last.sees(batch))

    def _losses(self, entrant: Entrant) -> Tensor:
        parts = self.data["train"], self.data.get("validation") or self.data["train"]
        return torch.stack([entrant.net.measure(entrant.sees(part.spread(501)))["loss"].mean() for part in parts])

    def _monitor(self) -> Figures:
        losses = [self._losses(entrant) for entrant in self.entrants.values()]
        self.history.offer(lambda: torch.cat([self.steps, *losses]))
        for entrant in self.entrants.values():
            entrant.net.monitor()
            entrant.net.loss.zero_()
        return {"loss": losses[-1][0]}

    def remarks(self) -> Sequence[str]:
        if not self.data:
            return ()
        held_out = "validation" in self.data
        losses = (f"{name} {float(self._losses(entrant)[1]):.3g}" for name, entrant in self.entrants.items())
        return [f"{'Validation' if held_out else 'Training'} loss: {', '.join(losses)}. The last gives the figures."]

    def export(self) -> dict[str, Tensor]:
        weights = {f"{name}.{key}": w for name, each in self.entrants.items() for key, w in each.net.export().items()}
        return weights | {name: tensor for name, tensor in self.state.items() if name.endswith(".whitening")}

    def views(self) -> Sequence[Showing]:
        gallery, entrants = PredictionViews(self, self.predict, self.shown_cases), self.entrants
        offered = [Showing("race", partial(self._curves, 0), "curve", "Each net's loss on the training cases.")]
        if "validation" in self.data:
            offered.insert(0, Showing("held-out", partial(self._curves, 1), "curve", "Each net's validation loss."))
        if all(entrant.net.sizes == (2, 1) for entrant in entrants.values()):
            offered += self._surfaces()
        elif self.coding.features == 1:
            fits = {name: entrant.predict for name, entrant in entrants.items()}
            offered.append(Showing("fit", lambda: gallery.fit(fits), caption="Each net's fit to the training cases."))
        elif self.coding.features == 2:
            for name, entrant in entrants.items():
                regions = partial(gallery.regions, None, entrant.predict)
                offered.append(Showing(name, regions, caption=f"The answer at each point: {name}."))
        else:
            for name, entrant in entrants.items():
                first = gallery.of_weights(partial(_first_layer, entrant.net))[0]
                offered.append(replace(first, name=name))
        layers = {name: entrant.net.net.weights[0] for name, entrant in entrants.items()}
        return [*offered, Showing("weights", lambda: histogram(layers), "weights")]

    def _curves(self, column: int) -> Curve:
        steps, *losses = to_array(self.history.entries()).T
        lines = (Line(name, steps, loss) for name, loss in zip(self.entrants, losses[column::2], strict=True))
        return Curve(tuple(lines), "step", log=True)

    def _surfaces(self) -> list[Showing]:
        """Entrants that see the same inputs share an error surface."""
        offered = []
        for title, whitened in (("surface", False), ("whitened", True)):
            group = {name: each for name, each in self.entrants.items() if (each.whitening is not None) == whitened}
            if group:
                caption = "The paths of the two weights. The stronger the colour, the lower the error."
                offered.append(Showing(title, partial(self._surface, group), caption=caption))
        return offered

    def _surface(self, group: dict[str, Entrant]) -> Scatter:
        first = next(iter(group.values()))
        paths = {name: entrant.net.path() for name, entrant in group.items()}
        return first.net.surface(paths, first.sees(self.data["train"]))


def _first_layer(net: MLP) -> list[Tensor]:
    return [net.net.weights[0][0]]
