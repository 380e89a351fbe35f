from pathlib import Path

import numpy as np

from drills import samples
from reverie.engine import train
from reverie.engine.runs.state import capture
from reverie.engine.training.recorder import Recorder
from reverie.engine.training.stages import TrainingPlan


def test_with_early_stopping_a_stage_starts_from_the_best_of_the_one_before(monkeypatch):
    bests, gone_back = [], []
    note_best, begin_stage = Recorder.note_best, TrainingPlan.begin_stage

    def noting(recorder, state, position):
        bests.append(state)
        note_best(recorder, state, position)

    def beginning(course, number):
        if course.recorders[0].stopping.best_step not in (None, course.position.step):
            gone_back.append((bests[-1], capture(course.model)))
        begin_stage(course, number)

    monkeypatch.setattr(Recorder, "note_best", noting)
    monkeypatch.setattr(TrainingPlan, "begin_stage", beginning)
    samples.write(Path("data"))
    patient = {"train.patience": 1, "train.pretrain_epochs": 40}
    train("dbn", settings=samples.small("dbn", Path("data")) | samples.short("dbn") | patient)
    assert gone_back
    for best, found in gone_back:
        np.testing.assert_equal(found, best)
