"""`reverie`, `reverie open` and `reverie course`: the ways into the app."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from reverie.engine.errors import InputError
from reverie.engine.settings import by_key
from reverie.engine.training.request import RunRequest
from reverie.tui.commands import options as o

Ascii = Annotated[bool, typer.Option("--ascii", help="Draw in pure ASCII")]
Fps = Annotated[int | None, o.option("N", "Most redraws a second; lower it for a thin link", min=1, max=60)]


def root(
    context: typer.Context,
    ascii: Ascii = False,
    fps: Fps = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"reverie {metadata.version('reverie')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        _launch(None, False, ascii, fps)


def open_app(
    context: typer.Context,
    preset: Annotated[
        str,
        typer.Argument(
            metavar="PRESET|RUN", help="A preset, a TOML file, a run or a sweep", autocompletion=o.complete_preset
        ),
    ],
    data: o.Data = None,
    validation_data: o.ValidationData = None,
    test_data: o.TestData = None,
    start_from: o.From = None,
    target: o.Target = None,
    assignments: o.Set = None,
    epochs: o.Epochs = None,
    max_seconds: o.MaxSeconds = None,
    seed: o.Seed = None,
    device: o.Device = None,
    threads: o.Threads = None,
    out: o.OutFolder = None,
    at: o.At = None,
    paused: Annotated[bool, typer.Option("--paused", help="Wait for a key before training")] = False,
    ascii: Ascii = False,
    fps: Fps = None,
    trust: o.Trust = False,
) -> None:
    """Open the app training a preset, or showing a run."""
    folder = Path(preset).expanduser()
    if (folder / "config.toml").is_file() or (folder / "sweep.json").is_file():
        from reverie.engine.runs.folder import RunFolder
        from reverie.engine.search.leaderboard import is_sweep

        if assignments or out or by_key(**context.params):
            raise InputError(f"{preset} opens as it is. `reverie resume` continues a run with changes.")
        if not is_sweep(folder):
            RunFolder.open(preset).settings(trusted=trust)
        request = RunRequest(run=folder, read_only=True, at=at, trusted=trust)
    else:
        request = RunRequest(o.settings_from(**context.params), out)
        if data == "-":
            raise InputError("The app reads keys from standard input. Give --data a file, or use `reverie run`.")
        if request.settings and request.is_lesson:
            from reverie.engine.lessons.script import Script

            Script.of(request.settings)  # A fault in the steps is named before the app opens.
    before = context.find_root().params  # They may also stand before the word "open".
    _launch(request, paused, ascii or before["ascii"], fps or before["fps"])


def course(context: typer.Context, ascii: Ascii = False, fps: Fps = None) -> None:
    """Open the app at the lectures and their lessons. With no terminal, list them."""
    from reverie.engine.lessons.course import is_done, lectures

    if sys.stdout.isatty():
        before = context.find_root().params
        _launch(None, False, ascii or before["ascii"], fps or before["fps"], course=True)
    for lecture in lectures():
        print(lecture.heading)
        for info in lecture.lessons:
            print(f"  {'done' if is_done(info.name) else '':4}  {info.name:32}{info.summary}")


def _launch(request: RunRequest | None, paused: bool, ascii: bool, fps: int | None, course: bool = False) -> None:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(
            "The app needs a terminal. Without one, use `reverie run PRESET`; `reverie presets` lists them."
        )
    from reverie.tui.app import launch

    raise typer.Exit(launch(request, paused=paused, ascii=ascii, fps=fps, course=course))
