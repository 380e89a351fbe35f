"""Real processes, ended in the ways that real ones end."""

import json
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from reverie.engine import processes, resume
from reverie.engine.runs import checkpoints
from reverie.engine.runs.folder import RunFolder
from reverie.engine.training.control import Control
from reverie.engine.training.request import RunRequest
from reverie.engine.training.session import run_session

COMMAND = ["run", "mlp", "--data", "digits8", "--out", "run", "--json"]
LONG = ["--epochs", "100000", "--set", "train.patience=0", "--set", "model.hidden=[8]", "--threads", "1"]


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def folder(own_folders):
    folder = RunFolder("run")
    yield folder
    folder.stop()


@pytest.fixture
def process(folder):
    command, pipe = processes.python("reverie.tui", *COMMAND, *LONG), subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe) as process:
        try:
            wait_until(lambda: len(checkpoints.steps(folder)) > 1 or process.poll() is not None)
            yield process
        finally:
            process.kill()


@pytest.mark.posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_and_exits(process, folder, number):
    process.send_signal(number)
    out, err = process.communicate()
    summary = json.loads(out)
    assert (process.returncode, summary["status"]) == (128 + number, "stopped") and b"Traceback" not in err
    assert checkpoints.read(folder).step == summary["steps"] > 0


def test_a_killed_run_resumes_to_what_it_would_have_been(process, folder):
    process.kill()
    process.wait()
    assert folder.summary().status == "stopped"
    killed = checkpoints.read(folder)
    control = Control(paused=True)
    control.submit(lambda trainer: trainer.advance(float("inf"), killed.step))
    control.submit(lambda trainer: control.stop())
    run_session(RunRequest(folder.settings(), Path("again")), control)
    for name, array in checkpoints.read(RunFolder("again")).state.items():
        np.testing.assert_array_equal(killed.state[name], array, err_msg=name)
    epochs = int(RunFolder("again").summary().epochs) + 2
    assert resume("run", epochs=epochs).summary.epochs == epochs


@pytest.mark.posix
def test_a_hang_up_carries_on_in_the_background(process, folder):
    process.send_signal(signal.SIGHUP)
    assert process.wait() == 128 + signal.SIGHUP
    handed_over = checkpoints.read(folder).step
    wait_until(folder.is_live)
    wait_until(lambda: folder.summary().steps > handed_over)


def test_a_detached_run_is_listed_and_stopped(reverie, folder):
    assert reverie(*COMMAND, *LONG, "--detach").json["status"] == "running"
    assert [run["status"] for run in reverie("runs", ".", "--json").json] == ["running"]
    assert reverie("stop", "run").status == 0
    assert folder.summary().status == "stopped"
