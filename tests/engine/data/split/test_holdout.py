import numpy as np
import pandas as pd
import pytest

from reverie.engine import load, train
from reverie.engine.caveats import caveats_in
from reverie.engine.data import prepare
from reverie.engine.data.split.indices import split
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def prepared(source, layout="rows", **settings):
    return prepare(DataSettings(**settings), Needs(target="required", layout=layout), source=source)


def cases(rng, rows):
    frame = pd.DataFrame(rng.normal(size=(rows, 4)).round(2), columns=list("abcd"))
    return frame.assign(target=rng.choice(["ill", "well"], rows))


def visits(rng, ids):
    """Eight visits each, with the same label and much the same measures."""
    frame = cases(rng, len(ids)).assign(key=ids).loc[np.repeat(np.arange(len(ids)), 8)].reset_index(drop=True)
    frame[list("abcd")] += rng.normal(0, 0.05, (len(frame), 4))
    return frame


def are_apart(dataset, groups):
    held = [set(np.asarray(groups)[part.index]) for part in dataset.splits().values()]
    return len(held) == 3 and sum(map(len, held)) == len(set.union(*held))


@pytest.mark.parametrize("settings", [{}, {"folds": 4, "fold": 2}, {"bag": 1}])
@pytest.mark.parametrize("kind", ["table", "pictures", "sequences"])
def test_copies_stay_in_one_split(rng, kind, settings):
    origin = rng.permutation(300) % 60
    if kind == "table":
        source = cases(rng, 60).loc[origin].assign(ticket=np.arange(5001, 5301))
    else:
        source = rng.integers(0, 256, (60, 6, 6), np.uint8)[origin], origin % 2
    dataset = prepared(source, "series" if kind == "sequences" else "rows", **settings)
    assert are_apart(dataset, origin)
    assert len(dataset.test) == 30
    assert any("240 of the 300 rows" in note for note in dataset.notes)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.integers(0, 2, (500, 3)),
        lambda rng: rng.integers(0, 2, (500, 14)),
        lambda rng: rng.integers(18, 90, (500, 1)),
        lambda rng: rng.normal(size=(500, 2)).round(1),
        lambda rng: np.rint(rng.normal(size=(500, 1)) + rng.normal(0, 0.5, (500, 8))).clip(-2, 2),
        lambda rng: rng.choice([-1, 1], (500, 1)) * rng.choice([1, -1], (500, 40), p=[0.95, 0.05]),
    ],
)
def test_the_repeats_of_few_valued_data_are_not_copies(rng, draw):
    x = draw(rng)
    assert len(np.unique(x, axis=0)) < len(x)
    assert prepared((x, x[:, 0] > 0.5 + x[:, 0].min())).split == "random"


def test_one_outsize_group_trains():
    groups = np.append(np.zeros(300), np.arange(1, 701))
    for seed in range(20):
        assert len(split(1000, DataSettings(seed=seed), groups=groups)[2]) == 100


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize(
    ("name", "ids", "role"),
    [
        ("patient_id", [f"P{n}" for n in range(60)], "ignored"),
        ("subject", list(range(100, 160)), "ignored"),
        ("farm", [f"F{n}" for n in range(60)], "category"),
        ("tag", list(range(100, 280, 3)), "number"),
    ],
)
def test_an_id_that_fixes_the_target_is_a_group(rng, name, ids, role, real):
    frame = visits(rng, ids)
    if real:
        frame["target"] = np.repeat(rng.normal(size=60), 8)
    frame = frame.rename(columns={"key": name}).sample(frac=1, random_state=0)
    dataset = prepared(frame)
    assert are_apart(dataset, frame[name])
    assert dataset.encoding.columns[name] == role


def test_a_column_that_only_predicts_well_is_no_group(rng):
    product, age = rng.integers(0, 40, 600), rng.integers(20, 70, 600)
    frame = cases(rng, 600).assign(product_id=product, target=(product % 2 == 0) ^ (rng.random(600) < 0.05))
    dataset = prepared(frame)
    assert (dataset.split, dataset.encoding.columns["product_id"]) == ("random", "category")
    assert prepared(cases(rng, 600).assign(age=age, target=age > 50)).split == "random"


def test_another_name_for_the_class_is_leakage_and_no_group(rng):
    letters = rng.integers(0, 26, 400)
    dataset = prepared(cases(rng, 400).assign(code=[f"C{n}" for n in letters], target=[f"L{n}" for n in letters]))
    assert dataset.split == "random"
    assert "'code' alone" in caveats_in(dataset.notes)[0]


