"""Predictions in the user's own labels and units, which different kinds of model have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.labels import Labels
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError

TRAINING_MEAN = "always the training mean"


@dataclass(frozen=True)
class Outcome:
    value: Array
    """Probabilities [rows, classes], or real values [rows, outputs]."""
    classes: tuple[Any, ...] = ()
    lower: Array | None = None
    upper: Array | None = None
    truth: Array | None = None
    """Class numbers with -1 for none, or real values with NaN for none."""
    weight: Array | None = None
    keys: Mapping[str, Array] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    baselines: Mapping[str, Array] = field(default_factory=dict)
    """What trivial models of a series predict, by their names."""
    group: Array | None = None
    """Equal for rows that are one case."""

    @property
    def weights(self) -> Array:
        return np.ones(len(self.value)) if self.weight is None else self.weight.astype(np.float64)

    @property
    def measurable(self) -> Array:
        """Which rows have a target, and a prediction."""
        if self.truth is None:
            return np.zeros(len(self.value), bool)
        return np.asarray(self.truth >= 0 if self.classes else np.isfinite(self.truth + self.value).all(1))

    def rows(self, chosen: Array) -> "Outcome":
        arrays = (self.truth, self.weight, self.group)
        truth, weight, group = (None if array is None else array[chosen] for array in arrays)
        baselines = {name: values[chosen] for name, values in self.baselines.items()}
        return Outcome(self.value[chosen], self.classes, truth=truth, weight=weight, baselines=baselines, group=group)

    def errors(self) -> Array:
        """For each row, whether its class is wrong, or its squared error."""
        assert self.truth is not None
        errors: Array = (
            self.value.argmax(1) != self.truth if self.classes else np.square(self.value - self.truth).mean(1)
        )
        return errors

    def by_case(self, values: Array) -> tuple[Array, Array]:
        """The mean of the rows' values over each independent case, and the weight of each case."""
        if self.group is None:
            return values, self.weights
        case = np.unique(self.group, return_inverse=True)[1]
        weights = np.bincount(case, self.weights)
        return np.bincount(case, self.weights * values) / np.where(weights > 0, weights, 1), weights

    def over(self, classes: Sequence[Any]) -> "Outcome":
        """The same, with its columns in the order of a list that holds all its classes."""
        if not self.classes:
            return self
        places = places_of(self.classes, classes)
        value = np.zeros((len(self.value), len(classes)), self.value.dtype)
        value[:, places] = self.value
        truth = None if self.truth is None else np.where(self.truth >= 0, places[self.truth], -1)
        return replace(self, value=value, classes=tuple(classes), truth=truth)


def places_of(labels: Sequence[Any], classes: Sequence[Any]) -> Array:
    """Each label's place among `classes`, or a negative number. Case counts only where it tells classes apart."""
    given = Labels(np.arange(len(labels)), [spell(label) for label in labels], "auto")
    return given.among([spell(each) for each in classes])


def aligned(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Outcomes for the same rows, over the same classes, each with every target that any of them read."""
    kinds = {(bool(each.classes), len(each.value), 0 if each.classes else each.value.shape[1]) for each in outcomes}
    if len(kinds) > 1:
        raise InputError("These runs do not predict the same thing: their targets differ in kind or in number.")
    classes: list[Any] = []
    for each in outcomes:
        classes += [
            label for label, place in zip(each.classes, places_of(each.classes, classes), strict=True) if place < 0
        ]
    found = [each.over(classes) for each in outcomes]
    truths = [each.truth for each in found if each.truth is not None]
    truth = (np.maximum if classes else np.fmax).reduce(truths) if truths else None
    return [replace(each, truth=truth) for each in found]


def averaged(outcomes: Sequence[Outcome]) -> Outcome:
    found = aligned(outcomes)
    notes = tuple(dict.fromkeys(note for each in found for note in each.notes))
    value = np.mean([each.value for each in found], axis=0)
    lower, upper = _mean_end([each.lower for each in found]), _mean_end([each.upper for each in found])
    return replace(found[0], value=value, lower=lower, upper=upper, notes=notes)


def _mean_end(ends: Sequence[Array | None]) -> Array | None:
    """An average errs by no more than its parts do on average, so their mean interval serves it."""
    given = [end for end in ends if end is not None]
    return np.mean(given, axis=0) if len(given) == len(ends) else None
