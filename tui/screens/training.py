"""The training screen: everything that the watcher can do to a run."""

import dataclasses
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from textual.binding import Binding, BindingType

from reverie.engine.errors import InputError, ReverieError
from reverie.engine.interactive.reproduce import command_for, save_preset, spell_value
from reverie.engine.settings import Field, Settings, parse_value, resolve
from reverie.engine.training.control import ENDED
from reverie.engine.training.request import RunRequest
from reverie.engine.views import Curve, Line, ViewInfo
from reverie.tui.commands.output import beside_baseline
from reverie.tui.jobs import InHand
from reverie.tui.panes.menu import Item, Paragraph
from reverie.tui.panes.pane import Pane
from reverie.tui.panes.side import Side, live_keys
from reverie.tui.screens.base import Base, about
from reverie.tui.screens.dialogs import Choice, Prompt, Sheet, ask_for_file
from reverie.tui.screens.form import ask_value, form_items
from reverie.tui.screens.picking import Picking
from reverie.tui.worker import Session

_CHIEF_JOBS = ("forecast", "recommend", "predict", "sample", "recall", "encode")
_PACES = (0.5, 1, 2, 5, 10, 30, 100, 300, 1000, 0)
_ROUND = (1, 1.5, 2, 3, 5, 7)
_TIME = Binding.Group("Training")
_SETTINGS = Binding.Group("Settings")
_USING = Binding.Group("Using")
_KEEPING = Binding.Group("Keeping")


