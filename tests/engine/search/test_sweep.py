import io
import json
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import stats

from reverie.engine import InputError, compare, ensemble, load, resume, sweep, train
from reverie.engine.runs import checkpoints
from reverie.engine.runs.folder import RunFolder
from reverie.engine.search import local, tasks
from reverie.engine.search.compare import mcnemar
from reverie.engine.search.space import Space
from reverie.engine.search.sweep import SweepRequest, run_sweep
from reverie.engine.settings import resolve
from reverie.engine.training.control import Control

SMALL = {
    "data.source": "digits8",
    "model.hidden": [16],
    "train.optimizer": "momentum",
    "train.learning_rate": 0.05,
    "train.batch_size": 72,
    "train.epochs": 1,
    "train.patience": 0,
    "run.device": "cpu",
}


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def stacks(monkeypatch):
    """The height of each stack that is trained."""
    heights, drive = [], tasks.drive
    monkeypatch.setattr(
        tasks, "drive", lambda trainer, control: (heights.append(len(trainer.recorders)), drive(trainer, control))
    )
    return heights


def assert_as_alone(entry, base=SMALL):
    alone = train("mlp", settings=base | entry.choice | entry.repeat).export()
    for name, weights in load(entry.path).export().items():
        np.testing.assert_allclose(weights, alone[name], atol=1e-5)


def test_stacked_trials_match_the_same_trials_alone(stacks):
    grid = {"model.dropout": [0, 0.2], "train.weight_decay": [0, 0.01], "train.learning_rate": [0.02, 0.1]}
    board = sweep("mlp", grid, settings=SMALL, seeds=2)
    assert stacks == [16] and board.trials[0].summary.steps == 20
    for entry in board.trials[::3]:
        assert_as_alone(entry)


def test_each_replica_stops_early_by_itself():
    base = SMALL | {"train.epochs": 60, "train.patience": 2, "train.schedule": "constant", "train.validate_every": 1}
    board = sweep("mlp", {"train.learning_rate": [0.0, 0.01]}, settings=base)
    assert board.trials[0].summary.epochs == 3 < board.trials[1].summary.epochs
    assert resume(board.trials[0].path).summary.epochs == 3  # Its own checkpoint says that it has ended.


def test_the_objective_breaks_a_tie():
    x = np.random.default_rng(0).choice([-1.0, 1.0], (200, 1)) + np.linspace(0, 0.1, 200)[:, None]
    settings = {key: value for key, value in SMALL.items() if key != "data.source"} | {"train.epochs": 20}
    board = sweep("mlp", {"train.learning_rate": [0.05, 0.2, 0.1]}, (x, x[:, 0] > 0), settings=settings)
    assert [candidate.mean for candidate in board.candidates] == [1, 1, 1]
    assert [candidate.choice["train.learning_rate"] for candidate in board.candidates] == [0.2, 0.1, 0.05]


def test_ranking_uses_validation_means_and_skips_what_diverged(reverie):
    arguments = [f"--set={key}={value}" for key, value in SMALL.items()]
    printed = reverie(
        "sweep", "mlp", *arguments, "--grid", "train.learning_rate=1e5,1e-4,0.1", "--seeds", 2, "--json"
    ).json
    assert [trial["status"] for trial in printed["trials"]] == ["diverged"] * 2 + ["finished"] * 4
    assert printed["best"] == printed["trials"][4]["run"]
    accuracies = [trial["metrics"]["validation"]["accuracy"] for trial in printed["trials"][4:]]
    assert printed["ranking"][0]["mean"] == pytest.approx(np.mean(accuracies))
    assert printed["ranking"][-1]["mean"] is None


