"""`--out FILE` replaces an earlier output as the shell would, and never anything that is needed."""

import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from reverie.engine import InputError, load, train
from reverie.engine.data.read.named import embedded
from reverie.engine.files import drafting

ROWS = "a,b\n" + "".join(f"{a:.2f},{b:.2f}\n" for a, b in np.random.default_rng(0).normal(size=(60, 2)))
WRITERS = {"out.csv": ["score", "run", "--data", "new.csv"], "out.npz": ["export", "run"], "out.png": ["plot", "run"]}
LINKS = [pytest.param(os.symlink, marks=pytest.mark.posix), os.link]
NOT_UTF8 = "caf\udce9"


@pytest.fixture(autouse=True)
def run(own_folders):
    Path("train.csv").write_text(ROWS)
    Path("new.csv").write_text(ROWS)
    return train("gmm", "train.csv", epochs=2, settings={"model.components": 2}, out="run")


def command(*arguments, **streams):
    words = [sys.executable, "-m", "reverie.tui", *arguments]
    return subprocess.run(words, stderr=subprocess.PIPE, text=True, check=False, **streams)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("link", LINKS)
def test_it_follows_a_link_keeps_the_mode_and_refuses_a_read_only_file(reverie, name, link):
    real = Path("real")
    real.write_text("old")
    real.chmod(0o400)
    link(real, name)
    assert "read-only" in reverie(*WRITERS[name], "--out", name).err
    assert real.read_bytes() == b"old"
    real.chmod(0o600)
    mode = real.stat().st_mode
    assert reverie(*WRITERS[name], "--out", name).status == 0
    assert real.samefile(name) and real.read_bytes() != b"old"
    assert real.stat().st_mode == mode


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.posix
def test_it_writes_to_a_pipe(reverie, name):
    os.mkfifo(name)
    with ThreadPoolExecutor(1) as reader:
        content = reader.submit(Path(name).read_bytes)
        assert reverie(*WRITERS[name], "--out", name).status == 0
    assert len(content.result()) > 100 and Path(name).is_fifo()


@pytest.mark.parametrize("needed", ["train.csv", "run/config.toml", "run/metrics.jsonl", "run/checkpoints/step-*"])
@pytest.mark.parametrize("link", LINKS)
def test_a_runs_data_and_files_are_refused_by_any_link(reverie, run, needed, link):
    path = next(Path().glob(needed))
    before = path.read_bytes()
    for name, arguments in WRITERS.items():
        link(path, name)
        assert reverie(*arguments, "--out", name).status == 2
    with pytest.raises(InputError, match="Choose another file"):
        run.export("out.npz")
    with pytest.raises(InputError, match="Choose another file"):
        run.plot(run.catalogue[0].name, "out.png")
    assert path.read_bytes() == before


def test_another_runs_files_are_refused_but_an_answer_may_lie_beside_them(run):
    shutil.copytree("run", "other")
    with pytest.raises(InputError, match="run's own files"):
        run.export("other/checkpoints/step-999999999.safetensors")
    run.export("other/weights.safetensors")
    assert load("other").step == run.step


def test_the_input_is_refused_by_any_name(reverie):
    os.link("new.csv", "linked.csv")
    assert "overwrite the data" in reverie("score", "run", "--data", "new.csv", "--out", "linked.csv").err
    with Path("new.csv").open() as rows:
        assert "overwrite the data" in command("score", "run", "--data", "-", "--out", "new.csv", stdin=rows).stderr
    assert Path("new.csv").read_text() == ROWS
    assert "overwrite the data" in reverie("score", "run", "--data", "penguins", "--out", embedded("penguins.csv")).err


@pytest.mark.posix
def test_standard_output_is_added_to_and_a_full_one_is_named():
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        assert command("sample", "run", "-n", "3", "--out", "/dev/stdout", stdout=log).returncode == 0
    assert Path("log").read_text().splitlines()[:2] == ["earlier", "a,b"]
    with Path("/dev/full").open("w") as full:
        ended = command("presets", stdout=full)
    assert (ended.returncode, ended.stderr) == (1, "Error: Cannot write the output: No space left on device.\n")


@pytest.mark.posix
def test_the_folder_is_synced_once_the_file_has_its_name(monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((stat.S_ISDIR(os.fstat(file).st_mode), Path("new").exists()))
    )
    with drafting(Path("new")) as draft:
        draft.touch()
    assert synced == [(False, False), (True, True)]


@pytest.mark.posix
def test_a_path_that_is_not_utf8_gets_a_result_or_a_plain_message(reverie):
    shutil.copy("new.csv", f"{NOT_UTF8}.csv")
    shutil.copytree("run", NOT_UTF8)
    assert reverie("posterior", "run", NOT_UTF8, "--data", f"{NOT_UTF8}.csv", "--out", f"{NOT_UTF8}2.csv").status == 0
    refused = reverie("run", "gmm", "--data", f"{NOT_UTF8}.csv", "--out", "second")
    assert refused.status == 2 and "not UTF-8" in refused.err and not Path("second").exists()
