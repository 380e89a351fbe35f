"""A job's options, and then what it said and what it wrote."""

import asyncio
import re
import shlex
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.worker import Worker

from reverie.engine.errors import ReverieError
from reverie.engine.output.files import encoding_file
from reverie.engine.runs.folder import RunFolder
from reverie.engine.views import Text, View
from reverie.tui import jobs
from reverie.tui.drawing.words import short_path
from reverie.tui.jobs import InHand, Option, Result
from reverie.tui.panes.lines import Keys, Title
from reverie.tui.panes.menu import Item, Menu, Page, Paragraph
from reverie.tui.panes.pane import Pane
from reverie.tui.screens.base import Base
from reverie.tui.screens.dialogs import Prompt, ask_for_file, require_new
from reverie.tui.screens.folders import FileChoice

_GO = "go"
_JOB = Binding.Group("The job")
_FIRST_VALUES = {"forecast": {"--steps": ["12"]}}


class Job(Base):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "go", "Do it, as the options now stand", group=_JOB),
        Binding("delete,backspace", "clear", "Leave the option out", key_display="del", group=_JOB),
        Binding("tab,shift+tab", "app.focus_next", "Go between the options and the report", group=_JOB),
        Binding("escape", "back", "Stop it, or go back", group=_JOB),
    ]

    def __init__(self, job: str, hand: InHand) -> None:
        super().__init__()
        self.job = job
        self.hand = hand
        self.options = jobs.options_of(job)
        self.values: dict[str, list[str]] = dict(_FIRST_VALUES.get(job, {}))
        self.form = Menu(jobs.summary_of(job))
        self.report = Page("Report")
        self.answers = Pane("Answers")
        self.keys = Keys()
        self.answers.can_focus = self.answers.display = False
        self._names_the_file = bool(jobs.JOBS[job])
        """Until the user does."""
        self._work: Worker[None] | None = None

    def in_hand(self) -> InHand:
        return self.hand

    def compose(self) -> ComposeResult:
        yield from (Title(f"{self.job}  {self._subject()}"), self.form, self.report, self.answers, self.keys)

    def on_mount(self) -> None:
        self._fill()
        if missing := self._missing():
            self.ask(missing)
        elif self.job == "eval":  # It writes nothing, so there is no need to ask.
            self.action_go()

    def on_menu_moved(self) -> None:
        self._hint()

    def on_descendant_focus(self) -> None:
        self._hint()

    def on_menu_chosen(self, event: Menu.Chosen) -> None:
        if event.value == _GO:
            self.action_go()
        elif not self._work:
            self.ask(self.options[event.value])

    def ask(self, option: Option) -> None:
        title = f"{self.job}: {option.flag.removeprefix('--')}"
        present = next(iter(self.values.get(option.flag, ())), "")

        def accept(text: str | None) -> None:
            if text is not None:
                self.set(option.flag, [text] if text else [])

        def name_the_file(path: Path) -> None:
            self._names_the_file = False
            accept(str(path.absolute()))

        if option.is_switch:
            accept("" if present else "yes")
        elif option.metavar == "FILE":
            self.app.push_screen(ask_for_file(title, self._help(option), present, name_the_file))
        elif "PATH" in option.metavar:
            self.app.push_screen(FileChoice(f"{title}. {self._help(option)}"), accept)
        else:
            self.app.push_screen(Prompt(title, self._help(option), present, accept))

    def set(self, flag: str, values: list[str]) -> None:
        self.values[flag] = values
        self._fill()

    def action_clear(self) -> None:
        if self.form.value in self.options and not self._work:
            self._names_the_file = bool(jobs.JOBS[self.job]) and (self._names_the_file or self.form.value == "--out")
            self.set(self.form.value, [])

    def action_go(self) -> None:
        if self._work:
            return
        if missing := self._missing():
            self.ask(missing)
            return
        try:
            words = self.words()
            if out := self._out():
                require_new(out)
                if out.suffix.lower() == ".onnx":
                    require_new(encoding_file(out))
        except ReverieError as error:
            self._tell([Paragraph(str(error), "bad")])
            return
        self._tell([Paragraph("Working…", "accent"), Paragraph(shlex.join(["reverie", *words]), "dim")])
        self._work = self.run_worker(self._do(words))
        self._hint()

    def action_back(self) -> None:
        if self._work:
            self._work.cancel()
            self._work = None
            self._tell([Paragraph("Stopped.", "warning")])
            self._fill()
        else:
            self.dismiss()

    def words(self) -> list[str]:
        """Of the command, after `reverie`."""
        trust = ["--trust"] if self.hand.trusted else []
        return [self.job, str(self.hand.run), *jobs.arguments(self.options, self.values), *trust]

    async def _do(self, words: list[str]) -> None:
        out = self._out()
        views: dict[str, View] = {}
        try:
            result = await jobs.perform(words)
        except (OSError, ValueError) as error:
            result = Result(1, "", [f"Error: {error}"])
        if out and not result.status:
            views = await asyncio.to_thread(_glance, out)
            self._names_the_file = True
        self._work = None
        self.show(result, words, views)
        self._fill()

    def show(self, result: Result, words: list[str], views: dict[str, View]) -> None:
        said = [_paragraph(remark) for remark in result.remarks if remark and not remark.startswith(("Usage:", "Try "))]
        said.sort(key=lambda paragraph: paragraph.tone == "warning")
        if result.status and not any(paragraph.tone == "bad" for paragraph in said):
            said.insert(0, Paragraph(f"It failed, with the exit status {result.status}.", "bad"))
        output = [Paragraph(result.output)] if result.output else []
        command = Paragraph(f"As a command: {shlex.join(['reverie', *words])}", "dim")
        self._tell([*said, *output, command], views)

    def _tell(self, paragraphs: list[Paragraph], views: dict[str, View] | None = None) -> None:
        self.report.write("Report", paragraphs)
        self.answers.display = bool(views)
        self.answers.present(views or {})
        width, height = self.app.size
        self.report.styles.height = min(self.report.height_for(width), height // 4) if views else "1fr"

    def _subject(self) -> str:
        assert self.hand.run
        is_live = RunFolder(self.hand.run).is_live()
        return short_path(self.hand.run) + (", which is still training: a checkpoint answers" if is_live else "")

    def _missing(self) -> Option | None:
        return next((each for each in self.options.values() if each.required and not self.values.get(each.flag)), None)

    def _out(self) -> Path | None:
        """The file that it writes."""
        return Path(self.values["--out"][0]) if jobs.JOBS[self.job] else None

    def _help(self, option: Option) -> str:
        """Less what holds only for a command, which can print, and read standard input."""
        if option.metavar == "FILE":
            return option.help.partition(";")[0]
        if option.metavar[:1].islower():  # It lists the choices.
            return f"{option.help}: {option.metavar.replace('|', ', ')}"
        return option.help.removesuffix(", or - for standard input").removesuffix("; repeatable")

    def _new_file(self) -> Path:
        suffix = ".npz" if self.job == "export" else ".csv"
        if self.job in ("sample", "recall") and self.hand.offer:
            suffix = self.hand.offer.rows_suffix
        source = Path(next(iter(self.values.get("--data", ())), "")).stem or Path(str(self.hand.run)).name
        return jobs.unused_file(f"{source}-{jobs.JOBS[self.job]}", suffix)

    def _fill(self) -> None:
        if self._names_the_file:
            self.values["--out"] = [str(self._new_file())]
        items = [Item((f"▶ {self.job.capitalize()}", "", ""), _GO)]
        for flag, option in sorted(self.options.items(), key=lambda pair: not self.values.get(pair[0])):
            value = " ".join(self.values.get(flag, ())).replace(f"{Path.cwd()}/", "") or "-"
            value = value if len(value) <= 40 else f"…{value[-39:]}"
            items.append(Item((flag.removeprefix("--"), value, self._help(option)), flag))
        self.form.styles.height = min(len(items), 3 if self.answers.display else self.app.size.height // 3) + 2
        self.form.fill(items)
        if not self.report.paragraphs:
            self._tell([Paragraph(f"Press enter on ▶ {self.job.capitalize()}, or first change an option.", "dim")])

    def _hint(self) -> None:
        hints = [("↑↓", "scroll"), ("tab", "options")]
        if self.form.has_focus:
            hints = [("enter", self.job)] if self.form.value == _GO else [("enter", "change"), ("del", "leave out")]
            hints += [("↑↓", "options"), ("tab", "report")]
        self.keys.show([("esc", "stop")] if self._work else [*hints, ("?", "help"), ("esc", "back")])


def _paragraph(remark: str) -> Paragraph:
    if remark.startswith("Error: "):
        return Paragraph(remark.removeprefix("Error: "), "bad")
    return Paragraph(remark, "good" if re.match("Wrote |Sweeping ", remark) else "warning")


def _glance(path: Path) -> dict[str, View]:
    from reverie.engine.interactive.answer_files import glance

    try:
        return glance(path)
    except OSError as error:
        return {"file": Text(f"The file was written, but cannot be shown here: {error.strerror}.")}
