"""Each encoding that a model can ask for, and the way back."""

import json

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from reverie.engine.data import dump_encoding, prepare, restore_encoding
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

RNG = np.random.default_rng(0)
BITS = RNG.integers(0, 2, (40, 12))
REAL = RNG.normal(size=(200, 3)) @ RNG.normal(size=(3, 3)) * [1, 50, 0.01] + [0, 1000, 5]
ANY = ("bits", "states", "counts", "real")


def coded(source, inputs=("real",), dtype="float32", **settings):
    dataset = prepare(DataSettings(validation=0, test=0, **settings), Needs(inputs), dtype=dtype, source=source)
    facts, arrays = dump_encoding(dataset.encoding)
    return dataset.train, restore_encoding(json.loads(json.dumps(facts, allow_nan=False)), arrays), dataset.notes


@pytest.mark.parametrize(
    ("source", "chosen", "features"),
    [
        (BITS, "bits", 12),
        (2 * BITS - 1, "bits", 12),
        (BITS.astype(bool), "bits", 12),
        (2.0 * BITS.reshape(40, 3, 4) - 1, "bits", 12),
        (RNG.integers(1, 5, (40, 6)), "states", 24),
        (RNG.choice(list("ACGT"), (40, 6)), "states", 24),
        (RNG.poisson(0.3, (40, 30)), "counts", 30),
        (RNG.integers(150, 200, (40, 2)), "real", 2),
        (REAL.round(3), "real", 3),
    ],
)
def test_the_most_fitting_encoding_is_chosen_and_undone(source, chosen, features):
    part, encoding, _ = coded(source, ANY)
    assert (encoding.inputs, part.x.shape[1]) == (chosen, features)
    np.testing.assert_array_equal(encoding.apply(source).x, part.x)
    np.testing.assert_array_equal(encoding.restore_inputs(part.x), source)
    if chosen in ("bits", "states"):
        assert encoding.restore_inputs(part.x).dtype == source.dtype
        assert set(np.unique(part.x)) == {0, 1}
        assert all((part.x[:, start:stop].sum(axis=1) == 1).all() for start, stop in encoding.groups)


@pytest.mark.parametrize("inputs", [("bits",), ("states",), ("counts",), ("bits", "states")])
@pytest.mark.parametrize("source", [RNG.random((20, 4)), RNG.normal(size=(20, 784)), {"height": RNG.random(20)}])
def test_real_values_are_never_taken_as_discrete(inputs, source):
    with pytest.raises(InputError, match="holds real values such as"):
        coded(source, inputs)


def test_a_table_of_bits_keeps_its_constant_columns():
    table = {"a": [1, -1, 1], "b": [1, 1, 1], "c": [-1, -1, -1]}
    part, encoding, _ = coded(table, ("bits",))
    assert part.x.tolist() == [[1, 1, 0], [0, 1, 0], [1, 1, 0]]
    assert {name: column.tolist() for name, column in encoding.restore_inputs(1 - part.x).items()} == {
        name: [-value for value in column] for name, column in table.items()
    }


def test_categories_as_bits_and_as_states():
    table = {"vote": ["y", "n", "y", "?"], "side": ["left", "right", "centre", "left"]}
    part, encoding, _ = coded(table, ("bits",))
    assert encoding.feature_names == ("vote=y", "side=centre", "side=left", "side=right")
    assert part.known[:, 0].tolist() == [True, True, True, False]
    part, encoding, _ = coded(table, ("bits", "states", "real"))
    assert (encoding.inputs, encoding.groups) == ("states", ((0, 2), (2, 5)))
    assert encoding.restore_inputs(part.x)["side"].tolist() == table["side"]


def test_a_probe_marks_its_unknown_bits_and_other_values_are_refused():
    encoding = coded(2 * BITS[:, :3] - 1, ("bits",))[1]
    assert encoding.apply(np.array([1, 0, np.nan])).known.tolist() == [[True, False, False]]
    with pytest.raises(InputError, match=r"Column 2 holds 0\.5"):
        encoding.apply(np.array([1, 0.5, 1]))


def test_text_is_a_bag_of_words():
    table = {"post": [f"The cat and the dog, number{n}" for n in range(10)], "stars": list(range(10))}
    part, encoding, _ = coded(table, ("counts",), vocabulary=4)
    assert dict(zip(encoding.feature_names, part.x[0], strict=True)) == {"and": 1, "cat": 1, "dog": 1, "the": 2}
    assert encoding.apply(["A DOG, a dog!"]).x.tolist() == [[0, 0, 2, 0]]


def test_grey_pictures_become_bits_with_a_note():
    grey = np.full((50, 20, 20), 64, np.uint8)
    grey[:, 0], grey[:, 1] = 200, 0
    part, _, notes = coded(grey, ANY)
    assert part.x.sum(axis=1).tolist() == [20] * 50
    assert "data.binarize" in notes[0]
    part, encoding, _ = coded(grey, ANY, binarize="sample")
    assert part.x[:, 40:].mean() == pytest.approx(64 / 255, abs=0.01)
    np.testing.assert_array_equal(encoding.apply(grey).x, part.x)


def test_pictures_are_understood_on_either_scale_and_in_either_order():
    colour = RNG.integers(0, 256, (5, 3, 6, 8)).astype(np.uint8)
    part, encoding, _ = coded(colour)
    assert encoding.picture == (6, 8, 3)
    np.testing.assert_allclose(encoding.apply(colour.transpose(0, 2, 3, 1) / 255).x, part.x, atol=1e-6)
    np.testing.assert_array_equal(encoding.restore_inputs(part.x), colour)


