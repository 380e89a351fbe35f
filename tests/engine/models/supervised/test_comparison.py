import numpy as np
import pytest
import torch

from reverie.engine import train
from reverie.engine.models.supervised.trace import ThinnedTrace


@pytest.mark.parametrize(
    ("lesson", "view", "step", "winner", "loser", "factor"),
    [
        ("decorrelate", "race", 30, "whitened", "correlated", 10),
        ("overfitting", "held-out", 1200, "decay", "free", 1.3),
    ],
)
def test_a_lesson_shows_what_it_says(lesson, view, step, winner, loser, factor):
    lines = {line.name: line for line in train(f"lesson/{lesson}").view(view).lines}
    losses = {name: np.interp(step, line.x, line.y) for name, line in lines.items()}
    assert losses[loser] > factor * losses[winner]


@pytest.mark.parametrize(("offered", "kept"), [(0, []), (4, [0, 1, 2, 3]), (5, [0, 2, 4]), (13, [0, 4, 8, 12])])
def test_a_trail_stays_evenly_spaced(build, offered, kept):
    trail = ThinnedTrace(build("perceptron", "halves"), "trail", 4)
    for number in range(offered):
        trail.offer(lambda number=number: torch.tensor([number]))
    assert trail.entries().tolist() == kept
