"""The model contract: state as named tensors, stages of small steps, metrics and views.

Shapes are written with R for the replica axis. Several runs that differ only in rates or seed can train as the
replicas of one stackable model; otherwise R is 1.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

import torch
from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.data.dataset import Encoding
from reverie.engine.data.memory import require_memory
from reverie.engine.errors import InputError
from reverie.engine.models.batch import Batch
from reverie.engine.models.estimates import Estimates
from reverie.engine.settings import GradientSettings, ModelSettings, Settings
from reverie.engine.views import Pane, View

if TYPE_CHECKING:
    from reverie.engine.optim.parameters import Parameters

S = TypeVar("S", bound=ModelSettings)
T = TypeVar("T")

Figures = dict[str, Tensor]
"""Metrics by name, each [R] or a single number."""
Phases = Iterator[str]
"""A step in progress. It yields the name of each phase as it completes it."""
Work = Generator[str, None, T]
"""Something long, which yields every few tens of milliseconds so that pause and stop answer at once."""
Bounds = tuple[float, float | Sequence[float]]
"""The least value, and the one after the greatest, which may be given for each column."""

COUNT: Bounds = (0, 2**62)
PIECE = 2048
"""Rows measured or answered at a time."""
EVALUATION = 3
"""The random stream that measuring draws from."""


@dataclass(frozen=True)
class Stage:
    """One stage of training. Most models have one; a deep belief net has one a layer, then fine-tuning."""

    step: Callable[[Batch], Phases]
    """Learns from a batch [R, rows, ...]. It changes only kept state, and only in place."""
    name: str = ""
    batch_size: int = 0
    """Rows in a shuffled mini-batch; 0 gives every step all the rows, in order."""
    steps_per_epoch: int = 1
    """With no mini-batches."""
    epochs: int | None = None
    """A fixed length, in place of `train.epochs`."""
    rows: Callable[[], Batch] | None = None
    """What to learn from in place of the training split. Called on resuming too, so it must repeat itself."""
    begin: Callable[[], None] | None = None
    """Called once, before the first step."""
    tallies: Mapping[str, Tensor] = field(default_factory=dict)
    """Kept tensors [R] that each step adds to. The loop logs their means, and clears them."""
    monitor: Callable[[], Figures] | None = None
    """Further training metrics, computed when the loop logs. It must be cheap."""
    objective: str = "loss"
    """The metric that early stopping and `train.tolerance` watch."""
    maximize: bool = False
    done: Callable[[], bool] | None = None
    """Whether there is nothing left to learn. Asked when the loop logs."""
    converges: bool = False
    """`done` applies `train.tolerance` itself, so the loop does not."""
    capturable: bool = True
    """Steps have fixed shapes and never wait for the device, so CUDA can replay them as a graph."""
    share: float = 1.0
    """Its share of a time budget, relative to the other stages."""
    rate: str = "train.learning_rate"
    """The setting to lower if it diverges."""
    pace: float = 1.0
    """Its steps a second in the app, relative to the preset's pace."""
    calibrate: Callable[[Batch], None] | None = None
    """Fits a few kept numbers to the validation split. Called before each validation."""
    several: Callable[[Batch, int], Phases] | None = None
    """Takes this many steps of one epoch at once, to the same result. Their mini-batches follow one another."""

    def phases(self, batch: Batch) -> Iterable[str]:
        """Take a step. One that is a plain function, and no generator, is a single phase."""
        return self.step(batch) or ("update",)


@dataclass(frozen=True)
class Showing:
    """A view on offer. `build` runs only while someone is looking, and must change no kept state."""

    name: str
    build: Callable[..., View]
    pane: Pane = "states"
    caption: str = ""
    follows: bool = False
    """It follows a step of training, so `build` is given a `Rehearsal` of that step. Otherwise it is given nothing."""


@dataclass(frozen=True)
class Setup:
    """All that a model is built from. A checkpoint holds it, so a trained model loads without its data."""

    settings: Sequence[Settings]
    """One for each replica."""
    coding: Encoding
    rows: int
    """In the training split."""
    device: torch.device