def test_only_what_is_unfinished_is_done_again(stacks):
    base, control = SMALL | {"train.epochs": 40}, Control(pace=100)
    control.on_snapshot = lambda snapshot: control.stop() if snapshot.step >= 7 else None
    stopped = run_sweep(SweepRequest(resolve("mlp", base), Space({"train.momentum": [0.5, 0.9]}), Path("s")), control)
    assert [entry.status for entry in stopped.trials] == ["stopped"] * 2 and stopped.best is None
    board = sweep("mlp", {"train.momentum": [0.5, 0.9]}, settings=base, out="s")
    assert_as_alone(board.trials[0], base)
    wider = sweep("mlp", {"train.momentum": [0.1, 0.5, 0.9]}, settings=base, out="s")
    assert stacks == [2, 2, 1]
    assert [entry.path.name for entry in wider.trials] == ["trial-002", "trial-000", "trial-001"]


def test_a_moved_sweep_keeps_its_trials(stacks):
    x = np.random.default_rng(0).normal(size=(60, 2))
    grid, data = {"train.momentum": [0.5, 0.9]}, (x, x[:, 0] > 0)
    sweep("mlp", grid, data, settings=SMALL, out="s").path.rename("moved")
    moved = sweep("mlp", grid, data, settings=SMALL, out="moved")
    assert stacks == [2] and [entry.path.name for entry in moved.trials] == ["trial-000", "trial-001"]


def test_a_trial_that_cannot_start_is_recorded():
    board = sweep("mlp", {"model.hidden": [[4], [10**6, 10**6]]}, settings=SMALL)
    assert [entry.status for entry in board.trials] == ["finished", "failed"]
    assert "memory" in board.trials[1].summary.message


def test_folds_share_the_test_rows_and_divide_the_rest():
    board = sweep("mlp", settings=SMALL, folds=3)
    parts = [load(entry.path).attach_data() for entry in board.trials]
    rows = np.concatenate([parts[0].test.index, *(data.validation.index for data in parts)])
    assert sorted(rows) == list(range(parts[0].rows))
    assert len(board.candidates) == 1 and all(np.array_equal(data.test.index, parts[0].test.index) for data in parts)


def test_bagging_leaves_an_average_and_data_from_memory_is_kept_once():
    x = np.random.default_rng(0).normal(size=(200, 3))
    data = x, x[:, 0] * 10
    board = sweep("mlp", data=data, settings=SMALL, bags=3, out="s")
    assert len(list(Path("s").glob("data.*"))) == 1 and not list(Path("s").glob("trial-*/data.*"))
    members = [load(entry.path).predict(x) for entry in board.trials]
    assert not np.allclose(members[0], members[1])
    np.testing.assert_allclose(load("s/bagged").predict(x), np.mean(members, 0), rtol=1e-5)
    assert sweep("mlp", data=data, settings=SMALL, bags=3, out="s").train_seconds == board.train_seconds
    with pytest.raises(InputError, match="has changed"):
        sweep("mlp", data=(x, x[:, 1]), settings=SMALL, bags=3, out="s")


def test_a_second_process_shares_the_trials(monkeypatch):
    monkeypatch.setattr("reverie.engine.backend.devices.allowed_cpus", lambda: 2)
    drive = tasks.drive

    def held_until_the_other_is_done(trainer, control):
        while RunFolder("s/trial-001").summary().status != "finished":
            time.sleep(0.05)
        drive(trainer, control)

    monkeypatch.setattr(tasks, "drive", held_until_the_other_is_done)
    board = sweep("mlp", {"model.hidden": [4, 8]}, settings=SMALL, out="s")
    assert_as_alone(board.trials[1])


def test_stopping_a_sweep_checkpoints_the_trial_of_its_second_process(monkeypatch):
    monkeypatch.setattr("reverie.engine.backend.devices.allowed_cpus", lambda: 2)
    other = RunFolder("s/trial-001")

    def stop_once_the_other_has_begun(trainer, control):
        while len(checkpoints.steps(other)) < 2:
            time.sleep(0.05)
        control.stop()

    monkeypatch.setattr(tasks, "drive", stop_once_the_other_has_begun)
    sweep("mlp", {"model.hidden": [4, 8]}, settings=SMALL | {"train.epochs": 10**6}, out="s")
    summary = json.loads((other.path / "summary.json").read_text())  # A killed run's would say "running".
    assert summary["status"] == "stopped" and summary["steps"] == checkpoints.read(other).step


