"""A training run that can be wound to any moment.

Runs repeat exactly, so going back is training again from the start. That restores everything, curves included.
"""

import math
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reverie.engine.backend import clock
from reverie.engine.data.dataset import Dataset
from reverie.engine.lessons.controls import changed, is_live
from reverie.engine.runs.datasets import Progress, load_data
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.viewer import Viewer
from reverie.engine.settings import Event, Settings
from reverie.engine.training import setup
from reverie.engine.training.trainer import CHUNK_SECONDS, Trainer


@dataclass(frozen=True)
class Moment:
    """All that it takes to bring a run back to where it once stood."""

    settings: Settings
    edits: tuple[Event, ...] = ()
    step: int = 0
    phases: int = 0
    """Taken of the next step."""
    ended: bool = False

    def with_changes(self, changes: Mapping[str, Any]) -> "Moment":
        """Live settings change here, at the end of any step that has begun. Others change from the run's start."""
        live = {key: value for key, value in changes.items() if self.step and is_live(self.settings, key)}
        fixed = {key: value for key, value in changes.items() if key not in live}
        moment = replace(self, settings=changed(self.settings, fixed)) if fixed else self
        if not live:
            return moment
        step = self.step + 1 if self.phases else self.step
        edits = (Event(step, key, value) for key, value in live.items())
        return replace(moment, edits=(*self.edits, *edits), step=step, phases=0)


class Playback:
    """Its run is kept in `folder`, which it empties each time that it starts again."""

    trainer: Trainer
    viewer: Viewer

    def __init__(self, folder: Path, progress: Progress | None = None) -> None:
        self.moment: Moment | None = None
        self.stride = 1
        """About as many steps as fit in a chunk of time."""
        self._folder = folder
        self._progress = progress
        self._loaded: tuple[object, Dataset] | None = None

    @property
    def step(self) -> int:
        return self.trainer.position.step

    @property
    def phase(self) -> str:
        return self.trainer.phase if self.trainer.mid_step else ""

    @property
    def status(self) -> str:
        return self.trainer.recorders[0].summary.status

    @property
    def is_over(self) -> bool:
        return self.status != "running"

    def seek(self, moment: Moment) -> Iterator[None]:
        """Yields between chunks of work. It goes on from where the run stands, if that is on the way."""
        if not self._is_on_the_way_to(moment):
            self._begin(moment.settings)
        assert self.moment
        for edit in moment.edits[len(self.moment.edits) :]:
            yield from self._train_to(edit.step)
            self.edit(edit.key, edit.value)
        yield from self._train_to(math.inf if moment.ended else moment.step)
        while self.moment.phases < moment.phases and self.step == moment.step and not self.is_over:
            self.take_phase()

    def take_steps(self, count: int) -> None:
        """Whole steps, with their logging. A step that has begun counts as one."""
        began = clock.now()
        self.trainer.advance(math.inf, count)
        self.trainer.catch_up()
        self.stride = max(1, min(int(count * CHUNK_SECONDS / max(clock.now() - began, 1e-6)), 4 * self.stride))
        self._note(phases=0)

    def take_phase(self) -> None:
        assert self.moment
        self.trainer.take_step(phase=True)
        while not self.trainer.mid_step and not self.trainer.ended:  # The final evaluation is no phase of a step.
            self.trainer.take_step(phase=True)
        self._note(phases=self.moment.phases + 1 if self.step == self.moment.step else 1)

    def edit(self, key: str, value: Any) -> None:
        if self.trainer.mid_step:
            self.take_steps(1)
        assert self.moment
        self.trainer.edit(key, value)
        self.moment = replace(self.moment, edits=(*self.moment.edits, Event(self.step, key, value)))

    def close(self) -> None:
        if self.moment:
            self.trainer.unlock()
            shutil.rmtree(self._folder)
        self.moment = None

    def _is_on_the_way_to(self, moment: Moment) -> bool:
        now = self.moment
        if not now or now.settings != moment.settings or now.edits != moment.edits[: len(now.edits)]:
            return False
        edits_ahead = all((edit.step, 0) >= (now.step, now.phases) for edit in moment.edits[len(now.edits) :])
        return edits_ahead and (now.ended, now.step, now.phases) <= (moment.ended, moment.step, moment.phases)

    def _begin(self, settings: Settings) -> None:
        self.close()
        wanted = (settings.data, settings.model.needs(), settings.train.dtype, settings.run.start_from)
        if not self._loaded or self._loaded[0] != wanted:
            self._loaded = wanted, load_data(settings, self._progress)
        with RunFolder.creating(self._folder, "") as folder:
            self.trainer = setup.begin([settings], self._loaded[1], [folder])
        self.viewer = Viewer(self.trainer.model, self.trainer.recorders[0].log, self.trainer.step_in_sight)
        self.moment = Moment(settings)
        self.stride = 1

    def _train_to(self, step: float) -> Iterator[None]:
        while self.step < step and not self.is_over:
            self.take_steps(int(min(self.stride, step - self.step)))
            yield

    def _note(self, phases: int) -> None:
        assert self.moment
        self.moment = replace(self.moment, step=self.step, phases=phases, ended=self.is_over)
