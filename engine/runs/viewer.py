"""Computes the views that someone is watching, within a small share of training's time."""

import time
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

from reverie.engine.errors import unknown
from reverie.engine.models.base import Model
from reverie.engine.models.rehearsal import Rehearsal, Step, imagined_step, twin_of
from reverie.engine.runs.log import MetricLog
from reverie.engine.views import Focus, Text, View, ViewInfo

NOT_FOLLOWED = "This model's step cannot be followed"
_SHARE = 0.025
"""Of the time, for all the views together."""
_VIEWING = 4
"""The random stream that views draw from."""


class Viewer:
    def __init__(self, model: Model[Any], log: MetricLog, step: Callable[[], Step] | None = None) -> None:
        """`step` gives the step to follow, while the model is training."""
        self.model, self.log = model, log
        self._step = step or (lambda: imagined_step(model))
        self._focus = Focus()
        self._twins: dict[object, Model[Any]] = {}
        self._offered = {showing.name: showing for showing in model.views()} if model.data else {}
        self._objectives = [stage.objective for stage in model.stages()]
        self._made: dict[str, tuple[object, float, View]] = {}
        """Each view with the moment that it shows, and the time after which it may be made again."""

    @property
    def catalogue(self) -> tuple[ViewInfo, ...]:
        own = [ViewInfo(showing.name, showing.pane, showing.caption) for showing in self._offered.values()]
        names = sorted(self.log.names, key=lambda name: name != self._objectives[self.model.stage])
        return (*own, *(ViewInfo(name, "curve") for name in names if name not in self._offered))

    def pick(self, focus: Focus) -> None:
        """Follow this weight and this case from now on."""
        if focus != self._focus:
            self._focus = focus
            self._made = {name: made for name, made in self._made.items() if not self._follows(name)}

    def view(self, name: str, rehearsal: Callable[[], Rehearsal] | None = None) -> View:
        if self._follows(name):
            return self._follow(name, rehearsal or self._rehearsal)
        if name in self._offered:
            with self.model.random.aside(_VIEWING):
                return self._offered[name].build()
        if name in self.log.names:
            return self.log.curve(name)
        raise unknown("view", name, (info.name for info in self.catalogue))

    def refresh(self, watched: Collection[str], moment: object, interval: float | None) -> Mapping[str, View]:
        """The watched views. With no `interval`, nothing is training, so all are brought up to `moment` now."""
        names = [name for name in watched if name in self._offered or name in self.log.names]
        self._made = {name: made for name, made in self._made.items() if name in names}
        rehearsal = cache(self._rehearsal)
        for name in sorted(names, key=self._follows, reverse=True):  # Asking for the step may finish one.
            began = time.perf_counter()
            shown_moment, not_before, _ = self._made.get(name, (None, 0.0, None))
            if shown_moment != moment and (interval is None or began >= not_before):
                view = self.view(name, rehearsal)
                cost = time.perf_counter() - began
                rest = cost * len(names) / _SHARE
                if shown_moment is None:  # The first may have compiled a kernel.
                    rest = min(rest, 2.0)
                self._made[name] = (moment, began + max(interval or 0.0, rest), view)
        return {name: view for name, (_, _, view) in self._made.items()}

    def _follows(self, name: str) -> bool:
        return name in self._offered and self._offered[name].follows

    def _follow(self, name: str, rehearsal: Callable[[], Rehearsal]) -> View:
        rehearsed = rehearsal()
        try:
            with self.model.random.aside(_VIEWING):
                return self._offered[name].build(rehearsed)
        except Exception as error:  # Someone's own step may never make the calls that the view listens for.
            return Text(f"{NOT_FOLLOWED}: {error!r}")

    def _rehearsal(self) -> Rehearsal:
        model = self.model
        # What a model caches may hold only for one stage, or until it has grown.
        key = model.stage, *(model.state[name].shape for name in sorted(model.growing))
        self._twins = {key: self._twins.get(key) or twin_of(model)}
        return Rehearsal(self._twins[key], self._step(), self._focus)
