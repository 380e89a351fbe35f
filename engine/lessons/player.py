"""Plays a script. The app, `reverie record` and the tests all drive this, and it knows of none of them.

Each step begins where the script leaves the one before, whatever the learner tried there. So its text stays true.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.lessons.controls import changed, is_live, look_up
from reverie.engine.lessons.observer import Observer
from reverie.engine.lessons.page import Dial, Page, Panel, State
from reverie.engine.lessons.playback import Moment, Playback
from reverie.engine.lessons.readings import Readings
from reverie.engine.lessons.script import Script, Step, Wait
from reverie.engine.models.base import Model
from reverie.engine.runs.datasets import Progress
from reverie.engine.settings import Settings
from reverie.engine.views import Derivation, Diagram, Pick

Work = Iterator[float]
"""Training in hand. After each piece it yields the seconds that the piece should last, to keep the lesson's pace."""
_PHASES_A_SECOND = 1.0
_MOST_PHASES = 200
"""A phase that has not come by then is misspelt."""


class Player:
    """Its commands return at once, and leave work for `advance`."""

    def __init__(self, script: Script, folder: Path, tick: float = 0.0, progress: Progress | None = None) -> None:
        """A paced step shows something new every `tick` seconds at most. With no tick, there is no pace."""
        self.script = script
        self.index = 0
        self.state: State = "loading"
        self.playback = Playback(folder, progress)
        self._observer = Observer(self.playback)
        self._tick = tick
        self._paced = True
        self._single = False
        """The wait is being taken by one unit."""
        self._rest = 0.0
        """The seconds that the last piece of work should last."""
        self._work: Work | None = None
        self._ends: dict[int, Moment] = {}
        """Where the script leaves each step that has been played."""
        self._changes: dict[int, dict[str, Any]] = {}
        """The learner's, in each step."""
        self._problems: list[str] = []
        self._evidence: dict[str, str] = {}
        self.go(0)

    @property
    def step(self) -> Step:
        return self.script.steps[self.index]

    @property
    def model(self) -> Model[Any]:
        return self.playback.trainer.model

    @property
    def moving(self) -> bool:
        return self._work is not None

    @property
    def finished(self) -> bool:
        return self.index == len(self.script.steps) - 1 and self.state in ("done", "solved")

    # Commands.

    def go(self, index: int, *, paced: bool = True) -> None:
        """Play a step from its beginning."""
        self.index = index
        self.state = "seeking"
        self._paced = paced
        self._problems = []
        self._evidence = {}
        self._work = self._visit(index)

    def next(self) -> None:
        """Finish the wait at once, or else show the task's solution, or else go on to the next step."""
        if self.state == "waiting" and self._paced:
            self._paced = False
        elif self.state == "unsolved" and self.step.task and self._own_changes != self.step.task.solution:
            self._changes[self.index] = dict(self.step.task.solution)
            self.go(self.index)
        elif self.index + 1 < len(self.script.steps):
            self.go(self.index + 1)

    def back(self) -> None:
        """To the end of the step before."""
        self.go(max(self.index - 1, 0), paced=self.index == 0)

    def again(self) -> None:
        """Play this step as it was written, without the learner's changes."""
        self._changes.pop(self.index, None)
        self.go(self.index)

    def edit(self, key: str, value: Any) -> None:
        """Play the step again with this setting. One that is live changes on the spot, if training is under way."""
        task = self.step.task
        changes = {other: kept for other, kept in self._own_changes.items() if other != key} | {key: value}
        if task and task.changes:
            changes = dict(list(changes.items())[-task.changes :])
        changed(self._settings(), changes)
        self._changes[self.index] = changes
        if self.moving and self.state != "seeking" and not task and is_live(self._settings(), key):
            self.playback.edit(key, value)
        else:
            self.go(self.index)

    def pick(self, move: Callable[[Pick], Pick]) -> None:
        """Follow another weight or case, in the views that follow one."""
        views = (panel.view for row in self.page().rows for panel in row)
        if pick := next((view.pick for view in views if isinstance(view, Diagram | Derivation) and view.pick), None):
            self._observer.follow(move(pick).focus)
            if self.state != "waiting":
                self._problems = []
                self._judge(self.step)

    def take_step(self, *, phase: bool = False) -> None:
        """A wait goes on by its own least unit. After it, training goes on only if the step offers that."""
        if self.state == "waiting":
            self._single = True
            self.advance()
            self._single = False
        elif self._may_run_on():
            self.playback.take_phase() if phase else self.playback.take_steps(1)

    def run_on(self) -> None:
        if self._may_run_on() and not self.moving:
            self._paced = True
            self._work = self._train(Wait(end="run"), self.step)

    def save(self) -> None:
        """A lesson keeps no run."""

    def advance(self) -> float:
        """Do a piece of the work in hand. Returns the seconds that it should be seen to last."""
        try:
            rest = next(self._work, None) if self._work else None
        except InputError as error:  # Some settings are refused only by the model, or for this data.
            if not self._own_changes:
                raise
            self.again()
            self._problems.append(f"Your change was undone. {error}")
            return 0.0
        if rest is None:
            self._work = None
        self._rest = rest or 0.0
        return self._rest

    def finish(self) -> None:
        while self.moving:
            self.advance()

    # Playing a step.

    @property
    def _own_changes(self) -> dict[str, Any]:
        return self._changes.get(self.index, {})

    def _may_run_on(self) -> bool:
        return "run" in self.step.tools and self.state != "seeking" and not self.playback.is_over

    def _visit(self, index: int) -> Work:
        for earlier, step in enumerate(self.script.steps[:index]):
            if earlier not in self._ends:
                yield from self._begin(earlier, _solution(step))
                yield from self._wait(step)
                self._note_end(earlier)
        step = self.step
        yield from self._begin(index, self._own_changes)
        self.state = "waiting"
        if step.wait.trains:
            yield 0.0
            yield from self._wait(step)
        if self._own_changes == _solution(step):
            self._note_end(index)
        self._judge(step)

    def _note_end(self, index: int) -> None:
        assert self.playback.moment
        self._ends[index] = self.playback.moment

    def _begin(self, index: int, changes: Mapping[str, Any]) -> Work:
        step = self.script.steps[index]
        start = Moment(step.restart) if step.restart else self._ends[index - 1]
        for _ in self.playback.seek(start.with_changes({**step.edits, **changes})):
            yield 0.0
        self._observer.follow(step.focus)
        self._observer.remember(step.formulas())

    def _wait(self, step: Step) -> Work:
        if step.wait.trains and self.playback.is_over:
            self._complain("The run had ended before this step began. Raise train.epochs, or add restart = true.")
        elif step.wait.by_phase:
            yield from self._walk(step.wait, step)
        elif step.wait.trains:
            yield from self._train(step.wait, step)

    def _walk(self, wait: Wait, step: Step) -> Work:
        seen: list[str] = []
        while not self.playback.is_over and len(seen) < (wait.phases or _MOST_PHASES):
            self.playback.take_phase()
            seen.append(self.playback.phase)
            if seen[-1] == wait.phase or len(seen) == wait.phases:
                return
            pace = self._pace(step, _PHASES_A_SECOND)
            yield 1 / pace if pace else 0.0
        if wait.phase:
            self._complain(f"The phase {wait.phase!r} never came. These did: {', '.join(dict.fromkeys(seen))}.")

    def _train(self, wait: Wait, step: Step) -> Work:
        playback = self.playback
        plan = playback.trainer.plan
        last = playback.step + (wait.steps or math.ceil(wait.epochs * plan.loader.steps_per_epoch) or math.inf)
        while True:
            pace = self._pace(step, self.script.settings.preset.pace * plan.stage.pace)
            count = min(playback.stride, last - playback.step)
            if self._single or pace:
                count = min(count, 1 if self._single else math.ceil(pace * self._tick))
            if wait.until or wait.end == "stage":  # It stops wherever the loop may log, so no pace changes its end.
                count = min(count, max(plan.free_steps(), 1))
            logged = playback.trainer.position.logged_at
            playback.take_steps(int(count))
            if wait.until and playback.trainer.position.logged_at != logged and self._has_come(wait):
                return
            if playback.step >= last or playback.is_over or (wait.end == "stage" and plan.position.at_end):
                break
            yield count / pace if pace and not playback.trainer.evaluating else 0.0
        if wait.until and not step.task and not self._own_changes:
            self._complain(f"The step waited in vain for `{wait.until.source}`.")

    def _has_come(self, wait: Wait) -> bool:
        assert wait.until
        try:
            return self._observer.readings().holds(wait.until)
        except InputError:  # A metric may not have been logged yet.
            return False

    def _pace(self, step: Step, usual: float) -> float:
        if not self._tick or not self._paced or self.state == "seeking":
            return 0.0
        return usual if step.pace is None else step.pace

    def _complain(self, problem: str) -> None:
        if self.state != "seeking":
            self._problems.append(problem)

    def _judge(self, step: Step) -> None:
        readings = self._observer.readings()
        self.state = "unsolved" if step.task else "done"
        try:
            if step.task:
                self._evidence["the goal"] = readings.evidence(step.task.goal)
                if not readings.holds(step.task.goal):
                    return
                self.state = "solved"
            for words, condition in step.claims.items():
                self._evidence[words] = readings.evidence(condition)
                if not readings.holds(condition):
                    as_written = self._own_changes == _solution(step) and self._observer.focus == step.focus
                    self._complain(f"{'In this run' if as_written else 'With your choice'}, “{words}” is not so.")
        except InputError as error:
            self._complain(str(error))

    # What it shows.

    def page(self) -> Page:
        step = self.step
        seeking = self.state == "seeking"
        readings = Readings({}, {}) if seeking else self._observer.readings()
        faults: list[str] = []
        then = {"done": step.then, "solved": step.then, "unsolved": step.task and step.task.hint}.get(self.state)
        page = Page(
            index=self.index,
            state=self.state,
            text=readings.fill(step.text, faults),
            then=readings.fill(then, faults) if then else "",
            rows=tuple(tuple(Panel(slot.view, readings.fill(slot.title, faults)) for slot in row) for row in step.rows),
            moving=self.moving,
            flat_out=not self._rest,
        )
        if seeking:
            return page
        assert self.playback.moment
        moment = self.playback.moment
        ahead = self.script.steps[self.index if "run" in step.tools else self.index + 1 :]
        awaited = {slot.view for later in ahead for row in later.rows for slot in row}
        panels = ([self._observer.panel(slot, readings, faults, awaited) for slot in row] for row in step.rows)
        return replace(
            page,
            rows=tuple(map(tuple, panels)),
            dials=self._dials(),
            place=self._observer.place(),
            problems=tuple(dict.fromkeys(self._problems + ([] if self.state == "waiting" else faults))),
            notice=self.playback.trainer.recorders[0].summary.message.partition(". ")[0],
            evidence=dict(self._evidence),
            settings=replace(moment.settings, events=(*moment.settings.events, *moment.edits)),
        )

    def _dials(self) -> tuple[Dial, ...]:
        dials = []
        for knob in self.step.knobs:
            field, value = look_up(self._settings(), knob.key)
            values = tuple(field.check(each) for each in knob.values)
            dials.append(Dial(knob.key, knob.label, field, value, values, knob.key in self._own_changes))
        return tuple(dials)

    def _settings(self) -> Settings:
        return self.model.settings


def _solution(step: Step) -> Mapping[str, Any]:
    return step.task.solution if step.task else {}