class Model(ABC, Generic[S]):
    """`__init__` only allocates. `start` gives a new run its first values; a checkpoint replaces that."""

    schema: ClassVar[type[ModelSettings]]
    stackable: bool = False
    """Every kept tensor leads with the replica axis, and replicas never affect each other.

    An instance may set this to False, where its settings rule stacking out.
    """

    def __init__(self, setup: Setup) -> None:
        self.coding = setup.coding
        """How the data is encoded: its `features`, `outputs`, `classes`, `picture` and so on."""
        self.rows = setup.rows
        self.device = setup.device
        self.replicas = len(setup.settings)
        self.dtype: torch.dtype = getattr(torch, setup.settings[0].train.dtype)
        self.state: dict[str, Tensor] = {}
        self.growing: set[str] = set()
        self.unlearned: set[str] = set()
        self.bounds: dict[str, Bounds] = {}
        self.parameters: list[Parameters] = []
        self.estimates = Estimates(self.parameters, self.replicas, self.device)
        self.sample_notes: Sequence[str] = ()
        """What the user should know of the rows that `sample` last drew."""
        self.schedulers: list[Callable[[float], None]] = []
        """Each is told the stage's progress, from 0 to 1, before every few steps."""
        self.data: Mapping[str, Batch] = {}
        """The splits by name, on the device. Empty when a trained model is only answering."""
        self.stage = 0
        """The number of the stage that it is in, or was saved in."""
        self._live: dict[str, Tensor] = {}
        self.configure(setup.settings)
        self.random = Random([settings.run.seed for settings in setup.settings], self.device, self.dtype)
        self.keep("random", self.random.state, within=(1, 2**31))

    def __setattr__(self, name: str, value: Any) -> None:
        """Replacing a kept tensor would leave what is learned out of the checkpoint."""
        old = vars(self).get(name)
        if isinstance(old, Tensor) and old is not value and any(old is kept for kept in self.state.values()):
            raise InputError(f"self.{name} is kept, so change it in place, as with += or .copy_(), and not with =.")
        super().__setattr__(name, value)

    # What a model defines.

    def start(self, train: Batch) -> None:
        """Set the first values, given the training split [rows, ...]."""

    @abstractmethod
    def stages(self) -> Sequence[Stage]: ...

    def measure(self, batch: Batch) -> Figures:
        """Metrics for each row, as [R, rows] or [rows], given some rows of a split [rows, ...]."""
        return {}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        """The metrics of each split. Costly ones are left out unless this is the `final` evaluation."""
        results = {}
        for name, split in splits.items():
            results[name] = yield from average(self.measure, split)
        return results

    def views(self) -> Sequence[Showing]:
        """What it can show of the first replica, besides the curves of its metrics."""
        return ()

    def remarks(self) -> Sequence[str]:
        """What the user should be told of the result, in sentences."""
        return ()

    def choices(self) -> Mapping[str, Any]:
        """The settings that it chose on validation data, by key. A refit, which has none, takes them as given."""
        return {}

    def export(self) -> dict[str, Tensor]:
        """The learned weights by name, with no replica axis."""
        exported = {}
        for group in self.parameters:
            for key, value in group.values.items():
                vector = key.endswith("bias")
                exported[f"{group.name}.{key}".lstrip(".")] = value[0].flatten() if vector else value[0]
        return exported or {name: value for name, value in self.state.items() if name != "random"}

    def learned_state(self) -> list[str]:
        """The names of the kept tensors that a later run can start from. There are none if it is fitted all at once."""
        if not self.parameters and not self.config.class_:
            return []
        tallies = [tally for stage in self.stages() for tally in stage.tallies.values()]
        return [
            name
            for name, tensor in self.state.items()
            if tensor.is_floating_point()
            and name not in self.unlearned | self.growing
            and not any(tensor is tally for tally in tallies)
        ]

    def work(self) -> float:
        """Roughly the multiply-adds in a step. It decides the threads, and whether a GPU would pay."""
        learned = sum(group.size for group in self.parameters) or sum(t.numel() for t in self.state.values())
        return learned * max(min(stage.batch_size, self.rows) or self.rows for stage in self.stages())

    # What a model is given.

    @property
    def replays(self) -> bool:
        """Whether a GPU would replay its steps as graphs, and so be worth using for smaller ones."""
        return all(stage.capturable for stage in self.stages())

    @property
    def cleans(self) -> bool:
        """Whether `recall` may change a complete row, as a memory, a denoiser or a user's own model may."""
        return self.coding.inputs == "bits" or bool(self.config.class_)

    def zeros(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        """Allocate on the model's device, refusing at once a model that the machine cannot hold."""
        dtype = dtype or self.dtype
        size = math.prod(shape) * dtype.itemsize
        if size > 1 << 26 and self.device.type == "cpu":
            # Weights come with a gradient, an optimiser's state and a copy for the checkpoint.
            require_memory(size * 4, f"The {self.config.kind} model")
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def keep(
        self, name: str, tensor: Tensor, *, grows: bool = False, within: Bounds | None = None, learned: bool = True
    ) -> Tensor:
        """Make `tensor` part of the checkpoint. One that `grows` may gain or lose rows in place.

        Indices and counts say what they lie `within`, and a checkpoint that holds anything else is refused.
        What is not `learned`, such as an optimiser's memory, is not passed on to a run that starts from this one.
        """
        assert name not in self.state, f"{name} is kept twice"
        self.state[name] = tensor
        if grows:
            self.growing.add(name)
        if not learned:
            self.unlearned.add(name)
        if within:
            self.bounds[name] = within
        return tensor

    def adopt(self, name: str, part: Model[Any]) -> None:
        """Make the state, the parameters and the schedules of a model within this one its own."""
        for key, tensor in part.state.items():
            self.keep(f"{name}.{key}", tensor, within=part.bounds.get(key))
        self.parameters += part.parameters
        self.schedulers += part.schedulers

    def live(self, key: str) -> Tensor:
        """A setting as a tensor [R, 1, 1], which follows edits. Ask for it in `__init__`."""
        if key not in self._live:
            self._live[key] = self.zeros(self.replicas, 1, 1)
            self.configure(self.all_settings)
        return self._live[key]

    def configure(self, settings: Sequence[Settings]) -> None:
        """Take the settings as they now stand."""
        self.all_settings = tuple(settings)
        self.settings = settings[0]
        self.config = cast(S, self.settings.model)
        for key, tensor in self._live.items():
            values = [attrgetter(key)(replica) for replica in settings]
            tensor.copy_(torch.tensor(values, dtype=self.dtype).view_as(tensor))

    @property
    def batch_size(self) -> int:
        return min(cast(GradientSettings, self.settings.train).batch_size, self.rows)

    def replicate(self, x: Tensor) -> Tensor:
        """The same rows for every replica: [rows, ...] as [R, rows, ...]."""
        return x.expand(self.replicas, *x.shape)

    @cached_property
    def examples(self) -> Batch:
        """A fixed few rows to show, held out if any are."""
        return (self.data.get("validation") or self.data["train"]).spread(64)


def average(measure: Callable[[Batch], Figures], split: Batch, piece: int = PIECE) -> Work[Figures]:
    """The mean of each metric over the rows of a split, by their weights."""
    totals: Figures = {}
    for batch in split.pieces(piece):
        for name, values in measure(batch).items():
            if values.shape[-1:] != (len(batch),):
                raise InputError(f"The model's metric {name!r} must have a value for each row, and not their mean.")
            weighted = values if batch.weight is None else values * batch.weight
            totals[name] = weighted.sum(-1, dtype=torch.float64) + totals.get(name, 0)
        yield "evaluating"
    weight = len(split) if split.weight is None else split.weight.sum()
    return {name: total / weight for name, total in totals.items()}


def finish(work: Work[T]) -> T:
    """Do all of a piece of work now."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return cast(T, end.value)


def as_floats(metrics: Mapping[str, Any], replicas: int) -> list[dict[str, float]]:
    """Each replica's metrics on the host, read from the device at once."""
    if not metrics:
        return [{} for _ in range(replicas)]
    columns = [value.double().reshape(-1).expand(replicas) for value in metrics.values()]
    return [dict(zip(metrics, row, strict=True)) for row in torch.stack(columns, 1).tolist()]