def test_a_few_groups_of_mixed_classes_are_still_held_out():
    rows = np.arange(100)
    assert [len(part) for part in split(100, DataSettings(), classes=rows % 4, groups=rows // 25)] == [50, 25, 25]


def test_groups_that_share_a_copied_row_are_joined(rng):
    frame = visits(rng, np.arange(30)).rename(columns={"key": "patient_id"})
    twice = pd.concat([frame, frame.assign(patient_id=frame.patient_id + 30)])
    assert are_apart(prepared(twice), twice.patient_id % 30)


def test_settings_overrule_what_is_found(rng):
    frame = visits(rng, [f"P{n}" for n in range(60)]).assign(site=rng.integers(0, 12, 480))
    plain = split(480, DataSettings(), classes=(frame.target == "well").to_numpy())
    assert prepared(frame, split="random").test.index.tolist() == plain[2].tolist()
    assert are_apart(prepared(frame, group="site"), frame.site)
    assert prepared(frame, split="time").test.index.tolist() == list(range(432, 480))
    assert set(frame.site[prepared(frame, split="time", group="site").test.index]) == {11}
    for bad in ({"split": "group"}, {"group": "nothing"}):
        with pytest.raises(InputError, match=r"data\.group"):
            prepared(cases(rng, 100), **bad)


@pytest.mark.filterwarnings("ignore::reverie.engine.caveats.ReverieWarning")
def test_coin_tosses_score_as_chance_and_the_run_keeps_its_split(rng):
    frame = visits(rng, [f"P{n}" for n in range(60)])
    run = train("knn", frame.rename(columns={"key": "patient_id"}), settings={"data.test": 0.4})
    assert run.metrics["test"]["accuracy"] < 0.75
    assert are_apart(load(run.path).attach_data(), frame.key)


DAYS = pd.date_range("2023-01-01", periods=200)


@pytest.mark.parametrize(
    "dates",
    [
        DAYS,
        DAYS[::-1],
        DAYS[:50].repeat(4),
        np.tile(DAYS[:50], 4),
        pd.bdate_range("2023-01-02", periods=200),
        pd.date_range("2000-01-31", periods=200, freq="ME"),
        np.arange(1820, 2020),
    ],
)
def test_a_table_in_date_order_is_tested_on_its_latest_rows(rng, dates):
    dataset = prepared(cases(rng, 200).assign(year=dates))
    trained, validated, tested = (np.asarray(dates)[part.index] for part in dataset.splits().values())
    assert (dataset.split, len(tested)) == ("time", 20)
    assert trained.max() < validated.min() <= validated.max() < tested.min()


def test_dates_out_of_order_or_at_uneven_steps_are_no_series(rng):
    uneven = DAYS[0] + pd.to_timedelta(rng.integers(1, 9, 200).cumsum(), "D")
    for dates in (rng.permutation(DAYS), uneven):
        frame = cases(rng, 200).assign(joined=dates)
        assert prepared(frame).split == "random"
        assert np.asarray(dates)[prepared(frame, split="time").test.index].min() == np.sort(dates)[-20]


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("ticket", np.arange(1001, 1101), "ignored"),
        ("ticket", np.arange(5100, 5000, -1), "ignored"),
        ("day", np.arange(1, 101), "number"),
        ("season", np.arange(1901, 2001), "number"),
    ],
)
def test_a_counter_is_ignored_unless_it_is_a_time_or_the_only_input(rng, name, values, role):
    frame = cases(rng, 100).assign(**{name: values})
    assert prepared(frame).encoding.columns[name] == role
    assert prepared(frame[[name, "target"]]).encoding.columns[name] == "number"


def test_a_column_that_gives_the_target_away_is_named(rng):
    frame, amount = cases(rng, 200), rng.lognormal(3, 1, 200)
    ill = frame.target == "ill"
    for leaky in (
        frame.assign(leak=np.where(ill, rng.choice(["flu", "cold"], 200), None)),
        frame.assign(leak=np.where(ill, amount, np.nan)),
        frame.assign(leak=np.where(ill, amount, 0)),
        frame.assign(leak=amount, target=amount > 20),
        frame.assign(leak=(1.2 * amount + 5).round(2), target=amount),
        frame.assign(leak=np.log(amount), target=amount),
    ):
        (caveat,) = caveats_in(prepared(leaky).notes)
        assert "'leak' alone" in caveat


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes"])
def test_clean_tables_are_split_at_random_without_a_remark(name):
    from sklearn import datasets

    dataset = prepared(getattr(datasets, f"load_{name}")(as_frame=True).frame)
    assert dataset.split == "random"
    assert not caveats_in(dataset.notes)


@pytest.mark.parametrize("real", [False, True])
def test_a_patient_who_nearly_fixes_the_target_is_a_group(rng, real):
    frame = visits(rng, [f"P{n}" for n in range(60)]).rename(columns={"key": "patient_id"})
    frame.loc[rng.random(480) < 0.06, "target"] = "ill"
    if real:
        frame["target"] = np.repeat(rng.normal(size=60), 8) + rng.normal(0, 0.1, 480)
    dataset = prepared(frame)
    assert are_apart(dataset, frame.patient_id)
    assert dataset.encoding.columns["patient_id"] == "ignored"
    assert prepared(frame.assign(target=rng.permutation(frame.target))).split == "random"


