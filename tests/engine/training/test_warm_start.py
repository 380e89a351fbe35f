"""--from and --validation-data."""

import shutil

import numpy as np
import pandas as pd
import pytest

from reverie.engine import load, resume, sweep, train
from reverie.engine.errors import InputError

STILL = {"train.learning_rate": 1e-12}
SMALL = {"model.hidden": [8]}


def flowers(rows, seed, kinds=("a", "b")):
    rng = np.random.default_rng(seed)
    kind = rng.integers(len(kinds), size=rows)
    columns = {"width": kind * 3 + rng.normal(size=rows) * 0.3, "height": rng.normal(size=rows)}
    return pd.DataFrame(columns | {"soil": rng.choice(["clay", "sand"], rows), "kind": np.array(kinds)[kind]})


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def first():
    return train("mlp", flowers(300, 0), target="kind", settings=SMALL, epochs=20)


def test_a_run_begins_with_the_earlier_answers_on_data_of_another_scale(first):
    later = flowers(200, 1).assign(height=lambda frame: frame.height * 3 + 2)
    second = train("mlp", later, start_from=first, settings=STILL, epochs=1)
    assert second.settings.model.hidden == (8,)
    assert second.predict_columns(later)["p_a"] == pytest.approx(first.predict_columns(later)["p_a"], abs=1e-5)


def test_with_no_data_it_takes_the_earlier_data_and_splits(first):
    assert train("mlp", start_from=first.path, epochs=1).held_out() == first.held_out()


def test_rows_that_the_earlier_run_learnt_from_never_test(first):
    old = first.attach_data()
    grown = pd.concat([flowers(300, 0), flowers(300, 1)])
    second = train("mlp", grown, start_from=first, epochs=1)
    new = second.attach_data()
    assert len(new.test) > 20
    assert not set(new.test.index) & {*old.train.index, *old.validation.index}
    assert not set(new.validation.index) & set(old.train.index)


def test_eval_knows_the_rows_of_every_run_in_the_line(first):
    second = train("mlp", flowers(100, 1), start_from=first, epochs=1)
    third = train("mlp", flowers(100, 2), start_from=second, epochs=1)
    assert np.bincount(third.recognise(flowers(300, 0))[1]).tolist() == [240, 30, 30]


def test_a_group_that_was_trained_on_is_not_tested_on_its_new_rows():
    def visits(seed):
        return flowers(200, seed).assign(plot=[f"p{number}" for number in np.arange(200) % 50])

    one = train("mlp", visits(0), target="kind", settings=SMALL | {"data.group": "plot"}, epochs=1)
    two = train("mlp", pd.concat([visits(0), visits(1)]), start_from=one, settings={"data.seed": 1}, epochs=1)
    trained = set(one.attach_data().train.index % 50)
    held = [split.index % 50 for name, split in two.attach_data().splits().items() if name != "train"]
    assert len(trained) == 40 and not trained & {plot for split in held for plot in split}


def test_groups_are_remembered_down_the_line_without_their_rows_or_their_data():
    def visits(seed, plots):
        return flowers(len(plots), seed).assign(plot=[f"p{number}" for number in plots])

    one = train("softmax", visits(0, np.arange(200) % 50), target="kind", settings={"data.group": "plot"}, epochs=1)
    trained = set(one.attach_data().train.index % 50)
    for kept in one.path.glob("data.*"):
        kept.unlink()
    two = train("softmax", visits(1, np.arange(200, 300)), start_from=one, epochs=1)
    three = train("softmax", visits(2, np.arange(100)), start_from=two, epochs=1)
    splits = three.attach_data().splits()
    assert trained <= set(splits["train"].index) and len(splits["test"]) > 2


def test_a_group_that_was_found_still_counts_where_no_id_repeats():
    patients = np.arange(400) % 80
    rows = flowers(400, 0).assign(patient_id=patients, kind=np.where(patients % 2, "a", "b"))
    one = train("softmax", rows, target="kind", epochs=1)
    assert one.model.coding.holdout.column == "patient_id"
    two = train("softmax", flowers(160, 1).assign(patient_id=np.arange(160)), start_from=one, epochs=1)
    assert set(patients[one.attach_data().train.index]) <= set(two.attach_data().train.index)


def test_new_classes_are_learnt_and_what_did_not_fit_is_named(first):
    later = flowers(400, 1, ("a", "b", "Aster")).assign(colour=1.5, soil="peat")
    second = train("mlp", later, start_from=first, epochs=60, settings={"train.learning_rate": 0.03})
    said = " ".join(second.summary.caveats)
    assert "Aster" in said and "colour" in said and "peat" in said
    assert (second.predict(later) == later.kind).mean() > 0.95


def test_a_wider_layer_starts_afresh_and_says_so():
    one = train("mlp", flowers(100, 0), target="kind", settings={"model.hidden": [8, 6]}, epochs=1)
    two = train("mlp", start_from=one, settings={"model.hidden": [8, 12]} | STILL, epochs=1)
    assert any("layer2.weights" in caveat and "layer1" not in caveat for caveat in two.summary.caveats)
    assert two.export()["layer1.weights"] == pytest.approx(one.export()["layer1.weights"])