class Training(Picking):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "pause", "Pause, or go on", group=_TIME),
        Binding("full_stop", "step(False)", "Take one step", group=_TIME),
        Binding("comma", "step(True)", "Take one phase of a step", group=_TIME),
        Binding("less_than_sign", "pace(-1)", "Go slower", group=_TIME),
        Binding("greater_than_sign", "pace(1)", "Go faster, up to full speed", group=_TIME),
        Binding("r", "restart", "Restart from the beginning, as a new run", group=_TIME),
        Binding("p,slash", "presets", "Switch to another preset", group=_SETTINGS),
        Binding("e", "edit", "Edit a setting while it trains", group=_SETTINGS),
        Binding("down", "select(1)", "Choose a live setting", key_display="↑ ↓", group=_SETTINGS),
        Binding("up", "select(-1)"),
        Binding("right_square_bracket", "nudge(1)", "Raise the chosen setting", group=_SETTINGS),
        Binding("left_square_bracket", "nudge(-1)", "Lower the chosen setting", group=_SETTINGS),
        Binding("b", "branch", "Rewind to a checkpoint and branch", group=_TIME),
        Binding("u", "jobs", "Use the run: predict, sample, export, sweep", group=_USING),
        Binding("t", "touch", "Touch the model: draw, add points, pick units", group=_USING),
        Binding("i", "about", "Read about the preset, the views and the data", group=_USING),
        Binding("s", "save", "Save a checkpoint now", group=_KEEPING),
        Binding("c", "command", "Copy the command that repeats this run", group=_KEEPING),
        Binding("P", "keep", "Save the settings as a preset", group=_KEEPING),
        Binding("w", "write", "Plot the view to a file, or write its numbers", group=_KEEPING),
        Binding("o,ctrl+o", "app.browse", "Browse the runs: open, resume, compare", group=_USING),
        Binding("a", "adopt", "Resume or extend the run, or take it over", group=_TIME),
        Binding("d", "detach", "Detach: quit, and train on in the background", group=_KEEPING),
    ]

    def __init__(self, session: Session, ghosts: Iterable[tuple[str, Path]] = ()) -> None:
        super().__init__(session)
        self.haunt(ghosts)
        self._has_walked = False
        self._asked: dict[str, Any] = {}
        """Edits sent, which a snapshot may not show yet."""

    def hints(self) -> list[tuple[str, str]]:
        """Only keys that would do something, with the most needed first."""
        now = self.snapshot
        last = [("?", "help"), ("q", "quit")]
        if now.status == "failed" and not now.path:
            return [("p", "presets"), ("o", "runs"), *last]
        first_job = next((job for job in _CHIEF_JOBS if self.offer and job in self.offer.commands), "eval")
        use = ("u", f"{first_job}…")
        touch = [("t", "touch")] if self._can_touch() else []
        if now.status in ENDED or self.request.read_only:
            word = {"finished": "extend", "running": "take over"}.get(now.status, "resume")
            first = [use, ("a", word)]
            rest = [*touch, ("p", "presets"), ("r", "restart"), ("o", "runs"), ("b", "branch")]
        else:
            first = [("space", "go on" if self.control.paused else "pause"), (".", "step"), (",", "phase")]
            edit = [("e", "edit")] if self.side.chosen else []
            rest = [*edit, *touch, ("p", "presets"), use, ("r", "restart")]
        if len(self.app.screen_stack) > 2 and not self.zoomed:
            first.append(("esc", "back"))
        looking = super().hints()
        return [*first, *self.picking_hints(), ("i", "about"), *looking[:1], *rest[:2], *looking[1:], *rest[2:], *last]

    def in_hand(self) -> InHand:
        now = self.snapshot
        if now.status not in ENDED:
            self.control.save()  # A job reads the run's folder.
        # "auto" is left to each of a sweep's trials. Data that has no file is named in the run's own settings.
        settings = self.request.settings if self.request.source is None else None
        if settings and now.settings:
            settings = settings.replace({key: now.settings.values()[key] for key in self._asked})
        return InHand(now.path, settings, self.offer, self.request.trusted)

    def draw(self, *, thrifty: bool = False) -> None:
        now = self.snapshot
        is_ours = self.control.on_snapshot == self._summon
        was_taken = now.status == "stopped" and not self.request.read_only and is_ours
        was_released = self.is_active and not self.reverie.worker.current
        if now.path and (was_taken or was_released):
            # Another process has stopped the run, or another run was opened meanwhile. The folder still shows it.
            self.reverie.start(RunRequest(run=now.path, read_only=True, trusted=self.request.trusted))
        else:
            super().draw(thrifty=thrifty)

    def haunt(self, runs: Iterable[tuple[str, Path]]) -> None:
        """Draw other runs' curves behind this one's, under these names."""
        ghosts: dict[str, tuple[Line, ...]] = {}
        for label, path in runs:
            from reverie.engine.interactive.comparison import curves_of

            for name, curve in curves_of(path).items():
                lines = (dataclasses.replace(line, name=label) for line in curve.lines)
                ghosts[name] = (*ghosts.get(name, ()), *lines)
        self.curve.ghosts = ghosts
        self.curve.canvas = None

    def _steerable(self) -> bool:
        if self.request.read_only:
            self.tell("This run is only being shown. Press a to train it here.")
        elif self.snapshot.status in ENDED and not self.snapshot.path:
            self.tell("The run could not begin. Press p to change its settings or its data.")
        elif self.snapshot.status in ENDED:
            self.tell("The run has ended. Press a to train on, b to rewind and branch, or r to restart.")
        return not self.request.read_only and self.snapshot.status not in ENDED

    def _recorded(self) -> Settings:
        """The settings that the run began with, and its events."""
        from reverie.engine.runs.folder import RunFolder

        if not self.snapshot.path:
            raise InputError("The run has not begun.")
        return RunFolder(self.snapshot.path).settings(trusted=self.request.trusted)

    # Time.

    def action_pause(self) -> None:
        if self._steerable():
            self.control.pause(not self.control.paused)
            self.hurry()

    def action_step(self, phase: bool) -> None:
        if self._steerable():
            if phase and not self._has_walked:  # Only once, as the user may prefer to walk with another view.
                self._has_walked = True
                self.reveal()
            self.control.step(phase=phase)
            self.hurry()

    def action_pace(self, by: int) -> None:
        if self._steerable():
            pace = self.control.pace or math.inf
            faster = [step for step in _PACES if (step or math.inf) > pace]
            slower = [step for step in _PACES if 0 < step < min(pace, 101 if pace == math.inf else pace)]
            self.control.set_pace(next(iter(faster), 0) if by > 0 else max(slower, default=_PACES[0]))
            self.tell(f"{self.pace:g} steps a second." if self.pace else "Full speed.")

    def action_restart(self) -> None:
        """With the settings that it began with: what was steered since is left behind."""
        try:
            settings = self.request.settings or dataclasses.replace(self._recorded(), events=())
        except ReverieError as error:
            self.tell(str(error), "bad")
        else:
            settings = dataclasses.replace(settings, steps=())  # With them, a lesson would begin.
            self.reverie.start(RunRequest(settings, source=self.request.source), paused=self.control.paused)

    def action_branch(self) -> None:
        from reverie.engine.runs import checkpoints
        from reverie.engine.runs.folder import RunFolder

        if not (path := self.snapshot.path):
            return

        def branch(step: int | None) -> None:
            if step is not None:
                request = RunRequest(run=path, at=step, branch=True, trusted=self.request.trusted)
                self.reverie.start(
                    request, paused=True, ghosts=[("before", path)], news="Change a setting with e, then press space."
                )

        steps = checkpoints.steps(RunFolder(path))[::-1]
        last = max(self.snapshot.step, 1)
        items = [Item((f"step {step:,}", f"{step / last:.0%} of the way to here"), step) for step in steps]
        self.app.push_screen(Choice("Rewind to, and branch as a new run", items), branch)

    def action_adopt(self) -> None:
        now = self.snapshot
        if now.path and now.status == "finished":
            self.app.push_screen(ask_to_extend(self, now.path, now.epoch, self.request.trusted))
        elif now.path and (self.request.read_only or now.status in ENDED):
            self.reverie.start(
                RunRequest(run=now.path, take_over=True, trusted=self.request.trusted), paused=now.status == "diverged"
            )

    def action_detach(self) -> None:
        from reverie.engine.training.background import has_set_end

        now = self.snapshot
        if now.settings and not has_set_end(now) and now.status not in ENDED and not self.request.read_only:
            self.tell("This run has no set end, so it is not left running unwatched. Press q to save and quit.")
        else:
            self.reverie.leave(detach=True)

    # Settings.

    def action_presets(self) -> None:
        settings = self.snapshot.settings or self.request.settings
        self.reverie.pick(settings.preset.name if settings else "")

    def on_side_picked(self, event: Side.Picked) -> None:
        if event.key:
            self._ask(event.key)
        elif self.side.settings and event.preset != self.side.settings.preset.name:
            self.reverie.start(RunRequest(resolve(event.preset)))

    def action_edit(self) -> None:
        if settings := self._live_settings():
            items = form_items(settings, sorted(live_keys(settings), key=lambda key: key.startswith("model.")))
            self.app.push_screen(Choice("Change while it trains", items, self.side.chosen), self._ask)

    def action_select(self, by: int) -> None:
        if settings := self._live_settings():
            keys = live_keys(settings)
            key = self.side.chosen = keys[(keys.index(self.side.chosen) + by) % len(keys)]
            field = settings.fields()[key]
            self.tell(f"{key} is {spell_value(field, settings.values()[key])}: {field.help}. [ and ] change it.")

    def action_nudge(self, by: int) -> None:
        if settings := self._live_settings():
            key = self.side.chosen
            field = settings.fields()[key]
            value = self._asked.get(key, settings.values()[key])
            try:
                self._set(key, nudged(field, value, by))
            except InputError as error:
                self.tell(str(error), "warning")

    def _live_settings(self) -> Settings | None:
        settings = self.snapshot.settings
        if not self._steerable() or not settings:
            return None
        if not live_keys(settings):
            self.tell("No setting of this model can change mid-run. Press p to start one with other settings.")
            return None
        self.side.describe(settings)
        return settings

    def _ask(self, key: str | None) -> None:
        if key and (settings := self._live_settings()):
            self.side.chosen = key
            ask_value(self.app, settings.fields()[key], settings.values()[key], lambda value: self._set(key, value))

    def _set(self, key: str, value: Any) -> None:
        assert self.snapshot.settings
        self._asked[key] = value = self.snapshot.settings.event(0, key, value).value
        self.control.set(key, value)
        self.tell(f"{key} is now {spell_value(self.snapshot.settings.fields()[key], value)}.")
        self.hurry()

    # Keeping.

    def action_save(self) -> None:
        def saved(_: object) -> None:
            self.call_later(self.tell, f"Saved in {self.snapshot.path}.", "good")

        if self._steerable():
            self.control.save()
            self.control.submit(saved)

    def action_command(self) -> None:
        def show() -> None:
            assert self.snapshot.path
            try:
                settings = self._recorded()
                # With "auto" unsettled, the command is shorter.
                if self.request.settings and self.request.source is None:
                    settings = dataclasses.replace(self.request.settings, events=settings.events)
                command = command_for(settings, self.snapshot.path)
            except ReverieError as error:
                self.tell(str(error), "bad")
                return
            self.app.copy_to_clipboard(command)
            note = "It is on the clipboard, if your terminal allows that. The run's config.toml says the same."
            self.app.push_screen(
                Sheet("To repeat this run", [Paragraph(command, "bright"), Paragraph(), Paragraph(note, "dim")])
            )

        if self.snapshot.path and self.snapshot.status in ENDED:
            show()
        elif self.snapshot.path:
            self.control.save()  # That writes the latest edits into config.toml.
            self.control.submit(lambda _: self.call_later(show))

    def action_keep(self) -> None:
        if settings := self.snapshot.settings:

            def write(path: Path) -> None:
                save_preset(settings, path)
                self.tell(f"Wrote {path.absolute()}. `reverie run {path}` trains it.", "good")

            help = "The settings as they now stand, with your edits, as a TOML file."
            self.app.push_screen(ask_for_file("Save as a preset", help, _file_name("my", settings, ".toml"), write))

    def action_write(self) -> None:
        pane = self.current
        settings = self.snapshot.settings
        if not settings or not isinstance(pane, Pane) or not (view := pane.view):
            self.tell("Go to a pane that shows something first.")
            return
        name = next(name for name, shown in pane.views.items() if shown is view)
        if pane.lens.log is not None and isinstance(view, Curve):
            view = dataclasses.replace(view, log=pane.lens.log)

        def write(path: Path) -> None:
            from reverie.engine.pictures.files import save_view

            save_view(view, path, name)
            self.tell(f"Wrote {path.absolute()}.", "good")

        help = "End the name in .png for a picture, or in .csv for the numbers."
        self.app.push_screen(ask_for_file(f"Save {name}", help, _file_name(name, settings, ".png"), write))

    # Other screens.

    def action_about(self) -> None:
        now = self.snapshot
        if settings := now.settings or self.request.settings:
            labelled = {
                "In sight": [f"{info.name}: {info.caption}" for info in self._in_sight() if info.caption],
                "Run": [str(now.path)] if now.path else [],
                "Data": [settings.data.source, *now.notes],
                "Diagnosis": self.checkup.diagnoses if self.checkup else (),
                "Result": [*beside_baseline(now.summary.report), *now.summary.remarks] if now.summary else (),
                "Fault": [now.message] if now.message and now.status != "loading" else [],
            }
            facts = [Paragraph("\n".join(texts), label=label) for label, texts in labelled.items() if texts]
            summary, *rest = about(settings.preset)
            paragraphs = [summary, *facts, Paragraph(), *rest]
            self.app.push_screen(Sheet(settings.preset.name, paragraphs, spare=self.app.size.height // 2))

    def _in_sight(self) -> list[ViewInfo]:
        return [tab for pane in self.panes if pane.display for tab in pane.tabs if tab.name in pane.wanted()]

    def _can_touch(self) -> bool:
        return bool(self.offer and self.offer.has_tools) and self.snapshot.status not in ("failed", "diverged")

    def action_touch(self) -> None:
        from reverie.tui.screens.touch import Touch

        if self.snapshot.status in ("loading", "failed", "diverged"):
            self.tell("There is no sound model to touch.")
        elif self.offer and not self.offer.has_tools:
            self.tell("There is nothing to touch in this model. Press u to put it to work.")
        else:
            self.app.push_screen(Touch(self.control))


def ask_to_extend(screen: Base, run: Path, done: float, trusted: bool = False) -> Prompt:
    epochs = math.ceil(done)

    def accept(text: str) -> None:
        total = parse_value(text)
        if not isinstance(total, int) or total <= epochs:
            raise InputError(f"Give a whole number above {epochs}.")
        screen.reverie.start(RunRequest(run=run, epochs=total, trusted=trusted))

    return Prompt("Extend the run", f"It finished at epoch {epochs}. How many epochs in all?", str(2 * epochs), accept)


def nudged(field: Field, value: Any, by: int) -> Any:
    """The next round value up or down: 1, 1.5, 2, 3, 5, 7 and so on, or tenths and then 0.95, 0.99 for a share."""
    if field.type is bool or field.choices:
        choices = [False, True] if field.type is bool else [choice for choice in field.choices if choice != "auto"]
        return choices[(choices.index(value) + by) % len(choices)]
    if not isinstance(value, int | float):
        raise InputError(f"Press e to edit {field.key}.")
    if field.bounds.get("below", field.bounds.get("at most")) == 1:
        ladder = [0.0, 0.01, 0.02, 0.05, *(tenths / 10 for tenths in range(1, 10)), 0.95, 0.99, 0.999, 1.0]
    else:
        ladder = [0.0, *(float(f"{step}e{power}") for power in range(-5, 7) for step in _ROUND)]
    ladder = [step for step in ladder if field.type is float or step.is_integer()]
    return next((step for step in ladder[::by] if (step - value) * by > 0), value)


def _file_name(word: str, settings: Settings, suffix: str) -> str:
    return re.sub(r"\W+", "-", f"{settings.preset.name}-{word}") + suffix
