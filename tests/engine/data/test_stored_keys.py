"""The keys of a stored encoding are the run format. A change here needs a migration for the runs that exist."""

import json

import numpy as np
import pytest

from reverie.engine.data import dump_encoding, prepare, restore_encoding
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

STEPS = np.arange(60)
NUMBERS = np.random.default_rng(0).normal(size=(60, 4, 3))
DAYS = np.datetime64("2024-01-01") + STEPS
TABLE = {"day": DAYS, "size": NUMBERS[:, 0, 0], "kind": ["a", "b"] * 30, "y": NUMBERS[:, 0, 1]}

ROWS = "inputs fields target dtype holdout"
SCHEMA = "picture targets classify weight missing outliers"
ARRAY = {"coding": f"array {ROWS}", "array": f"{SCHEMA} shape first_index case letters worded sites alphabet"}
COLUMNS = {"columns": "name role reason kind style time key spellings unit case local utc_offset"}
NUMBER = "names offset scale fill flagged scaling low high"
TARGET = {"target": "names classes mean scale low high", "holdout": "split column copies identity"}

CASES = {
    "table": (
        TABLE,
        Needs(target="required"),
        {
            "coding": f"table {ROWS}",
            "table": f"{SCHEMA} columns headed",
            "Dates": "names origin scale cycles unit ends",
            "Numbers": NUMBER,
            "Categories": "names levels fill single flagged",
            **COLUMNS,
            **TARGET,
        },
    ),
    "words": ([f"a few words on day {n}" for n in STEPS], Needs(("counts",)), {"Words": "names vocabulary coding"}),
    "pixels": (NUMBERS, Needs(), {**ARRAY, "Pixels": "names size black white dtype binarize seed mean"}),
    "bits": (NUMBERS[:, 0] > 0, Needs(("bits",)), {"Bits": "names off on fill dtype"}),
    "states": (STEPS % 3, Needs(("states",)), {"States": "names levels fill dtype"}),
    "text": (["some text " * 9], Needs(layout="text"), {"coding": "alphabet"}),
    "cases": (
        (NUMBERS, STEPS % 2),
        Needs(layout="series"),
        {"coding": "numbers target each_step steps missing dtype holdout outliers case", "numbers": NUMBER, **TARGET},
    ),
    "ratings": (
        {"user": STEPS // 6, "item": STEPS % 6, "rating": STEPS % 5},
        Needs(layout="ratings"),
        {"coding": "headings all_headings names mean scale levels ends missing decimal dtype trained case rated"},
    ),
    "series": (
        {"day": DAYS, "y": NUMBERS[:, 0, 0]},
        Needs(layout="series"),
        {
            "coding": "names drivers timeline table missing dtype column adjustments season centre positive "
            "first_tick targets rules low high",
            "timeline": "name unit step day roll weekmask later_days slots closures",
            "table": "columns values time by_month targets known_ahead labels series",
            "adjustments": "log differenced profiles shifts offset scale keeps_levels slowdown usual",
            "rules": "calendar absent outliers",
            **COLUMNS,
        },
    ),
}


def keys_within(value, name=""):
    """The keys of each record, under the key or the tag that leads to it."""
    if isinstance(value, dict):
        yield name, set(value)
        for key, each in value.items():
            yield from keys_within(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from keys_within(each, value[0] if isinstance(value[0], str) else name)


@pytest.mark.parametrize("case", CASES)
def test_the_stored_keys_do_not_change(case):
    source, needs, expected = CASES[case]
    record, arrays = dump_encoding(prepare(DataSettings(), needs, source=source).encoding)
    record = json.loads(json.dumps(record))
    found = dict(keys_within(record))
    assert record["layout"] == (case if case in ("text", "cases", "ratings", "series") else "rows")
    assert {name: found[name] for name in expected} == {name: set(keys.split()) for name, keys in expected.items()}
    assert set(arrays) == ({"pairs", "values"} if case == "ratings" else set())
    assert dump_encoding(restore_encoding(record, arrays))[0] == record


def test_the_arrays_of_a_whitening_keep_their_keys():
    encoding = prepare(DataSettings(normalize="whiten"), Needs(), source=NUMBERS[:, 0]).encoding
    assert set(dump_encoding(encoding)[1]) == {"mean", "axes", "scale"}


def test_a_damaged_record_is_named():
    record, arrays = dump_encoding(prepare(DataSettings(), Needs(), source=TABLE).encoding)
    record["coding"]["fields"][0][1]["scale"] = "wide"
    with pytest.raises(InputError, match=r"damaged \('scale' cannot hold 'wide'"):
        restore_encoding(record, arrays)
