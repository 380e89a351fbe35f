"""The sections of a preset that every model shares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from reverie.engine.settings.data import Needs
from reverie.engine.settings.schema import setting

if TYPE_CHECKING:
    from reverie.engine.settings.settings import Settings


@dataclass(frozen=True)
class PresetInfo:
    name: str = setting("", "The name shown in the app and given to run folders")
    family: str = setting("Your own", "The heading that it is listed under")
    summary: str = setting("", "What it is, in one line")
    topics: tuple[str, ...] = setting((), "Terms that it shows, by which the app's search finds it")
    about: str = setting("", "What it is, in a few lines")
    rule: str = setting("", "Its learning rule")
    watch: str = setting("", "What to watch for")
    lecture: int = setting(0, "The lecture of Hinton's course that teaches it; 0 for none", low=0)
    order: int = setting(1, "Its place among that lecture's lessons, the lowest first", low=0)
    pace: float = setting(0.0, "Steps a second in the app; 0 for full speed", low=0)
    reference: str = setting("", "The published result that this preset reproduces, with its source")
    reference_metric: str = setting("", "The metric to print beside that result, as SPLIT.NAME")
    captions: tuple[str, ...] = setting((), "Shown in turn on the training screen. A lesson has steps")


@dataclass(frozen=True)
class RunSettings:
    seed: int = setting(0, "Seeds the weights and every later draw", low=0, below=2**63, stacks=True)
    device: str = setting("auto", "auto, cpu, cuda or cuda:N")
    threads: int = setting(0, "CPU threads; 0 suits them to the model and the machine", low=0, high=1024, zero="chosen")
    start_from: str = setting("", "A run whose weights and encoding this one starts from")
    tensorboard: bool = setting(False, "Also write event files for TensorBoard, in the run's folder")
    kernels: bool = setting(True, "Use compiled CPU kernels; false runs all in plain torch, more slowly")
    products: Literal["auto", "kernel", "blas"] = setting(
        "auto", "What multiplies large dense matrices on the CPU; auto suits the processor, and the run records which"
    )


@dataclass(frozen=True)
class TrainSettings:
    epochs: int = setting(
        10,
        "Passes over the training data, for each stage; 0 for no limit",
        low=0,
        high=10**9,
        auto=True,
        zero="unlimited",
    )
    max_seconds: float = setting(
        0.0, "A training budget that schedules fit themselves to; 0 for none", low=0, zero="none"
    )
    patience: int = setting(
        0, "Stop after this many validations with no gain, and keep the best; 0 for off", low=0, auto=True, zero="off"
    )
    tolerance: float = setting(0.0, "Stop when the training metric moves by less; 0 for off", low=0, zero="off")
    validate_every: int = setting(1, "Epochs between validations", low=1, auto=True)
    dtype: Literal["float32", "float64"] = setting("float32", "Floating-point precision")


@dataclass(frozen=True)
class ModelSettings:
    """The base of each model's `[model]` section. It names its model lazily, so it loads without torch."""

    kind: ClassVar[str] = "custom"
    """The value of `model.kind` that selects a built-in schema. A user's own is selected by `model.class`."""
    implementation: ClassVar[str]
    """A built-in model, as `module:Class`. A leading dot means beside this schema's own module."""
    train_schema: ClassVar[type[TrainSettings]] = TrainSettings

    class_: str = setting("", "Your own model, as file.py:Class or module:Class")

    def needs(self) -> Needs:
        """How the data must be prepared."""
        return Needs()

    def gains_by_refit(self, rows: int) -> bool:
        """Whether, with this many training rows, it is worth training again to learn from any that are held out."""
        return False

    def check(self, settings: Settings) -> None:
        """Raise `InputError` for a combination of settings that makes no sense."""

    def tailor(self, settings: Settings, data: Any) -> Mapping[str, Any]:
        """Values that suit `data`, a `Dataset`, by key. Only those set to "auto" are taken."""
        return {}
