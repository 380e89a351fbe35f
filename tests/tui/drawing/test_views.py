import re

import numpy as np
import pyte
import pytest
from rich.cells import cell_len

from reverie.engine import views as v
from reverie.engine.pictures.files import save_view
from reverie.tui.drawing import bars, curves
from reverie.tui.drawing.canvas import BOLD, GLYPH, INK, Canvas, escape_codes
from reverie.tui.drawing.lens import Lens
from reverie.tui.drawing.letters import to_ascii
from reverie.tui.drawing.look import DARK, look_for
from reverie.tui.drawing.views import draw, share_width

RANDOM = np.random.default_rng(0)
X, NONE = np.arange(50.0), np.zeros(0)
WILD = np.array([0, np.nan, 1e300, -np.inf, 1e-300, np.inf])
NAMES = ("[red]\x1b[2J", "日本語", "=1+1", r"é\ń", "x" * 300, "")
LOOKS = [DARK, look_for("standard"), look_for(None), look_for("256", ascii=True, light=True)]
VIEWS = [
    v.Curve(()),
    v.Curve((v.Line("none", NONE, NONE), v.Line("one", X[:1], X[:1]))),
    v.Curve((v.Line(NAMES[0], X[:6], WILD), v.Line("flat", X, X * 0)), NAMES[1], True, ((2, NAMES[4]), (99, ""))),
    v.Curve((v.Line("fit", X, X, X - 3, X + 3), v.Line("data", X, X + 1e9, dots=True))),
    v.Histogram(()),
    v.Histogram(tuple(v.Bins(name, WILD[:2], 0, 0) for name in NAMES)),
    v.Tiles(np.zeros((0, 8, 8))),
    v.Tiles(RANDOM.random((6, 5, 200, 3)), labels=NAMES),
    v.Tiles(WILD.reshape(3, 1, 2), signed=True),
    v.Matrix(np.zeros((0, 3))),
    *(v.Matrix(np.tile(WILD, (6, 1)), NAMES, NAMES, style) for style in ("heat", "hinton", "counts")),
    v.Matrix(RANDOM.normal(size=(300, 2)), columns=("a", "b"), style="hinton"),
    v.Scatter(np.zeros((0, 2)), (0, 0, 0, 0), field=np.ones((1, 1))),
    v.Scatter(WILD.reshape(3, 2), (0, 1, 0, 1), np.eye(3), NAMES, RANDOM.random((4, 4, 12)), (v.Line("", WILD, WILD),)),
    v.Scatter(RANDOM.normal(size=(900, 2)), (-1, 1, -1, 1), RANDOM.integers(-1, 30, 900)),
    v.Bars((), NONE),
    v.Bars(NAMES, WILD, log=True),
    v.Bars(tuple(map(str, X)), X - 20),
    v.Table(NAMES, (NAMES,) * 40),
    v.Table(("empty",), ()),
    v.Text("\t".join(NAMES)),
    v.Diagram((v.Layer("ring", WILD, NAMES),), (v.Edges(0, 0, np.tile(WILD, (6, 1)), picked=(0, 2)),)),
    v.Diagram(
        (
            v.Layer(NAMES[0], RANDOM.random(300), picture=(10, 10, 3)),
            v.Layer(NAMES[4], WILD, NAMES, WILD, NAMES, WILD == 0, RANDOM.normal(size=(6, 5, 5))),
            v.Layer("", RANDOM.normal(size=5000), grads=np.zeros(5000)),
            v.Layer("patch", WILD, picture=(2, 3), numbered=True, window=(0, 0, 9, 9)),
        ),
        (v.Edges(0, 1, RANDOM.normal(size=(300, 6)), "backward", NAMES[1], (299, 5)), v.Edges(2, 3, None, name="×")),
        v.Walk(NAMES, 5),
        NAMES[4],
        NAMES[1],
        shows_grads=True,
    ),
    v.Derivation(NAMES[4], (*(v.Formula(name, name, name, np.inf) for name in NAMES), v.Formula("w", "", "", None))),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("view", VIEWS, ids=lambda view: type(view).__name__)
def test_any_view_fills_exactly_its_cells_with_text_alone(view):
    lenses = [Lens(), Lens(log=True, smooth=True, zoom=3, cursor=0.1), Lens(zoom=-4, beside=True), Lens()]
    for look, lens in zip(LOOKS, lenses, strict=True):
        for width, height in [(0, 0), (4, 2), (9, 30), (70, 3), (61, 14)]:
            rows = [escape_codes(row, False) for row in draw(view, width, height, look, lens).rows]
            rows = [re.sub("\x1b\\[0(;1)?(;7)?m", "", row) for row in rows]
            assert [cell_len(row) for row in rows] == [len(to_ascii(row)) for row in rows] == [width] * height
            assert all(row.isprintable() and to_ascii(row).isascii() for row in rows)


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: type(view).__name__)
def test_any_view_can_be_saved(view, tmp_path):
    save_view(view, "view.png", NAMES[3])
    save_view(view, "view.csv")
    assert (tmp_path / "view.png").read_bytes().startswith(b"\x89PNG")
    assert not any(cell.startswith("=") for cell in (tmp_path / "view.csv").read_text().replace("\n", ",").split(","))


