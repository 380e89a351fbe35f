"""A lesson's steps, read from its preset and checked. Nothing here loads torch or NumPy."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from reverie.engine.errors import InputError, unknown
from reverie.engine.lessons.controls import changed, is_live, look_up, net_and_key, with_nets
from reverie.engine.lessons.formulas import Formula, Template
from reverie.engine.settings import Settings, catalogue, resolve
from reverie.engine.views import Focus

T = TypeVar("T")
TOOLS = ("run", "weight", "case")
"""The controls that are not settings."""
_STEP_KEYS = (
    *("title", "text", "then", "views", "weight", "case", "claims"),
    *("restart", "preset", "nets", "set", "wait", "pace", "paused", "controls", "task"),
)
_NOUNS = {str: "text", bool: "true or false", int: "a whole number", float: "a number", list: "a list", dict: "a table"}


@dataclass(frozen=True)
class Wait:
    """How far training goes in a step. The default is nowhere: the step waits only for a key."""

    phases: int = 0
    phase: str = ""
    steps: int = 0
    epochs: float = 0.0
    until: Formula | None = None
    """With `steps` or `epochs`, those are the most that it may take."""
    end: Literal["", "stage", "run"] = ""

    @property
    def by_phase(self) -> bool:
        return bool(self.phases or self.phase)

    @property
    def trains(self) -> bool:
        return self != Wait()


@dataclass(frozen=True)
class Slot:
    """A place on the screen for a view."""

    view: str
    title: Template


@dataclass(frozen=True)
class Knob:
    """A setting that the learner may change."""

    key: str
    label: str
    values: tuple[Any, ...]
    """Those that the arrows go through; empty for the setting's usual ones."""


@dataclass(frozen=True)
class Task:
    goal: Formula
    solution: Mapping[str, Any]
    hint: Template
    changes: int
    """The most settings that may differ at once; 0 for any number."""


@dataclass(frozen=True)
class Step:
    title: str
    text: Template
    then: Template
    """Added once the wait is over, or the task is solved."""
    rows: tuple[tuple[Slot, ...], ...]
    focus: Focus
    claims: Mapping[str, Formula]
    """Words of the text, each with the condition that makes them true once the wait is over."""
    wait: Wait
    pace: float | None
    paused: bool
    knobs: tuple[Knob, ...]
    tools: tuple[str, ...]
    task: Task | None
    restart: Settings | None
    """Those of a new run, if the step begins one."""
    edits: Mapping[str, Any] = field(default_factory=dict)
    """Live settings that change as it begins."""

    def formulas(self) -> Iterator[Formula]:
        templates = [self.text, self.then, *(slot.title for row in self.rows for slot in row)]
        if self.task:
            templates.append(self.task.hint)
            yield self.task.goal
        if self.wait.until:
            yield self.wait.until
        yield from self.claims.values()
        for template in templates:
            yield from template.formulas()


@dataclass(frozen=True)
class Script:
    settings: Settings
    steps: tuple[Step, ...]

    @classmethod
    def of(cls, settings: Settings) -> "Script":
        name = settings.preset.name
        if not settings.steps:
            raise InputError(f"{name} has no [[steps]], so it is not a lesson. `reverie course` lists the lessons.")
        if not isinstance(settings.steps, list) or not all(isinstance(table, dict) for table in settings.steps):
            raise InputError(f"In {name}, begin each step with [[steps]], in double brackets.")
        steps: list[Step] = []
        running = first = dataclasses.replace(settings, steps=())
        for number, table in enumerate(settings.steps, 1):
            try:
                step = _step(table, first, running, steps[-1] if steps else None)
                running = changed(step.restart or running, step.edits)
                _check_controls(step, running)
                if step.task:
                    running = changed(running, step.task.solution)
            except InputError as error:
                raise InputError(f"{name}, step {number}: {error}") from None
            steps.append(step)
        return cls(settings, tuple(steps))


def _step(table: Mapping[str, Any], first: Settings, running: Settings, last: Step | None) -> Step:
    _require_known(table, _STEP_KEYS, "key of a step")
    text = Template.parse(_get(table, "text", ""))
    then = Template.parse(_get(table, "then", ""))
    if not text.source:
        raise InputError("It has no text.")
    rows = _rows(_get(table, "views", [])) or (last.rows if last else ())
    if not rows:
        raise InputError('It names no views. Add some, such as views = ["loss"].')
    controls: list[Any] = _get(table, "controls", [])
    changes = _dotted(_get(table, "set", {}))
    restart = None
    if not last or table.keys() & {"preset", "nets"} or _get(table, "restart", False):
        restart = _preset(_get(table, "preset", ""), first, changes)
        if "nets" in table:
            restart = with_nets(restart, _get(table, "nets", []))
        restart = changed(restart, changes)
    elif fixed := [key for key in changes if not is_live(running, key)]:
        raise InputError(f"{fixed[0]} cannot change during a run. Add restart = true.")
    return Step(
        title=_get(table, "title", ""),
        text=text,
        then=then,
        rows=rows,
        focus=_focus(table, last.focus if last else Focus()),
        claims=_claims(_get(table, "claims", {}), f"{text.source} {then.source}"),
        wait=_wait(table.get("wait", "key")),
        pace=_get(table, "pace", 0.0) if "pace" in table else None,
        paused=_get(table, "paused", False),
        knobs=tuple(_knob(entry) for entry in controls if entry not in TOOLS),
        tools=tuple(entry for entry in controls if entry in TOOLS),
        task=_task(_get(table, "task", {})) if "task" in table else None,
        restart=restart,
        edits={} if restart else changes,
    )


