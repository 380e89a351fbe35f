"""Looks at a lesson's run as it stands: its views, where it has got to, and the names that formulas may use."""

import ast
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.lessons.controls import nets_of
from reverie.engine.lessons.formulas import Formula
from reverie.engine.lessons.page import Panel
from reverie.engine.lessons.playback import Playback
from reverie.engine.lessons.readings import Readings
from reverie.engine.lessons.script import Slot
from reverie.engine.settings.settings import SECTIONS
from reverie.engine.views import Focus, Text, View


class Observer:
    def __init__(self, playback: Playback) -> None:
        self.playback = playback
        self.focus = Focus()
        self._remembered: Mapping[ast.Call, Any] = {}
        self._views: tuple[object, dict[str, View]] = (None, {})

    def follow(self, focus: Focus) -> None:
        self.focus = focus
        self.playback.viewer.pick(focus)
        self._views = None, {}

    def remember(self, formulas: Iterable[Formula]) -> None:
        """Make this the moment that `before` means in these formulas."""
        self._remembered = self.readings().remember(formulas)

    def panel(self, slot: Slot, readings: Readings, faults: list[str], awaited: Collection[str]) -> Panel:
        """Before training, the `awaited` views may be missing: each may be the curve of a metric yet to be logged."""
        panel = Panel(slot.view, readings.fill(slot.title, faults))
        captions = {info.name: info.caption for info in self.playback.viewer.catalogue}
        try:
            view = self._view(slot.view)
            return replace(panel, view=view, caption=captions[slot.view] if panel.title == slot.view else "")
        except InputError as error:
            if self.playback.step or slot.view not in awaited:
                faults.append(str(error))
            return panel

    def place(self) -> str:
        plan = self.playback.trainer.plan
        stage = plan.stage.name if len(plan.stages) > 1 else ""
        if self.playback.phase:
            phase = "" if self.playback.phase == "update" else self.playback.phase
            return " · ".join(filter(None, [phase, f"update {self.playback.step + 1:,}", stage]))
        count = f"{self.playback.step:,} update{'' if self.playback.step == 1 else 's'}"
        return " · ".join(filter(None, [count, stage]))

    def readings(self) -> Readings:
        playback = self.playback
        sources: dict[str, Callable[[], Any]] = {
            info.name: partial(self._view, info.name) for info in playback.viewer.catalogue
        }
        sources |= {name: partial(self._section, name) for name in (*SECTIONS, "validation", "test")}
        sources |= {
            "step": lambda: playback.step,
            "epoch": lambda: playback.trainer.plan.epochs_done,
            "phase": lambda: playback.phase,
            "stage": lambda: playback.trainer.plan.stage.name,
            "status": lambda: playback.status,
            "nets": lambda: nets_of(self.playback.trainer.model.settings),
        }
        return Readings(sources, self._remembered)

    def _section(self, name: str) -> dict[str, Any]:
        """The settings of a section, and the latest metrics of a split. `train` is both."""
        recorder = self.playback.trainer.recorders[0]
        metrics = recorder.summary.metrics_with_nan() if self.playback.is_over else recorder.log.latest
        values = self.playback.trainer.model.settings.values()
        settings = {key.partition(".")[2]: value for key, value in values.items() if key.startswith(f"{name}.")}
        return settings | dict(metrics.get(name, {}))

    def _view(self, name: str) -> View:
        """The same object, until the run moves."""
        if self._views[0] is not self.playback.moment:
            self._views = self.playback.moment, {}
        made = self._views[1]
        if name not in made:
            try:
                made[name] = self.playback.viewer.view(name)
            except (RuntimeError, ValueError):
                if self.playback.status != "diverged":
                    raise
                made[name] = Text("The run has diverged, so there is nothing to show here.")
        return made[name]
