"""What an RBM shows: its features and dreams, and the views by which to judge its fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.diagrams import with_step_views
from reverie.engine.models.rbm.chains import starts
from reverie.engine.models.rbm.mixing import autocorrelation, autocorrelation_time
from reverie.engine.models.rbm.step_views import Chain, rehearse
from reverie.engine.models.rbm.units import Binary, Rectified, Spin
from reverie.engine.models.rehearsal import Rehearsal, step_views
from reverie.engine.models.showing import TILES, filters_view, histogram, rows_view, units_view
from reverie.engine.views import Curve, Line, Matrix, Scatter, Text, Tiles, View

if TYPE_CHECKING:
    from reverie.engine.models.rbm.model import RBMModel

_DREAMING_STEPS = 25
_JUDGED_ROWS, _JUDGED_FEATURES = 2000, 48
_CHAINS, _LAGS = 16, 200
_LISTED_BITS = 12


class RBMViews:
    def __init__(self, model: RBMModel) -> None:
        self.model = model
        self.rbm = model.rbm
        self.encoding = model.coding

    def showings(self) -> list[Showing]:
        model, rbm = self.model, self.rbm
        layers = {name.replace("_", " "): value[0] for name, value in rbm.parameters.values.items()}
        states = [
            ("filters", lambda: filters_view(rbm.weights[0], self.encoding), "The weights into each hidden unit."),
            ("dreams", self.dreams, "What the model believes in: its chains, at model.temperature."),
            ("data", lambda: rows_view(model.examples.x, self.encoding), "Held-out cases."),
            ("hidden", self.hidden, "The hidden units that each case turns on."),
            ("reconstruction", self.reconstruction, "Each case, reconstructed from its hidden units."),
            ("means", self.means, "Each feature's mean: data across, samples up. A good fit is on the diagonal."),
            ("correlations", self.correlations, "Of pairs of features: data across, samples up."),
            ("autocorrelation", self.autocorrelation, "How many Gibbs steps a chain takes to forget where it was."),
        ]
        if self.encoding.inputs == "real" and not self.encoding.picture and self.encoding.features > 1:
            states.insert(0, ("samples", self.samples, "Data and dreams, along the data's two main directions."))
        if self.encoding.picture and rbm.visible.bits <= _LISTED_BITS:
            states.insert(0, ("probabilities", self.probabilities, "The likeliest pictures, with their probabilities."))
            states.append(("energies", self.energies, "Every picture's free energy plus log Z, which is −log p."))
        caption = "One case's chain: the data, the hidden units, the reconstruction, and the hidden units again."
        offered = [
            Showing("weights", lambda: histogram(layers), "weights"),
            Showing("singular-values", self.singular_values, "weights", "Each that rises is a direction learned."),
            *(Showing(name, build, caption=caption) for name, build, caption in states),
            Showing("gibbs", lambda rehearsal: self.chain(rehearsal).unrolled(), caption=caption, follows=True),
        ]
        followed = step_views(lambda rehearsal: self.chain(rehearsal).views())
        return with_step_views(offered, *followed, rbm.weights.shape[1:], place=1)

    def dreams(self) -> View:
        rbm = self.rbm
        temperature = self.model.config.temperature
        h, like = starts(self.model, TILES)
        if temperature != 1:
            h = rbm.gibbs(h, _DREAMING_STEPS, like=like, temperature=temperature)[1]
        return self._rows(rbm.down(rbm.draw_hidden(h, temperature), temperature, like))

    def hidden(self) -> View:
        return units_view(self._shades(self.model.encode(self.model.examples.x)))

    def reconstruction(self) -> View:
        v = self.model.to_units(self.model.examples.x)
        return self._rows(self.rbm.down(self.rbm.up(v), like=v))

    def chain(self, rehearsal: Rehearsal) -> Chain:
        return rehearse(rehearsal, rehearsal.rewind(self.model).learner, self.encoding)

    def probabilities(self) -> View:
        v = self._every_picture()
        probabilities, order = (-self.rbm.free_energy(v)[0]).softmax(0).sort(descending=True)
        labels = tuple(f"{probability:.1%}" for probability in probabilities[:TILES].tolist())
        return self._rows(v[:, order], labels)

    def energies(self) -> View:
        v = self._every_picture()
        energies = to_array(-(-self.rbm.free_energy(v)[0]).log_softmax(0))
        data = self.model.to_units(self._data())[0].unique(dim=0)
        is_data = to_array((torch.cdist(v[0], data).amin(1) < 0.5).to(v.dtype)) > 0
        lines = (
            Line(name, np.flatnonzero(chosen), energies[chosen], dots=True)
            for name, chosen in (("others", ~is_data), ("data", is_data))
        )
        return Curve(tuple(lines), "picture number", y_label="energy")

    def samples(self) -> View:
        data, samples = self._data()[:500], self._samples()[:500]
        points = (torch.cat([data, samples]) - data.mean(0)) / data.std(0, correction=0).clamp(min=1e-6)
        names = [f"{name}, standardised" for name in self.encoding.feature_names or ("x1", "x2")]
        if self.encoding.features > 2:
            names = ["principal component 1", "principal component 2"]
            moments = points[: len(data)].T @ points[: len(data)]
            axes = torch.linalg.eigh(moments).eigenvectors[:, [-1, -2]]
            points = points @ axes
        left, bottom = (points[: len(data)].amin(0) - 1).tolist()
        right, top = (points[: len(data)].amax(0) + 1).tolist()
        groups = np.repeat([0, 1], [len(data), len(samples)])
        return Scatter(
            to_array(points),
            (left, right, bottom, top),
            groups,
            ("data", "dreams"),
            x_label=names[0],
            y_label=names[-1],
        )

    def means(self) -> View:
        return _against(self._data().mean(0), self._samples().mean(0))

    def correlations(self) -> View:
        data = self._data()
        std = data.std(0, correction=0)
        varying = std.topk(min(_JUDGED_FEATURES, int((std > 0).sum()))).indices
        if len(varying) < 2:
            return Text("Fewer than two features vary, so there are no correlations.")
        first, second = torch.triu_indices(len(varying), len(varying), 1, device=data.device)
        return _against(*(x[:, varying].T.corrcoef()[first, second].nan_to_num(0) for x in (data, self._samples())))

    def autocorrelation(self) -> View:
        h, like = starts(self.model, _CHAINS)
        history = []
        for _ in range(2 * _LAGS):
            h = self.rbm.gibbs(h, 1, like=like)[1]
            history.append(h[0, :, :256])
        curve = to_array(autocorrelation(torch.stack(history))[:_LAGS])
        time, settled = autocorrelation_time(curve)
        name = f"time {time:.1f} steps" if settled else f"time over {time:.0f} steps"
        lags = np.arange(min(_LAGS, max(10, round(8 * time))))
        return Curve((Line(name, lags, curve[lags]),), "Gibbs steps", y_label="autocorrelation")

    def singular_values(self) -> View:
        values = to_array(torch.linalg.svdvals(self.rbm.weights[0].nan_to_num(0, 0, 0)))
        line = Line("", np.arange(1, len(values) + 1), values, dots=len(values) < 30)
        return Curve((line,), "rank", y_label="singular value")

    def _every_picture(self) -> Tensor:
        numbers = torch.arange(round(2**self.rbm.visible.bits), device=self.model.device)
        return self.model.replicate(self.rbm.visible.numbered(numbers).to(self.model.dtype))

    def _rows(self, v: Tensor, labels: tuple[str, ...] = ()) -> Tiles | Matrix:
        return rows_view(self.model.scaling.from_units(v[:, :TILES])[0], self.encoding, labels)

    def _shades(self, h: Tensor) -> Tensor:
        if isinstance(self.rbm.hidden, Spin):
            return (h + 1) / 2
        if isinstance(self.rbm.hidden, Rectified):
            return (h / 2).tanh()
        return h if isinstance(self.rbm.hidden, Binary) else h.sigmoid()

    def _data(self) -> Tensor:
        return self.model.data["train"].spread(_JUDGED_ROWS).x

    def _samples(self) -> Tensor:
        """Several from each chain, once it has had time to leave where training put it."""
        h, like = starts(self.model, 100)
        drawn = []
        for steps in (50, *[5] * 9):
            v, h = self.rbm.gibbs(h, steps, like=like)
            drawn.append(self.model.scaling.from_units(v)[0])
        return torch.cat(drawn)


def _against(data: Tensor, samples: Tensor) -> Scatter:
    points = to_array(torch.stack([data, samples], 1))
    margin = 0.05 * float(np.ptp(points)) or 0.5
    low, high = float(points.min()) - margin, float(points.max()) + margin
    ends = np.array([low, high])
    return Scatter(
        points,
        (low, high, low, high),
        paths=(Line("equal", ends, ends),),
        x_label="in the data",
        y_label="in the dreams",
    )
