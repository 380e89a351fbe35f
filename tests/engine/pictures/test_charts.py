import matplotlib
import numpy as np
import pytest

from reverie.engine import views as v
from reverie.engine.pictures.files import picture

X = np.arange(1.0, 9)


def centre_of(image, colour):
    """Where the pixels of about this colour lie, as shares of the picture from its top left."""
    rows, columns = np.nonzero(abs(np.asarray(image) - 255 * np.array(matplotlib.colors.to_rgb(colour))).sum(2) < 9)
    return columns.mean() / image.width, rows.mean() / image.height


def test_text_is_never_read_as_a_formula_and_the_users_own_plots_are_left_alone():
    text = r"$\frac{ oops$"  # As a formula, this is an error.
    for view in (
        v.Curve((v.Line(text, X, X),), text, True, ((2, text),)),
        v.Matrix(np.eye(1), (text,), (text,)),
        v.Table((text,), ()),
    ):
        assert picture(view, text).mode == "RGB"
    assert matplotlib.rcParams["text.parse_math"]


@pytest.mark.parametrize("style", ["heat", "hinton"])
def test_a_matrix_has_its_first_row_on_top_and_negatives_in_blue(style):
    image = picture(v.Matrix(np.array([[0, -1.0], [1, 0]]), style=style))
    left, low = centre_of(image, "tab:orange")
    right, high = centre_of(image, "tab:blue")
    assert left < 0.45 < 0.55 < right and high < 0.45 < 0.55 < low


def test_a_field_has_its_bottom_row_first_as_its_points_do():
    field = np.zeros((8, 8))
    field[:2, :2] = 1
    image = picture(v.Scatter(np.array([[0.12, 0.12]]), (0, 1, 0, 1), field=field))
    across, down = centre_of(image, "C0")
    assert across < 0.25 and down > 0.75
    assert image.getpixel((across * image.width + 12, down * image.height)) != (255, 255, 255)
