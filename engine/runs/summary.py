"""A run's state and results: what `--json` prints and `summary.json` holds."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from reverie.engine.caveats import Verdict, caveats_in
from reverie.engine.metrics import main_metric

RunStatus = Literal["running", "finished", "stopped", "diverged", "failed"]
_KEYS = (
    "run status preset device epochs steps train_seconds metrics data result_step objective maximize message remarks "
    "caveats verdicts baseline report margins"
)
"""The keys of the JSON object. Each is also a field, so renaming a field fails instead of changing the format."""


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
    """By split, then by name."""
    data: Mapping[str, Any] = field(default_factory=dict)
    result_step: int = 0
    """The step that the results come from: the best where early stopping is on, otherwise the last."""
    objective: str = ""
    maximize: bool = False
    """The metric to rank this run by, and whether higher is better."""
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
    """That metric's split, rows, name, value and 95% interval, with the baseline and what it answers."""
    margins: Sequence[Mapping[str, list[float]]] = ()
    """For each real target, how far a prediction's 95% interval reaches on either side, at a few predictions."""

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

    def metrics_with_nan(self) -> dict[str, dict[str, float]]:
        """The metrics, with NaN where JSON had to hold null."""
        return {
            split: {name: math.nan if value is None else value for name, value in values.items()}
            for split, values in self.metrics.items()
        }

    def headline(self) -> tuple[str, str, float] | None:
        """The split, name and value of the metric that says most about the run."""
        metrics = self.metrics_with_nan()
        for split in ("test", "validation", "train"):
            if name := main_metric(metrics.get(split, {}), self.objective):
                return split, name, metrics[split][name]
        return None

    def in_brief(self) -> str:
        """Such as: mlp, finished after 40 epochs, test accuracy 0.97 (baseline 0.1)."""
        length = "1 epoch" if self.epochs == 1 else f"{self.epochs:g} epochs"
        parts = [self.preset, f"{self.status} after {length}" if self.epochs else self.status]
        if headline := self.headline():
            split, name, value = headline
            is_beside_baseline = self.baseline is not None and self.report.get("metric") == name
            parts.append(
                f"{split} {name} {value:.4g}" + (f" (baseline {self.baseline:.4g})" if is_beside_baseline else "")
            )
        return ", ".join(filter(None, parts))

    def as_dict(self) -> dict[str, Any]:
        values = dataclasses.asdict(self)
        return {key: values[key] for key in _KEYS.split()}
