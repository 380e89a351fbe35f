import shutil
from pathlib import Path

import numpy as np
import pytest

from reverie.engine import InputError, load, resume, train
from reverie.engine.runs.folder import RunFolder
from reverie.engine.settings import resolve

X = np.random.default_rng(0).normal(size=(40, 3))


def test_a_start_killed_before_it_wrote_anything_does_not_block_the_folder():
    RunFolder.create(Path("run"), "").unlock()
    Path("run/.7.partial.config.toml").touch()
    assert train("pca", X, out="run").summary.status == "finished"


def test_a_start_killed_before_its_first_checkpoint_resumes():
    whole = train("kmeans", X, out="whole")
    shutil.copytree("whole", "cut", ignore=shutil.ignore_patterns("step-*", "summary.json"))
    cut = resume("cut")
    assert cut.metrics == whole.metrics
    assert len(cut.folder.log.read_text().splitlines()) == len(whole.folder.log.read_text().splitlines())


def test_a_finished_run_whose_checkpoints_are_gone_is_not_started_over():
    run = train("pca", X)
    for path in run.folder.checkpoints.iterdir():
        path.unlink()
    with pytest.raises(InputError, match="no checkpoint"):
        resume(run.path)
    assert run.summary.status == "finished"


def test_a_refused_start_leaves_the_users_own_empty_folder_in_place(monkeypatch):
    Path("mine").mkdir()
    monkeypatch.chdir("mine")
    with pytest.raises(InputError):
        train("mlp", X, out=".")
    assert not any(Path.cwd().iterdir())


@pytest.mark.posix
def test_a_dangling_link_for_the_runs_folder_is_refused():
    Path("runs").symlink_to("unmounted/scratch")
    with pytest.raises(InputError, match="Cannot make the run folder"):
        train("pca", X)


@pytest.mark.parametrize("old", ["", "/home/me/project/data/x.npy", r"D:\me\project\data\x.npy"])
def test_data_that_moved_with_its_run_is_found_and_protected(old):
    Path("project/data").mkdir(parents=True)
    np.save("project/data/x.npy", X)
    run = train("pca", "project/data/x.npy", out="project/runs/one")
    metrics = run.metrics
    if old:  # It was trained on another system.
        run.folder.write_settings(run.settings.replace({"data.source": old}))
    Path("project").rename("moved")
    run = load("moved/runs/one")
    assert run.evaluate().metrics["test"] == pytest.approx(metrics["test"])
    with pytest.raises(InputError, match="would overwrite"):
        run.folder.protect("moved/data/x.npy")


def test_data_that_cannot_be_looked_for_does_not_stop_a_run_answering():
    run = train("pca", X)
    run.folder.write_settings(run.settings.replace({"data.source": "/" + "n" * 300 + "/x.npy"}))
    assert len(load(run.path).encode(X)) == len(X)
    with pytest.raises(InputError, match="no longer at"):
        load(run.path).evaluate()


def test_an_edited_split_cannot_test_a_run_on_its_training_rows():
    run = train("pca", X)
    run.folder.write_settings(resolve(run.folder.config, {"data.seed": 1}))
    with pytest.raises(InputError, match="holds out other rows"):
        load(run.path).evaluate()


def test_reading_a_run_adds_no_file_to_it():
    run = train("pca", X)
    (run.path / "lock").unlink(missing_ok=True)
    assert load(run.path).summary.status == "finished"
    assert not (run.path / "lock").exists()
