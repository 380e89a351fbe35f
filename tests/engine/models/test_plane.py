import numpy as np
import torch

from reverie.engine.data import prepare
from reverie.engine.models.plane import Plane, as_text
from reverie.engine.settings import DataSettings, Needs


def test_two_columns_are_drawn_in_the_users_units_over_a_field_that_lines_up():
    raw = np.random.default_rng(0).normal([10, -500], [1, 50], (100, 2))
    data = prepare(DataSettings(validation=0, test=0), Needs(), source=raw)
    x = torch.from_numpy(data.train.x)
    plane = Plane(x, data.encoding)
    view = plane.scatter(x, field=torch.from_numpy(data.encoding.restore_inputs(plane.grid.numpy())))
    left, right, bottom, top = view.extent
    np.testing.assert_allclose(view.points, raw, rtol=1e-5)
    np.testing.assert_allclose(
        view.field[[0, 0, -1], [0, -1, -1]], [[left, bottom], [right, bottom], [right, top]], 1e-5
    )


def test_more_columns_are_drawn_on_their_widest_directions():
    torch.manual_seed(0)
    plane = Plane(torch.randn(500, 5) * torch.tensor([0.1, 3, 0.2, 9, 0.1]))
    torch.testing.assert_close(plane.axes[[3, 1]].abs(), torch.eye(2), atol=0.05, rtol=0)


def test_prices_are_written_out():
    numbers = np.array([128_949.0, -99_500.0, 9999.9, 1954.0, 0.012344, 2e12, np.nan])
    assert as_text(numbers) == ("128,900", "-99,500", "10,000", "1954", "0.01234", "2e+12", "nan")