def test_a_terminal_reads_back_every_cell_from_the_shortened_codes():
    inks = {16: "000000", 21: "0000ff", 196: "ff0000", 231: "ffffff"}
    picks = RANDOM.choice(list(inks), (200, 2)).tolist()
    row = [
        ord(RANDOM.choice(list(" a▀"))) << GLYPH | (BOLD if RANDOM.random() < 0.2 else 0) | i << INK | g
        for i, g in picks
    ]
    pyte.Stream(screen := pyte.Screen(200, 1)).feed(escape_codes(row, True))
    for x, (cell, (ink, ground)) in enumerate(zip(row, picks, strict=True)):
        shown = screen.buffer[0][x]
        assert (shown.data, shown.bg, shown.bold) == (chr(cell >> GLYPH), inks[ground], bool(cell & BOLD))
        assert shown.data == " " or shown.fg == inks[ink]


def test_a_digit_keeps_every_pixel_in_the_smallest_window():
    digit = RANDOM.integers(0, 2, (28, 28))
    rows = np.array(draw(v.Tiles(np.tile(digit, (64, 1, 1))), 76, 17, DARK).rows)
    bottom = rows & 0xFF
    top = np.where(rows >> GLYPH == ord("▀"), rows >> INK & 0xFF, bottom)
    pixels = np.stack([top, bottom], 1).reshape(34, 76)
    y, x = np.argwhere(pixels != DARK.ground)[0]
    assert np.array_equal(pixels[y : y + 28, x : x + 28], np.where(digit, DARK.grey[-1], DARK.grey[0]))


def test_a_spike_and_a_nan_survive_thinning():
    y = np.ones(200_000)
    y[50_000], y[150_000] = 9, np.nan
    top = draw(v.Curve((v.Line("", np.arange(len(y)), y),)), 82, 12, DARK).plain().splitlines()[1]
    marks = {column: char for column, char in enumerate(top[2:]) if char != " "}
    assert {round(column / 20) for column in marks} == {1, 3} and marks[max(marks)] == "!"


def test_the_cursor_reads_the_unsmoothed_value_under_a_click():
    curve = v.Curve((v.Line("square", X, X**2),))
    cursor = curves.cursor_at(curve, Lens(), 79, 80, 12)
    assert "square 2401" in draw(curve, 80, 12, DARK, Lens(cursor=cursor)).plain()
    assert "square 100" in draw(curve, 80, 12, DARK, Lens(cursor=10 / 49, smooth=True, zoom=2)).plain()


