"""Which of several trained models each row came from, by Bayes' rule: p(model | row) ∝ p(model) p(row | model)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from reverie.engine.caveats import about
from reverie.engine.data.read.sources import is_stream, read
from reverie.engine.errors import InputError
from reverie.engine.models.abilities import Scores
from reverie.engine.results import answers
from reverie.engine.results.answers import Answer
from reverie.engine.run import Run


def posterior(runs: Sequence[Run], data: Any, priors: Sequence[float] = ()) -> Answer:
    """The probabilities [rows, runs]. `priors` need not add up to 1, and are equal if there are none."""
    if len(runs) < 2:
        raise InputError("Give at least two runs to choose between.")
    if len({run.path.resolve() for run in runs}) < len(runs):
        raise InputError("The same run is given twice.")
    if priors and (len(priors) != len(runs) or not all(0 < prior < math.inf for prior in priors)):
        raise InputError(f"Give a prior above 0 for each of the {len(runs)} runs, or none.")
    names = [run.path.resolve().name for run in runs]
    names = names if len(set(names)) == len(names) else [str(run.path) for run in runs]
    for name, run in zip(names, runs, strict=True):
        if answers.require_ability(run.model, "score", Scores).score_kind == "unnormalised":
            raise InputError(f"The scores of {name} are unnormalised, so they cannot be set against another model's.")
        if _space(run) != _space(runs[0]):
            raise InputError(
                f"{names[0]} and {name} do not give probabilities of the same thing: "
                f"one models {_space(runs[0])}, and the other {_space(run)}."
            )
    data = read(data) if is_stream(data) else data
    scores = [run.ask(answers.score, data) for run in runs]
    logs = np.column_stack([score.values for score in scores]).astype(np.float64) + np.log(priors or 1.0)
    posteriors = torch.from_numpy(logs).softmax(1).numpy()
    chosen = np.where(np.isnan(posteriors[:, 0]), "", np.array(names)[posteriors.argmax(1)])
    columns = {"prediction": chosen} | {f"p_{name}": column for name, column in zip(names, posteriors.T, strict=True)}
    notes = tuple(note for name, score in zip(names, scores, strict=True) for note in about(name, score.notes))
    return Answer(posteriors, columns, scores[0].keys, notes=notes)


def _space(run: Run) -> str:
    """What a run's probabilities are of. A density and the probability of a pattern of bits are not comparable."""
    encoding = run.model.coding
    kinds = {"real": "real values", "unit": "values from 0 to 1", "counts": "counts"}
    kind = kinds.get(encoding.inputs, "discrete values")
    columns = sorted(name for name, role in encoding.columns.items() if role not in ("ignored", "target"))
    return f"{kind} in {', '.join(columns) if columns else f'{encoding.features:,} features'}"
