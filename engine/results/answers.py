"""A model's abilities applied to the user's data, with answers in the user's own labels and units."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import MOST_PICTURES, Encoding, Split
from reverie.engine.data.encode.given import GivenRows
from reverie.engine.data.memory import require_memory
from reverie.engine.data.outcome import Outcome, places_of
from reverie.engine.errors import InputError, unknown
from reverie.engine.models.abilities import (
    Comments,
    Encodes,
    EncodesInOrder,
    HasWordVectors,
    InfersStates,
    Predicts,
    PredictsInOrder,
    Recalls,
    Samples,
    Scores,
    ScoresInOrder,
)
from reverie.engine.models.base import PIECE, Model
from reverie.engine.models.batch import Batch, to_array, to_tensor

if TYPE_CHECKING:
    from reverie.engine.models.words.embeddings import WordEmbeddings

A = TypeVar("A")
ABILITIES: dict[str, tuple[type, ...]] = {
    "predict": (Predicts, InfersStates, HasWordVectors),
    "encode": (Encodes, HasWordVectors, InfersStates),
    "score": (Scores, ScoresInOrder),
    "recall": (Recalls,),
    "sample": (Samples,),
}
_ANSWERING = 5
"""The random stream that answers draw from."""
_MOST_STEPS = 10_000_000


@dataclass(frozen=True)
class Answer:
    values: Array
    """The main values: what Python gets and an .npy holds."""
    columns: Mapping[str, Array] = field(default_factory=dict)
    """What a CSV holds after the keys."""
    keys: Mapping[str, Array] = field(default_factory=dict)
    """The input's id and date columns."""
    pictures: Array | None = None
    """[rows, height, width(, 3)] in [0, 1], if the rows are pictures. Past a sheet's limit, one more is kept."""
    notes: tuple[str, ...] = ()
    is_prose: bool = False


def require_ability(model: Model[Any], name: str, ability: Callable[..., A]) -> A:
    """The model as one that has `ability`, or an error that says what it can do."""
    if isinstance(model, ability):  # type: ignore[arg-type]
        return model  # type: ignore[return-value]
    others = [command for command, protocol in ABILITIES.items() if isinstance(model, protocol)]
    if name in others:
        raise InputError(f"This needs a model of independent rows, and the {model.config.kind} model is not one.")
    if isinstance(model, PredictsInOrder):
        others += ["predict", "forecast"]
    instead = f" It can: {', '.join(others)}." if others else ""
    raise InputError(f"The {model.config.kind} model cannot {name}.{instead}")


def outcome(model: Model[Any], split: Split) -> Outcome:
    """The predictions for all the rows of a split."""
    if isinstance(model, PredictsInOrder):
        return model.outcome(split)
    if isinstance(model, InfersStates):
        states = to_array(model.state_probabilities(split))
        return Outcome(states, tuple(range(states.shape[1])), keys=split.keys, notes=split.notes)
    predictor, encoding = require_ability(model, "predict", Predicts), model.coding
    with model.random.aside(_ANSWERING):
        pieces = list(map(_asking(predictor.predict), batch_of(model, split).pieces(PIECE)))
    value = _one_per_row(to_array(torch.cat([piece.value for piece in pieces])), len(split))
    if not np.isfinite(value).all():  # Of NaN, the first class would be the most probable.
        row = np.argwhere(~np.isfinite(value))[0, 0] + 1
        raise InputError(f"The model gives no finite answer for row {row:,}: it diverged, or a value there is huge.")
    found = Outcome(value, weight=split.weight, keys=split.keys, notes=split.notes, group=split.group)
    if pieces[0].clusters:
        return replace(found, classes=tuple(range(value.shape[1])))
    if encoding.classes:
        return replace(found, classes=encoding.classes, truth=split.y)

    def restored(values: Array) -> Array:
        return encoding.restore_target(values).reshape(len(split), -1)

    def joined(ends: list[Any]) -> Array | None:
        return None if ends[0] is None else restored(to_array(torch.cat(ends)))

    lower = joined([piece.lower for piece in pieces])
    upper = joined([piece.upper for piece in pieces])
    truth = None if split.y is None else restored(split.y)
    return replace(found, value=restored(value), lower=lower, upper=upper, truth=truth)


def predicted(found: Outcome) -> Answer:
    if found.classes:
        chosen = np.array(found.classes)[found.value.argmax(1)]
        probabilities = {f"p_{name}": column for name, column in zip(found.classes, found.value.T, strict=True)}
        return Answer(chosen, {"prediction": chosen} | probabilities, found.keys, notes=found.notes)
    columns: dict[str, Array] = {}
    for name, values in {"prediction": found.value, "lower": found.lower, "upper": found.upper}.items():
        if values is not None:
            columns |= {name: values[:, 0]} if values.shape[1] == 1 else numbered(name, values)
    return Answer(columns.get("prediction", found.value), columns, found.keys, notes=found.notes)


