import math

import numpy as np
import pytest
import torch

from reverie.engine import load, train
from reverie.engine.backend import replay
from reverie.engine.backend.linear import linear
from reverie.engine.models.dense import Layers
from reverie.engine.models.supervised.mlp import MLP
from reverie.engine.settings import resolve
from reverie.engine.training import setup
from reverie.engine.training.request import RunRequest


@pytest.mark.parametrize("reads_back", [False, True])
def test_a_recording_does_what_the_step_would(reads_back):
    def run(wrap):
        w, ran = torch.eye(5)[None].clone(), []

        def step(x, nothing):
            ran.append(x)
            z = linear(x, w)
            top, where = (1 - z).max(1)
            z[:, 0] = top + where + ~(top > 0)
            w.add_(linear(z.mT.contiguous(), x).tanh(), alpha=x[0, 0, 0].item() if reads_back else 0.1)
            w[:, 1] *= 0.9
            return z.sum()

        call, generator = wrap(step), torch.Generator().manual_seed(0)
        sums = [float(call(torch.randn(1, rows, 5, generator=generator), None)) for rows in (3, 3, 3, 2, 3, 3)]
        return (w.tolist(), sums), len(ran)

    expected, _ = run(lambda step: step)
    found, in_python = run(replay.Recording)
    assert found == expected
    assert in_python == (6 if reads_back else 3)


@pytest.fixture
def recordings(monkeypatch):
    """The recording that took each step, for every step that one took."""
    used, call, for_each = [], replay.Recording.__call__, replay.Recording.for_each

    def counted(self, rows):
        before = len(used)
        for_each(self, rows)
        used[before:] = [self] * len(rows)

    monkeypatch.setattr(replay.Recording, "for_each", counted)
    monkeypatch.setattr(replay.Recording, "__call__", lambda self, x: used.append(self) or call(self, x))
    return used


BITS = np.random.default_rng(0).integers(0, 2, (600, 20))
WAVE = np.sin(np.arange(600) / 7)
NET = {"model.hidden": [16], "train.optimizer": "adam", "model.dropout": 0.2, "train.schedule": "cosine"}


@pytest.mark.parametrize(
    ("preset", "source", "settings", "edit"),
    [
        ("mlp", "digits8", NET, ("model.dropout", 0.0)),
        ("rbm", BITS, {"model.hidden": 16, "model.ais_chains": 0}, ("model.cd_steps", 2)),
        ("autoencoder", "digits8", {}, ("train.learning_rate", 0.001)),
        ("delay-net", WAVE, {}, ("train.learning_rate", 0.001)),
        ("lstm", WAVE, {}, ("train.learning_rate", 0.001)),
    ],
)
def test_a_small_step_is_replayed_with_the_same_bits(preset, source, settings, edit, recordings, monkeypatch):
    if isinstance(source, str):
        settings = settings | {"data.source": source}
        source = None
    settings = resolve(preset, settings | {"train.batch_size": 32, "train.epochs": 2})

    def run():
        trainer = setup.new_run(RunRequest(settings, source=source))
        trainer.advance(math.inf, 10)
        trainer.edit(*edit)
        while not trainer.ended:
            trainer.advance()
        trainer.recorders[0].folder.unlock()
        return load(trainer.recorders[0].folder.path)

    replayed = run()
    assert len(recordings) > 0.8 * replayed.summary.steps
    assert not any(recording.obstacle for recording in recordings)
    monkeypatch.setattr(replay, "pays", lambda *_: False)
    np.testing.assert_equal(run().export(), replayed.export())


def test_the_users_own_code_is_never_replayed(recordings, tmp_path):
    (tmp_path / "mine.py").write_text("from reverie.engine.models.supervised.mlp import MLP\nclass Mine(MLP): pass")
    train("mlp", "digits8", epochs=1, settings=NET | {"model.class": "mine.py:Mine"})
    assert not recordings


@pytest.mark.parametrize("owner", [MLP, Layers])
def test_a_patched_method_is_called_at_every_step(owner, monkeypatch):
    calls, backward = [], owner.backward
    monkeypatch.setattr(owner, "backward", lambda *arguments: calls.append(1) or backward(*arguments))
    run = train("mlp", "digits8", epochs=1, settings=NET | {"train.batch_size": 32})
    assert len(calls) >= run.summary.steps > 20
