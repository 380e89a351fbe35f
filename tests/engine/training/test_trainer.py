import errno
import json
import math
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from reverie.engine import InputError, TrainingError, load, resume, train
from reverie.engine.backend import dispatch
from reverie.engine.models.supervised.mlp import MLP
from reverie.engine.runs import checkpoints
from reverie.engine.runs.folder import RunFolder
from reverie.engine.settings import resolve
from reverie.engine.training import setup
from reverie.engine.training.control import Control
from reverie.engine.training.request import RunRequest
from reverie.engine.training.session import drive, run_session

SMALL = {
    "data.source": "digits8",
    "model.hidden": [16],
    "model.dropout": 0.1,
    "train.optimizer": "momentum",
    "train.learning_rate": 0.05,
    "train.batch_size": 32,
    "train.epochs": 4,
    "train.patience": 0,
    "train.validate_every": 1,
    "run.device": "cpu",
}


def small(out, **changes):
    return train("mlp", settings=SMALL | changes, out=out)


def begun(out, **changes):
    return setup.new_run(RunRequest(resolve("mlp", SMALL | changes), Path(out)))


def stop_after(trainer, steps):
    trainer.advance(math.inf, steps)
    trainer.stop()
    trainer.unlock()


def records(path):
    lines = (Path(path) / "metrics.jsonl").read_text().splitlines()
    return [{key: value for key, value in json.loads(line).items() if key != "seconds"} for line in lines]


def assert_same(first, second):
    one, other = (checkpoints.read(RunFolder(path)) for path in (first, second))
    assert one.step == other.step
    for name, array in one.state.items():
        np.testing.assert_array_equal(other.state[name], array, err_msg=name)
    assert records(first) == records(second)
    assert load(first).metrics == load(second).metrics


@pytest.mark.parametrize("step", [0, 1, 45, 61, 180])
def test_a_resumed_run_is_bit_identical(step):
    assert small("whole", **{"train.patience": 9}).summary.steps == 180
    trainer = begun("cut", **{"train.patience": 9})
    stop_after(trainer, step) if step else trainer.unlock()
    assert resume("cut").summary.status == "finished"
    assert_same("whole", "cut")


def test_edits_and_extensions_replay_from_the_config():
    trainer = begun("steered")
    trainer.advance(math.inf, 50)
    trainer.edit("train.learning_rate", 0.2)
    trainer.edit("model.dropout", 0)
    stop_after(trainer, 20)
    resume("steered")
    assert resume("steered", epochs=6).summary.epochs == 6
    train("steered/config.toml", out="again")
    assert_same("steered", "again")
    assert small("plain", **{"train.epochs": 6}).metrics != load("steered").metrics
    assert [label for _, label in load("steered").view("loss").marks] == ["learning_rate 0.2", "dropout 0.0"]


def test_a_budget_ends_the_schedule_and_replays():
    run = small("timed", **{"train.epochs": 0, "train.max_seconds": 0.2})
    position = checkpoints.read(run.folder).facts["position"]
    assert run.summary.status == "finished" and position["step"] == position["last_step"]
    train("timed/config.toml", out="again")
    assert_same("timed", "again")


def test_early_stopping_keeps_the_best_and_the_latest():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(200, 20)), rng.normal(size=200)
    run = train("mlp", noise, settings=SMALL | {"train.epochs": 200, "train.patience": 3})
    losses = {record["step"]: record["validation"]["loss"] for record in records(run.path) if "validation" in record}
    assert run.step == run.summary.result_step == min(losses, key=losses.get) == list(losses)[-4]
    assert run.metrics["validation"]["loss"] == pytest.approx(min(losses.values()))
    assert run.checkpoints[-1] == run.summary.steps
    extended = resume(run.path, epochs=200)
    assert extended.summary.steps > run.checkpoint.step and extended.step in extended.checkpoints


def test_divergence_names_the_step_and_keeps_a_good_checkpoint():
    with pytest.raises(TrainingError, match=r"diverged (at|by) step \d+.*train.learning_rate=1e\+04"):
        small("wild", **{"train.learning_rate": 1e5})
    run = load("wild")
    assert run.summary.status == "diverged"
    assert all(np.abs(weights).max() < 1e6 for weights in run.export().values())
    assert resume("wild", settings={"train.learning_rate": 0.05}).metrics["test"]["accuracy"] > 0.8


