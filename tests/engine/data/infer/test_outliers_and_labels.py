"""Outliers, labels that must survive, and new data that is unlike the training data."""

import numpy as np
import polars as pl
import pytest
from PIL import Image

from reverie.engine.api import train
from reverie.engine.caveats import caveats_in
from reverie.engine.data import describe, dump_encoding, prepare, restore_encoding
from reverie.engine.data.infer.outliers import outlier_cells
from reverie.engine.data.write import write
from reverie.engine.errors import InputError
from reverie.engine.results.answers import as_inputs
from reverie.engine.settings.data import DataSettings, Needs

ROWS = 200
SUPERVISED = Needs(target="required")
DISCRETE = Needs(inputs=("bits", "states"))
RATINGS = Needs(layout="ratings", target="required")


def prepared(source, needs=SUPERVISED, stored=None, **settings):
    return prepare(DataSettings(**settings), needs, source=source, stored=stored)


def stored(encoding):
    return restore_encoding(*dump_encoding(encoding))


def saved(folder, columns, name="data.csv"):
    pl.DataFrame(columns).write_csv(folder / name)
    return folder / name


def houses():
    rng = np.random.default_rng(0)
    area = rng.uniform(50, 200, ROWS).round(1)
    return {"area": area, "y": (3 * area + rng.normal(0, 8, ROWS)).round(1)}


def with_labels(labels, name="y"):
    table = houses()
    return table | {name: [labels[row % len(labels)] for row in range(ROWS)]}


@pytest.mark.parametrize("column", ["area", "y"])
@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_an_outlier_is_named_and_reaches_no_split(tmp_path, column, split):
    table = houses()
    row = prepared(table).splits()[split].index[0]
    table[column][row] = 999999
    path = saved(tmp_path, table)
    dataset = prepared(path)
    (caveat,) = (note for note in caveats_in(dataset.notes) if "999999" in note)
    assert f"line {row + 2}, column {column!r}" in caveat and "left out" in caveat
    assert caveat in describe(DataSettings(str(path))).notes
    for name, part in dataset.splits().items():
        assert row not in part.index
        assert max(np.abs(part.x).max(), np.abs(part.y).max()) < 3
        np.testing.assert_array_equal(prepared(path, stored=stored(dataset.encoding)).splits()[name].x, part.x)
    assert prepared(path, outliers="keep").rows == ROWS


@pytest.mark.parametrize(("levels", "encodings"), [(2, ("bits", "real")), (5, ("states", "real")), (100, ("unit",))])
def test_an_outlier_does_not_change_the_encoding_of_an_array(levels, encodings):
    x = np.random.default_rng(0).integers(0, levels, (ROWS, 30))
    clean = prepared(np.delete(x, 7, axis=0), Needs(encodings))
    x[7, 2] = 999999
    dataset = prepared(x, Needs(encodings))
    assert dataset.encoding.inputs == encodings[0]
    np.testing.assert_array_equal(dataset.train.x, clean.train.x)
    assert "row 8, column 3" in dataset.notes[0] and x[7, 2] == 999999


