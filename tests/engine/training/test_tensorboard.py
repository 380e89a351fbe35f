import json
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from reverie.engine import resume, train
from reverie.engine.errors import InputError

BITS = np.random.default_rng(0).integers(2, size=(200, 4, 4))
SETTINGS = {"model.hidden": [6], "run.tensorboard": True}


def test_tensorboard_reads_the_log_the_weights_and_the_pictures(tmp_path):
    train("autoencoder", BITS, settings=SETTINGS, epochs=2, out=tmp_path / "run")
    run = resume(tmp_path / "run", epochs=3)
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    records = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]
    logged = [(record["step"], pytest.approx(record["train"]["loss"])) for record in records if "train" in record]
    assert [(event.step, event.value) for event in events.Scalars("train/loss")] == logged
    assert events.Scalars("final_test/loss")[-1].value == pytest.approx(run.metrics["test"]["loss"])
    name = "encoder.layer1.weights"
    assert events.Histograms(f"weights/{name}")[-1].histogram_value.num == run.export()[name].size
    assert events.Images(events.Tags()["images"][0])[-1].encoded_image_string.startswith(b"\x89PNG")

    train("autoencoder", BITS, settings=SETTINGS | {"run.tensorboard": False}, epochs=2, out=tmp_path / "plain")
    assert np.array_equal(resume(tmp_path / "plain", epochs=3).export()[name], run.export()[name])


def test_a_missing_tensorboard_is_named_with_its_install_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(InputError, match=r"pip install '\.\[tensorboard\]'"):
        train("autoencoder", BITS, settings=SETTINGS, epochs=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