def test_a_replica_that_diverges_harms_no_other():
    replicas = [resolve("mlp", SMALL | {"train.learning_rate": rate}) for rate in (1e5, 0.05)]
    folders = [RunFolder.create(Path(name), "") for name in ("wild", "tame")]
    drive(setup.begin(replicas, setup.load_data(replicas[0]), folders), Control())
    assert [folder.summary().status for folder in folders] == ["diverged", "finished"]
    assert load("tame").metrics["test"] == pytest.approx(small("alone").metrics["test"], abs=0.02)


@pytest.mark.parametrize("spoil", [lambda content: content[:-100], lambda content: content[:-1] + b"\x55"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(spoil):
    small("whole")
    trainer = begun("cut")
    trainer.advance(math.inf, 30)
    trainer.save()
    stop_after(trainer, 30)
    latest = checkpoints.path_of(RunFolder("cut"), 60)
    latest.write_bytes(spoil(latest.read_bytes()))
    for opening_it in (load, resume):
        with pytest.warns(UserWarning, match="step 60 is damaged"):
            opening_it("cut")
    assert_same("whole", "cut")


def test_a_full_disk_fails_cleanly_and_resumes(monkeypatch):
    small("whole")
    trainer = begun("full")

    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="No space left"):
        patch.setattr(os, "fsync", no_space)
        drive(trainer, Control())
    resume("full")
    assert_same("whole", "full")


def test_a_run_has_one_writer_and_is_never_overwritten():
    trainer = begun("live")
    assert load("live").summary.status == "running"
    with pytest.raises(InputError, match="another process"):
        resume("live")
    with pytest.raises(InputError, match="never overwritten"):
        small("live")
    trainer.unlock()
    assert load("live").summary.status == "stopped"


def test_a_moved_run_keeps_data_that_came_from_memory():
    x = np.random.default_rng(0).integers(0, 2, (60, 8))
    train("rbm", x, settings={"model.hidden": 4}, epochs=1, out="here")
    shutil.move("here", "there")
    assert resume("there", epochs=2).summary.epochs == 2


def test_changed_data_is_refused_on_resuming():
    x = np.random.default_rng(0).integers(0, 2, (60, 8))
    np.save("x.npy", x)
    train("rbm", "x.npy", settings={"model.hidden": 4}, epochs=1, out="run")
    np.save("x.npy", 1 - x)
    with pytest.raises(InputError, match="has changed"):
        resume("run", epochs=2)


def test_a_newer_format_is_refused():
    summary = small("run").path / "summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load("run")


def test_the_history_is_bounded_and_spread_out():
    trainer = begun("run")
    for _ in range(60):
        trainer.advance(math.inf, 2)
        trainer.save()
    stop_after(trainer, 1)
    kept = load("run").checkpoints
    assert len(kept) == checkpoints.HISTORY and (kept[0], kept[-1]) == (0, 121)
    assert sum(step <= 30 for step in kept) > sum(step > 90 for step in kept)
    assert load("run", at=kept[3] + 1).step == kept[3]


def test_a_branch_shares_the_past_and_leaves_the_run_alone():
    trainer = begun("trunk")
    trainer.advance(math.inf, 40)
    trainer.save()
    drive(trainer, Control())
    assert (
        run_session(RunRequest(run=Path("trunk"), out=Path("branch"), at=40, branch=True), Control()).status
        == "finished"
    )
    assert_same("trunk", "branch")


def test_a_watcher_steps_by_phase_and_sees_only_what_it_watches():
    control, seen = Control(paused=True), []

    def watch(snapshot):
        seen.append(snapshot)
        if snapshot.status == "paused":
            control.stop() if snapshot.step >= 2 else control.step(phase=not snapshot.step)

    control.on_snapshot = watch
    control.watch(["weights"])
    assert run_session(RunRequest(resolve("mlp", SMALL)), control).status == "stopped"
    assert len({snapshot.phase for snapshot in seen if snapshot.step == 0} - {""}) >= 2
    assert list(seen[-1].views) == ["weights"] and seen[-1].saved_step == 2


def test_another_process_can_ask_a_run_to_stop():
    trainer = begun("endless", **{"train.epochs": 0})
    worker = threading.Thread(target=drive, args=(trainer, Control()))
    worker.start()
    RunFolder("endless").stop()
    worker.join()
    assert load("endless").summary.status == "stopped"


def test_checkpoints_are_written_though_every_chunk_ends_mid_step(monkeypatch):
    monkeypatch.setattr("reverie.engine.training.trainer.SAVE_SECONDS", 0)
    trainer = begun("slow")
    trainer.advance(math.inf, 3)
    trainer.take_step(phase=True)
    trainer.position.seconds += 1
    trainer.recorders[0].saved_step = 0
    trainer.advance(seconds=0)
    assert checkpoints.steps(RunFolder("slow"))[-1] == 4
    trainer.unlock()


def test_a_checkpoint_that_cannot_be_read_just_now_is_left_alone(monkeypatch):
    stop_after(begun("run"), 45)

    def failing(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch, pytest.raises(InputError, match="Cannot read"):
        patch.setattr(checkpoints, "safe_open", failing)
        resume("run")
    assert load("run").step == 45


def test_a_recorded_budget_is_live_again_once_a_setting_changes():
    small("timed", **{"train.epochs": 0, "train.max_seconds": 0.05})
    assert resolve("timed/config.toml").events and not resolve("timed/config.toml", {"model.hidden": 99}).events


def test_a_refused_branch_leaves_no_folder():
    small("trunk")
    assert (
        run_session(RunRequest(run=Path("trunk"), out=Path("branch"), epochs=1, branch=True), Control()).status
        == "failed"
    )
    assert not Path("branch").exists()


@pytest.mark.parametrize("preset", ["rbm", "mlp"])
def test_the_kernels_repeat_on_two_threads(preset):
    settings = resolve(preset, {"run.threads": 2, "run.device": "cpu"})
    for name in ("one", "other"):
        stop_after(setup.new_run(RunRequest(settings, Path(name))), 12)
    assert_same("one", "other")


def test_run_kernels_holds_for_training_resuming_and_answers(monkeypatch):
    seen = []
    for name in ("learn", "measure", "predict"):
        method = getattr(MLP, name)

        def noting(model, *arguments, method=method):
            seen.append(dispatch.has_kernels(model.device))
            return method(model, *arguments)

        monkeypatch.setattr(MLP, name, noting)
    small("plain", **{"run.kernels": False, "train.epochs": 1})
    resume("plain", epochs=2).predict("digits8")
    load("plain").evaluate()
    assert seen and not any(seen)
    small("quick", **{"train.epochs": 1})
    assert seen[-1]


def test_training_converges_once_the_loss_moves_by_less_than_the_tolerance():
    run = small("run", **{"train.epochs": 200, "train.tolerance": 0.02})
    losses = [record["train"]["loss"] for record in records("run") if "validation" in record]
    moves = np.abs(np.diff(losses))
    assert moves[-1] < 0.02 <= moves[:-1].min()
    assert any(remark.startswith("Converged") for remark in run.summary.remarks)


def test_a_schedule_bends_to_a_new_end_and_restarts_once_it_is_over():
    trainer = begun("run")
    trainer.advance(math.inf, 90)
    trainer.extend(6, None)
    assert [trainer.position.progress(step) for step in (90, 180, 270)] == [0.5, 0.75, 1]
    trainer.advance(math.inf, 180)
    trainer.extend(8, None)
    assert [trainer.position.progress(step) for step in (270, 315, 360)] == [0, 0.5, 1]
    trainer.unlock()


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("hopfield", {}),
        ("hopfield", {"model.temperature": 0.3, "train.epochs": 2}),
        ("perceptron", {"data.source": "digits8", "train.epochs": 2}),
        ("perceptron", {"train.batch_size": 2}),
        ("mlp", SMALL | {"train.clip": 0.5}),
        ("mlp", SMALL | {"train.batch_size": 1, "train.epochs": 1}),
    ],
)
def test_steps_taken_together_give_what_single_steps_give(preset, changes):
    for out, steps in (("together", math.inf), ("singly", 1)):
        trainer = setup.new_run(RunRequest(resolve(preset, changes), Path(out)))
        while not trainer.ended:
            trainer.advance(math.inf, steps)
        trainer.unlock()
    assert_same("together", "singly")
    assert records("together") == records("singly")
