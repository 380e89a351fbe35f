"""Runs made by earlier releases open whole: they answer as they did, show their curves, and train on.

Those in format-1-files were trained on files that are now read, encoded or split in another way.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from reverie.engine import load, resume
from reverie.engine.runs import checkpoints
from reverie.engine.search.leaderboard import read_leaderboard
from tests.stored.make import ENSEMBLE, HERE, answers

RECORDED = {path.parent.name: json.loads(path.read_text()) for path in sorted(HERE.glob("format-*/answers.json"))}
STORED = [(version, name) for version, runs in RECORDED.items() for name in runs]
RUNS = [(version, name) for version, name in STORED if name != ENSEMBLE]


@pytest.fixture
def copy(version):
    return Path(shutil.copytree(HERE / version, version))


def near(values):
    """Another processor rounds differently."""
    return pytest.approx(values, rel=1e-3, abs=1e-4)


def assert_same_metrics(found, stored):
    assert stored
    for part, figures in stored.items():
        assert {name: found[part][name] for name in figures} == near(figures)


@pytest.mark.parametrize(("version", "name"), STORED)
def test_it_answers_as_it_did(copy, version, name):
    run = load(copy / name)
    found = answers(run)
    assert run.summary.status == "finished" and not run.warnings
    recorded = dict(RECORDED[version][name])
    if version == "format-1" and name in ("gmm", "autoencoder"):  # Their recall used to rewrite known values.
        recorded["recall"] = np.loadtxt(copy / "data/table.csv", delimiter=",", skiprows=1, usecols=(0, 1))[-3:].ravel()
    for question, values in recorded.items():
        assert found[question] == (values if isinstance(values[0], str) else near(values)), question


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_it_shows_its_curves_and_views(copy, name):
    run = load(copy / name)
    views = {info.name: run.view(info.name) for info in run.catalogue}
    last = json.loads(run.folder.log.read_text().splitlines()[-1])
    for figure, value in (last.get("validation") or last["train"]).items():
        assert views[figure].lines[-1].y[-1] == value


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_it_resumes_from_its_last_checkpoint_and_from_its_first(copy, name):
    stored = load(copy / name).summary
    run = resume(copy / name)
    assert_same_metrics(run.metrics, stored.metrics)
    for step in run.checkpoints[1:]:
        checkpoints.path_of(run.folder, step).unlink()
    again = resume(copy / name)
    assert again.summary.status == "finished" and again.summary.steps > run.checkpoints[0]
    assert all(np.isfinite(value) for figures in again.metrics.values() for value in figures.values())


@pytest.mark.parametrize("version", [version for version, name in STORED if name == ENSEMBLE])
def test_the_sweep_ranks_its_trials_and_its_ensemble_measures_as_it_did(copy):
    board = read_leaderboard(copy / "sweep")
    assert [entry.summary.status for entry in board.trials] == ["finished"] * 2
    assert load(board.best).summary.preset == "mlp"
    ensemble = load(copy / ENSEMBLE)
    assert_same_metrics(ensemble.evaluate().metrics, ensemble.metrics)


def test_they_are_small_and_name_no_machines_paths():
    files = [path for path in HERE.glob("format-*/**/*") if path.is_file()]
    assert files and sum(path.stat().st_size for path in files) < 500_000 * len(RECORDED)
    assert not [path for path in files if re.search(rb"""["' ]/\w+/\w""", path.read_bytes())]
