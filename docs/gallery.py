"""Takes the screenshots in docs/images from the real app, in a 256-colour pseudo-terminal.

    python -m docs.gallery                       the gallery and the README's film
    python -m docs.gallery --all 80x24 FOLDER    every preset at one size, to look over

It needs pyte. Lessons are left out, since `reverie record` takes their pictures.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from rich.segment import Segment
from rich.style import Style

from benchmarks.terminal import REVERIE, Terminal
from reverie.engine.settings import catalogue
from reverie.tui.drawing.photograph import photograph, save_picture

SHOTS = {
    "rbm": ("rbm", (120, 40), ()),
    "picker": ("", (120, 36), ()),
    "gmm": ("gmm", (120, 40), ()),
    "esn": ("esn", (120, 40), ()),
    "hopfield": ("hopfield", (120, 40), ()),
    "network": ("mlp --data xor --set model.hidden=[4] --set model.neuron=tanh", (120, 40), ()),
    "touch": ("softmax", (80, 24), ("t", "e", "n")),
}
"""Each picture's preset with any options, its window and keys."""


def colour(name):
    """pyte's name for a colour, as Rich spells it."""
    if set(name) <= set("0123456789abcdef"):
        return f"#{name}"
    return name.replace("brown", "yellow").replace("bright", "bright_").replace("bfight", "bright_")


def segment(cell):
    return Segment(
        cell.data, Style(color=colour(cell.fg), bgcolor=colour(cell.bg), bold=cell.bold, reverse=cell.reverse)
    )


def save_screen(screen, path):
    rows = [[segment(screen.buffer[y][x]) for x in range(screen.columns)] for y in range(screen.lines)]
    save_picture(photograph(rows), Path(path))


def shoot(arguments, size, path, *, seconds=600.0, keys=()):
    """Train to the end or for this long, press the keys, and save what is on the screen."""
    with tempfile.TemporaryDirectory() as folder, Terminal(REVERIE, *arguments, size=size, cwd=folder) as terminal:
        began = terminal.expect("epoch ", "failed") if arguments else terminal.expect("Presets")
        while arguments and b"extend" not in terminal.output and time.perf_counter() < began + seconds:
            if not terminal.read(0.2):
                raise SystemExit(terminal.text)
        for key in ("", *keys):
            terminal.type(key)
            terminal.listen(1.5)
        while terminal.listen(0.02):
            pass
        save_screen(terminal.screen, path)
    print(path, flush=True)


def gallery(folder, only):
    for name, (preset, size, keys) in SHOTS.items():
        if name in only or not only:
            arguments = ["open", *preset.split(), "--set", "preset.pace=0"] if preset else []
            shoot(arguments, size, folder / f"{name}.png", keys=keys)
    if "lesson" in only or not only:
        subprocess.run(
            [REVERIE, "record", "lesson/xor", "--size", "100x30", "--out", folder / "lesson.gif"], check=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--all", nargs=2, metavar=("SIZE", "FOLDER"))
    parser.add_argument("--seconds", type=float, default=6, help="of training for each preset, with --all")
    parser.add_argument("presets", nargs="*", help="only these")
    options = parser.parse_args()
    if not options.all:
        gallery(Path(__file__).parent / "images", options.presets)
        return
    size, folder = tuple(map(int, options.all[0].split("x"))), Path(options.all[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in options.presets or [info.name for info in catalogue() if "/" not in info.name]:
        shoot(["open", name], size, folder / f"{name.replace('/', '-')}.png", seconds=options.seconds)


if __name__ == "__main__":
    main()
