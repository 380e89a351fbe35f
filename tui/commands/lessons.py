"""`rehearse` and `record`: checking a lesson, and filming one."""

import re
from pathlib import Path
from typing import Annotated

import typer

from reverie.engine.errors import InputError, ReverieError
from reverie.tui.commands import options as o
from reverie.tui.commands.app import Ascii
from reverie.tui.commands.output import printable, say

Lesson = Annotated[str, typer.Argument(metavar="LESSON", help="A lesson's name, or a TOML file with steps")]


def rehearse(
    lesson: Lesson,
    seeds: Annotated[int, o.option("N", "Play it with this many seeds, from its own; 3 by default", min=1)] = 3,
    assignments: o.Set = None,
) -> None:
    """Play a lesson to its end, and check its tasks and claims."""
    from reverie.engine.lessons.script import Script

    settings = Script.of(o.settings_from(lesson, assignments, trust=False)).settings
    from reverie.engine.lessons.drivers import play_through

    problems = 0
    for seed in range(settings.run.seed, settings.run.seed + seeds):
        for page, _ in play_through(Script.of(settings.replace({"run.seed": seed}))):
            print(f"Seed {seed}, step {page.index + 1} ({page.state}; {page.place})")
            lines = [page.text, page.then] if seed == settings.run.seed else []
            lines += [f"“{words}”: {numbers}" for words, numbers in page.evidence.items()]
            lines += [page.notice, *(f"PROBLEM: {problem}" for problem in page.problems)]
            print(printable("".join(f"    {line}\n" for line in lines if line)), end="")
            problems += len(page.problems)
    if problems:
        raise ReverieError(f"The lesson has problems: {problems} in all.")
    say("Every task can be solved, and every claim holds.")


def record(
    lesson: Lesson,
    out: Annotated[Path, o.option("FILE.gif|DIR", "A film, or a folder for a picture of each step", "--out")],
    size: Annotated[str, o.option("COLUMNSxROWS", "The size of the screen; 120x40 by default")] = "120x40",
    light: Annotated[bool, typer.Option("--light", help="Use the light theme")] = False,
    ascii: Ascii = False,
    assignments: o.Set = None,
    seed: o.Seed = None,
) -> None:
    """Play a lesson into a film, or into a picture of each step."""
    from reverie.engine.lessons.script import Script
    from reverie.engine.output.files import require_writable
    from reverie.tui.drawing.look import look_for

    is_film = out.suffix.lower() == ".gif"
    if out.suffix and not is_film and not out.is_dir():
        raise InputError(f"--out must end in .gif, or name a folder for a picture of each step; got {out.name!r}.")
    require_writable(out if is_film else out / "01.png")
    script = Script.of(o.settings_from(lesson, assignments, trust=False, seed=seed))
    cells = _cells(size)
    from reverie.tui.recording import Camera

    camera = Camera(script, cells, look_for("256", light=light, ascii=ascii))
    if is_film:
        camera.save_film(out)
        say(f"Wrote {out}.")
    else:
        say(f"Wrote {', '.join(map(str, camera.save_steps(out)))}.")
    for problem in camera.problems:
        say(problem)


def _cells(size: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)[x×](\d+)", size.strip().lower())
    if not found or not (40 <= int(found[1]) <= 400 and 12 <= int(found[2]) <= 200):
        raise InputError(f"--size must be from 40x12 to 400x200, such as 80x24; got {size!r}.")
    return int(found[1]), int(found[2])
