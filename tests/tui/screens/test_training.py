import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reverie.engine import load
from reverie.engine.interactive.diagnostics import Checkup
from reverie.engine.runs.folder import RunFolder
from reverie.engine.settings import resolve
from reverie.engine.training.request import RunRequest
from reverie.tui.panes.side import live_keys
from reverie.tui.screens.training import nudged


def test_a_diagnosis_of_weights_that_were_not_kept_does_not_hide_the_result(use, tiny):
    async def script(user):
        await user.until("✓ finished")
        screen = user.app.screen
        screen.checkup = Checkup(("Overfitting: it has worsened.",), {})
        now = user.snapshot
        last = screen._words(now)[0]
        earlier = screen._words(replace(now, summary=replace(now.summary, result_step=1)))[0]
        assert "Baseline" in last and "Overfitting" in last
        assert "Baseline" in earlier and "Overfitting" not in earlier

    use(script, tiny({"train.epochs": 8}))


def test_a_steered_run_is_repeated_exactly_by_its_command(use, tiny, reverie):
    async def script(user):
        await user.until("train")
        await user.until(lambda: user.snapshot.status == "paused")
        await user.press("comma")
        await user.until(lambda: user.snapshot.phase and user.snapshot.phase in user.text)
        assert user.snapshot.step == 0
        await user.press("full_stop", "full_stop")
        await user.until("step 2")
        await user.press("e", "enter")
        await user.enter("-1")
        await user.until("must be a number")
        await user.enter("0.02")
        await user.press("right_square_bracket", "space")
        await user.until("✓ finished")
        await user.until("learning_rate 0.03")
        await user.press("t")
        await user.until("Draw")
        await user.press("e", "escape", "c")
        await user.until("To repeat this run")
        commands.append(user.app.clipboard)
        await user.press("escape", "P")
        await user.enter("mine.toml")
        await user.press("1", "w")
        await user.enter("mine.toml")
        await user.until("never overwritten")
        await user.enter("loss.png")

    commands = []
    use(script, tiny(out=Path("steered")), paused=True)
    assert reverie(*shlex.split(commands[0])[1:], "--out", "again").status == 0
    steered, again = load("steered").export(), load("again").export()
    assert steered and all(np.array_equal(steered[name], again[name]) for name in steered)
    assert resolve("mine.toml").train.learning_rate == 0.03
    assert Image.open("loss.png").format == "PNG"


def test_a_finished_run_is_set_beside_the_baseline(use, tiny):
    async def script(user):
        await user.until("than the baseline (always")

    use(script, tiny({"train.learning_rate": 1e-9}))


def test_branching_keeps_the_old_curve_and_leaves_the_old_run(use, tiny):
    async def script(user):
        await user.until("✓ finished")
        before = Path("first/metrics.jsonl").read_bytes()
        await user.press("b", "end", "enter")
        await user.until(lambda: user.snapshot.status == "paused")
        assert user.snapshot.step == 0 and user.snapshot.path.name != "first"
        await user.press("space")
        await user.until("✓ finished")
        await user.press("1", "enter")
        await user.until("━ before")
        assert Path("first/metrics.jsonl").read_bytes() == before
        await user.press("a")
        await user.enter("4")
        await user.until("✓ finished  epoch 4")

    use(script, tiny(out=Path("first")))


def test_restart_saves_the_run_and_no_window_size_crashes(use, tiny):
    async def script(user):
        await user.until(lambda: user.snapshot.step > 20)
        await user.press("space", "x", "h")
        for size in [(1, 1), (7, 5), (200, 3), (30, 90), (80, 24)]:
            await user.pilot.resize_terminal(*size)
            await user.press("tab")
        await user.until("1 Curves  2 Weights  3 States")
        await user.press("r")
        await user.until(lambda: user.snapshot.status == "paused" and user.snapshot.path.name != "first")
        assert user.snapshot.step == 0
        await user.press("d")
        await user.until("no set end")

    use(script, tiny({"train.epochs": 0}, Path("first")))
    summary = RunFolder("first").summary()
    assert summary.status == "stopped" and load("first").step == summary.steps > 20


def test_a_run_stopped_from_outside_is_still_shown_and_can_be_taken_back(use, tiny):
    async def script(user):
        await user.until(lambda: user.snapshot.status == "paused")
        Path("run/stop").touch()
        await user.until(lambda: user.app.worker.current.request.read_only and "■ stopped" in user.text)
        await user.press("space")
        await user.until("only being shown")
        await user.press("a")
        await user.until("✓ finished")

    use(script, tiny(out=Path("run")), paused=True)


def test_a_fault_is_shown_and_the_app_goes_on(use):
    async def script(user):
        await user.until("✗ failed")
        assert "absent.csv" in user.text
        await user.press("t", "b", "c", "s", "w", "a", "e", "x", "p")
        await user.until("Presets")

    use(script, RunRequest(resolve("mlp", {"data.source": "absent.csv"})), size=(80, 24))


@pytest.mark.parametrize(
    ("key", "value", "by", "expected"),
    [
        ("train.learning_rate", 0.1, 1, 0.15),
        ("train.learning_rate", 0.12, -1, 0.1),
        ("train.weight_decay", 0.0, 1, 1e-5),
        ("train.weight_decay", 0.0, -1, 0.0),
        ("train.momentum", 0.9, 1, 0.95),
        ("model.cd_steps", 1, 1, 2),
    ],
)
def test_a_nudge_goes_to_the_next_round_value(key, value, by, expected):
    assert nudged(resolve("rbm").fields()[key], value, by) == expected


def test_two_rows_of_memories_fit_the_smallest_window_under_a_long_caption(use):
    async def script(user):
        await user.until("─ stored ─")
        await user.until(lambda: "invader" in user.text and "▀" in "".join(user.text.splitlines()[14:20]))

    use(script, RunRequest(resolve("hopfield", {"preset.watch": "word " * 25})), size=(80, 24), paused=True)


@pytest.mark.parametrize(("rule", "offered"), [("sgd", False), ("rmsprop", False), ("nesterov", True), ("adam", True)])
def test_momentum_is_offered_only_to_rules_that_read_it(rule, offered):
    assert ("train.momentum" in live_keys(resolve("rbm", {"train.optimizer": rule}))) == offered


def test_the_header_gives_the_pace_of_the_stage(use):
    async def script(user):
        await user.until(lambda: user.snapshot.status == "running" and user.snapshot.stage_pace == 0.05)
        await user.until(" 0.5 steps/s")

    use(script, RunRequest(resolve("hopfield", {"preset.pace": 10})))


def test_a_series_is_refitted_before_its_run_is_finished(use):
    async def script(user):
        await user.until("✓ finished")

    use(script, RunRequest(resolve("autoregressive"), Path("run")))
    assert load("run").refitted
