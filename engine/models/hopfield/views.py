"""What a Hopfield net shows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.hopfield.landscape import basins, between, by_hebb
from reverie.engine.models.showing import TILES, filters_view, histogram, rows_view
from reverie.engine.views import Matrix, Table, View

if TYPE_CHECKING:
    from reverie.engine.models.hopfield.memory import PatternMemory


def hopfield_views(model: PatternMemory) -> list[Showing]:
    encoding = model.coding

    def pictures(s: Tensor, labels: tuple[str, ...] = ()) -> View:
        return rows_view((s + 1) / 2, encoding, labels)

    def weights() -> View:
        net, _ = model.as_shown(model.settling)
        return histogram({"weights": net.weights, "bias": net.bias})

    def overlaps() -> View:
        patterns = model.patterns[:TILES]
        names = model.names()[:TILES]
        return Matrix(
            to_array(patterns @ patterns.T / model.units),
            names,
            names,
            x_label="pattern",
            y_label="pattern",
            value_label="overlap",
        )

    def settling() -> View:
        found = model.identify(model.settling) if model.turns else []
        return pictures(model.settling, tuple("" if each.kind == "unsettled" else each.name for each in found))

    def energy_gaps() -> View:
        gaps = model.net.energy_gaps(model.settling)
        if encoding.picture:
            return filters_view(gaps.T, encoding)
        return Matrix(
            to_array(gaps), columns=encoding.feature_names, x_label="unit", y_label="probe", value_label="energy gap"
        )

    def units() -> View:
        net, s = model.as_shown(model.settling[:1])
        order = model.order if model.turns else torch.arange(model.units)
        names = encoding.feature_names or range(1, model.units + 1)
        states, gaps, unhappy = (column[0].tolist() for column in (s, net.energy_gaps(s), net.unhappy(s)))
        rows = (
            (str(names[i]), f"{states[i]:g}", f"{gaps[i]:+.3f}", "flip" if unhappy[i] else "stay")
            for i in order.roll(-int(model.turns))[:TILES].tolist()
        )
        return Table(("unit", "state", "energy gap", "wants to"), tuple(rows))

    def minima() -> View:
        energies = model.energy(model.settling).tolist()
        rows = ((str(n + 1), f"{energies[n]:.2f}", *found) for n, found in enumerate(model.identify(model.settling)))
        return Table(("probe", "energy", "kind", "where it is"), tuple(rows))

    return [
        Showing("weights", weights, "weights"),
        Showing("overlaps", overlaps, "weights", "How alike the stored patterns are."),
        Showing("settling", settling, caption="Each probe as it rolls downhill."),
        Showing("stored", lambda: pictures(model.patterns, model.names()), caption="The patterns to recall."),
        Showing("probe", lambda: pictures(model.probes), caption="Where each recall began."),
        Showing("gaps", energy_gaps, caption="Each unit's energy gap: positive turns it on, negative off."),
        Showing("units", units, caption="The first probe's units, in the order of their turns."),
        Showing("minima", minima, caption="The minimum that each probe has found."),
        Showing("basins", lambda: basins(model, model.net), caption="Where pure noise settles."),
        Showing(
            "hebb-basins",
            lambda: basins(model, by_hebb(model, model.patterns)),
            caption="Where it would settle if Hebb's rule alone had stored the patterns.",
        ),
        Showing("between", lambda: between(model), caption="From one to the other of the two most alike patterns."),
    ]
