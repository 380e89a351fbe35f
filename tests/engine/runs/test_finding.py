import shutil
import tempfile
from pathlib import Path

import pytest

from reverie.engine import train
from reverie.engine.runs import registry
from reverie.engine.runs.finding import find_runs

SMALL = ["linear", "--epochs", 1, "--threads", 1]


def test_runs_and_sweeps_are_found_from_another_folder_without_their_trials(reverie, tmp_path, monkeypatch):
    reverie("run", *SMALL, "--out", "here")
    reverie("run", *SMALL, "--out", "gone")
    reverie("sweep", *SMALL, "--seeds", 2, "--out", "deep/sweep")
    shutil.rmtree("gone")
    shutil.copytree("here", "elsewhere/runs/copied")
    monkeypatch.chdir("elsewhere")
    found = {each.path.relative_to(tmp_path).as_posix(): each.trials for each in find_runs()}
    assert found == {"here": 0, "deep/sweep": 2, "elsewhere/runs/copied": 0}


def test_a_home_that_cannot_be_written_costs_no_run(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("file/state").absolute()))
    run = train("linear", epochs=1)
    assert [each.path for each in find_runs()] == [run.path] and run.summary.status == "finished"


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def test_temporary_runs_crowd_out_no_other(tmp_path, temporary):
    folders = [tmp_path / "mine", *(temporary / str(number) for number in range(400))]
    for folder in folders:
        folder.mkdir(parents=True)
        registry.remember(folder)
    assert registry.remembered() == [folders[0], *folders[:-21:-1]]


@pytest.mark.posix
def test_the_list_stays_short_and_survives_a_spoilt_line(tmp_path, temporary):
    kept = tmp_path / "a name\nof two lines"
    kept.mkdir()
    registry.remember(kept)
    (path,) = tmp_path.glob(".state/reverie/*.jsonl")
    path.write_bytes(path.read_bytes() + b'\xff{\n3\n"\\u0000"\n')
    for number in range(3000):
        registry.remember(tmp_path / f"{number:0100}")
    assert registry.remembered() == [kept] and path.stat().st_size < 201_000
