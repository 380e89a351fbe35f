"""Writes the labels of a chart's points so that they do not cover one another."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes

from reverie.engine import views

_SIZE = 7
_LINE, _LETTER = 1.1 * _SIZE, 0.62 * _SIZE
"""All three are in points."""
_SHIFTS = (0, 1, -1, 2, -2, 3, -3, 4, -4)


def write_labels(axes: Axes, scatter: views.Scatter) -> None:
    """Each goes to the right or the left of its point, and a few lines up or down if that place is taken."""
    left, right, bottom, top = scatter.extent
    room = np.asarray(axes.bbox.size) * 72 / axes.figure.dpi
    taken = np.empty((0, 3))  # The start, the end and the height of each label so far.
    for label, point in zip(scatter.labels, np.reshape(scatter.points, (-1, 2)), strict=False):
        x, y = (point - (left, bottom)) / (right - left, top - bottom) * room
        width = _LETTER * len(label)
        for lines, across in product(_SHIFTS, (3, -3 - width)):
            start, height = x + across, y + lines * _LINE
            is_covered = (taken[:, 0] < start + width) & (start < taken[:, 1]) & (abs(taken[:, 2] - height) < _SIZE)
            if not is_covered.any():
                break
        taken = np.vstack([taken, (start, start + width, height)])
        shift = (across, lines * _LINE)
        axes.annotate(
            label, tuple(point), shift, textcoords="offset points", va="center", fontsize=_SIZE, parse_math=False
        )