def encode(model: Model[Any], data: Any) -> Answer:
    if isinstance(model, HasWordVectors):
        from reverie.engine.results.words import vectors  # It loads Polars.

        return vectors(cast("WordEmbeddings", model), data)
    if isinstance(model, EncodesInOrder):
        split = model.coding.apply(data)
        codes = model.step_codes(split)
    else:
        encoder = require_ability(model, "encode", Encodes)
        split = model.coding.apply(data)
        codes = by_pieces(model, split, _asking(encoder.encode))
    return Answer(codes, numbered("code", codes), split.keys, notes=split.notes)


def score(model: Model[Any], data: Any) -> Answer:
    if isinstance(model, ScoresInOrder):
        steps = model.coding.apply(data)
        found = to_array(model.step_scores(steps))
        exact = "log_probability is exact, given what came before."
        return Answer(found, {"log_probability": found}, steps.keys, notes=(*steps.notes, exact))
    scorer = require_ability(model, "score", Scores)
    given = GivenRows(model.coding, data)
    split, unseen = _with_least_likely_states(model, given, _asking(scorer.score))
    scores = by_pieces(model, split, _asking(scorer.score)) + model.coding.log_jacobian
    # Having been in none of N training rows makes a state N + 1 times less likely again.
    scores -= unseen * math.log(model.rows + 1)
    notes = [*split.notes, f"log_probability is {scorer.score_kind}."]
    if unseen.any():
        notes.append(f"Rows with an unseen state are scored below every known state: {np.count_nonzero(unseen):,}.")
    filled = np.count_nonzero(~_complete(split))
    if filled and not takes_known(scorer.score):
        notes.append(Caveat(f"Rows with missing values are scored with those filled in: {filled:,}."))
    return Answer(scores, {"log_probability": scores}, split.keys, notes=tuple(notes))


def _with_least_likely_states(
    model: Model[Any], given: GivenRows, score: Callable[[Batch], Tensor]
) -> tuple[Split, Array]:
    """The rows with each unseen state replaced by the known one that scores lowest there, and how many each had."""
    split = given.split
    counts = np.zeros(len(split), int)
    for column in given.unseen():
        counts[column.rows] += 1
        if split.known is not None:
            split.known[column.rows, column.features] = True
        rows = _rows_of(split, column.rows)
        scores = [
            by_pieces(model, replace(rows, x=given.with_state(rows.x, column.features, state)), score)
            for state in column.states
        ]
        split.x[column.rows] = given.with_state(rows.x, column.features, column.states[np.argmin(scores, axis=0)])
    return split, counts


def recall(model: Model[Any], data: Any, *, seed: int = 0, clean: bool = False) -> Answer:
    """Known values stay. Only a complete row is redrawn, and only if `clean` is asked for or the model `cleans`."""
    memory = require_ability(model, "recall", Recalls)
    cleans = clean or model.cleans
    given = GivenRows(model.coding, data)
    split = given.split

    def answer(batch: Batch) -> Tensor:
        return batch.x if batch.known is None and not cleans else memory.recall(batch.x.clone(), batch.known)

    recalled = by_pieces(model, split, answer, seed)
    held = ~_complete(split) if cleans else np.ones(len(split), bool)
    found = as_inputs(recalled, model.coding, given.restore(recalled, held))
    notes = list(split.notes)
    if isinstance(model, Comments):
        notes += model.comment(to_tensor(recalled, model.device, model.dtype))
    if split.known is None and not cleans:
        notes.append("Known values stay as they are. To have the model redraw complete rows, add --clean.")
    return replace(found, keys=split.keys, notes=tuple(notes))