def test_an_outlying_date_pixel_or_rating_is_left_out():
    rng = np.random.default_rng(0)
    days = np.datetime64("2023-01-01") + rng.integers(0, 700, ROWS)
    days[3] = np.datetime64("2203-05-01")
    dataset = prepared(houses() | {"sold": days})
    assert dataset.rows == ROWS - 1 and any("2203-05-01" in note for note in dataset.notes)
    pictures = rng.random((ROWS, 4, 4))
    pictures[5, 1, 1] = 9999
    assert prepared(pictures, Needs()).train.x.mean() == pytest.approx(0.5, abs=0.05)
    ratings = {"user": np.arange(ROWS) // 10, "item": np.arange(ROWS) % 10, "rating": rng.integers(1, 6, ROWS)}
    ratings["rating"][0] = 55
    encoding = prepared(ratings, RATINGS).encoding
    assert encoding.restore_target(np.array(encoding.ends)).round(3).tolist() == [1, 5]


def test_heavy_tails_counts_and_rare_flags_are_not_outliers():
    rng = np.random.default_rng(0)
    size = (500, 20)
    amounts = rng.lognormal(size=size)
    counts = rng.negative_binomial(0.3, 0.1, size)
    honest = [amounts, counts, rng.random(size) < 0.004, amounts * (rng.random(size) < 0.05)]
    assert not len(outlier_cells(np.hstack(honest)))
    amounts[9, 4] = 999999
    assert outlier_cells(amounts).tolist() == [[9, 4]]


def test_far_values_that_mark_a_class_are_kept():
    table = houses() | {"y": ["fraud"] * 4 + ["fair"] * (ROWS - 4)}
    table["area"][:4] = [90000, 91000, 95000, 99000]
    assert prepared(table).rows == ROWS


def test_a_missing_code_can_be_given_for_one_column():
    rng = np.random.default_rng(0)
    days = np.where(np.arange(ROWS) % 2, 999, rng.integers(0, 20, ROWS))
    table = {"days": days, "price": rng.choice([599, 799, 999], ROWS), "y": rng.normal(size=ROWS)}
    with pytest.raises(InputError, match=r"100 times .* --set data\.missing=days:999\."):
        prepared(table)
    for source, code in ((table, "Days:999"), ((np.column_stack([days, table["price"]]), table["y"]), "1:999")):
        known = prepared(source, missing=(code,)).encoding.apply(source).known
        assert sorted((~known).sum(axis=0)) == [0, 0, 100]
    with pytest.raises(InputError, match="no such column"):
        prepared(table, missing=("dais:999",))


@pytest.mark.parametrize(
    ("labels", "case", "count", "reported"),
    [
        (["A", "a", "b"], "auto", 3, "A/a"),
        (["AA", "Aa", "aa"], "auto", 3, "AA/Aa/aa"),
        (["AaBb", "aaBb", "AABB"], "auto", 3, "AABB/AaBb/aaBb"),
        (["A/A", "A/a", "a/a"], "auto", 3, "A/A and A/a and a/a"),
        (["Male", "male", "Female"], "auto", 2, "Male/male"),
        (["Yes", "No", "no"], "auto", 2, "No/no"),
        (["A", "a", "b"], "merge", 2, "A/a"),
        (["Male", "male"], "keep", 2, "Male/male"),
    ],
)
def test_short_labels_keep_their_case_and_longer_ones_merge(labels, case, count, reported):
    table = with_labels(labels)
    for source in (table, (table["area"], np.array(table["y"]))):
        dataset = prepared(source, case=case)
        assert len(dataset.encoding.classes) == count
        assert any(reported in note for note in dataset.notes)
    encoding = stored(prepared(with_labels(labels, "kind"), case=case).encoding)
    together = encoding.apply({"area": [99] * len(labels), "kind": labels}).x
    assert len(np.unique(together, axis=0)) == count
    for label, row in zip(labels, together, strict=True):
        np.testing.assert_array_equal(encoding.apply({"area": [99], "kind": [label]}).x[0], row)


def test_sequences_keep_the_case_of_their_labels_and_take_a_code_for_one_column():
    x = np.random.default_rng(0).integers(0, 3, (40, 5, 2))
    dataset = prepared((x, np.array(["A", "a"] * 20)), Needs(layout="series"), missing=("2:0",))
    assert stored(dataset.encoding).classes == ("A", "a")
    assert dataset.encoding.numbers.low == [0, 1]


def test_a_class_weight_goes_to_the_label_in_its_own_case(tmp_path):
    table = with_labels(["A", "a"])
    run = train("mlp", table, settings={"model.class_weights.A": 50}, epochs=30, out=tmp_path / "run")
    assert set(run.predict(table)) == {"A"}


def test_ids_and_folder_names_are_never_folded(tmp_path):
    ratings = {"user": ["anna", "Anna"] * 20, "item": [f"i{row // 2}" for row in range(38)] + ["I0", "I0"]}
    encoding = stored(prepared(ratings | {"rating": np.arange(40) % 5 + 1}, RATINGS, case="merge").encoding)
    assert [len(names) for names in encoding.names] == [2, 20]
    assert encoding.apply({"user": ["ANNA"], "item": ["i0"]}).x[0, 0] == 2
    if (tmp_path.parent / tmp_path.name.upper()).exists():
        pytest.skip("This file system ignores case.")
    for shade in range(12):
        folder = tmp_path / ("Polish", "polish")[shade % 2]
        folder.mkdir(exist_ok=True)
        Image.new("L", (4, 4), 20 * shade).save(folder / f"{shade}.png")
    assert prepared(tmp_path).encoding.classes == ("Polish", "polish")


@pytest.mark.parametrize("labels", [["A", "a", "B", "B"], list("AaBbCcDdEe")])
def test_an_encoding_of_format_1_reads_case_as_it_did(labels):
    table = with_labels(labels)
    dataset = prepared(table, case="merge" if len(labels) == 4 else "keep")
    facts, arrays = dump_encoding(dataset.encoding)
    for column in facts["coding"]["table"]["columns"]:
        del column["case"]
    again = prepared(table, stored=restore_encoding(facts, arrays))
    np.testing.assert_array_equal(again.test.index, dataset.test.index)
    np.testing.assert_array_equal(again.test.y, dataset.test.y)


@pytest.mark.parametrize(
    ("labels", "missing", "is_label"),
    [
        (["EU", "SA"], (), True),
        (["EMEA", "APAC"], (), True),
        (["EU", "SA"], ("NA",), False),
        (["M", "F"], (), False),
        (["TRUE", "FALSE"], (), False),
        (["Europe", "Asia"], (), False),
        (["Europe", "Asia"], ("y:not NA",), True),
    ],
)
def test_na_is_a_label_among_codes_like_it(tmp_path, labels, missing, is_label):
    encoding = stored(prepared(saved(tmp_path, with_labels([*labels, "NA"])), missing=missing).encoding)
    assert ("NA" in encoding.classes) == is_label
    assert (encoding.apply(saved(tmp_path, {"area": [99], "y": ["NA"]}, "new.csv")).y[0] >= 0) == is_label


@pytest.mark.parametrize("suffix", [".csv", ".npy", ".txt"])
@pytest.mark.parametrize(
    "labels", [["+ve", "-ve"], ["NA", "EU"], ["=x", "@y", "007"], ["True", "False"], ["New York", "Rome"]]
)
def test_a_table_of_results_reads_back(tmp_path, labels, suffix):
    table = with_labels(labels, "=kind")
    for source in (table, {"=kind": table["=kind"]}):
        dataset = prepared(source, Needs())
        answer = as_inputs(dataset.train.x, dataset.encoding)
        write(path := tmp_path / f"out{suffix}", answer.values, answer.columns)
        np.testing.assert_allclose(dataset.encoding.apply(path).x, dataset.train.x, atol=1e-5)


@pytest.mark.parametrize("suffix", [".csv", ".npy", ".txt"])
@pytest.mark.parametrize("states", [list("ACG-"), [True, False]])
def test_an_array_of_results_reads_back(tmp_path, states, suffix):
    dataset = prepared(np.random.default_rng(0).choice(states, (ROWS, 8)), DISCRETE)
    write(path := tmp_path / f"out{suffix}", as_inputs(dataset.train.x, dataset.encoding).values)
    np.testing.assert_array_equal(dataset.encoding.apply(path).x, dataset.train.x)


def test_new_values_are_counted_by_column():
    table = with_labels(["Basic", "Premium"], "plan")
    encoding = stored(prepared(table).encoding)
    assert not encoding.apply(table).notes
    new = {"plan": ["B", "P", "S"], "area": [np.nan, 100, 5000], "y": [1e6, 300, 300]}
    unseen, empty, far = caveats_in(encoding.apply(new).notes)
    assert "unseen in training: all 3 in 'plan'" in unseen
    assert "missing: 1 of 3 in 'area'" in empty
    assert "1 of 3 in 'area' (such as 5000 in row 3" in far and "1 of 3 in 'y'" in far
    tested = prepare(DataSettings(), SUPERVISED, source=table, test_source=new)
    assert f"Test data: {unseen}" in tested.notes


def test_new_values_of_an_array_are_counted_by_column():
    x = np.random.default_rng(0).integers(0, 4, (ROWS, 3))
    new = np.array([[0, 9, 1], [np.nan, 9, 1]])
    unseen, empty = prepared(x, DISCRETE).encoding.apply(new).notes
    assert "all 2 in column 2" in unseen and "1 of 2 in column 1" in empty
    assert "far outside the training range: all 2 in column 2" in prepared(x, Needs()).encoding.apply(new).notes[-1]


def test_a_new_number_is_read_as_in_training_whatever_a_stray_row_holds(tmp_path):
    table = houses()
    table |= {"area": [f"{10 * area:,.1f}" for area in table["area"]], "load": [f"{y} kg" for y in table["y"][::-1]]}
    encoding = prepared(saved(tmp_path, table)).encoding
    for others in ([], [("2,5", "300")]):
        area, load = zip(("1,234", "310 kg"), *others, strict=True)
        restored = encoding.restore_inputs(encoding.apply(saved(tmp_path, {"area": area, "load": load}, "new.csv")).x)
        assert (restored["area"][0], restored["load"][0]) == pytest.approx((1234, 310))


@pytest.mark.parametrize("classes", [2, 5])
def test_an_outlying_number_in_the_target_is_no_class(classes):
    table = with_labels(range(classes))
    table["y"][7] = 9999
    for source in (table, (table["area"], np.array(table["y"]))):
        dataset = prepared(source)
        assert dataset.encoding.classes == tuple(range(classes))
        assert dataset.rows == ROWS - 1
        assert "9999" in caveats_in(dataset.notes)[0]
    table["y"][8] = 9999
    assert 9999 in prepared(table).encoding.classes


def test_user_names_keep_their_case():
    assert prepared(with_labels(["ann", "Ann", "bob"], "username")).encoding.features == 4


@pytest.mark.filterwarnings("error")
def test_a_class_that_is_spelt_as_infinity_is_no_outlier():
    table = with_labels(["1", "inf"])
    table["y"][0] = "2"
    assert prepared(table, target="y", roles={"y": "category"}).rows == ROWS
