import numpy as np
import pandas as pd
import pytest

from reverie.engine import compare, ensemble, load, train
from reverie.engine.caveats import ReverieWarning
from reverie.engine.data import seen
from reverie.engine.intervals import paired_test

pytestmark = pytest.mark.filterwarnings("ignore::reverie.engine.caveats.ReverieWarning")
SMALL = {"model.hidden": [4], "train.epochs": 2}


def table(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    return frame.assign(town=rng.choice(["north", "south", "west"], rows), label=rng.choice(["no", "yes"], rows))


@pytest.fixture
def old(tmp_path):
    table(200, 0).to_csv(tmp_path / "old.csv", index=False)
    return table(200, 0)


def test_the_training_file_falls_into_the_runs_own_splits(old, reverie):
    run = train("mlp", "old.csv", settings=SMALL)
    with pytest.warns(ReverieWarning, match="160 were trained on"):
        found = run.evaluate("old.csv")
    assert (found.trained_rows, found.report["rows"]) == (160, 20)
    for name, figures in run.metrics.items():
        assert found.metrics[name]["accuracy"] == pytest.approx(figures["accuracy"])
    assert reverie("eval", run.path, "--data", "old.csv", "--json").json["trained_rows"] == 160


@pytest.mark.parametrize("normalize", ["standard", "whiten"])
def test_old_rows_are_known_when_saved_again_and_the_file_is_gone(old, tmp_path, reverie, normalize):
    run = train("mlp", "old.csv", settings=SMALL | {"data.normalize": normalize})
    trained = old.iloc[run.attach_data().train.index[:30]]
    (tmp_path / "old.csv").unlink()
    mixed = pd.concat([trained, table(50, 1)]).sample(frac=1, random_state=0)
    mixed = mixed.assign(town=mixed.town.str.upper()).iloc[:, ::-1]
    mixed.to_csv("mixed.csv", sep=";", decimal=",", float_format="%.15g")
    found = reverie("eval", run.path, "--data", "mixed.csv", "--json").json
    assert (found["trained_rows"], found["report"]["part"], found["report"]["rows"]) == (30, "test", 50)
    trained.to_csv("trained.csv")
    text = reverie("eval", run.path, "--data", "trained.csv").out
    assert "On 30 train rows" in text
    assert "95% interval" not in text


def test_a_large_run_reads_its_data_again(old, tmp_path, monkeypatch):
    monkeypatch.setattr(seen, "_MOST_STORED", 100)
    run = train("mlp", "old.csv", settings=SMALL)
    assert run.evaluate(old).trained_rows == 160
    (tmp_path / "old.csv").unlink()
    assert any("uncounted" in remark for remark in load(run.path).evaluate(old).remarks)


@pytest.mark.parametrize("bits", [3, 8, 14])
def test_few_valued_rows_are_not_accused(bits):
    x = np.random.default_rng(0).integers(0, 2, (900, bits + 1))
    run = train("mlp", (x[:400, 1:], x[:400, 0]), settings=SMALL)
    assert run.evaluate((x[400:, 1:], x[400:, 0])).trained_rows == 0
    assert run.evaluate((x[399::-1, 1:], x[399::-1, 0])).trained_rows == 320


def test_rows_that_are_partly_few_valued_are_not_accused():
    rng = np.random.default_rng(0)
    age = np.where(rng.random(900) < 0.3, np.nan, rng.integers(1, 80, 900))
    fare = rng.lognormal(3, 1, 300).round(2)[rng.zipf(1.3, 900) % 300]
    frame = pd.DataFrame({"age": age, "fare": fare, "deck": rng.integers(0, 3, 900), "y": rng.integers(0, 2, 900)})
    assert train("mlp", frame[:600], settings=SMALL).evaluate(frame[600:]).trained_rows == 0


def test_compare_and_an_ensemble_leave_out_what_either_run_has_seen(old, reverie):
    runs = [train("mlp", "old.csv", settings=SMALL | {"data.seed": seed, "data.validation": 0}) for seed in (0, 1)]
    trained = np.union1d(*(run.attach_data().train.index for run in runs))
    mixed = pd.concat([old.iloc[trained], table(40, 1)])
    found = compare(*runs, mixed)
    assert (found["rows"], found["part"], found["trained_rows"]) == (40, "test", len(trained))
    assert found["p_value"] == compare(*runs, table(40, 1))["p_value"]
    assert ensemble(runs).evaluate(mixed).report["rows"] == 40
    old.iloc[trained].to_csv("trained.csv")
    text = reverie("compare", runs[0].path, runs[1].path, "--data", "trained.csv").out
    assert f"{len(trained)} were trained on" in text
    assert "p =" not in text


def test_a_model_without_a_target_counts_them_too():
    x = np.random.default_rng(0).normal(size=(100, 3))
    runs = [train("gmm", x, settings={"model.components": count}) for count in (1, 2)]
    assert runs[0].evaluate(x.astype(np.float32)).trained_rows == 80
    assert compare(*runs, x)["rows"] == 10


def test_a_refitted_run_has_trained_on_every_row(old):
    dated = old.assign(day=pd.date_range("2024-01-01", periods=200))
    found = train("mlp", dated, settings=SMALL).evaluate(dated)
    assert (found.trained_rows, list(found.metrics), found.report["interval"]) == (200, ["train"], None)


def test_separate_test_data_loses_the_rows_that_were_trained_on(old):
    run = train("mlp", old, test_data=pd.concat([old, table(30, 1)]), settings=SMALL)
    assert run.summary.report["rows"] == 30
    assert any("180 were trained on" in remark for remark in run.summary.remarks)
    assert "test" not in train("mlp", old, test_data=old, settings=SMALL).metrics


def test_a_series_is_tested_on_the_steps_after_those_it_has_seen():
    series = np.random.default_rng(0).poisson(20, 260).astype(float)
    run, other = (train("autoregressive", series[:200], seed=seed) for seed in (0, 1))
    found = run.evaluate(series)
    assert (found.trained_rows, found.report["part"], found.report["rows"]) == (200, "test", 60)
    assert list(run.evaluate(series[50:150]).metrics) == ["train"]
    assert run.evaluate(series[200:]).trained_rows == 0
    assert compare(run, other, series)["rows"] == 60
    assert train("autoregressive", series[:200], test_data=series).summary.report["rows"] == 60


def test_ratings_are_known_by_their_user_and_item():
    pairs = np.random.default_rng(0).permutation(600)
    ratings = pd.DataFrame({"user": pairs // 20, "item": pairs % 20, "rating": pairs % 5 + 1})
    found = train("matrix-factorization", ratings[:400], epochs=1, settings={"data.validation": 0.1}).evaluate(ratings)
    assert (found.trained_rows, found.report["rows"]) == (320, 240)


@pytest.mark.parametrize("id_column", ["patient_id", None])
def test_the_rows_of_a_new_group_count_as_one_case(id_column):
    def visits(patients, seed):
        frame = table(patients, seed)
        frame = frame.assign(**{id_column: [f"P{seed}-{number}" for number in frame.index]}) if id_column else frame
        frame = frame.loc[frame.index.repeat(8)]
        return frame.assign(a=frame.a + np.arange(len(frame)) / 1e6) if id_column else frame

    run, new = train("mlp", visits(80, 0), settings=SMALL), visits(20, 1)
    one_visit_each = run.evaluate(new[::8]).report["interval"]
    assert run.evaluate(new.rename(columns=str.upper)).report["interval"] == pytest.approx(one_visit_each, abs=0.01)


def test_new_rows_of_groups_that_were_trained_on_are_counted():
    def visits(patients, seed):
        return table(len(patients), seed).assign(patient=patients)

    old = visits([f"P{number // 4}" for number in range(200)], 0)
    run = train("mlp", old, target="label", settings=SMALL | {"data.group": "patient"})
    data = run.attach_data()
    trained, tested = (list(old.patient.iloc[split.index[:7]]) for split in (data.train, data.test))
    mixed = pd.concat([old.iloc[data.train.index[:5]], visits([*trained, *tested, "Q1", None], 1)])
    assert any("Of the 16 new rows, 7 belong to groups" in remark for remark in run.evaluate(mixed).remarks)
    assert any("7 belong to groups" in remark for remark in compare(run, run, mixed)["remarks"])
    for clean in (old, visits([*tested, "Q1"], 2)):
        assert not any("groups" in remark for remark in run.evaluate(clean).remarks)


def test_intervals_on_new_rows_allow_for_the_large_errors_of_the_training_rows():
    def fares(rows, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(rows, 2))
        return x, x[:, 0] + rng.normal(size=rows)

    x, y = fares(400, 0)
    y[::20] += 15 * x[::20, 1]
    runs = [
        train("linear", (x, y), settings={"data.outliers": "keep", "train.weight_decay": decay}) for decay in (0, 0.9)
    ]
    new = fares(40, 1)
    errors, other_errors = (run.outcome(new).errors() for run in runs)
    assert runs[0].evaluate(new).report["interval"][1] > runs[0].metrics["train"]["rmse"] > 2 * np.sqrt(errors.mean())
    plain = paired_test(errors - other_errors, np.ones(40))
    found = compare(*runs, new)
    assert np.diff(found["interval"]) > 1.2 * np.diff(plain.interval)
    assert found["p_value"] > plain.p_value


def test_a_run_that_holds_nothing_out_is_set_beside_the_baseline_on_its_training_rows(old):
    summary = train("mlp", old, settings=SMALL | {"data.hold_out": False}).summary
    assert (summary.report["part"], summary.report["rows"], summary.report["interval"]) == ("train", 200, None)
    assert summary.baseline == old.label.value_counts(normalize=True).max()


def test_passages_of_a_text_are_known(tmp_path):
    text = "".join(np.random.default_rng(0).choice(list("abcd "), 3000))
    for name, passage in {"old": text[:2000], "mixed": text[500:1000] + "\n" + text[2000:], "new": text[2000:]}.items():
        (tmp_path / f"{name}.txt").write_text(passage)
    (tmp_path / "almost.txt").write_text(text[500:1000] + "\n")
    run = train("char-lstm", "old.txt", epochs=1, settings={"model.hidden": 4})
    counts = [run.evaluate(f"{name}.txt").trained_rows for name in ("old", "mixed", "new", "almost")]
    assert counts == [len(run.attach_data().train), 500, 0, 500]
