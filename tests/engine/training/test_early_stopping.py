import math

import pytest

from reverie.engine.models.base import Stage
from reverie.engine.training.early_stopping import EarlyStopping


@pytest.mark.parametrize(("maximize", "best_step"), [(False, 2), (True, 3)])
def test_the_best_is_the_lowest_or_the_highest_and_never_nan(maximize, best_step):
    stopping, stage = EarlyStopping(), Stage(iter, maximize=maximize)
    for step, value in enumerate([math.nan, 2, 1, 3, 1, 3]):
        stopping.check_validation(value, step, stage, patience=3)
    assert stopping.best_step == best_step
    assert bool(stopping.reason) == (not maximize)
