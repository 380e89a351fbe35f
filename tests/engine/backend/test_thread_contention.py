import time

import psutil
import pytest
import torch

from reverie.engine.backend import thread_contention


def test_a_team_is_parked_only_while_the_cores_are_crowded(monkeypatch):
    readings = iter([(0, 0), (1, 0.01), (2, 0.5), (3, 0.6), (4, 0.6)])
    monkeypatch.setattr(thread_contention, "_waited", lambda: next(readings))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    watch, process = thread_contention.ContentionMonitor(), psutil.Process()
    if not watch._applies:
        pytest.skip("not Linux with GNU OpenMP")
    before = {thread.id for thread in process.threads()}

    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition({thread.id for thread in process.threads()} - before):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    watch.check()
    assert watch._release is None
    for _ in ("crowded", "still somewhat crowded"):
        watch.check()
        wait_for(lambda new: len(new) > len(process.cpu_affinity()))
    watch.check()
    wait_for(lambda new: not new)
