import json

import numpy as np
import pytest

from reverie.engine import InputError, load, resume, train

BITS = np.random.default_rng(0).integers(0, 2, (120, 8))
RBM = dict(preset="rbm", data=BITS, settings={"model.hidden": 4}, epochs=6)


def logged(run):
    return [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]


def test_a_callback_gets_each_logged_record(tmp_path):
    records = []
    run = train("dbn", BITS, epochs=1, out=tmp_path / "run", callback=records.append)
    assert "stage" in records[0]
    assert records == logged(run)
    assert run.summary.status == "finished"


def test_false_stops_at_that_step_and_the_run_resumes_exactly(tmp_path):
    whole = train(**RBM, out=tmp_path / "whole")
    stopped = train(**RBM, out=tmp_path / "run", callback=lambda record: np.float64(record["epoch"]) < 2)
    assert (stopped.summary.status, stopped.summary.epochs) == ("stopped", 2)
    later = []
    resumed = resume(stopped.path, callback=later.append)
    assert later[0]["epoch"] > 2
    np.testing.assert_array_equal(resumed.encode(BITS), whole.encode(BITS))


def test_an_exception_in_a_callback_keeps_the_run(tmp_path):
    def callback(record):
        if record["epoch"] >= 3:
            raise ConnectionError("The tracker is down.")

    with pytest.raises(ConnectionError, match="tracker"):
        train(**RBM, out=tmp_path / "run", callback=callback)
    assert load(tmp_path / "run").summary.epochs == 3
    with pytest.raises(InputError, match="callback"):
        train(**RBM, out=tmp_path / "other", callback=3)
