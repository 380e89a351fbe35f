"""The jobs that the app does with a run. Each is the command of the same name, run in a process of its own.

So a job and its command cannot differ, and a long one neither holds up the keys nor shares training's interpreter.
"""

import asyncio
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import TYPE_CHECKING

import typer

from reverie.engine import processes
from reverie.engine.settings import Settings
from reverie.tui.commands import COMMANDS

if TYPE_CHECKING:
    from reverie.engine.interactive.offers import Offer

JOBS = {
    "predict": "predictions",
    "forecast": "forecast",
    "recommend": "recommendations",
    "sample": "samples",
    "eval": "",
    "recall": "recalled",
    "encode": "codes",
    "score": "scores",
    "similar": "neighbours",
    "export": "weights",
    "sweep": "",
    "compare": "",
}
"""In the order in which they are offered, each with the word that names the file that it writes."""
_OF_A_SWEEP = ("--grid", "--seeds", "--folds", "--random", "--rank", "--epochs", "--max-seconds", "--out")
_HIDDEN = ("--trust", "--json")


@dataclass(frozen=True)
class InHand:
    """What a screen knows of the run, or the preset, that a job would be for."""

    run: Path | None = None
    settings: Settings | None = None
    offer: "Offer | None" = None
    trusted: bool = False


@dataclass(frozen=True)
class Option:
    flag: str
    help: str
    metavar: str
    required: bool
    is_switch: bool


@dataclass(frozen=True)
class Result:
    status: int
    output: str
    remarks: list[str]


def summary_of(job: str) -> str:
    return (COMMANDS[job].__doc__ or "").splitlines()[0].removesuffix(".")


def options_of(job: str) -> dict[str, Option]:
    """By flag, as the command declares them."""
    alone = typer.Typer(add_completion=False)
    alone.command()(COMMANDS[job])
    options = {}
    for each in typer.main.get_command(alone).params:
        flag = max(each.opts, key=len)
        is_offered = flag in _OF_A_SWEEP if job == "sweep" else flag not in _HIDDEN
        if isinstance(each, typer.core.TyperOption) and is_offered:
            options[flag] = Option(flag, each.help or "", each.metavar or "", each.required, each.is_flag)
    return options


def arguments(options: Mapping[str, Option], values: Mapping[str, Sequence[str]]) -> list[str]:
    return [flag if options[flag].is_switch else f"{flag}={value}" for flag in values for value in values[flag]]


def unused_file(stem: str, suffix: str) -> Path:
    """In the working directory."""
    paths = (Path.cwd() / f"{stem}{'' if count == 1 else f'-{count}'}{suffix}" for count in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


async def perform(words: Sequence[str]) -> Result:
    """Run `reverie WORDS`. Cancelling this interrupts it, and it then leaves no file half written."""
    command = processes.python("reverie.tui", *words)
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    child = await asyncio.create_subprocess_exec(
        *command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=environment, creationflags=processes.INTERRUPTIBLE
    )
    try:
        output, remarks = (text.decode(errors="replace") for text in await child.communicate())
    except asyncio.CancelledError:
        if child.returncode is None:
            processes.interrupt(child.pid)
        await child.communicate()
        raise
    return Result(await child.wait(), output.strip("\n"), remarks.splitlines())
