"""The keys that a run stores. Renaming anything in Python must leave them as they are."""

import json
import tomllib

import numpy as np

from reverie.engine import resume, train
from reverie.engine.runs import checkpoints


def keys(text):
    return set(text.split())


def test_the_stored_keys_are_those_of_the_format():
    rows = np.random.default_rng(0).normal(size=(60, 3))
    run = resume(train("mlp", (rows, rows[:, 0]), epochs=1).path, epochs=2)
    facts = checkpoints.read(run.folder).facts
    assert facts.keys() == keys(
        "coding fingerprint train_rows refits held_out baseline seen position stopping log_length"
    )
    assert facts["position"].keys() == keys(
        "step stage stage_start epochs_before seconds_before seconds events logged validated reviewed converged "
        "leg_start leg_progress last_step"
    )
    assert facts["stopping"].keys() == keys("best best_step waited last_figure reason")
    assert json.loads((run.path / "summary.json").read_text()).keys() == keys(
        "format status preset device epochs steps train_seconds metrics data result_step objective maximize message "
        "remarks caveats verdicts baseline report margins"
    )
    assert tomllib.loads(run.folder.config.read_text())["events"][0].keys() == keys("step key value")
