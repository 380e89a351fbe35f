"""The `[train]` section of models that follow a gradient."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from reverie.engine.errors import InputError
from reverie.engine.settings.schema import fields_of, setting
from reverie.engine.settings.sections import TrainSettings

UpdateRule = Literal["sgd", "momentum", "nesterov", "adaptive-gains", "rprop", "rmsprop", "adam"]
FullBatchMethod = Literal["steepest-descent", "conjugate-gradient", "lbfgs", "hessian-free"]
FULL_BATCH = get_args(FullBatchMethod)
"""The optimisers that search along a line for each step, and so need no learning rate."""


@dataclass(frozen=True)
class GradientSettings(TrainSettings):
    optimizer: UpdateRule = setting("momentum", "The update rule", auto=True)
    batch_size: int = setting(100, "Rows in a step", low=1, auto=True)
    learning_rate: float = setting(0.05, "Step size", low=0, high=1e30, live=True, stacks=True, auto=True)
    schedule: Literal["constant", "linear", "cosine", "exponential"] = setting(
        "linear", "How the learning rate falls over the run"
    )
    final_rate: float = setting(0.01, "The last learning rate, as a fraction of the first", above=0, high=1)
    warmup: float = setting(0.0, "Share of the run in which learning rate and momentum rise", low=0, below=1)
    momentum: float = setting(0.9, "Share of the velocity kept a step", low=0, below=1, live=True, stacks=True)
    weight_decay: float = setting(0.0, "L2 penalty on weights", low=0, high=1e30, live=True, stacks=True, auto=True)
    l1_decay: float = setting(0.0, "L1 penalty on weights", low=0, high=1e30, live=True, stacks=True, auto=True)
    clip: float = setting(0.0, "Longest gradient allowed; 0 for no limit", low=0, zero="unlimited")
    max_norm: float = setting(0.0, "Longest vector of weights into a unit; 0 for no limit", low=0, zero="unlimited")
    precision: Literal["full", "bfloat16"] = setting(
        "full", "Of the large matrix products in a step. Weights and measurements keep train.dtype"
    )

    def __post_init__(self) -> None:
        if self.precision != "full" and self.dtype != "float32":
            raise InputError(f"train.precision={self.precision} does not go with train.dtype={self.dtype}.")


@dataclass(frozen=True)
class OptimizerSettings(GradientSettings):
    """For models that can also give the loss over all their rows, and its curvature."""

    optimizer: Literal[UpdateRule, FullBatchMethod] = setting(  # type: ignore[assignment]
        "momentum", "The update rule; auto suits it to the net and the data", auto=True
    )
    batch_size: int = setting(100, "Rows in a step; 0 for all of them", low=0, auto=True, zero="all")
    warmup: float = setting(0.0, "Share of the run in which learning rate and momentum rise", low=0, below=1, auto=True)
    clip: float = setting(0.0, "Longest gradient allowed; 0 for no limit", low=0, auto=True, zero="unlimited")
    damping: float = setting(0.1, "hessian-free: the first value of λ, which then adapts", above=0)
    cg_steps: int = setting(50, "hessian-free: the most conjugate-gradient iterations in a step", low=1, high=10_000)

    @property
    def uses_batches(self) -> bool:
        """A method that carries its gradient over from one step to the next needs the same rows at each."""
        return self.optimizer not in ("steepest-descent", "conjugate-gradient", "lbfgs")

    def changed(self, *names: str) -> list[str]:
        """The keys of those among these settings that are not at their defaults."""
        schema: Any = type(self)
        fields = fields_of(schema, "train")
        return [f"train.{name}" for name in names if getattr(self, name) != fields[f"train.{name}"].default]

    def check(self) -> None:
        """Refuse what the optimiser would ignore."""

        def refuse(reason: str, *names: str) -> None:
            if keys := self.changed(*names):
                raise InputError(f"{keys[0]} does not go with train.optimizer={self.optimizer}: {reason}.")

        if self.optimizer != "hessian-free":
            refuse("only hessian-free uses it", "damping", "cg_steps")
        if self.momentum and self.optimizer not in ("momentum", "nesterov", "adam"):
            refuse("it keeps no velocity", "momentum")
        if self.optimizer in FULL_BATCH:
            step_sizes = ("learning_rate", "schedule", "final_rate", "warmup", "clip")
            refuse("a line search finds the length of each step", *step_sizes)
            refuse("its line search needs a smooth loss", "l1_decay", "max_norm", "precision")
        if self.batch_size and not self.uses_batches:
            refuse("it needs the same rows at every step, so it uses them all", "batch_size")
