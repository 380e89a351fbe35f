"""Stores the picker's previews, from real runs: python -m docs.previews [PRESET...]

With no preset named, it makes those that are missing. The `paper/` presets take too long, and have none.
"""

import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

from reverie.engine import train, views
from reverie.engine.errors import InputError
from reverie.engine.pictures import previews
from reverie.engine.settings import catalogue, resolve
from reverie.tui.drawing.scaling import resample

SECONDS = 40
"""The most that one preset trains for."""
TILES = 18
POINTS = 400
KINDS = views.Tiles | views.Scatter | views.Curve | views.Matrix | views.Bars | views.Table | views.Text


def trained(name, out):
    budget = {"train.max_seconds": SECONDS, "train.epochs": resolve(name).values()["train.epochs"]}
    try:
        resolve(name, budget)
    except InputError:  # It has a fixed length.
        budget = {}
    return train(name, settings=budget, out=out)


def chosen(run):
    """The name of the view that stands for the run, and a smaller copy of it."""
    infos = sorted(run.catalogue, key=lambda info: info.pane != "states")
    shown = ((info.name, run.view(info.name)) for info in infos)
    name, view = next(pair for pair in shown if isinstance(pair[1], KINDS))
    if isinstance(view, views.Tiles):
        images = view.images[:TILES]
        if min(images.shape[1:3]) >= 24:  # At half their size, several fit.
            images = resample(resample(images, images.shape[1] // 2, 1), images.shape[2] // 2, 2)
        view = replace(view, images=images.round(2), labels=view.labels[:TILES])
    if isinstance(view, views.Scatter):
        some = slice(None, None, len(view.points) // POINTS + 1)
        view = replace(
            view,
            points=view.points[some],
            groups=None if view.groups is None else view.groups[some],
            field=None if view.field is None else view.field.round(2),
        )
    return name, view


def main():
    names = [info.name for info in catalogue() if not info.name.startswith("paper/")]
    for name in sys.argv[1:] or [name for name in names if not previews.path_of(name).exists()]:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            previews.write(previews.path_of(name), *chosen(trained(name, Path(folder, "run"))))
        print(previews.path_of(name), flush=True)


if __name__ == "__main__":
    main()
