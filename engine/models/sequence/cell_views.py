"""One memory cell of an LSTM at one time step: its gates as a diagram, and its equations in numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from reverie.engine.models.derivations import formula
from reverie.engine.models.rehearsal import Rehearsal
from reverie.engine.views import Derivation, Diagram, Edges, Formula, Layer

if TYPE_CHECKING:
    from reverie.engine.models.sequence.lstm import LSTM

_STEPS = 200
"""Of an example, at most."""


def follow(model: LSTM, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    """The focus chooses the cell, and its case is the time step. The first cell is the one that counts most."""
    x = model.task.example().x[-_STEPS:]
    start = model.initial_state(x)
    outputs, cells = torch.cat([start[None], model.forward(x, start)]).chunk(2, -1)
    busiest = int((outputs[:, 0].std(0) * model.v.norm(dim=1)).argmax())
    pick = rehearsal.pick([(1, model.config.hidden)], len(x), target=busiest)
    t, unit = pick.case, pick.target
    write, keep, content, read = (float(gate[0, unit]) for gate in model.gates(x[t], outputs[t]))
    old, cell, h = float(cells[t, 0, unit]), float(cells[t + 1, 0, unit]), float(outputs[t + 1, 0, unit])
    kept, written, squashed = keep * old, write * content, float(np.tanh(cell))

    def layer(name: str, units: dict[str, tuple[float, float]]) -> Layer:
        values, places = zip(*units.values(), strict=True)
        return Layer(name, np.array(values), tuple(units), places=places)

    layers = (
        layer(
            "gates", {"cell(t−1)": (old, 0.1), "keep": (keep, 0.37), "content": (content, 0.63), "write": (write, 0.9)}
        ),
        layer("products", {"kept": (kept, 0.23), "written": (written, 0.77)}),
        layer("sum", {"cell(t)": (cell, 0.5), "read": (read, 0.9)}),
        layer("output", {"h(t)": (h, 0.7)}),
    )
    no = np.nan
    signals = ([[old, no], [keep, no], [no, content], [no, write]], [[kept, no], [written, no]], [[squashed], [read]])
    edges = tuple(
        Edges(n, n + 1, np.array(signals[n]), "forward", sign, labelled=False) for n, sign in enumerate("×+×")
    )
    text = f"Cell {unit + 1} keeps {keep:.0%} of its value, writes {write:.0%} of the content and shows {read:.0%}."
    title = f"time {t + 1} of {len(x)}"
    lines = (
        *(
            Formula(name, "σ(x U + h W + b)", "", gate)
            for name, gate in (("keep", keep), ("write", write), ("read", read))
        ),
        Formula("content", "tanh(x U + h W + b)", "", content),
        formula("cell", "keep × cell + write × content", "{} × {} + {} × {}", keep, old, write, content, value=cell),
        formula("h", "read × tanh cell", "{} × {}", read, squashed, value=h),
    )
    diagram = Diagram(layers, edges, text=text, title=title, edge_label="signal", pick=pick)
    return diagram, Derivation(f"Memory cell {unit + 1}", lines, title, pick)
