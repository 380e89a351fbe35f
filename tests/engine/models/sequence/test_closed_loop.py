"""A trained reservoir on its inputs alone, and its states."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from reverie.engine import train
from reverie.engine.errors import InputError


def system(steps, seed):
    u = np.random.default_rng(seed).normal(size=steps)
    return u, 500 + 20 * lfilter([0, 1], [1, -0.7], u)


@pytest.fixture(scope="module")
def reservoir(tmp_path_factory):
    u, y = system(1500, 0)
    return train("esn", (u[:, None], y), settings={"model.units": 200}, out=tmp_path_factory.mktemp("esn") / "run")


def test_it_follows_the_system_with_no_target(reservoir):
    u, y = system(300, 1)
    assert np.abs(reservoir.predict(u[:, None]) - y)[30:].mean() < 0.03 * y.std()


def test_its_states_obey_the_reservoirs_equation(reservoir):
    u, y = system(50, 1)
    states = reservoir.encode((u[:, None], y))
    assert states.shape == (50, 200)
    w, x = reservoir.export(), reservoir.model.coding.apply((u[:, None], y)).x
    heard = sum(
        row * np.roll(states[19], -shift)
        for shift, row in zip(w["reservoir.shifts"], w["reservoir.weights"], strict=True)
    )
    drive = np.array([x[19, 0], x[20, 1]]) @ w["input.weights"] + heard + w["reservoir.bias"]
    assert states[20] == pytest.approx(np.tanh(drive), abs=1e-5)


def test_its_states_are_much_the_same_with_its_own_outputs_fed_back(reservoir):
    u, y = system(100, 1)
    assert reservoir.encode(u[:, None])[50:] == pytest.approx(reservoir.encode((u[:, None], y))[50:], abs=0.03)


def test_a_table_needs_no_target_column_but_a_forecast_does(tmp_path):
    u, y = system(900, 0)
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=900), "rain": u, "flow": y})
    run = train("esn", table[:800], target="flow", settings={"model.units": 200}, out=tmp_path / "run")
    later = table[800:].drop(columns="flow")[::-1]
    assert np.abs(run.predict(later)[::-1] - y[800:])[30:].mean() < 0.1 * y.std()
    with pytest.raises(InputError, match="no value for the target"):
        run.forecast(3, later)
