import numpy as np
import pytest

from reverie.engine import train


@pytest.mark.parametrize(("temperature", "magnetisation"), [(2.0, 0.9113), (6.0, 0.0)])
def test_the_ising_lattice_has_onsagers_magnetisation(temperature, magnetisation):
    settings = {"model.start_temperature": temperature, "model.end_temperature": temperature}
    run = train("lesson/ising", np.ones((6, 16, 16), int), settings=settings, epochs=160)
    measured = run.view("transition").lines[1].y[10:].mean()
    assert measured == pytest.approx(magnetisation, abs=0.02 if magnetisation else 0.1)