def test_a_few_speakers_are_groups(rng):
    speaker = np.repeat(np.arange(8), 30)
    assert are_apart(prepared(cases(rng, 240).assign(speaker=speaker, target=speaker % 2)), speaker)


STEPS = np.arange(120)


@pytest.mark.parametrize(
    "times",
    [
        {"year": 2020 + STEPS // 12 % 5, "month": STEPS % 12 + 1},
        {"date": DAYS[STEPS // 24 % 5], "hour": STEPS % 24},
    ],
)
def test_a_time_in_two_columns_orders_the_table(rng, times):
    dataset = prepared(cases(rng, 120).assign(**times).head(60))
    assert dataset.test.index.tolist() == list(range(54, 60))


@pytest.mark.parametrize("form", ["%b-%y", "%B %Y", "%m/%Y", "%Y %b", "%G-W%V"])
def test_months_and_weeks_are_dates(rng, form):
    dates = pd.date_range("2015-01-01", periods=100, freq="W-MON" if "W" in form else "MS")
    dataset = prepared(cases(rng, 100).assign(when=dates.strftime(form)[::-1]))
    assert dataset.test.index.tolist() == list(range(10))


def test_days_of_no_stated_year_are_not_taken_for_months(rng):
    assert prepared(cases(rng, 200).assign(when=DAYS.strftime("%b-%d"))).encoding.columns["when"] == "ignored"


def test_a_column_named_as_a_counter_is_ignored_in_any_order_and_at_any_step(rng):
    for values in (rng.permutation(100) + 5000, np.arange(100) * 10, np.arange(1901, 2001)):
        assert prepared(cases(rng, 100).assign(record=values)).encoding.columns["record"] == "ignored"


def test_a_duration_beside_a_date_does_not_reorder_the_rows(rng):
    frame = cases(rng, 200).assign(date=DAYS[:50].repeat(4), hours=rng.integers(1, 200, 200))
    assert prepared(frame).test.index.tolist() == list(range(180, 200))


def test_rounded_numbers_that_meet_by_chance_are_not_copies(rng):
    for _ in range(10):
        labels = rng.integers(0, 2, 300)
        x = np.column_stack([rng.normal(4 * labels, 0.5).round(3), labels])
        assert len(np.unique(x, axis=0)) < len(x)
        assert prepared((x, labels)).split == "random"
        assert prepared((x.repeat(3, axis=0), labels.repeat(3))).split == "group"


@pytest.mark.parametrize(("farms", "rows"), [(12, 40), (40, 50)])
def test_large_groups_are_held_out_only_if_their_rows_are_repeated_measures(rng, farms, rows):
    farm = np.repeat(np.arange(farms), rows)
    frame = cases(rng, len(farm)).assign(farm=[f"F{n}" for n in farm], target=farm % 2)
    frame["a"] += 5 * frame.target  # It differs between farms only as it does between classes.
    plain = prepared(frame)
    assert plain.split == "random" and "'farm' alone" in caveats_in(plain.notes)[0]
    frame[list("abcd")] += rng.normal(0, 3, (farms, 4))[farm]
    assert are_apart(prepared(frame), farm)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("season", 1901 + STEPS, "time"),
        ("Jahr", 1990 + STEPS // 4, "time"),
        ("DayNo", 1 + STEPS, "time"),
        ("trading_day", 1 + STEPS // 3, "time"),
        ("t", 120 - STEPS, "time"),
        ("month", 1 + STEPS % 12, "random"),
        ("age", 20 + STEPS // 3, "random"),
        ("time", np.cumsum(1 + (STEPS % 3 == 0)), "random"),
        ("built", 1901 + STEPS * 49 % 120, "random"),
    ],
)
def test_years_under_any_name_and_counts_of_days_order_a_table(rng, name, values, expected):
    dataset = prepared(cases(rng, 120).assign(**{name: values}))
    assert dataset.split == expected
    assert (values[dataset.test.index].min() > values[dataset.train.index].max()) == (expected == "time")


def test_a_group_has_the_same_id_in_any_file(rng):
    frame = visits(rng, np.arange(100, 160)).rename(columns={"key": "patient_id"})
    encoding = prepared(frame).encoding
    ids = encoding.group_ids(frame)
    assert len(set(ids)) == 60
    new = frame[:3].assign(patient_id=["159", "", "7"])
    assert encoding.group_ids(new)[:2].tolist() == [ids[-1], 0] and encoding.group_ids(new)[2] not in ids
    assert encoding.group_ids(frame.drop(columns="patient_id")) is None


def test_rows_without_a_time_are_trained_on(rng):
    dataset = prepared(cases(rng, 200).assign(date=DAYS.where(np.arange(200) != 198)))
    assert dataset.split == "time" and 198 in dataset.train.index
