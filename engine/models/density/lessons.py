"""Two lessons: k-means as the limit of EM, and how near the nearest neighbour comes to the best possible error."""

import dataclasses
import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from reverie.engine.backend.distances import Points
from reverie.engine.data.generators.clusters import UNEQUAL_CENTRES, UNEQUAL_DEVIATIONS
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Model, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch, extend, to_array
from reverie.engine.models.density.gmm import GMM
from reverie.engine.models.density.kmeans import squared_error_of_mean
from reverie.engine.models.density.seeds import assign, weights_of
from reverie.engine.models.density.settings import EMLessonSettings, NeighbourLessonSettings
from reverie.engine.models.density.views import unit_circle
from reverie.engine.models.plane import POINTS, Plane
from reverie.engine.views import Bars, Curve, Line, View

_SHRINK = 0.8
_LEAST_SHARE = 1e-6
_GROWTH = 1.25
_SEEN = 300
"""Rows behind the density estimates: few enough that their faults show."""


class EMLesson(GMM):
    """After EM, every component is given the same weight and the same round variance, which then shrinks."""

    schema = EMLessonSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.variance = self.keep("variance", self.zeros(2, dtype=torch.float64))
        """Now, and at its least."""

    def stages(self) -> Sequence[Stage]:
        em = dataclasses.replace(super().stages()[0], done=None)
        shrinking = Stage(
            self.shrink,
            "shrinking variance",
            begin=self._begin_shrinking,
            monitor=self.monitor,
            objective="squared_error",
            capturable=False,
        )
        return [em, shrinking]

    def _begin_shrinking(self) -> None:
        variance = self.data["train"].x.var(0, correction=0).mean().double().maximum(self.floor.max()) * 0.8
        self.variance.copy_(torch.stack([variance, variance * _LEAST_SHARE]))
        self._make_round(self.means)

    def shrink(self, batch: Batch) -> Phases:
        rows = batch[0]
        _, r = self.e_step(self.log_joint(self.best, rows.x.double()))
        self.show_clusters(0, r)
        yield "E step"
        r *= weights_of(rows)
        self.variance[0] = (self.variance[0] * _SHRINK).maximum(self.variance[1])
        self._make_round(r @ rows.x.double() / r.sum(1, keepdim=True))
        yield "M step"

    def _make_round(self, means: Tensor) -> None:
        self.best.start(means.clone(), self.variance[0].expand(self.coding.features))

    def monitor(self) -> Figures:
        """As the M step left them. Certainty is the mean of each row's greatest responsibility: 1 in k-means."""
        train = self.data["train"]
        metrics = {name: rows.mean() for name, rows in self.measure(train).items()}
        return metrics | {"certainty": self.encode(train.x).amax(1).mean()}

    def measure(self, batch: Batch) -> Figures:
        """A variance that is being shrunk is not fitted, so the likelihood under it says nothing of the clusters."""
        likelihood = super().measure(batch) if self.stage == 0 else {}
        return likelihood | {"squared_error": assign(batch.x, self.means)[0]}

    def mean_row_metric(self, train: Batch, split: Batch) -> Tensor:
        return squared_error_of_mean(train, split)

    def remarks(self) -> Sequence[str]:
        return ()