def test_negative_is_one_hue_and_positive_the_other():
    negative, positive = set(DARK.signed[:7]), set(DARK.signed[-7:])
    histogram = v.Histogram((v.Bins("", np.ones(10), -1, 1),))
    row = np.array(draw(histogram, 40, 5, DARK).rows[2]) >> INK & 0xFF
    assert set(row[:20]) <= negative and set(row[20:]) <= positive
    row = np.array(draw(v.Matrix(np.array([[-1.0, 1.0]])), 20, 5, DARK).rows[2]) & 0xFF
    assert set(row[:10]) <= negative and set(row[10:]) <= positive


def test_a_history_shows_the_weights_spreading():
    past = [(step, v.Histogram((v.Bins("w", np.ones(8), -step, step),))) for step in range(1, 11)]
    bars.draw_history(canvas := Canvas(60, 12, look_for(None)), past)
    lines = [line.ljust(60) for line in canvas.plain().splitlines()[1:-1]]
    assert sum(line[7] != " " for line in lines) <= 3 and all(line[-1] != " " for line in lines)


def test_names_that_differ_only_at_the_end_are_shown_whole():
    names = [f"{part} layer{number}" for part in ("generative", "recognition") for number in (1, 2)]
    text = draw(v.Histogram(tuple(v.Bins(name, np.ones(8), -1, 1) for name in names)), 48, 10, DARK).plain()
    assert all(name in text for name in names)
    chances = v.Bars(("recognition: truck + earthquake", "recognition: truck"), np.array([0.2, 0.8]))
    width, _ = share_width([chances, v.Table(("x" * 68,), ())], 129, 30)
    assert chances.labels[0] in draw(chances, width, 30, DARK, Lens(beside=True)).plain()


def test_bars_with_one_reach_share_a_scale():
    def length(*values):
        drawn = draw(v.Bars(("a", "b"), np.array(values), high=1), 50, 5, DARK)
        return next(line for line in drawn.plain().splitlines() if line.startswith("a")).count("█")

    assert length(0.25, 0.00123) == length(0.25, 0.9) == length(1, 0) // 4


@pytest.mark.parametrize("width", range(20, 120, 9))
def test_a_picture_stays_beside_its_partner(width):
    tiles = v.Tiles(np.zeros((64, 8, 8)), labels=("data", "copy") * 32, group=2)
    rows = [words for line in draw(tiles, width, 30, DARK).plain().splitlines() if (words := re.findall(r"\w+", line))]
    assert {(words[0], words[-1]) for words in rows} == {("data", "copy")}


def test_a_few_long_columns_are_widened():
    row = np.array(draw(v.Matrix(np.ones((64, 2))), 40, 30, DARK).rows[15]) & 0xFF
    assert (row != DARK.ground).sum() == 16


def test_a_lattice_is_not_shrunk_to_leave_the_pane_empty():
    lattices = v.Tiles(RANDOM.integers(0, 2, (6, 32, 32)), labels=("T 3",) * 6)
    grounds = np.array(draw(lattices, 129, 31, DARK).rows) & 0xFF
    assert np.isin(grounds, [DARK.grey[0], DARK.grey[-1]]).sum() == 3 * 40 * 20
    grounds = np.array(draw(lattices, 89, 23, DARK).rows) & 0xFF
    assert np.isin(grounds, [DARK.grey[0], DARK.grey[-1]]).sum() == 2 * 44 * 22


def test_a_long_legend_takes_a_second_row():
    names = ["nearest neighbour", "vote", "Bayes rule", "limit 2E(1-E)"]
    text = draw(v.Curve(tuple(v.Line(name, X, X) for name in names)), 51, 10, DARK).plain()
    assert all(name in text for name in names)


def test_a_narrow_column_is_named_whole_above_its_own_place():
    values = np.zeros((40, 40))
    values[:, 10] = 1
    matrix = v.Matrix(values, tuple(map(str, range(40))), tuple(f"Cowboy {n}" for n in range(40)))
    canvas = draw(matrix, 43, 21, DARK)
    assert canvas.rows[5][canvas.plain().index("┌Cowboy 10")] & 0xFF == DARK.heat[-1]
