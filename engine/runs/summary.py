"""A run's state and results: what `--json` prints and `summary.json` holds."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

RunStatus = Literal["running", "finished", "stopped", "diverged", "failed"]


@dataclass(frozen=True)
class Summary:
    run: str
    status: RunStatus
    preset: str = ""
    device: str = ""
    epochs: float = 0
    steps: int = 0
    train_seconds: float = 0.0
    metrics: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)
    """By part, then by name."""
    data: Mapping[str, Any] = field(default_factory=dict)
    result_step: int = 0
    """The step that the results come from: the best where early stopping is on, otherwise the last."""
    objective: str = ""
    maximize: bool = False
    """The figure to rank this run by, and whether higher is better."""
    message: str = ""
    """Why the run ended badly."""
    remarks: Sequence[str] = ()
    caveats: Sequence[str] = ()
    """The remarks that bear on how far the result can be trusted."""

    def figures(self) -> dict[str, dict[str, float]]:
        """The metrics, with NaN where JSON had to hold null."""
        return {
            part: {name: math.nan if value is None else value for name, value in figures.items()}
            for part, figures in self.metrics.items()
        }

    def headline(self) -> tuple[str, str, float] | None:
        """The part, name and value of the figure that says most about the run."""
        figures = self.figures()
        for part in ("test", "validation", "train"):
            for name in ("accuracy", "rmse", "log_likelihood", self.objective):
                if name in figures.get(part, {}):
                    return part, name, figures[part][name]
        return None

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
