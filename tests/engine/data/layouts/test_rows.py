"""Roles, fitting on the training rows, and new data at prediction."""

import io
import json
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from reverie.engine.data import dump_encoding, keep, prepare, restore_encoding
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

SUPERVISED = Needs(target="required")


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "PersonId": [f"{n:05}" for n in range(100)],
            "name": [f"Smith, Mr. John the {n}th" for n in range(100)],
            "born": pd.date_range("2001-01-01", periods=100, freq="5D"),
            "age": np.where(np.arange(100) % 7, rng.uniform(1, 80, 100).round(1), np.nan),
            "port": rng.choice(["Cork", "Hull", "Oban"], 100),
            "ship": "Argo",
            "fare": rng.uniform(5, 500, 100).round(2),
            "saved": rng.random(100) < 0.3,
        }
    )


def prepared(frame, needs=SUPERVISED, **settings):
    return prepare(DataSettings(**{"target": "saved", **settings}), needs, source=frame)


def stored(encoding):
    facts, arrays = dump_encoding(encoding)
    return restore_encoding(json.loads(json.dumps(facts, allow_nan=False)), arrays)


def test_roles(people):
    dataset = prepared(people, target="SAVED ")
    roles = ["ignored", "ignored", "date", "number", "category", "ignored", "number", "target"]
    assert dataset.encoding.columns == dict(zip(people, roles, strict=True))
    assert "Ignored: PersonId (an id), name (free text), ship (constant)." in dataset.notes
    assert dataset.encoding.classes == (False, True)


def test_roles_can_be_overruled(people):
    encoding = prepared(people, roles={"name": "text", "PORT": "ignored", "born": "ignored"}).encoding
    assert (encoding.columns["name"], encoding.columns["port"]) == ("text", "ignored")
    assert "smith" in encoding.feature_names
    with pytest.raises(InputError, match="Did you mean 'port'"):
        prepared(people, roles={"prot": "ignored"})


def test_missing_values_are_filled_with_the_training_mean_and_flagged(people):
    dataset = prepared(people)
    age, flag = (dataset.encoding.feature_names.index(name) for name in ("age", "age missing"))
    train, raw = dataset.train, people["age"].to_numpy()[dataset.train.index]
    np.testing.assert_allclose(train.x[:, age], np.nan_to_num((raw - np.nanmean(raw)) / np.nanstd(raw)), atol=1e-6)
    np.testing.assert_array_equal(train.x[:, flag], np.isnan(raw))
    np.testing.assert_array_equal(train.known[:, age], ~np.isnan(raw))


def test_a_model_without_a_target_sees_only_the_users_columns(people):
    dataset = prepared(people, Needs(), target="")
    assert dataset.encoding.feature_names == ("age", "port=Cork", "port=Hull", "port=Oban", "fare", "saved=True")
    assert (dataset.encoding.groups, dataset.encoding.bits) == (((1, 4),), (5,))
    assert not dataset.train.known.all()


def test_held_out_rows_do_not_shape_the_encoding(people):
    first = prepared(people)
    people.loc[np.r_[first.test.index, first.validation.index], ["fare", "port"]] = [123.0, "Wick"]
    np.testing.assert_array_equal(prepared(people).train.x, first.train.x)


def test_rows_without_a_target_are_counted_and_left_out(people):
    dataset = prepared(people, target="age")
    assert dataset.rows == 85
    assert "Left out rows with no target: 15." in dataset.notes
    np.testing.assert_array_equal(dataset.encoding.restore_target(dataset.test.y), people["age"][dataset.test.index])
    assert prepared(people, Needs(target="optional"), target="age").rows == 100


def test_the_target_decides_the_task(people):
    people["grade"] = np.arange(100) % 4 + 3
    assert prepared(people, target="grade").encoding.classes == (3, 4, 5, 6)
    assert prepared(people, target="grade", roles={"grade": "number"}).encoding.classes == ()
    assert prepared(people, target="fare", roles={"grade": "target"}).train.y.shape == (80, 2)
    for target, needs, message in [
        ("fare", Needs(target="classes"), "holds real values"),
        ("ship", SUPERVISED, "always 'Argo'"),
        ("born", SUPERVISED, "holds dates"),
        ("name", SUPERVISED, "names the rows"),
        ("", SUPERVISED, "Add --target with one of 'PersonId'"),
    ]:
        with pytest.raises(InputError, match=message):
            prepared(people, needs, target=target)


def test_weights(people):
    people["w"] = np.arange(100) % 3
    dataset = prepared(people, weight="w")
    raw = people["w"][dataset.train.index]
    np.testing.assert_allclose(dataset.train.weight, raw / raw.mean(), rtol=1e-6)
    assert (dataset.rows, dataset.encoding.columns["w"]) == (66, "ignored")
    with pytest.raises(InputError, match="0 or more"):
        prepared(people.assign(w=people["w"] - 1), weight="w")


def test_new_columns_match_by_name_and_no_row_is_lost(people, tmp_path):
    dataset = prepared(people)
    other = people.drop(columns=["saved", "name"]).iloc[:, ::-1].rename(columns=str.upper).assign(extra=1)
    other.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    part = stored(dataset.encoding).apply(tmp_path / "new.csv")
    np.testing.assert_array_equal(part.x[dataset.train.index], dataset.train.x)
    assert part.y is None
    assert [(name, values[1]) for name, values in part.keys.items()] == [("PERSONID", "00001"), ("BORN", "2001-01-06")]