def _preset(name: str, first: Settings, changes: Mapping[str, Any]) -> Settings:
    """The lesson's own settings, or those of another preset with the lesson's seed, device and pace."""
    if not name:
        return first
    if name not in (names := [info.name for info in catalogue()]):
        raise unknown("preset", name, names)
    source = {key: value for key, value in changes.items() if key == "data.source"}
    return dataclasses.replace(resolve(name, source), preset=first.preset, run=first.run, steps=())


def _rows(views: Sequence[Any]) -> tuple[tuple[Slot, ...], ...]:
    rows = views if all(isinstance(row, list) for row in views) else [views]
    if not all(row and all(isinstance(entry, str) for entry in row) for row in rows):
        raise InputError('views must be a list of names, or a list of rows: [["a", "b"], ["c"]].')
    return tuple(tuple(map(_slot, row)) for row in rows)


def _slot(entry: str) -> Slot:
    view, _, title = entry.partition(": ")
    return Slot(view, Template.parse(title or view))


def _focus(table: Mapping[str, Any], focus: Focus) -> Focus:
    """A script counts from 1, as the screen does."""
    if "weight" in table:
        match table["weight"]:
            case [int(layer), int(source), int(target)] if min(layer, source, target) > 0:
                focus = dataclasses.replace(focus, layer=layer - 1, source=source - 1, target=target - 1)
            case other:
                raise InputError(f"weight must be [layer, from, to], each counted from 1; got {other!r}.")
    if "case" in table:
        if not _get(table, "case", 1):
            raise InputError("case is counted from 1; got 0.")
        focus = dataclasses.replace(focus, case=table["case"] - 1)
    return focus


def _claims(table: Mapping[str, Any], text: str) -> dict[str, Formula]:
    for words in table:
        if words not in text:
            raise InputError(f"The claim {words!r} must quote the step's text, and those words are not in it.")
    return {words: Formula.condition(_get(table, words, "")) for words in table}


def _wait(given: Any) -> Wait:
    named = {"key": Wait(), "stage": Wait(end="stage"), "end": Wait(end="run")}
    if not isinstance(given, dict):
        if str(given) not in named:
            raise InputError(f'wait must be "key", "stage", "end" or a table such as {{ steps = 10 }}; got {given!r}.')
        return named[given]
    _require_known(given, ("phases", "phase", "steps", "epochs", "until"), "key of wait")
    if len(given.keys() - {"until"}) > 1 or ("until" in given and given.keys() & {"phase", "phases"}):
        raise InputError("wait takes one of phase, phases, steps and epochs. Only steps or epochs may go with until.")
    return Wait(
        phases=_get(given, "phases", 0),
        phase=_get(given, "phase", ""),
        steps=_get(given, "steps", 0),
        epochs=_get(given, "epochs", 0.0),
        until=Formula.condition(_get(given, "until", "")) if "until" in given else None,
    )


def _knob(entry: Any) -> Knob:
    table = entry if isinstance(entry, dict) else {"key": entry}
    _require_known(table, ("key", "label", "values"), "key of a control")
    key = _get(table, "key", "")
    if "." not in key:
        raise InputError(f"A control is a setting's key, such as train.momentum, or {' or '.join(TOOLS)}; got {key!r}.")
    net, setting = net_and_key(key)
    label = setting.partition(".")[2].replace("_", " ")
    return Knob(key, _get(table, "label", f"{net}: {label}" if net else label), tuple(_get(table, "values", [])))


def _task(table: Mapping[str, Any]) -> Task:
    _require_known(table, ("goal", "solution", "hint", "changes"), "key of a task")
    if not table.get("goal") or not table.get("solution"):
        raise InputError("A task needs a goal and a solution.")
    goal = Formula.condition(_get(table, "goal", ""))
    solution = _dotted(_get(table, "solution", {}))
    return Task(goal, solution, Template.parse(_get(table, "hint", "")), _get(table, "changes", 0))


def _check_controls(step: Step, settings: Settings) -> None:
    for knob in step.knobs:
        for value in (look_up(settings, knob.key)[1], *knob.values):
            changed(settings, {knob.key: value})
    if task := step.task:
        if hidden := task.solution.keys() - {knob.key for knob in step.knobs}:
            raise InputError(f"The solution changes {min(hidden)}, which is not among the step's controls.")
        if 0 < task.changes < len(task.solution):
            raise InputError(f"The solution changes {len(task.solution)} settings, and the task allows {task.changes}.")


def _dotted(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads a bare dotted key as tables within tables. A setting's key ends one name after its section."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        key = prefix + name
        is_whole = "." in net_and_key(key)[1] and not key.endswith((".model", ".train", ".data"))
        flat |= _dotted(value, f"{key}.") if isinstance(value, dict) and not is_whole else {key: value}
    return flat


def _require_known(table: Mapping[str, Any], known: Sequence[str], what: str) -> None:
    for key in table:
        if key not in known:
            raise unknown(what, key, known)


def _get(table: Mapping[str, Any], key: str, default: T) -> T:
    """A value of the default's type. No number may be negative."""
    value = table.get(key, default)
    kind = type(default)
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind:
        raise InputError(f"{key} must be {_NOUNS[kind]}; got {value!r}.")
    if isinstance(value, int | float) and not 0 <= value < 1e12:
        raise InputError(f"{key} must be at least 0, and finite; got {value!r}.")
    return value
