"""Tiny data files, and settings that make any preset quick on them. The fault tests and the test suite share these."""

from pathlib import Path
from typing import Any

import numpy as np

from reverie.engine.settings import resolve

_PROSE = "Light is refracted out of air into glass, and the rays which differ in colour differ also in their bending. "
_FILES = {
    "rows": "table.csv",
    "series": "series.csv",
    "text": "prose.txt",
    "sentences": "prose.txt",
    "observations": "series.csv",
    "ratings": "ratings.csv",
}
_OF_PICTURES = ("cnn", "dcgan", "rbm", "hopfield", "boltzmann", "dbn", "dbm", "wake-sleep", "semantic-hashing")
_WHOLE = ("logistic", "softmax", "bayes-mcmc")
"""Their presets choose a method that takes every row at each step."""
_NARROW = {
    "model.units": 20,
    "model.channels": 3,
    "model.factors": 3,
    "model.dimensions": 3,
    "model.window": 8,
    "model.steps": 5,
    "model.samples": 8,
    "model.chains": 2,
    "model.leapfrog_steps": 3,
    "model.values": 2,
    "model.most_components": 3,
    "model.ais_chains": 4,
    "model.summary_samples": 0,
    "model.ais_temperatures": 10,
    "model.importance_samples": 4,
    "model.inference_sweeps": 2,
}


def write(folder: Path) -> None:
    """One file for each layout of data, the same every time."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    kinds = np.arange(90) % 2
    points = rng.normal(size=(90, 2)) + 2 * kinds[:, None]
    rows = [f"{x:.3f},{y:.3f},{('oak', 'elm')[kind]}" for (x, y), kind in zip(points, kinds, strict=True)]
    wave = 20 + 5 * np.sin(np.arange(240) / 4) + rng.normal(0, 0.2, 240)
    tastes = np.clip(np.round(3 + rng.normal(size=(20, 2)) @ rng.normal(size=(2, 15))), 1, 5)
    rated = [f"u{user},i{item},{tastes[user, item]:g}" for user, item in np.argwhere(rng.random((20, 15)) < 0.7)]
    for name, lines in {
        "table.csv": ["height,girth,y", *rows],
        "series.csv": ["y", *(f"{value:.3f}" for value in wave)],
        "ratings.csv": ["user,item,rating", *rated],
        "prose.txt": [_PROSE] * 12,
    }.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    pictures = (rng.random((2, 8, 8)) < 0.4)[kinds] ^ (rng.random((90, 8, 8)) < 0.05)
    np.savez_compressed(folder / "pictures.npz", x=pictures.astype(np.uint8) * 255, y=kinds)


def narrow(preset: str) -> dict[str, Any]:
    """Overrides that make a preset's model small, and its final evaluation short."""
    settings = resolve(preset)
    fields, hidden = settings.fields(), getattr(settings.model, "hidden", None)
    changes: dict[str, Any] = {key: value for key, value in _NARROW.items() if key in fields}
    if hidden:
        changes["model.hidden"] = min(hidden, 6) if isinstance(hidden, int) else [min(size, 6) for size in hidden[:2]]
    return changes | {"run.device": "cpu", "run.threads": 1}


def short(preset: str) -> dict[str, Any]:
    """Overrides that make each stage a few dozen steps, in several mini-batches where the model takes them."""
    fields = resolve(preset).fields()
    lengths = {key: 8 for key in fields if key.endswith("epochs")} | {"train.validate_every": 1}
    return lengths | ({"train.batch_size": 16} if "train.batch_size" in fields and preset not in _WHOLE else {})


def small(preset: str, folder: Path) -> dict[str, Any]:
    """`narrow`, on the file in `folder` that suits the preset."""
    name = "pictures.npz" if preset in _OF_PICTURES else _FILES[resolve(preset).model.needs().layout]
    source = {"data.source": str(folder / name)} | ({"data.target": "y"} if name == "table.csv" else {})
    return narrow(preset) | source
