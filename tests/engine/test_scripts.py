import copy
import pickle
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from reverie.engine import ensemble, load, train

X = np.random.default_rng(0).normal(size=(200, 4))
Y = np.where(X[:, 0] + X[:, 1] > 0, "yes", "no")
NET = {"model.hidden": [8], "train.optimizer": "adam", "train.learning_rate": 0.02}


def trained(**options):
    return train("mlp", (X, Y), settings=NET, **{"epochs": 4} | options)


def test_history_is_the_log_as_a_frame():
    records = []
    history = pd.DataFrame(trained(callback=records.append).history)
    assert list(history.step) == [record["step"] for record in records]
    assert list(history.train_loss) == [record["train"]["loss"] for record in records]
    assert list(history.dropna().epoch) == [1, 2, 3, 4]


def test_history_names_the_stages():
    history = pd.DataFrame(train("dbn", (X > 0, Y), settings={"model.hidden": [4, 4]}, epochs=1).history)
    assert history.stage.nunique() > 1
    assert history.stage.notna().all()


def test_a_pickled_run_outlives_its_folder():
    run = trained(out="first")
    both = ensemble([run, trained(seed=1)], "both")
    answers = [each.predict_columns(X)["p_yes"] for each in (run, both)]
    run.view("weights")
    history, described = run.history, repr(run)
    pickled = pickle.dumps((run, both))
    copied = copy.deepcopy(run)
    shutil.rmtree("first")
    shutil.rmtree("both")
    for twin, expected in zip((*pickle.loads(pickled), copied), (*answers, answers[0]), strict=True):
        np.testing.assert_array_equal(twin.predict_columns(X)["p_yes"], expected)
    assert repr(copied) == described
    assert "mlp, finished after 4 epochs, test accuracy" in described
    np.testing.assert_equal(copied.history, history)
    assert copied.plot().axes[0].lines


def test_a_bar_is_shown_only_when_asked_for(capsys):
    trained()
    assert capsys.readouterr() == ("", "")
    trained(progress=True)
    assert "100%" in capsys.readouterr().err


def test_plots_come_back_as_figures(tmp_path):
    run = trained()
    figure = run.plot()
    assert isinstance(figure, Figure)
    assert list(figure.axes[0].lines[0].get_ydata()) == run.history["train_loss"]
    for name, start in (("weights.svg", b"<?xml"), ("weights.pdf", b"%PDF")):
        run.plot("weights", name)
        assert (tmp_path / name).read_bytes().startswith(start)


def test_an_interrupted_script_hears_where_its_run_is():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
    with pytest.raises(KeyboardInterrupt) as caught:
        trained(epochs=10**6, out="kept", callback=lambda record: signal.raise_signal(signal.SIGINT))
    assert "kept" in caught.value.__notes__[0]
    assert load("kept").summary.status == "stopped"