def test_unit_inputs_stay_in_range():
    part, encoding, _ = coded(REAL, ("unit",))
    assert (part.x.min(axis=0).tolist(), part.x.max(axis=0).tolist()) == ([0, 0, 0], [1, 1, 1])
    assert encoding.apply(REAL * 100).x.max() == 1


def test_a_large_offset_costs_no_precision():
    part = coded(1.7e9 + np.arange(100.0))[0]
    np.testing.assert_allclose(part.x[:, 0], (np.arange(100) - 49.5) / np.arange(100).std(), atol=1e-6)


@pytest.mark.parametrize("normalize", ["standard", "centre", "none", "pca", "whiten"])
def test_densities_carry_over_to_the_users_units(normalize):
    part, encoding, _ = coded(REAL, dtype="float64", normalize=normalize)

    def log_density(x):
        spread = x.std(axis=0)
        return multivariate_normal(x.mean(axis=0) / spread, np.corrcoef(x.T)).logpdf(x / spread) - np.log(spread).sum()

    np.testing.assert_allclose(log_density(part.x) + encoding.log_jacobian, log_density(REAL), atol=1e-6)
    np.testing.assert_allclose(encoding.restore_inputs(encoding.apply(REAL).x), REAL, atol=1e-9)
    covariance = np.cov(part.x.T, bias=True)
    if normalize in ("pca", "whiten"):
        np.testing.assert_allclose(covariance, np.diag(covariance.diagonal() ** (normalize == "pca")), atol=1e-9)


def test_a_date_beside_numbers_suits_a_model_that_might_take_bits():
    table = {"day": [f"2024-01-{1 + n % 20:02}" for n in range(40)], "on": BITS[:, 0], "size": REAL[:40, 0]}
    _, encoding, _ = coded(table, ("bits", "real"))
    assert encoding.inputs == "real"
    part = prepare(DataSettings(target="on"), Needs(("bits", "real"), "optional"), source=table).train
    assert np.isfinite(part.x).all() and part.x.shape[1] > 1


def test_pixels_encoded_as_states_are_no_longer_a_picture():
    _, encoding, _ = coded(RNG.integers(0, 4, (40, 8, 8)), ("states",))
    assert (encoding.features, encoding.picture) == (256, None)


@pytest.mark.parametrize("inputs", ["real", "bits"])
def test_an_array_that_is_already_encoded_is_not_copied_but_still_checked(inputs):
    x = np.random.default_rng(0).integers(0, 2, (400, 28, 28)).astype(np.float32)
    encoding = prepare(DataSettings(), Needs(inputs=(inputs,)), source=x).encoding
    assert np.shares_memory(encoding.apply(x).x, x)
    np.testing.assert_array_equal(encoding.apply(x).x, encoding.apply(x.astype(float)).x)
    x[-1, -1, -1] = np.nan
    assert np.argwhere(~encoding.apply(x).known).tolist() == [[399, 783]]


def test_decimals_come_back_from_float32_as_they_were_written():
    x = (np.random.default_rng(0).normal(size=(20_000, 3)) * [0.5, 30, 2000] + [39, 0, 1e6]).round(2)
    dataset = prepare(DataSettings(validation=0, test=0), Needs(), source=x)
    np.testing.assert_array_equal(dataset.encoding.restore_inputs(dataset.train.x), x)


def test_centred_pictures_are_shown_in_their_own_shades():
    shades = np.random.default_rng(0).integers(0, 256, (40, 5, 4), np.uint8)
    encoding = prepare(DataSettings(source="-", normalize="centre"), Needs(inputs=("real",)), source=shades).encoding
    coded = encoding.apply(shades).x
    assert coded.min() < 0
    np.testing.assert_allclose(encoding.pictures(coded), shades / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("inputs", "column"), [("bits", [1, 0, 1, 1]), ("states", [2, 0, 1, 2]), ("states", ["c", "a", "b", "c"])]
)
def test_a_missing_value_is_imputed_as_the_most_common(inputs, column):
    part = coded({"v": [*column, None], "w": [0, 1, 0, 1, 0]}, (inputs,))[0]
    np.testing.assert_array_equal(part.x[4], part.x[0])
    assert not part.known[4, 0]


def test_a_date_gives_its_phase_in_the_week():
    days = np.datetime64("1970-01-01") + np.arange(30)
    dataset = prepare(DataSettings(), Needs(target="required"), source={"day": days, "y": REAL[:30, 0]})
    assert dataset.encoding.feature_names == ("day", "day sin of week", "day cos of week")
    angles = 2 * np.pi * dataset.train.index / 7
    np.testing.assert_allclose(dataset.train.x[:, 1:].T, [np.sin(angles), np.cos(angles)], atol=1e-5)


def test_words_as_real_inputs_are_log_counts_of_unit_length():
    part = coded([f"cat cat cat dog number{n}" for n in range(10)], vocabulary=2)[0]
    np.testing.assert_allclose(part.x[0], np.array([2, 1]) / np.sqrt(5), rtol=1e-6)


def test_the_density_of_pictures_is_over_their_own_shades():
    assert coded(RNG.integers(0, 256, (9, 2, 4), np.uint8))[1].log_jacobian == pytest.approx(-8 * np.log(255))
