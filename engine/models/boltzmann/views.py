"""What a Boltzmann machine shows. A small one lists its configurations, as they are worked on a blackboard."""

from __future__ import annotations

import math
from itertools import product
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.boltzmann.couplings import contacts
from reverie.engine.models.showing import filters_view, histogram, rows_view, units_view, weights_view
from reverie.engine.views import Bars, Matrix, Table

if TYPE_CHECKING:
    from reverie.engine.models.boltzmann.sampler import BoltzmannSampler

MOST_JOINT = 6
"""Up to this many units, every joint configuration gets a line of the table."""


def boltzmann_views(model: BoltzmannSampler[Any]) -> list[Showing]:
    encoding = model.coding
    n = model.visible
    views = [
        Showing("connections", lambda: _connections(model), "weights", "The weight between each pair of units."),
        Showing("weights", lambda: histogram(model.learned.values), "weights"),
        Showing(
            "dreams",
            lambda: rows_view(model.chain_states()[:, :n], encoding),
            caption="The visible units of the chains that run free.",
        ),
        Showing("data", lambda: rows_view(model.examples.x, encoding), caption="The rows that it was given."),
    ]
    if model.groups:
        caption = "How strongly each pair of sites is coupled."
        views.insert(0, Showing("contacts", lambda: _contacts(model), "weights", caption))
    if model.is_enumerable:
        table = _joint_table if model.config.hidden and model.units <= MOST_JOINT else _marginal_table
        caption = "Configurations, their energies and probabilities."
        views.insert(3 if encoding.picture else 2, Showing("table", lambda: table(model), caption=caption))
    if model.config.hidden:
        caption = "The weights from the visible units into each hidden unit."
        views.append(Showing("filters", lambda: filters_view(model.net.weights[:n, n:], encoding), caption=caption))
        caption = "The hidden units that each case turns on."
        views.append(Showing("hidden", lambda: units_view(model.encode(model.examples.x)), caption=caption))
    return [*views, *_blackboard(model)] if model.config.hidden and model.units <= MOST_JOINT else views


def _blackboard(model: BoltzmannSampler[Any]) -> list[Showing]:
    """The joint table in parts, which fit side by side."""

    def joint() -> Table:
        table = _joint_table(model)
        return Table(table.header[:5], tuple(line[:5] for line in table.rows))

    def visible_shares(weights: Tensor, measure: str) -> Bars:
        labels = tuple(f"v = {v}" for v in _spelt_rows(model, model.configurations()[0]))
        shares = weights.view(len(labels), -1).sum(1) / weights.sum().clamp(min=1e-9)
        return Bars(labels, to_array(shares), value_label=measure, high=0.75)

    def exact() -> Bars:
        return visible_shares(model.goodness().flatten().softmax(0), "p(v)")

    return [
        Showing("joint", joint, caption="Each configuration's goodness and probability."),
        Showing("exact", exact, caption="The probability of each state of the visible units."),
        Showing("sampled", lambda: visible_shares(model.visits, "share of visits"), caption="Where the chains went."),
    ]


def _connections(model: BoltzmannSampler[Any]) -> Matrix:
    names = [f"v{i + 1}" for i in range(model.visible)] + [f"h{i + 1}" for i in range(model.config.hidden)]
    step = math.ceil(model.units / 40)
    return weights_view(model.net.weights[::step, ::step], tuple(names[::step]), tuple(names[::step]))


def _contacts(model: BoltzmannSampler[Any]) -> Matrix:
    names = tuple(str(site.name) for site in model.coding.sites())
    strengths = to_array(contacts(model.net, model.coding).clamp(min=0))
    return Matrix(strengths, names, names, x_label="site", y_label="site", value_label="coupling strength")


def _joint_table(model: BoltzmannSampler[Any]) -> Table:
    """A line for each (v, h)."""
    visible, hidden = model.configurations()
    v, h = _spelt_rows(model, visible), _spelt(hidden)
    goodness = model.goodness().double() + 0.0  # Adding zero turns -0 into 0.
    p = goodness.flatten().softmax(0).view_as(goodness)
    sampled = model.visits.view_as(p) / model.visits.sum().clamp(min=1)
    lines = []
    for i, j in product(range(len(v)), range(len(h))):
        cells = h[j], f"{goodness[i, j]:.3g}", f"{goodness[i, j].exp():.3g}", f"{p[i, j]:.4f}", f"{sampled[i, j]:.4f}"
        lines.append((v[i], *cells, f"{p[i].sum():.6f}", f"{sampled[i].sum():.4f}") if j == 0 else ("", *cells, "", ""))
    return Table(("v", "h", "-E", "exp(-E)", "p(v,h)", "sampled", "p(v)", "sampled"), tuple(lines))


def _marginal_table(model: BoltzmannSampler[Any]) -> Table:
    """A line for each of the likeliest v, with the hidden units summed out."""
    v, _ = model.configurations()
    log_sums = model.goodness().logsumexp(1)
    p = log_sums.softmax(0)
    train = model.data["train"]
    data = torch.bincount(model.net.index(train.x), train.weight, len(v)) / len(train)
    sampled = model.visits / model.visits.sum().clamp(min=1)
    top = p.topk(min(64, len(p))).indices
    columns = ([f"{value:.4f}" for value in column[top].tolist()] for column in (-log_sums, p, data, sampled))
    lines = zip(_spelt_rows(model, v[top]), *columns, strict=True)
    return Table(("v", "free energy", "p(v)", "data", "sampled"), tuple(lines))


def _spelt_rows(model: BoltzmannSampler[Any], v: Tensor) -> list[str]:
    if not model.groups:
        return _spelt(v)
    columns = []
    for site in model.coding.sites():
        units = v[:, site.features.start : site.features.stop]
        states = units.argmax(1) if len(site.features) == len(site.states) else units[:, 0].long()
        columns.append([site.states[state] for state in states.tolist()])
    between = "" if model.coding.is_alignment else " "
    return [between.join(row) for row in zip(*columns, strict=True)]


def _spelt(states: Tensor) -> list[str]:
    letters = {1: "+", -1: "-"} if (states < 0).any() else {1: "1", 0: "0"}
    return ["".join(letters[value] for value in row) for row in states.tolist()]
