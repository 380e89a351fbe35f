"""`reverie plot`: one of a run's views, in the terminal or in a file."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reverie.engine.errors import unknown
from reverie.engine.views import Bars, Curve, View
from reverie.tui.commands import options as o
from reverie.tui.commands.app import Ascii
from reverie.tui.commands.output import console, say

if TYPE_CHECKING:
    from reverie.engine.run import Run

_KINDS = (".csv", ".png", ".svg", ".pdf", ".gif")


def plot(
    run: o.RunPath,
    name: Annotated[str | None, o.option("NAME", "The view; by default the main curve", "--view")] = None,
    out: Annotated[
        Path | None, o.option("FILE", "A .png, .svg or .pdf, a .gif over the checkpoints, or a .csv", "--out")
    ] = None,
    at: o.At = None,
    log: Annotated[bool, typer.Option("--log", help="Give a curve a log scale")] = False,
    ascii: Ascii = False,
    trust: o.Trust = False,
) -> None:
    """Draw a view of a run in the terminal, or into a file."""
    from reverie.engine.interactive.comparison import curve_until, curves_of
    from reverie.engine.output.files import format_of
    from reverie.engine.runs.folder import RunFolder

    kind = format_of(out, _KINDS) if out else ""
    folder = RunFolder.open(run)
    folder.protect(out)
    curves = curves_of(folder.path)
    objective = folder.summary().objective
    if name is None and kind != ".gif":
        name = objective if objective in curves else next(iter(curves), None)
    view: View
    if name is not None and name in curves and kind != ".gif":  # This needs neither torch nor the data.
        view = curve_until(folder.path, name, at)
        others = "`--view '?'` lists the views."
    else:
        opened = o.open_run(run, at, trust)
        names = [info.name for info in sorted(opened.catalogue, key=lambda info: info.pane != "states")]
        if name == "?":
            print("\n".join(f"{info.name:24}{info.caption}".rstrip() for info in opened.catalogue))
            return
        if (name := name or next(iter(names), "")) not in names:
            raise unknown("view", name, names)
        view = opened.view(name)
        others = f"Views: {', '.join(names)}."
    view = _scaled(view, log)
    if not out:
        _print(view, name, ascii)
        say(others)
        return
    from reverie.engine.pictures.files import save_film, save_view

    save_film(_moments(opened, name, at, log), out) if kind == ".gif" else save_view(view, out, name)
    say(f"Wrote {name} to {out}.")


def _moments(run: Run, name: str, at: int | None, log: bool) -> Iterator[tuple[str, View]]:
    from reverie.engine.interactive.comparison import curve_until, curves_of

    logged = name in curves_of(run.path)
    for step in run.checkpoints:
        if at is None or step <= at:
            view = curve_until(run.path, name, step) if logged else run.reopened(step).view(name)
            yield f"{name}, step {step:,}", _scaled(view, log)


def _scaled(view: View, log: bool) -> View:
    return replace(view, log=True) if log and isinstance(view, Curve | Bars) else view


def _print(view: View, name: str, ascii: bool) -> None:
    import shutil

    from reverie.tui.drawing.canvas import Canvas, escape_codes
    from reverie.tui.drawing.letters import to_ascii, wants_ascii
    from reverie.tui.drawing.look import look_for
    from reverie.tui.drawing.views import draw

    terminal = console()
    size = shutil.get_terminal_size((100, 30))
    look = look_for(None if terminal.no_color else terminal.color_system, ascii=ascii or wants_ascii())
    canvas = Canvas(size.columns, max(min(size.lines - 3, 33), 8), look)
    canvas.box(0, canvas.height, look.frame, name)
    canvas.paste(2, 1, draw(view, canvas.width - 4, canvas.height - 2, look).rows)
    text = "\n".join(escape_codes(row, True) for row in canvas.rows) if look.colours else canvas.plain()
    sys.stdout.write(f"{to_ascii(text) if look.ascii else text}\n")
