"""Windows refuses to replace or remove a file that is open. Elsewhere, its refusal is imitated."""

import os
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from reverie.engine import InputError, files, resume, train
from reverie.engine.output.files import replacing
from reverie.engine.runs import checkpoints
from reverie.engine.runs.folder import RunFolder


@pytest.fixture
def held_open(monkeypatch):
    held = set()

    def refusing(change):
        def changed(*paths, **options):
            if held & {Path(path).resolve() for path in paths}:
                error = PermissionError(13, "Access is denied")
                error.winerror = 5
                raise error
            return change(*paths, **options)

        return changed

    @contextmanager
    def hold(path):
        with Path(path).open("rb"):
            held.add(Path(path).resolve())
            yield
        held.clear()

    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", refusing(os.replace))
        monkeypatch.setattr(os, "unlink", refusing(os.unlink))
    return hold


def test_a_passing_reader_is_waited_for(held_open, monkeypatch):
    monkeypatch.setattr(files, "_PATIENCE_SECONDS", 600)
    path = Path("file")
    path.write_bytes(b"old")
    writer = threading.Thread(target=files.replace_file, args=(path, b"new"))
    with held_open(path):
        writer.start()
        writer.join(0.1)
        assert path.read_bytes() == b"old"
    writer.join()
    assert path.read_bytes() == b"new"


def test_a_file_that_stays_open_is_named_and_left_whole(held_open, monkeypatch):
    monkeypatch.setattr(files, "_PATIENCE_SECONDS", 0)
    path = Path("answers.csv")
    path.write_bytes(b"old")
    refusal = pytest.raises(InputError, match=r"answers\.csv: another program has it open")
    with held_open(path), refusal, replacing(path) as draft:
        draft.write_bytes(b"new")
    assert path.read_bytes() == b"old" and not list(Path().glob(".*partial*"))


def test_a_run_outlasts_a_program_that_holds_its_summary(held_open, monkeypatch):
    monkeypatch.setattr(files, "_PATIENCE_SECONDS", 0.1)
    train("softmax", "digits8", epochs=1, out="run")
    with held_open("run/summary.json"):
        resume("run", epochs=2)
    summary = RunFolder("run").summary()
    assert (summary.status, summary.epochs) == ("finished", 2)


def test_a_checkpoint_that_is_being_read_is_thinned_out_later(held_open):
    folder = RunFolder("run")
    folder.checkpoints.mkdir(parents=True)
    steps = [0, *range(1000, 1000 + checkpoints.HISTORY)]
    for step in steps:
        checkpoints.path_of(folder, step).touch()
    protected = set(steps) - {1001}
    with held_open(checkpoints.path_of(folder, 1001)):
        checkpoints.prune(folder, protected)
    assert checkpoints.steps(folder) == steps
    checkpoints.prune(folder, protected)
    assert set(checkpoints.steps(folder)) == protected