def test_one_new_row_is_parsed_as_in_training(tmp_path):
    rows = "".join(f"{day}/01/2024;{day},5;{day % 3:05};{day % 2}\n" for day in range(1, 29))
    (tmp_path / "old.csv").write_text("day;size;zip;y\n" + rows)
    (tmp_path / "new.csv").write_text("day;size;zip\n02/01/2024;1,250;00002\n")
    encoding = prepare(DataSettings(str(tmp_path / "old.csv")), SUPERVISED).encoding
    row = encoding.restore_inputs(encoding.apply(tmp_path / "new.csv").x)
    assert (row["day"][0].astype("M8[D]"), row["size"][0], row["zip"][0]) == (
        np.datetime64("2024-01-02"),
        1.25,
        "00002",
    )


def test_unseen_labels_and_typing_errors_are_fine_and_a_missing_column_is_named(people):
    encoding = prepared(people).encoding
    part = encoding.apply(people[:2].assign(port=["Wick", " hull"], fare=["7", "free"], saved=["maybe", "TRUE"]))
    start, stop = encoding.groups[0]
    assert (part.x[:, start:stop].tolist(), part.y.tolist()) == ([[0, 0, 0], [0, 1, 0]], [-1, 1])
    assert "row 2, column 'fare': 'free'" in part.notes[0]
    assert "'maybe'" in part.notes[-1]
    with pytest.raises(InputError, match="Missing columns: 'age', 'fare'"):
        encoding.apply(people.drop(columns=["age", "fare"]))


def test_unnamed_columns_match_by_place(tmp_path):
    x = np.random.default_rng(0).normal(size=(30, 3))
    np.savetxt(tmp_path / "all.txt", x)
    np.savetxt(tmp_path / "inputs.txt", x[:, 1:])
    encoding = prepare(DataSettings(str(tmp_path / "all.txt"), target="1"), SUPERVISED).encoding
    for source in (tmp_path / "inputs.txt", x[:, 1:], x):
        np.testing.assert_array_equal(encoding.apply(source).x, encoding.apply(tmp_path / "all.txt").x)
    with pytest.raises(InputError, match="there are 4"):
        encoding.apply(np.zeros((2, 4)))


@pytest.mark.parametrize("form", ["pandas", "polars", "pair", "dict", "stdin"])
def test_a_kept_source_gives_the_same_dataset(people, tmp_path, monkeypatch, form):
    plain = {name: column.tolist() for name, column in people.drop(columns="born").items()}
    pair = (people.drop(columns="saved"), people["saved"])
    source = {"pandas": people, "polars": pl.DataFrame(plain), "pair": pair, "dict": plain, "stdin": "-"}[form]
    results = []
    for kept in (False, True):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(people.to_csv(index=False).encode())))
        results.append(prepared(keep(source, tmp_path) if kept else source, target="" if form == "pair" else "saved"))
    assert results[0].fingerprint == results[1].fingerprint
    np.testing.assert_array_equal(results[0].train.x, results[1].train.x)
    np.testing.assert_array_equal(results[1].train.y, people["saved"][results[1].train.index])


def test_identity_follows_the_rows_and_not_the_encoding(people):
    first = prepared(people)
    assert prepared(people, Needs(("unit",), "classes"), validation=0.3).test.identity == first.test.identity
    assert prepared(people, split="random").test.identity != first.test.identity
    people.loc[0, "fare"] += 1
    assert prepared(people).fingerprint != first.fingerprint


def test_separate_test_data_replaces_the_test_fraction(people):
    dataset = prepare(DataSettings(target="saved"), SUPERVISED, source=people[:80], test_source=people[80:])
    assert [len(part) for part in dataset.splits().values()] == [72, 8, 20]
    np.testing.assert_array_equal(dataset.test.x, dataset.encoding.apply(people[80:]).x)


def test_a_table_of_pixels_is_pictures():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 784)) * (np.arange(784) > 10)
    dataset = prepare(DataSettings(), SUPERVISED, source=pd.DataFrame(pixels).assign(label=np.arange(20) % 2))
    assert dataset.encoding.picture == (28, 28)
    np.testing.assert_allclose(dataset.train.x, pixels[dataset.train.index] / 255, rtol=1e-6)


def test_measurements_that_happen_to_have_784_columns_are_standardised():
    x = np.random.default_rng(0).normal(size=(200, 784)) * np.geomspace(0.01, 100, 784)
    dataset = prepare(DataSettings(), SUPERVISED, source=(x, np.arange(200) % 2))
    assert not dataset.encoding.picture
    np.testing.assert_allclose(dataset.train.x.std(axis=0), 1, atol=0.02)


def test_a_stranger_cannot_name_a_module(people):
    facts, arrays = dump_encoding(prepared(people).encoding)
    for layout in ("os", "..files", "rows.np"):
        with pytest.raises(InputError, match="Unknown data layout"):
            restore_encoding(facts | {"layout": layout}, arrays)


def test_dates_follow_the_local_clock_of_training():
    times = pd.date_range("2024-01-01 08:00", periods=400, freq="13h", tz="America/New_York")
    table = pd.DataFrame({"at": times.strftime("%Y-%m-%dT%H:%M%z"), "saved": np.arange(400) % 3 == 0})
    dataset = prepared(table)
    on_the_wall = prepared(table.assign(at=times.strftime("%Y-%m-%d %H:%M")))
    np.testing.assert_array_equal(dataset.train.x, on_the_wall.train.x)
    assert not np.allclose(prepared(table, calendar="plain").train.x, on_the_wall.train.x, atol=0.1)
    encoding = stored(dataset.encoding)
    spellings = ["2024-07-01 08:00", "2024-07-01T08:00-04:00", "2024-07-01T12:00Z", "2024-07-01T21:00+09:00"]
    rows = [encoding.apply({"at": [each]}).x[0] for each in [*spellings, "2024-07-01 12:00:00+00:00"]]
    np.testing.assert_array_equal(rows[1:], rows[:-1])
