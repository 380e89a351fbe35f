"""A run's state and results: what `--json` prints and `summary.json` holds."""

import dataclasses
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from reverie.engine.caveats import Verdict, caveats_in

RunStatus = Literal["running", "finished", "stopped", "diverged", "failed"]


def main_metric(names: Container[str], objective: str) -> str:
    """The one among a part's figures that says most, or an empty string."""
    return next((name for name in ("accuracy", "rmse", "log_likelihood", objective) if name in names), "")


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
    verdicts: Sequence[str] = ()
    """The caveats that hold for every answer that the run gives."""
    baseline: float | None = None
    """The trivial model's value of the main metric, on the same rows."""
    report: Mapping[str, Any] = field(default_factory=dict)
    """That metric's part, rows, name, value and 95% interval, with the baseline and what it answers."""

    def concluded(self, remarks: Sequence[str], report: Mapping[str, Any]) -> "Summary":
        """The summary with what was found on measuring the run."""
        return dataclasses.replace(
            self,
            remarks=list(remarks),
            caveats=caveats_in(remarks),
            verdicts=[remark for remark in remarks if isinstance(remark, Verdict)],
            baseline=report.get("baseline"),
            report=report,
        )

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
            if name := main_metric(figures.get(part, {}), self.objective):
                return part, name, figures[part][name]
        return None

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
