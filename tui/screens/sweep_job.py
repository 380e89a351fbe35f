"""Starts a sweep: the settings to vary, and the values of each."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

from reverie.engine.errors import InputError
from reverie.engine.interactive.reproduce import command_for
from reverie.engine.runs.folder import RunFolder
from reverie.engine.search.space import Space, parse_grid
from reverie.engine.settings import Settings
from reverie.engine.training.request import RunRequest
from reverie.engine.views import View
from reverie.tui import jobs
from reverie.tui.jobs import InHand, Option, Result
from reverie.tui.screens.dialogs import Choice, Prompt
from reverie.tui.screens.form import explained, form_items
from reverie.tui.screens.job import Job


class SweepJob(Job):
    """It trains in the background, and its leaderboard opens once it has begun."""

    def __init__(self, hand: InHand) -> None:
        super().__init__("sweep", hand)
        stored = RunFolder(hand.run).settings(trusted=hand.trusted) if hand.run and not hand.settings else None
        settings = hand.settings or stored
        assert settings
        self.settings: Settings = replace(settings, events=())

    def on_mount(self) -> None:
        self.ask(self.options["--grid"])

    def ask(self, option: Option) -> None:
        if option.flag != "--grid":
            super().ask(option)
            return
        keys = [key for key in self.settings.fields() if key.startswith(("model.", "train.")) and key != "model.class"]
        items = form_items(self.settings, keys)
        self.app.push_screen(Choice("A setting to vary", items, "train.learning_rate", search=True), self._ask_values)

    def _ask_values(self, key: str | None) -> None:
        if not key:
            return
        field = self.settings.fields()[key]
        grid = {axis.partition("=")[0]: axis for axis in self.values.get("--grid", ())}

        def accept(text: str) -> None:
            if not text.strip():
                raise InputError("Type the values, with commas between them.")
            Space(parse_grid([f"{key}={text}"]), draws=1 if ".." in text else 0).trials(self.settings)
            self.set("--grid", list((grid | {key: f"{key}={text}"}).values()))

        help = (
            f"{explained(field)}\nType the values to try, such as 0.01,0.1. A range such as 0.01..1:log needs random."
        )
        self.app.push_screen(Prompt(key, help, grid.get(key, "").partition("=")[2] or ",".join(field.choices), accept))

    def words(self) -> list[str]:
        _, _, *preset = shlex.split(command_for(self.settings, self.hand.run or Path()))
        trust = ["--trust"] if self.hand.trusted else []
        return ["sweep", *preset, *jobs.arguments(self.options, self.values), *trust, "--detach", "--json"]

    def action_back(self) -> None:
        if not self._work:  # It could not be stopped before its leaderboard opens.
            self.dismiss()

    def show(self, result: Result, words: list[str], views: dict[str, View]) -> None:
        super().show(replace(result, output=""), words, views)
        if not result.status:
            self.reverie.start(RunRequest(run=Path(json.loads(result.output)["sweep"]), trusted=self.hand.trusted))

    def _subject(self) -> str:
        return f"{self.settings.preset.name} on {self.settings.data.source}"

    def _hint(self) -> None:
        super()._hint()
        if self._work:
            self.keys.show([])