class NeighbourLesson(Model[NeighbourLessonSettings]):
    """Each epoch stores a quarter more rows. The true densities are known, and so is the best possible rule."""

    schema = NeighbourLessonSettings
    RULES = ("nearest neighbour", "vote", "Bayes rule")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.x = self.keep("rows", self.zeros(self.rows, 2))
        self.y = self.keep("classes", self.zeros(self.rows, dtype=torch.int64), within=(0, self.coding.outputs))
        self.history = self.keep("history", self.zeros(0, len(self.RULES)), grows=True)
        """The held-out error of each rule after each step."""

    def start(self, train: Batch) -> None:
        self.x.copy_(train.x)
        self.y.copy_(train.target)

    def stored(self, steps: int | None = None) -> int:
        steps = len(self.history) if steps is None else steps
        return min(self.rows, 1 + steps + int(_GROWTH ** min(steps, 100)))

    def stages(self) -> Sequence[Stage]:
        def monitor() -> Figures:
            return {"error": self.history[-1, 0], "bayes_error": self.history[-1, 2]} if len(self.history) else {}

        return [Stage(self.learn, monitor=monitor, objective="error", done=self._all_stored, capturable=False)]

    def _all_stored(self) -> bool:
        return self.stored() == self.rows

    def learn(self, batch: Batch) -> Phases:
        held = self.data["validation"]
        errors = (self._choices(held.x, self.stored(len(self.history) + 1)) != held.target).to(self.dtype).mean(1)
        extend(self.history, errors[None])
        yield "store"

    def _choices(self, x: Tensor, count: int) -> Tensor:
        """The class that each rule gives each row, as [rules, rows]."""
        votes = self.y[Points(self.x[:count]).nearest(x, int(math.sqrt(count)) | 1)[1]]
        return torch.stack([votes[:, 0], votes.double().mean(1).round().long(), self._true_densities(x).argmax(1)])

    def _true_densities(self, x: Tensor) -> Tensor:
        """p(x | class), over as many leading features as x has."""
        centres = x.new_tensor(UNEQUAL_CENTRES)[:, : x.shape[1]]
        stds = x.new_tensor(UNEQUAL_DEVIATIONS)
        logs: Tensor = torch.distributions.Normal(centres, stds[:, None]).log_prob(x[:, None])
        return logs.sum(2).exp()

    def predict(self, x: Tensor) -> Prediction:
        return Prediction(one_hot(self.y[assign(x, self.x[: self.stored()])[1]], 2).to(x.dtype))

    def measure(self, batch: Batch) -> Figures:
        if batch.y is None:
            return {}
        best = self._true_densities(batch.x).argmax(1)
        wrong = {"error": self.predict(batch.x).value.argmax(1) != batch.y, "bayes_error": best != batch.y}
        return {name: rows.to(self.dtype) for name, rows in wrong.items()}

    @cached_property
    def plane(self) -> Plane:
        return Plane(self.x, margin=0)

    def views(self) -> Sequence[Showing]:
        return [
            Showing("error", self._errors, "curve", "Held-out error as more rows are stored."),
            Showing("classes", self._by_class, "weights", "Which class bears the errors."),
            Showing("regions", self._regions, caption="The class of the nearest stored row, and the Bayes boundary."),
            Showing("densities", self._densities, caption="Along the first feature: no one width suits both classes."),
        ]

    def _errors(self) -> View:
        counts = torch.tensor([self.stored(step + 1) for step in range(len(self.history))]).log10().numpy()
        errors = to_array(self.history).T
        lines = [Line(name, counts, values) for name, values in zip(self.RULES, errors, strict=True)]
        limit = Line("limit 2E(1-E)", counts, 2 * errors[2] * (1 - errors[2]))
        return Curve((*lines, limit), "log10 rows stored", y_label="error")

    def _by_class(self) -> View:
        held = self.data["validation"]
        wrong = (self._choices(held.x, self.stored()) != held.target).float()
        errors = torch.stack([wrong[rule, held.target == c].mean() for c in (0, 1) for rule in (0, 2)])
        return Bars(
            ("dense, nearest", "dense, Bayes", "thin, nearest", "thin, Bayes"), to_array(errors), value_label="error"
        )

    def _regions(self) -> View:
        # Two round Gaussians of different widths are equally dense on a circle.
        dense, thin = self.x.new_tensor(UNEQUAL_CENTRES)
        narrow, wide = (std**2 for std in UNEQUAL_DEVIATIONS)
        centre = (wide * dense - narrow * thin) / (wide - narrow)
        apart = (dense - thin).square().sum() / (wide - narrow)
        radius = (narrow * wide / (wide - narrow) * (apart + 2 * math.log(wide / narrow))).sqrt()
        circle = self.plane.path(centre + radius * unit_circle(centre))
        count = min(self.stored(), POINTS // 2)
        field = self.predict(self.plane.grid).value
        return self.plane.scatter(self.x[:count], self.y[:count], ("dense", "thin"), field, [circle])

    def _densities(self) -> View:
        x = self.x[: min(self.stored(), _SEEN), :1]
        along = self.plane.line()[:, :1]
        k = math.ceil(len(x) ** 0.6)
        curves = {"true": self._true_densities(along).mean(1)}
        for name, h in (("narrow window", 0.1), ("wide window", 0.6)):
            curves[name] = torch.distributions.Normal(x.T, h).log_prob(along).exp().mean(1)
        curves[f"{k} neighbours"] = k / (len(x) * 2 * Points(x).nearest(along, k)[0][:, -1])
        lines = tuple(Line(name, to_array(along[:, 0]), to_array(y)) for name, y in curves.items())
        return Curve(lines, self.plane.labels[0], y_label="density")
