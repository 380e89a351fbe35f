"""The data sets that have a name: embedded, downloaded or generated."""

import io
import pkgutil
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module, resources
from pathlib import Path
from typing import Any

import numpy as np

from reverie.engine.data import generators
from reverie.engine.data.read.arrays import parse_idx
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.download import Progress, Remote, fetch, folders_of
from reverie.engine.data.read.sources import Loaded, read


def _idx_files(mirrors: tuple[str, ...], *hashes: str) -> list[Remote]:
    names = [f"{split}-{kind}-ubyte" for split in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")]
    return [
        Remote(name, sha256, [f"{mirror}/{name}.gz" for mirror in mirrors])
        for name, sha256 in zip(names, hashes, strict=True)
    ]


EMBEDDED = {
    "co2": ("co2.csv", "co2"),
    "digits": ("digits.npz", ""),
    "digits8": ("digits8.npz", ""),
    "opticks": ("opticks.txt", ""),
    "penguins": ("penguins.csv", "species"),
    "sunspots": ("sunspots.csv", "sunspots"),
}
"""The file in `presets/data/`, and the usual target."""

DOWNLOADS = {
    "mnist": _idx_files(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist",
            "https://storage.googleapis.com/cvdf-datasets/mnist",
        ),
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
    "fashion-mnist": _idx_files(
        ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",),
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
    "movielens-small": [
        Remote(
            "ratings.csv",
            "aa289ca83157595d0df6aea1be6a4ded676ddc4385472e8313a8ed9805352646",
            ["https://files.grouplens.org/datasets/movielens/ml-latest-small.zip"],
        )
    ],
}


@cache
def _generated() -> dict[str, Callable[[np.random.Generator], Any]]:
    names = [module.name for module in pkgutil.iter_modules(generators.__path__)]
    modules = [import_module(f"{generators.__name__}.{name}") for name in names]
    return {name: make for module in modules for name, make in module.SETS.items()}


def names() -> list[str]:
    return [*EMBEDDED, *DOWNLOADS, *_generated()]


def embedded(file: str) -> Path:
    return Path(str(resources.files("reverie.presets"))) / "data" / file


def files_of(name: str) -> list[Path]:
    """The files that a named set is read from. Any other name has none."""
    if name in EMBEDDED:
        return [embedded(EMBEDDED[name][0])]
    return [folder / file.name for file in DOWNLOADS.get(name, ()) for folder in folders_of(name)]


def load_named(name: str, seed: int = 0, progress: Progress | None = None) -> Loaded:
    if name in EMBEDDED:
        file, target = EMBEDDED[name]
        return Loaded.of(read(embedded(file)), target)
    if name not in DOWNLOADS:
        made = _generated()[name](np.random.default_rng(seed))
        return made if isinstance(made, Loaded) else Loaded(read(made))
    contents = fetch(name, DOWNLOADS[name], progress)
    if name == "movielens-small":
        return Loaded(replace(read(io.BytesIO(contents[0])), name=name), target="rating")
    x, y, test_x, test_y = (parse_idx(io.BytesIO(content), name) for content in contents)
    return Loaded(Arrays(x, y, name), Arrays(test_x, test_y, name))