@pytest.mark.parametrize(("hidden", "megabytes", "others"), [(4, 300, 0), (4, 900, 2), (4, 10**5, 3), (40_000, 900, 1)])
def test_only_as_many_processes_start_as_fit_in_memory(monkeypatch, hidden, megabytes, others):
    monkeypatch.setattr("reverie.engine.backend.devices.allowed_cpus", lambda: 8)
    monkeypatch.setattr(local, "available_memory", lambda: megabytes * 10**6)
    monkeypatch.setattr(local, "_Worker", started := Mock(return_value=Mock(busy=False)))
    monkeypatch.setattr(local, "perform", performed := Mock())
    sweep("mlp", {"model.hidden": [1, hidden, 2, 3]}, settings=SMALL, out="s")
    assert (started.call_count, performed.call_count) == (others, 4)


def test_an_ensemble_of_different_kinds_outlives_its_sources(reverie, monkeypatch):
    options = {"data": "penguins", "target": "species", "epochs": 3}
    runs = [train("mlp", settings={"model.hidden": [8]}, **options), train("softmax", **options)]
    rows = (
        "island,bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g,sex,year\nDream,45,17,195,3700,male,2008\n"
    )
    Path("new.csv").write_text(rows)
    expected = np.mean([run.predict_columns("new.csv")["p_Adelie"] for run in runs])
    assert reverie("ensemble", *(run.path for run in runs), "--out", "both").status == 0
    shutil.rmtree("runs")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(rows.encode())))
    header, row = (line.split(",") for line in reverie("predict", "both", "--data", "-").out.splitlines())
    assert float(row[header.index("p_Adelie")]) == pytest.approx(expected)
    assert reverie("eval", "both", "--json").json["metrics"]["test"] == load("both").metrics["test"]
    assert "is an ensemble" in reverie("resume", "both").err


def test_runs_with_different_targets_cannot_be_averaged():
    runs = [train("mlp", "penguins", target=target, epochs=1) for target in ("species", "island")]
    with pytest.raises(InputError, match="different things"):
        ensemble(runs, "both")
    assert not Path("both").exists()


@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 1), (5, 5), (3, 12), (40, 21), (0, 900), (50_400, 49_600)])
def test_mcnemar_is_the_binomial_test(first, second):
    expected = stats.binomtest(first, first + second).pvalue if first + second else 1
    assert mcnemar(first, second) == pytest.approx(expected, rel=1e-9, abs=0)


def test_classifiers_are_compared_on_the_same_rows_only(reverie):
    good, poor = (train("mlp", settings=SMALL | {"train.learning_rate": rate}) for rate in (0.1, 0.01))
    found = reverie("compare", good.path, poor.path, "--json").json
    gap = (good.metrics["test"]["accuracy"] - poor.metrics["test"]["accuracy"]) * found["rows"]
    assert found["only_second_wrong"] - found["only_first_wrong"] == round(gap) > 0
    assert found["settings"] == {"train.learning_rate": [0.1, 0.01]}
    other = train("mlp", settings=SMALL | {"data.seed": 1})
    refused = reverie("compare", good.path, other.path)
    assert refused.status == 2 and "not tested on the same rows" in refused.err
    assert "McNemar" in reverie("compare", good.path, other.path, "--data", "digits8").out


def test_text_models_are_compared_passage_by_passage():
    runs = [train("char-lstm", settings={"model.hidden": 8}, epochs=1, seed=seed) for seed in (0, 1)]
    found = compare(*runs)
    assert found["means"] == pytest.approx([run.metrics["test"][found["metric"]] for run in runs], rel=1e-3)
    assert found["rows"] > 10


