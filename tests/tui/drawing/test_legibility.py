"""No line is hidden, and every axis and colour is explained."""

from itertools import groupby

import numpy as np
import pytest

from reverie.engine import views as v
from reverie.engine.pictures.arrays import prefers_log
from reverie.engine.pictures.files import picture
from reverie.tui.drawing.canvas import GLYPH, INK
from reverie.tui.drawing.lens import Lens
from reverie.tui.drawing.look import DARK, LIGHT, look_for
from reverie.tui.drawing.views import draw

EPOCHS = np.linspace(0, 50, 300)
RUSH = np.exp(-EPOCHS)


def rows_inked(canvas, ink):
    """The row of each braille cell in this ink, in the right half of the plot."""
    cells = np.array(canvas.rows)[:, canvas.width // 2 :]
    return np.nonzero((cells >> GLYPH >> 8 == 0x28) & (cells >> INK & 0xFF == ink))[0]


@pytest.mark.parametrize("count", [2, 5])
def test_equal_lines_all_show(count):
    curve = v.Curve(tuple(v.Line(f"#{n}", EPOCHS, 1 + RUSH) for n in range(count)), "epoch")
    canvas = draw(curve, 80, 12, DARK)
    assert all(len(rows_inked(canvas, ink)) >= 40 // count - 1 for ink in DARK.series[:count])


def test_equal_paths_over_a_plane_both_show():
    path = v.Line("", EPOCHS, EPOCHS)
    canvas = draw(v.Scatter(np.zeros((0, 2)), (0, 40, 0, 60), paths=(path, path)), 80, 12, DARK)
    assert all(len(rows_inked(canvas, ink)) >= 19 for ink in DARK.series[:2])


def test_equal_lines_show_without_colour_and_in_a_saved_plot():
    curve = v.Curve((v.Line("", EPOCHS, EPOCHS * 0), v.Line("", EPOCHS, EPOCHS * 0)))
    line = max(draw(curve, 80, 12, look_for(None)).plain().splitlines(), key=lambda text: text.count("•"))
    assert 30 < line.count("•") < 45
    pixels = np.asarray(picture(curve)).astype(int)
    blue_less_red = pixels[..., 2] - pixels[..., 0]
    assert (blue_less_red > 100).sum() > 300 and (blue_less_red < -100).sum() > 300


@pytest.mark.parametrize(
    ("start", "train", "validation"),
    [(2.3, 0.007, 0.09), (0.1, 0.999, 0.974), (-540, -88, -95)],
    ids=["loss", "accuracy", "likelihood"],
)
def test_the_scale_parts_lines_that_end_close_together(start, train, validation):
    ends = {"train": train, "validation": validation}
    curve = v.Curve(tuple(v.Line(name, EPOCHS, end + (start - end) * RUSH) for name, end in ends.items()), "epoch")
    first, second = (rows_inked(draw(curve, 50, 9, DARK), ink) for ink in DARK.series[:2])
    assert abs(first.mean() - second.mean()) >= 2
    assert (first.mean() < second.mean()) == (train > validation)
    first, second = (rows_inked(draw(curve, 50, 9, DARK, Lens(log=False)), ink) for ink in DARK.series[:2])
    assert abs(first.mean() - second.mean()) < 2  # Asked for, the whole range is shown.


def test_a_rising_metric_keeps_a_linear_scale():
    assert not prefers_log(v.Curve((v.Line("", EPOCHS, 1 - 0.99 * RUSH),), "epoch"))


@pytest.mark.parametrize("look", [DARK, LIGHT], ids=["dark", "light"])
def test_regions_are_graded_by_probability(look):
    p = np.tile(np.linspace(0, 1, 48), (48, 1))
    field = np.stack([1 - p, p], -1)
    scatter = v.Scatter(np.zeros((0, 2)), (0, 1, 0, 1), None, ("no", "yes"), field, x_label="age", y_label="dose")
    canvas = draw(scatter, 70, 20, look)
    grounds = [ground for ground, _ in groupby(cell & 0xFF for cell in canvas.rows[10][5:])]
    assert grounds == [*look.tints[0][::-1], *look.tints[1][1:]] and len(grounds) == 9
    assert all(word in canvas.plain() for word in ("age", "dose", "P(yes): 0 "))
    assert not set(look.on_tints[:2]) & set(grounds)


@pytest.mark.parametrize("style", ["heat", "hinton"])
def test_a_matrix_has_a_key_and_named_axes(style):
    matrix = v.Matrix(np.array([[-2.5, 1], [0, 1]]), style=style, x_label="from", y_label="to", value_label="weight")
    assert "↓ to  → from   weight: -2.5 " in draw(matrix, 60, 12, DARK).plain()


def test_a_key_gives_the_range_of_what_is_drawn_when_cells_are_averaged():
    assert draw(v.Matrix(np.tile([[0.0, 4.0]], (40, 200))), 40, 12, DARK).plain().endswith("■ 2")


@pytest.mark.parametrize("top", [0, 3, 4, 9])
@pytest.mark.parametrize("look", [DARK, look_for(None, ascii=True)])
def test_a_frame_hides_no_pixel_of_a_small_picture(top, look):
    def drawn(pixel):
        values = np.zeros((12, 12))
        values[pixel] = 1
        layer = v.Layer("picture", values.ravel(), picture=(12, 12), window=(top, 0, 3, 3))
        return draw(v.Diagram((layer,), ()), 16, 12, look).rows

    blank = drawn(np.s_[:0])
    assert all(drawn((row, column)) != blank for row in range(12) for column in range(5))


def test_labels_at_one_place_are_all_written_if_the_plot_is_tall():
    names = tuple(f"name{n}" for n in range(6))
    text = draw(v.Scatter(np.zeros((6, 2)), (-1, 1, -1, 1), labels=names), 60, 32, DARK).plain()
    assert all(name in text for name in names)


def test_the_responses_of_units_are_drawn_in_ascii():
    inputs = v.Layer("input", np.zeros(2), ("x1", "x2"))
    hidden = v.Layer("hidden", np.zeros(2), ("h1", "h2"), responses=np.ones((2, 8, 8)))
    diagram = v.Diagram((inputs, hidden), (v.Edges(0, 1, np.ones((2, 2))),))
    assert "######" in draw(diagram, 76, 18, look_for(None, ascii=True)).plain()
