from types import SimpleNamespace

import numba
import pytest
from numba.core import event

from reverie.engine import train
from reverie.engine.backend import clock
from reverie.engine.training.batches import BatchLoader


class SlowCompiler(event.Listener):
    """A made-up time, in which a step takes a hundredth of a second and compiling takes a minute."""

    seconds = 0.0

    def on_start(self, _):
        self.seconds += 60

    def on_end(self, _):
        pass


@pytest.mark.parametrize("preset", ["boltzmann", "matrix-factorization"])
def test_a_time_budget_leaves_out_compiling_in_mid_run(preset, monkeypatch):
    time, batch = SlowCompiler(), BatchLoader.batch

    def timed_batch(feed, step):
        time.seconds += 0.01
        if step == 3:
            numba.njit(lambda: 0)()
        return batch(feed, step)

    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: time.seconds))
    monkeypatch.setattr(BatchLoader, "batch", timed_batch)
    with event.install_listener("numba:compile", time):
        summary = train(preset, max_seconds=0.2).summary
    assert time.seconds > 60
    assert summary.steps == pytest.approx(20, abs=1)
