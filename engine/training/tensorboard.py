"""Writes a run's metrics, weights and picture views as TensorBoard's event files."""

from pathlib import Path
from typing import Any

import numpy as np

from reverie.engine.extras import import_extra
from reverie.engine.metrics import Metrics
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array
from reverie.engine.runs.viewer import Viewer
from reverie.engine.views import Matrix, Scatter, Tiles

FOLDER = "tensorboard"


class EventWriter:
    def __init__(self, run: Path, step: int) -> None:
        """A run that resumes from `step` does those after it again, so TensorBoard drops their earlier events."""
        import_extra("tensorboard", "tensorboard", "run.tensorboard")
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(run / FOLDER, purge_step=step + 1 if step else None)

    def write_metrics(self, metrics: Metrics, step: int) -> None:
        for split, values in metrics.items():
            for name, value in values.items():
                self._writer.add_scalar(f"{split}/{name}", value, step)

    def write_state(self, model: Model[Any], viewer: Viewer, step: int) -> None:
        """A histogram of each weight array, and each view that is a picture."""
        for name, tensor in model.export().items():
            values = to_array(tensor).astype(np.float64).ravel()
            if (finite := values[np.isfinite(values)]).size:
                self._writer.add_histogram(f"weights/{name}", finite, step, bins=64)
        self._write_pictures(viewer, step)
        self._writer.flush()

    def _write_pictures(self, viewer: Viewer, step: int) -> None:
        from reverie.engine.pictures.files import picture

        for info in viewer.catalogue:
            if info.pane != "curve" and isinstance(view := viewer.view(info.name), Tiles | Matrix | Scatter):
                pixels = np.asarray(picture(view, info.caption).convert("RGB"))
                self._writer.add_image(f"views/{info.name}", pixels, step, dataformats="HWC")

    def close(self) -> None:
        self._writer.close()
