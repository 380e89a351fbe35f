"""What a trained model can do. Commands and keys follow from these.

All take and give encoded rows [rows, ...] with no replica axis, a piece at a time, and draw from `model.random`.
A row's answer must not depend on the other rows: see `Random.shared_by`.
Missing values arrive filled in. A `predict`, `encode` or `score` that can sum them out instead also takes `known`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Split
from reverie.engine.data.outcome import Outcome
from reverie.engine.errors import InputError
from reverie.engine.models.batch import Batch


@dataclass(frozen=True)
class Prediction:
    value: Tensor
    """Class probabilities [rows, classes], or scaled targets [rows, outputs]."""
    lower: Tensor | None = None
    upper: Tensor | None = None
    """The ends of a 95% interval for real targets."""
    clusters: bool = False
    """The probabilities are of clusters that the model found, not of the user's classes."""


@runtime_checkable
class Predicts(Protocol):
    def predict(self, x: Tensor) -> Prediction: ...


@runtime_checkable
class PredictsInOrder(Protocol):
    """For rows that are not independent, as in a series, so that a split cannot be cut into pieces."""

    def outcome(self, split: Split) -> Outcome:
        """One row for each of the source's. A row that is not the split's own, or has no past, is not measurable."""


@runtime_checkable
class InfersStates(Protocol):
    """For a model of steps in order, each in one of a few hidden states."""

    def state_probabilities(self, split: Split) -> Tensor:
        """[rows, states], given all of each row's sequence."""

    def row_figures(self, split: Split) -> tuple[dict[str, Array], Array]:
        """As `MeasuresInOrder`, with a `log_likelihood` and a `one_state_log_likelihood`."""


@runtime_checkable
class MeasuresInOrder(Protocol):
    def row_figures(self, split: Split) -> tuple[dict[str, Array], Array]:
        """Metrics for each sequence or passage of a split, and their weights."""


@runtime_checkable
class MeasuresSome(Protocol):
    def measured_rows(self, split: Split) -> Array | slice:
        """The rows of a split that its metrics are of."""


@runtime_checkable
class HasBaseline(Protocol):
    """For a model of rows whose main metric is not a likelihood."""

    def mean_row_metric(self, train: Batch, split: Batch) -> Tensor:
        """That metric on a whole split, for a model whose every output is the mean training row."""


@runtime_checkable
class HasCategories(Protocol):
    """For a density over real inputs that gives its category columns probabilities."""

    def independent_categories(self, rows: Batch) -> tuple[Tensor, Tensor]:
        """Those features, and their part of each row's score if they said nothing of the other columns."""


@runtime_checkable
class Lists(Protocol):
    def list_metrics(self, split: Batch) -> dict[str, Tensor]:
        """Each user's metrics of their list of items, and with "popular_" before the name, of the most popular."""


@runtime_checkable
class Encodes(Protocol):
    def encode(self, x: Tensor) -> Tensor: ...


def codes_if_any(model: object, x: Tensor) -> Tensor | None:
    """Whether a model has codes can depend on its settings: a Boltzmann machine with no hidden units refuses."""
    try:
        return model.encode(x) if isinstance(model, Encodes) else None
    except InputError:
        return None


@runtime_checkable
class EncodesInOrder(Protocol):
    def step_codes(self, split: Split) -> Array:
        """One row for each of the source's, which depends on the rows before it."""


@runtime_checkable
class HasWordVectors(Protocol):
    def nearest_words(self, words: Tensor, count: int, distance: str) -> tuple[Tensor, Tensor]:
        """For each word number, the distances [words, count] and the numbers of the nearest other words."""


@runtime_checkable
class Decodes(Protocol):
    def decode(self, codes: Tensor) -> Tensor: ...


@runtime_checkable
class HasUnits(Protocol):
    def activities(self, x: Tensor) -> dict[str, Tensor]:
        """Each hidden layer's activities [rows, units], by a name for the layer."""


@runtime_checkable
class HasChains(Protocol):
    def chain_states(self) -> Tensor:
        """Where the model's persistent Markov chains stand, as [chains, units]."""


@runtime_checkable
class Scores(Protocol):
    @property
    def score_kind(self) -> Literal["exact", "an estimate", "a lower bound", "unnormalised"]: ...

    def score(self, x: Tensor) -> Tensor:
        """The log-probability of each row, over the encoded inputs."""


@runtime_checkable
class ScoresInOrder(Protocol):
    def step_scores(self, split: Split) -> Tensor:
        """The exact log-probability of each row, given what came before it, in the user's units."""


@runtime_checkable
class Recalls(Protocol):
    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """Complete each row, holding what is `known`. With no mask, clean up the whole row.

        The `recall` command asks for that only if the model `cleans`.
        """


@runtime_checkable
class Comments(Protocol):
    def comment(self, x: Tensor) -> Sequence[str]:
        """What the user should know of these recalled rows, in sentences."""


@runtime_checkable
class Stores(Protocol):
    def store(self, x: Tensor) -> None:
        """Add rows to the memory, changing only kept state."""


@runtime_checkable
class Settles(Protocol):
    def settle(self, x: Tensor, known: Tensor | None) -> Iterator[Tensor]:
        """Recall, giving the rows after every few unit updates until they are still."""


@runtime_checkable
class Samples(Protocol):
    def sample(self, count: int) -> Tensor:
        """Draw rows. A model adds, as keyword arguments with defaults, whichever of these it takes:

        steps, thin (ints), temperature (float), start (encoded rows), known (which values of `start` stay
        clamped), label (a class number), prompt (encoded text).
        """
