"""The commands and the app on a pretended GPU, and `reverie check`."""

from itertools import count
from types import SimpleNamespace
from unittest import mock

import pytest

from reverie.engine import checkup
from reverie.engine.backend import linear
from reverie.engine.backend.cuda.graphs import Replay
from tests.pretend_gpu import pretend_gpu


@pytest.fixture
def one_preset(monkeypatch):
    monkeypatch.setattr(checkup, "PRESETS", {"mlp": {"data.source": "digits8", "model.hidden": [16]}})
    monkeypatch.setattr(checkup, "_TIMED_SECONDS", 0.01)


def test_the_commands_train_resume_and_answer(reverie):
    with pretend_gpu():
        run = reverie("run", "mlp", "--data", "digits8", "--epochs", 2, "--device", "cuda", "--out", "run", "--json")
        assert (run.json["status"], run.json["device"]) == ("finished", "cuda:0")
        assert reverie("resume", "run", "--epochs", 3, "--json").json["epochs"] == 3
        there = reverie("eval", "run", "--device", "cuda", "--json").json
        assert reverie("predict", "run", "--data", "digits8", "--device", "cuda", "--out", "rows.csv").status == 0
    host = reverie("eval", "run", "--json").json
    assert there["metrics"]["test"] == pytest.approx(host["metrics"]["test"], rel=1e-3)


def test_the_app_steps_steers_and_finishes(use, tiny):
    async def script(user):
        await user.until("train")
        await user.until(lambda: user.snapshot.status == "paused")
        await user.press("comma", "full_stop", "full_stop")
        await user.until("step 2")
        await user.press("right_square_bracket", "space")
        await user.until("✓ finished")
        assert user.snapshot.summary.device == "cuda:0"

    with pretend_gpu(), mock.patch.object(Replay, "__call__", autospec=True, side_effect=Replay.__call__) as replay:
        use(script, tiny({"run.device": "cuda"}), paused=True)
    assert replay.call_count > 4


def test_check_tests_the_gpu_and_then_the_cpu(reverie, one_preset):
    with pretend_gpu():
        outcome = reverie("check", "--json")
    report = outcome.json
    assert (outcome.status, report["ok"], report["device"]) == (0, True, "cuda:0"), report
    assert [(check["device"], check["status"]) for check in report["checks"]] == [
        *[("cuda:0", "passed")] * 5,
        *[("cpu", "passed")] * 4,
    ]
    assert report["checks"][-1]["steps_per_second"] > 0


def test_check_names_a_wrong_kernel(reverie, one_preset, monkeypatch):
    """However slow the machine is: here each check takes an hour."""
    monkeypatch.setattr(checkup, "time", SimpleNamespace(perf_counter=count(0, 3600).__next__))
    monkeypatch.setattr(linear.gemm, "to_weights", lambda x, y, out, *_: out.fill_(1))
    outcome = reverie("check", "--device", "cpu")
    assert outcome.status == 1
    assert "mlp agrees on cpu: AssertionError" in outcome.out and "torch" in outcome.out