def test_regressions_get_a_paired_interval():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 2))
    y = 3 * x[:, 0] + rng.normal(size=1500)
    runs = [train("mlp", (x[:500], y[:500]), settings=SMALL, seed=seed) for seed in (0, 1)]
    found = compare(*runs, data=(x[500:], y[500:]))
    paired = stats.ttest_rel(*((run.predict(x[500:]) - y[500:]) ** 2 for run in runs))
    assert found["interval"] == pytest.approx(list(paired.confidence_interval()), rel=0.01)


def test_a_cluster_loses_nothing_when_a_worker_is_killed():
    distributed = pytest.importorskip("distributed")
    # Each trial says where it runs, and the first to begin waits there to be killed.
    Path("mine.py").write_text(f"""
import os, time
from pathlib import Path
from reverie.engine.models.supervised.mlp import MLP

class Mine(MLP):
    def start(self, train):
        if "DASK_TEST_WORKER" in os.environ:
            try:
                os.symlink(str(os.getpid()), {str(Path("victim").resolve())!r})
                time.sleep(300)
            except FileExistsError:
                pass
        super().start(train)
""")
    base = SMALL | {"model.class": "mine.py:Mine"}
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=0, scheduler_port=0, **options) as cluster,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("DASK_TEST_WORKER", "1")
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
            "--host",
            "127.0.0.1",
        ]
        command += ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = {process.pid: process for process in (subprocess.Popen(command, cwd="/") for _ in range(2))}
        patch.undo()

        def kill_the_victim():
            while not Path("victim").is_symlink() and all(worker.poll() is None for worker in workers.values()):
                time.sleep(0.05)
            workers[int(Path("victim").readlink().name)].kill()

        threading.Thread(target=kill_the_victim, daemon=True).start()
        try:
            cluster.wait_for_workers(2)
            board = sweep("mlp", {"model.hidden": [4, 6, 8, 10]}, settings=base, cluster=cluster.scheduler_address)
            assert sorted(worker.poll() is None for worker in workers.values()) == [False, True]
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()
    assert [entry.status for entry in board.trials] == ["finished"] * 4
    assert checkpoints.steps(RunFolder(board.best))
    assert_as_alone(board.trials[0], base)


def test_a_fault_in_ones_own_model_ends_only_its_trial():
    Path("fussy.py").write_text(
        "from reverie.engine.models.supervised.mlp import MLP\n"
        "class Fussy(MLP):\n"
        "    def start(self, train):\n"
        "        assert self.config.hidden != (3,), 'not three'\n"
        "        super().start(train)\n"
    )
    board = sweep("mlp", {"model.hidden": [3, 4]}, settings=SMALL | {"model.class": "fussy.py:Fussy"})
    assert [entry.status for entry in board.trials] == ["failed", "finished"]
    assert board.trials[0].summary.message == "AssertionError: not three"


def test_finishing_a_strangers_sweep_runs_none_of_its_code():
    trial = RunFolder(sweep("mlp", {"model.hidden": [3]}, settings=SMALL, out="s").best)
    (trial.path / "theirs.py").write_text("open('ran', 'w')")
    trial.config.write_text(trial.config.read_text().replace('class = ""', 'class = "theirs.py:M"'))
    (trial.path / "summary.json").unlink()
    assert "--trust" in sweep("mlp", {"model.hidden": [3]}, settings=SMALL, out="s").trials[0].summary.message
    assert not Path("ran").exists()


def test_a_ranking_metric_needs_a_known_direction():
    grid = {"train.learning_rate": [0.001, 0.1]}
    assert sweep("mlp", grid, settings=SMALL, rank="loss", out="s").best.name == "trial-001"
    assert sweep("mlp", grid, settings=SMALL, rank="loss:max", out="s").best.name == "trial-000"
    with pytest.raises(InputError, match="overlap:max"):
        sweep("mlp", grid, settings=SMALL, rank="overlap")
