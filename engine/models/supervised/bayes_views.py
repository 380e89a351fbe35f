"""The views that the Bayesian nets offer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.showing import histogram
from reverie.engine.models.supervised.bayes import BayesianNet
from reverie.engine.models.supervised.views import Predict, PredictionViews
from reverie.engine.optim.parameters import unpack
from reverie.engine.views import Curve, Line, Matrix, Table

if TYPE_CHECKING:
    from reverie.engine.models.supervised.grid import BayesGrid
    from reverie.engine.models.supervised.mcmc import BayesMCMC


def of_grid(model: BayesGrid) -> list[Showing]:
    shared = PredictionViews.of(model)

    def marginals() -> Matrix:
        p, values = model.probabilities(), model.values.tolist()
        rows = [p.view(len(values) ** weight, len(values), -1).sum((0, 2)) for weight in range(model.free)]
        biases = sum(model.config.hidden) or model.output.units
        names = (*(f"w{n + 1}" for n in range(model.free - biases)), *(f"b{n + 1}" for n in range(biases)))
        return Matrix(
            to_array(torch.stack(rows)),
            names,
            tuple(f"{round(value, 5) + 0.0:.3g}" for value in values),
            x_label="value",
            y_label="weight",
            value_label="probability",
        )

    def three_ways() -> Curve:
        most_probable = _one_net(model, model.grid[model.probabilities().argmax()])
        likeliest = _one_net(model, model.grid[model.log_likelihood().argmax()])
        return shared.fit({"Bayes": model.predict, "MAP": most_probable, "ML": likeliest})

    def choices() -> Table:
        """The cost is −log p(w | D) less a constant, so that MAP's is the least."""
        fit, prior = model.log_likelihood(), model.log_prior()
        rows = []
        for name, point in (("ML", fit.argmax()), ("MAP", (fit + prior).argmax())):
            numbers = (model.errors[point], model.grid[point].square().sum(), -fit[point] - prior[point])
            rows.append((name, *(f"{float(number):.3f}" for number in numbers)))
        return Table(("choice", "error", "Σ w²", "cost"), tuple(rows))

    offered = shared.around(Showing("posterior", marginals, "weights", "The probability of each value of each weight."))
    if model.config.compare and model.coding.features == 1:
        caption = "The likeliest weights (ML), the most probable (MAP), and the mean over them all (Bayes)."
        offered.insert(0, Showing("three-ways", three_ways, caption=caption))
        offered.append(Showing("choices", choices, caption="The weights that ML and MAP choose, compared."))
    return offered


def of_mcmc(model: BayesMCMC) -> list[Showing]:
    shared = PredictionViews.of(model)

    def traces() -> Curve:
        chains = to_array(model.sampled_outputs(model.examples.x[:1])[:, :6, 0]).T
        lines = tuple(Line(f"chain {n}", np.arange(len(y)), y) for n, y in enumerate(chains, 1))
        return Curve(lines, "sample", y_label="output")

    def fits() -> Curve:
        return shared.fit({f"chain {n}": _one_net(model, w) for n, w in enumerate(model.w[:5], 1)})

    own = [
        Showing("traces", traces, caption="One output in each chain's samples. Mixed chains overlap."),
        Showing("weights", lambda: histogram(unpack(model.w, model.nets.layout)), "weights"),
    ]
    if model.coding.features == 1:
        own.insert(0, Showing("chains", fits, caption="The net that each chain holds now."))
    return shared.around(*own)


def _one_net(model: BayesianNet[Any], w: Tensor) -> Predict:
    return lambda x: Prediction(model.output.answer(model.nets.layers(w[None])(x[None])[0]))
