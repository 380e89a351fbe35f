"""One job through Python, the command and the app, with everything counted; and checkpoints and sweeps."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks import peer_command
from benchmarks.harness import COMMAND, Timing, benchmark, clocked, fitted, high_water
from benchmarks.inputs import dense
from benchmarks.terminal import Terminal
from reverie.engine import sweep, train
from reverie.engine.runs import checkpoints

PEER = (sys.executable, "-P", peer_command.__file__)
EPOCHS = 10
PLAIN = {
    "model.dropout": 0,
    "model.input_noise": 0,
    "train.clip": 0,
    "train.warmup": 0,
    "train.schedule": "constant",
    "train.patience": 0,
}
NET = PLAIN | {
    "model.hidden": [100],
    "train.optimizer": "adam",
    "train.learning_rate": 0.001,
    "train.batch_size": 64,
    "train.epochs": EPOCHS,
    "data.validation": 0,
    "data.test": 0.2,
}
"""The net in `peer_command.py`."""
SIZES = {"small": dict(rows=1_000), "usual": dict(rows=30_000), "large": dict(rows=300_000)}


class Job:
    """A CSV file of 37 numbers and a class, and the commands that learn from it."""

    def __init__(self, rows):
        self._folder = tempfile.TemporaryDirectory()
        self.data = self.path("data.csv")
        x, y = dense(rows, 37)
        pd.DataFrame(x.round(4)).add_prefix("x").assign(kind=np.array([*"abcdefg"])[y]).to_csv(self.data, index=False)

    def path(self, name):
        return Path(tempfile.mkdtemp(dir=self._folder.name), name)

    def arguments(self, out):
        settings = [word for key, value in NET.items() for word in ("--set", f"{key}={value}")]
        return ["mlp", "--data", self.data, "--target", "kind", *settings, "--set", "preset.pace=0", "--out", out]

    def command(self, out=None, **environment):
        out = out or self.path("run")
        return process([COMMAND, "run", *self.arguments(out)], lambda _: accuracy(out), **environment)

    def app(self):
        out = self.path("run")
        with Terminal(COMMAND, "open", *self.arguments(out)) as terminal:
            seconds = terminal.expect("extend") - terminal.began
            return Timing(seconds, accuracy(out), peak=high_water(terminal.process.pid))

    def peer(self, out=None):
        words = [*PEER, "mlp", self.data, out or self.path("model"), EPOCHS]
        return process(words, lambda printed: f"accuracy {float(printed):.3f}")


def accuracy(run):
    return f"accuracy {json.loads((run / 'summary.json').read_text())['metrics']['test']['accuracy']:.3f}"


def process(words, quality, **environment):
    """From its start to its exit. The peak is of the whole process."""
    began, peak = time.perf_counter(), 0.0
    environment = os.environ | environment | {"PYTHONDONTWRITEBYTECODE": ""}
    with subprocess.Popen([*map(str, words)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as done:
        while done.poll() is None:
            peak = max(peak, high_water(done.pid))
            time.sleep(0.01)
        seconds, (printed, complaints) = time.perf_counter() - began, done.communicate()
    if done.returncode:
        raise RuntimeError(complaints.decode())
    return Timing(seconds, quality(printed.decode()), peak=peak)


@benchmark("Python: `train` on a CSV, the whole call", **SIZES, linear=True)
def python(rows):
    job = Job(rows)

    def ours():
        return clocked(lambda: fitted("mlp", job.data, target="kind", settings=NET), lambda run: accuracy(run.path))

    def theirs():
        return clocked(lambda: peer_command.mlp(job.data, job.path("model"), EPOCHS), "accuracy {:.3f}".format)

    return {"Reverie": ours, "scikit-learn": theirs}


@benchmark("Command: `reverie run`, the whole process", **SIZES, linear=True)
def command(rows):
    job = Job(rows)
    return {"Reverie": job.command, "scikit-learn": job.peer}


@benchmark("Command: the first run after installing, which compiles", usual=SIZES["usual"], warm=False)
def first_run(rows):
    job = Job(rows)
    return {"Reverie": lambda: job.command(NUMBA_CACHE_DIR=str(job.path("kernels"))), "scikit-learn": job.peer}


@benchmark("App: `reverie open`, from its start to the result", **SIZES, linear=True, warm=False)
def app(rows):
    job = Job(rows)
    return {"Reverie": job.app, "scikit-learn": job.peer}


@benchmark("Command: `reverie predict`, the whole process", **SIZES, linear=True)
def predict(rows):
    taught, job = Job(1_000), Job(rows)
    model, out = job.path("model"), job.path("answers.csv")

    def right(_):
        return f"accuracy {(pd.read_csv(out).prediction == pd.read_csv(job.data).kind).mean():.3f}"

    def implementation(teach, *words):
        def enter():
            if not model.exists():
                teach(model)
            out.unlink(missing_ok=True)
            return process(words, right)

        return enter

    return {
        "Reverie": implementation(
            lambda out: train("mlp", taught.data, target="kind", settings=NET, out=out),
            *(COMMAND, "predict", model, "--data", job.data, "--out", out),
        ),
        "scikit-learn": implementation(
            lambda out: peer_command.mlp(taught.data, out, EPOCHS),
            *(*PEER, "predict", model, job.data, out),
        ),
    }


@benchmark(
    "A checkpoint, written to the disk and read back",
    small=dict(hidden=10),
    usual=dict(hidden=1_000),
    large=dict(hidden=10_000),
    linear=True,
)
def checkpoint(hidden):
    run = fitted("mlp", dense(200, 783), settings=NET | {"model.hidden": [hidden], "train.epochs": 1})
    tensors = {name: torch.from_numpy(array) for name, array in run.checkpoint.state.items()}

    def ours():
        checkpoints.write(run.folder, run.checkpoint)
        return checkpoints.read(run.folder).state

    def theirs():
        with (run.path / "draft").open("wb") as file:
            torch.save(tensors, file)
            file.flush()
            os.fsync(file.fileno())
        return torch.load((run.path / "draft").replace(run.path / "saved"))

    def size(state):
        return f"megabytes {sum(values.nbytes for values in state.values()) / 1e6:.1f}"

    return {"Reverie": lambda: clocked(ours, size), "torch.save": lambda: clocked(theirs, size)}


@benchmark(
    "Python: `sweep` of small nets, the whole call",
    small=dict(trials=4, epochs=10),
    usual=dict(trials=64, epochs=5),
    large=dict(trials=64, epochs=50),
    linear=True,
    goal=5,
)
def grid(trials, epochs):
    from sklearn.model_selection import GridSearchCV, ShuffleSplit
    from sklearn.neural_network import MLPClassifier

    x, y = dense(1_800, 61, 10)
    rates, decays = (np.geomspace(*ends, round(trials**0.5)).tolist() for ends in ((0.003, 0.3), (1e-6, 1e-2)))
    settings = PLAIN | {"model.hidden": [64], "train.optimizer": "momentum", "train.batch_size": 32}
    settings |= {"train.epochs": epochs, "train.validate_every": epochs, "data.validation": 0.2, "data.test": 0}

    def ours():
        space = {"train.learning_rate": rates, "train.weight_decay": decays}
        with tempfile.TemporaryDirectory() as out:
            return clocked(
                lambda: sweep("mlp", space, (x, y), settings=settings, out=out),
                lambda board: f"best accuracy {board.candidates[0].mean:.3f}",
            )

    def theirs():
        length = {"max_iter": epochs, "n_iter_no_change": epochs, "batch_size": 32}
        net = MLPClassifier((64,), solver="sgd", nesterovs_momentum=False, random_state=0, **length)
        space = {"learning_rate_init": rates, "alpha": [32 * decay for decay in decays]}  # It divides by the batch.
        search = GridSearchCV(net, space, cv=ShuffleSplit(1, test_size=0.2, random_state=0), n_jobs=-1, refit=False)
        return clocked(lambda: search.fit(x, y), lambda _: f"best accuracy {search.best_score_:.3f}")

    return {"Reverie": ours, "GridSearchCV": theirs}
