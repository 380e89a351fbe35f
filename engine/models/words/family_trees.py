"""The next-word net on the facts of two family trees (Hinton 1986), with views of what it has found out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from reverie.engine.arrays import Array
from reverie.engine.data.generators.families import FAMILIES, GENERATIONS, facts
from reverie.engine.models.base import Figures, Showing, Stage
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.words.embeddings import WordEmbeddings
from reverie.engine.models.words.settings import FamilyTreeSettings
from reverie.engine.models.words.views import word_map
from reverie.engine.views import Bars, Matrix, Scatter, Table, Text

_PEOPLE = " ".join(FAMILIES.values()).split()
_TRAITS = {
    "nationality": np.repeat([0, 1], len(GENERATIONS)),
    "generation": np.tile(GENERATIONS, len(FAMILIES)),
}
_TREE = """\
{0:>15} = {1:<21}{2:>10} = {3}
           ┌────┴───────────┐          ┌──────────┴──┐
{5:>8} = {4:<13}{7:>8} = {6:<11}{9:>12} = {8}
                             ┌───┴───┐
{10:>31}     {11}"""


class FamilyTrees(WordEmbeddings):
    schema = FamilyTreeSettings

    def stages(self) -> Sequence[Stage]:
        def monitor() -> Figures:
            return {"right": self.measure(self.data["train"])["right"].mean()}

        return [replace(stage, monitor=monitor) for stage in super().stages()]

    def measure(self, batch: Batch) -> Figures:
        """An answer is right if it makes a true fact, since a person may have two aunts."""
        answered = torch.cat([batch.x, self.logits(batch.x).argmax(1, keepdim=True)], 1)
        is_true = np.isin(self.coding.restore_inputs(to_array(answered)), facts())
        return {"loss": super().measure(batch)["loss"], "right": torch.from_numpy(is_true).to(self.vectors)}

    def views(self) -> Sequence[Showing]:
        return [
            Showing("people", self._people, "weights", "The people, by two weighted sums of their features."),
            Showing("features", self._features, "weights", "Each person's vector."),
            Showing("held-out", self._held_out, "states", "Facts that it was never taught."),
            Showing("traits", self._traits, "states", "How well a weighted sum of a person's features gives a trait."),
            Showing("trees", _trees, "states", "The two families. = joins a married couple."),
        ]

    def _person_vectors(self) -> Array:
        vocabulary = self.coding.vocabulary
        numbers = [vocabulary.index(person) if person in vocabulary else self.coding.unknown for person in _PEOPLE]
        return np.nan_to_num(to_array(self.vectors)[numbers], posinf=0, neginf=0)

    def _fitted(self, trait: str) -> Array:
        """The weighted sum of each person's features that comes nearest to the trait, by least squares."""
        features = np.column_stack([self._person_vectors(), np.ones(len(_PEOPLE))])
        fitted: Array = features @ np.linalg.lstsq(features, _TRAITS[trait], rcond=None)[0]
        return fitted

    def _people(self) -> Scatter:
        points = np.column_stack([self._fitted("nationality"), 4 - self._fitted("generation")])
        axes = ("nationality", "generation")
        return word_map(points, _PEOPLE, _TRAITS["nationality"], tuple(FAMILIES), axes)

    def _features(self) -> Matrix:
        features = tuple(str(number + 1) for number in range(self.config.dimensions))
        vectors = self._person_vectors()
        return Matrix(vectors, tuple(_PEOPLE), features, x_label="feature", y_label="person", value_label="value")

    def _traits(self) -> Bars:
        explained = [1 - np.var(values - self._fitted(trait)) / np.var(values) for trait, values in _TRAITS.items()]
        return Bars(tuple(_TRAITS), np.array(explained), value_label="share of the variance explained")

    def _held_out(self) -> Table:
        rows = self.examples
        best = self.logits(rows.x).softmax(1).max(1)
        columns = (
            self.coding.restore_inputs(to_array(rows.x)).tolist(),
            self.coding.restore_target(to_array(best.indices)),
            [f"{probability:.0%}" for probability in best.values.tolist()],
            ["right" if is_right else "wrong" for is_right in self.measure(rows)["right"].tolist()],
        )
        return Table(("question", "answer", "probability", "verdict"), tuple(zip(*columns, strict=True)))


def _trees() -> Text:
    return Text("\n\n".join(_TREE.format(*family.split()) for family in FAMILIES.values()))
