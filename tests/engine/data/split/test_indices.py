import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reverie.engine.data.split.indices import split
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings

CLASSES = np.repeat([0, 1, 2], [150, 40, 10])


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(0, 5), min_size=1), st.floats(0, 0.49), st.floats(0, 0.49), st.integers(0, 9))
def test_every_row_is_in_one_split_and_every_class_trains(classes, validation, test, seed):
    classes = np.array(classes)
    parts = split(len(classes), DataSettings(validation=validation, test=test, seed=seed), classes=classes)
    assert sorted(np.concatenate(parts)) == list(range(len(classes)))
    assert set(classes[parts[0]]) == set(classes)


@pytest.mark.parametrize("seed", range(3))
def test_classes_are_held_out_in_proportion(seed):
    for part in split(200, DataSettings(seed=seed), classes=CLASSES)[1:]:
        assert np.bincount(CLASSES[part]).tolist() == [15, 4, 1]


def test_a_series_is_cut_in_order():
    parts = split(10, DataSettings(validation=0.2), in_order=True)
    assert [part.tolist() for part in parts] == [[0, 1, 2, 3, 4, 5, 6], [7, 8], [9]]
    parts = split(10, DataSettings(folds=2, fold=0), in_order=True)
    assert [part.tolist() for part in parts] == [[0, 1, 2], [3, 4, 5], [9]]


def test_folds_share_the_test_rows_and_cover_the_rest():
    train, validation, test = split(200, DataSettings(), classes=CLASSES)
    folds = [split(200, DataSettings(folds=3, fold=fold), classes=CLASSES) for fold in range(3)]
    assert sorted(np.concatenate([fold[1] for fold in folds])) == sorted([*train, *validation])
    for fold in folds:
        assert (fold[2].tolist(), np.bincount(CLASSES[fold[1]]).tolist()) == (test.tolist(), [45, 12, 3])
        assert not set(fold[0]) & set(fold[1])


def test_a_bag_redraws_only_the_training_rows():
    plain, bagged = split(200, DataSettings()), split(200, DataSettings(bag=1))
    assert len(bagged[0]) == 160
    assert set(bagged[0]) < set(plain[0])
    np.testing.assert_array_equal(plain[1:], bagged[1:])


@pytest.mark.parametrize("bad", [{"validation": 0.5, "test": 0.5}, {"folds": 1}, {"folds": 3, "fold": 3}, {"bag": 1}])
def test_impossible_splits(bad):
    with pytest.raises(InputError, match=f"data.{next(iter(bad))}"):
        split(100, DataSettings(**bad), in_order=True)