def test_it_resumes_and_repeats_once_the_earlier_run_is_gone(first, tmp_path):
    second = train("mlp", flowers(100, 1), start_from=first, epochs=2, out="second")
    weights = second.export()["layer1.weights"]
    shutil.rmtree(first.path)
    shutil.move("second", "moved")
    assert np.array_equal(train("moved/config.toml").export()["layer1.weights"], weights)
    assert resume("moved", epochs=3).summary.epochs == 3


def test_every_trial_of_a_sweep_starts_from_it(first):
    board = sweep("mlp", {"run.seed": [1, 2]}, start_from=first, settings=STILL | {"train.epochs": 1})
    for trial in sorted(board.path.glob("trial-*")):
        assert load(trial).export()["layer1.weights"] == pytest.approx(first.export()["layer1.weights"])
    assert len(board.trials) == 2


def test_a_deep_net_goes_on_with_its_last_stage():
    x = np.random.default_rng(0).integers(2, size=(100, 16))
    one = train("deep-autoencoder", x, settings={"model.hidden": [8]}, epochs=1)
    two = train("deep-autoencoder", x, start_from=one, settings=STILL, epochs=1)
    assert two.encode(x) == pytest.approx(one.encode(x), abs=1e-5)


def test_a_series_is_not_tested_on_steps_that_the_earlier_run_learnt_from():
    series = np.sin(np.arange(1000) / 5) + np.random.default_rng(0).normal(size=1000) * 0.1
    one = train("esn", series, settings={"model.units": 20})
    two = train("esn", series[:850], start_from=one)
    assert len(two.backtest.attach_data().train) == 800
    assert "test" not in two.metrics
    assert np.array_equal(two.export()["reservoir.weights"], one.export()["reservoir.weights"])


def test_a_text_keeps_its_alphabet(tmp_path):
    rng = np.random.default_rng(0)
    for name, letters in (("one", "abc "), ("two", "abz ")):
        (tmp_path / f"{name}.txt").write_text("".join(rng.choice(list(letters), 2000)))
    one = train("char-lstm", "one.txt", settings={"model.hidden": 8}, epochs=1)
    two = train("char-lstm", "two.txt", start_from=one, epochs=1)
    assert two.model.coding.alphabet == " abc"
    assert any("does not know" in caveat for caveat in two.summary.caveats)


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        ("mlp", {"data": flowers(50, 1).drop(columns="width")}, "width"),
        ("mlp", {"target": "height"}, "whose target is not"),
        ("mlp", {"settings": {"data.normalize": "none"}}, "cannot change"),
        ("mlp", {"settings": {"data.binarize": "sample"}}, "cannot change"),
        ("esn", {}, "cannot use data"),
        ("knn", {}, "None of the weights"),
    ],
)
def test_what_cannot_carry_on_is_refused_and_leaves_no_folder(first, tmp_path, preset, options, message):
    with pytest.raises(InputError, match=message):
        train(preset, start_from=first, out="refused", **options)
    assert not (tmp_path / "refused").exists()


def test_separate_validation_data_takes_the_place_of_the_held_out_share():
    rows, own = flowers(100, 0), flowers(37, 1)
    validation = pd.concat([own, rows[:5]])
    test = pd.concat([flowers(21, 2), own[:4]])
    run = train("mlp", rows, validation_data=validation, test_data=test, target="kind", settings=SMALL, epochs=2)
    assert [len(split) for split in load(run.path).attach_data().splits().values()] == [100, 37, 21]
    assert run.metrics["validation"]["accuracy"] == pytest.approx((run.predict(own) == own.kind).mean())


@pytest.mark.parametrize("preset", ["softmax", "autoregressive", "char-lstm", "word-embeddings", "hmm"])
def test_validation_data_loses_the_rows_of_the_test_split(preset, tmp_path):
    rng = np.random.default_rng(0)
    if preset == "softmax":
        data = (rng.normal(size=(300, 2)), rng.integers(2, size=300))
    elif preset in ("autoregressive", "hmm"):
        data = rng.normal(size=(300, 1))
    else:
        data = tmp_path / "text.txt"
        data.write_text("\n".join(" ".join(line) for line in rng.choice(list("abcdefgh"), (100, 14))))
    run = train(preset, data, validation_data=data, epochs=None if preset == "autoregressive" else 1)
    assert list(run.metrics) == ["train", "test"]
    assert any("are in the test split" in caveat for caveat in run.summary.caveats)


def test_validation_data_of_many_series_loses_the_steps_of_the_test_split():
    days = np.tile(pd.date_range("2024-01-01", periods=100), 2)
    sales = np.random.default_rng(0).normal(size=200)
    shops = pd.DataFrame({"day": days, "shop": np.repeat(["a", "b"], 100), "sales": sales})
    assert list(train("autoregressive", shops, validation_data=shops, target="sales").metrics) == ["train", "test"]


def test_a_series_in_three_files_is_one_series():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200), "sales": np.sin(np.arange(200)) + 5})
    run = train("autoregressive", days[:140], validation_data=days[140:170], test_data=days[170:], target="sales")
    assert [len(split) for split in run.backtest.attach_data().splits().values()] == [140, 170, 200]
    assert str(run.forecast_columns(1)["day"][0]).startswith("2024-07-19")


def test_folds_and_validation_data_exclude_each_other():
    with pytest.raises(InputError, match="Folds"):
        train("mlp", flowers(50, 0), validation_data=flowers(20, 1), target="kind", settings={"data.folds": 3})
