"""Early stopping and convergence, within one stage."""

import math
from dataclasses import dataclass

from reverie.engine.models.base import Stage
from reverie.engine.stored import stored


@stored("best best_step waited reason", last_train_metric="last_figure")
@dataclass
class EarlyStopping:
    best: float | None = None
    best_step: int | None = None
    waited: int = 0
    """Validations since the best."""
    last_train_metric: float | None = None
    reason: str = ""
    """Why the stage should end, once it should."""

    def check_validation(self, value: float, step: int, stage: Stage, patience: int) -> bool:
        """Whether this value of the objective is a new best. NaN never is."""
        sign = -1 if stage.maximize else 1
        if sign * value < (math.inf if self.best is None else sign * self.best):
            self.best, self.best_step = value, step
            self.waited = 0
            return True
        self.waited += 1
        if self.waited >= patience:
            self.reason = f"Stopped early: validation {stage.objective} did not improve in {self.waited} validations."
        return False

    def check_training(self, value: float, stage: Stage, tolerance: float) -> None:
        if self.last_train_metric is not None and abs(value - self.last_train_metric) < tolerance:
            self.reason = f"Converged: the training {stage.objective} moved by less than {tolerance:g}."
        self.last_train_metric = value
