import numpy as np
import pytest

from reverie.engine import resume, train
from reverie.engine.backend.cpu.replay import Tape

RNG = np.random.default_rng(0)
X, Y = RNG.random((60, 8, 8), np.float32), np.arange(60) % 3
NOISY = {"model.dropout": 0.2, "model.weight_noise": 0.1, "train.max_norm": 1, "train.clip": 1, "model.balance": True}


@pytest.mark.parametrize(
    ("preset", "settings", "edit"),
    [
        ("mlp", NOISY, {"model.input_dropout": 0.3}),
        ("cnn", {"model.shift": 1}, {"model.dropout": 0}),
        ("denoising-autoencoder", {}, {"model.noise": 0.1}),
        ("gan", {"model.noise": 1, "model.categories": 4}, {"model.noise": 0}),
        ("dcgan", {"model.channels": 2}, {}),
        ("bayes-mcmc", {"model.sampler": "langevin"}, {}),
        ("boosting", {"model.steps": 5}, {}),
    ],
)
def test_a_run_from_tapes_has_the_same_bits_as_one_without(preset, settings, edit, monkeypatch, tmp_path):
    np.savez(data := tmp_path / "rows.npz", x=X, y=Y)

    def weights():
        run = train(preset, data, settings=settings | {"train.batch_size": 10, "data.validation": 0}, epochs=1)
        return resume(run.path, epochs=2, settings=edit).export()

    replays, replay = [], Tape._replay
    monkeypatch.setattr(Tape, "_replay", lambda *arguments: replays.append(1) or replay(*arguments))
    taped = weights()
    assert len(replays) >= 6
    monkeypatch.setattr(Tape, "__call__", lambda tape, *inputs: tape._step(*inputs))
    np.testing.assert_equal(weights(), taped)