def sample(model: Model[Any], /, count: int | None = None, *, seed: int = 0, **options: Any) -> Answer:
    """`start` and `clamp` are data: chains begin at its rows, and with `clamp` the values present are held."""
    sampler, encoding = require_ability(model, "sample", Samples), model.coding
    is_prose = encoding.is_prose
    if count is None:
        count = 1 if is_prose else 64
    if not 1 <= count <= sys.maxsize:
        raise InputError(f"The number of samples must be at least 1, and few enough to fit in memory; got {count}.")
    require_memory(count * encoding.features * 16, f"{count:,} samples")
    options = {name: value for name, value in options.items() if value is not None}
    _count, *parameters = inspect.signature(sampler.sample).parameters
    taken = {"clamp" if name == "known" else name for name in parameters}
    if refused := options.keys() - taken:
        offered = ", ".join(sorted(taken)) or "no options"
        raise InputError(f"The {model.config.kind} model's samples take no {min(refused)}. They take: {offered}.")
    if options.get("steps", 0) + options.get("thin", 0) * (count - 1) > _MOST_STEPS and not is_prose:
        raise InputError(f"A chain runs for at most {_MOST_STEPS:,} steps. Give fewer steps, or a lower thin.")
    if "label" in options:
        (place,) = places_of([options["label"]], encoding.classes).tolist()
        if place < 0:
            raise unknown("label", str(options["label"]), map(str, encoding.classes))
        options["label"] = place
    notes: tuple[str, ...] = ()
    if "prompt" in options:
        prompt = encoding.prompt(options["prompt"])
        options["prompt"] = batch_of(model, prompt).x
        notes = prompt.notes
    if "start" in options or "clamp" in options:
        rows = batch_of(model, encoding.apply(options["clamp" if "clamp" in options else "start"]))
        rows = rows[torch.arange(count, device=model.device) % len(rows)]
        options["start"] = rows.x
        if options.pop("clamp", None) is not None:
            if rows.known is None:
                raise InputError("Every value is clamped. Leave empty (or NaN) those that should be sampled.")
            options["known"] = rows.known
    with model.random.aside(_ANSWERING, _checked(seed)):
        drawn = sampler.sample(count, **options).detach().cpu()
    # Tidying float32's last digits is slow, and matters only in a table, or for a value that the user gave.
    is_tidied = encoding.inputs != "real" or encoding.feature_names or encoding.picture or is_prose
    x = drawn.numpy()  # It needs no copy, as restoring it makes one.
    if not is_tidied and "start" not in options:
        x = x.astype(np.float64)
    return replace(as_inputs(x, encoding), is_prose=is_prose, notes=(*notes, *model.sample_notes))


def as_inputs(x: Array, encoding: Encoding, restored: Array | Mapping[str, Array] | None = None) -> Answer:
    """Encoded rows as an answer in the form of the user's own data, to which they may be `restored` already."""
    if restored is None:
        restored = encoding.restore_inputs(x)
    pictures = encoding.pictures(x[: MOST_PICTURES + 1]) if encoding.picture else None
    if not isinstance(restored, Mapping):
        return Answer(restored, pictures=pictures)
    numeric = all(column.dtype.kind in "biuf" for column in restored.values())
    values = np.stack([column if numeric else column.astype(object) for column in restored.values()], 1)
    return Answer(values, restored, pictures=pictures)


def _asking(ability: Callable[..., A]) -> Callable[[Batch], A]:
    if takes_known(ability):
        return lambda batch: ability(batch.x, known=batch.known)
    return lambda batch: ability(batch.x)


def takes_known(ability: Callable[..., Any]) -> bool:
    """Whether it sums out missing values, instead of taking them as filled in."""
    return "known" in inspect.signature(ability).parameters


def batch_of(model: Model[Any], split: Split) -> Batch:
    return Batch.of(split, model.device, model.dtype)


def by_pieces(model: Model[Any], split: Split, answer: Callable[[Batch], Tensor], seed: int = 0) -> Array:
    """Complete rows are answered apart from the others, and so just as they would be alone."""

    def answered(rows: Split) -> Array:
        with model.random.aside(_ANSWERING, _checked(seed)):
            pieces = [to_array(answer(batch)) for batch in batch_of(model, rows).pieces(PIECE)]
        return _one_per_row(np.concatenate(pieces), len(rows))

    complete = _complete(split)
    if complete.all():
        return answered(replace(split, known=None))
    groups = [rows for rows in (np.flatnonzero(complete), np.flatnonzero(~complete)) if len(rows)]
    return np.concatenate([answered(_rows_of(split, rows)) for rows in groups])[np.argsort(np.concatenate(groups))]


def _one_per_row(answers: Array, rows: int) -> Array:
    if len(answers) != rows:
        raise InputError(f"The model answered {rows:,} rows with the shape {answers.shape}. Rows must come first.")
    return answers


def _complete(split: Split) -> Array:
    return np.ones(len(split), bool) if split.known is None else np.asarray(split.known.all(1))


def _rows_of(split: Split, rows: Array) -> Split:
    known = None if split.known is None else split.known[rows]
    return Split(split.x[rows], known=None if known is None or known.all() else known)


def numbered(name: str, values: Array) -> dict[str, Array]:
    return {f"{name}_{number}": column for number, column in enumerate(values.T)}


def _checked(seed: int) -> int:
    if seed < 0:
        raise InputError(f"The seed must be at least 0; got {seed}.")
    return seed
