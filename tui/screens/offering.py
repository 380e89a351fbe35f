"""From a job's name to its screen, by way of any run that must first be chosen."""

import asyncio
from pathlib import Path

from reverie.engine.errors import ReverieError
from reverie.tui.jobs import InHand
from reverie.tui.panes.menu import Item, Paragraph
from reverie.tui.screens.base import Base
from reverie.tui.screens.dialogs import Choice, Sheet
from reverie.tui.screens.job import Job
from reverie.tui.screens.runs import Runs, run_cells
from reverie.tui.screens.sweep_job import SweepJob


def begin(screen: Base, job: str, hand: InHand) -> None:
    app = screen.app
    if job == "compare":
        app.push_screen(Runs(marked=hand.run))
    elif hand.offer and job not in hand.offer.commands:
        _refuse(screen, job, f"This model cannot {job}. It can: {', '.join(sorted(hand.offer.commands))}.")
    elif job == "sweep" and (hand.run or hand.settings):
        try:
            app.push_screen(SweepJob(hand))
        except ReverieError as error:
            _refuse(screen, job, str(error))
    elif hand.run:
        app.push_screen(Job(job, hand))
    else:
        screen.run_worker(_choose_run(screen, job))


def _refuse(screen: Base, job: str, reason: str) -> None:
    screen.app.push_screen(Sheet(job, [Paragraph(reason, "warning")]))


async def _choose_run(screen: Base, job: str) -> None:
    from reverie.engine.runs.finding import find_runs

    def chosen(run: Path | None) -> None:
        if run:
            begin(screen, job, InHand(run))

    if items := [Item(run_cells(found), found.path) for found in await asyncio.to_thread(find_runs) if found.summary]:
        screen.app.push_screen(Choice(f"{job}: with which run?", items, search=True), chosen)
    else:
        advice = "In the list of presets, type mlp, press ctrl+f to choose your file, and then enter to train on it."
        _refuse(screen, job, f"That needs a trained run, and there is none yet. {advice} Then press u.")
