from pathlib import Path

import numpy as np

from drills import samples
from reverie.engine import train
from reverie.engine.runs.state import capture
from reverie.engine.training.recorder import Recorder
from reverie.engine.training.trainer import Trainer


def test_with_early_stopping_a_stage_starts_from_the_best_of_the_one_before(monkeypatch):
    bests, gone_back = [], []
    keep_best, begin_stage = Recorder.keep_best, Trainer._begin_stage

    def keeping(recorder):
        bests.append(capture(recorder._model))
        keep_best(recorder)

    def beginning(trainer, number, **options):
        if trainer.recorders[0].stopping.best_step not in (None, trainer.position.step):
            gone_back.append((bests[-1], capture(trainer.model)))
        begin_stage(trainer, number, **options)

    monkeypatch.setattr(Recorder, "keep_best", keeping)
    monkeypatch.setattr(Trainer, "_begin_stage", beginning)
    samples.write(Path("data"))
    patient = {"train.patience": 1, "train.pretrain_epochs": 40}
    train("dbn", settings=samples.small("dbn", Path("data")) | samples.short("dbn") | patient)
    assert gone_back
    for best, found in gone_back:
        np.testing.assert_equal(found, best)
