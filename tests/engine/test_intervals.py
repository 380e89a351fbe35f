import numpy as np
import pytest
from scipy import stats

from reverie.engine.intervals import loss_interval, paired_test

SAMPLES = 1000


def coverage_and_width(squares, truth):
    """The share of the samples whose interval holds the true mean square, and the median width as a share of RMSE."""
    low, high = np.transpose([loss_interval(sample, np.ones(len(sample))) for sample in squares])
    return np.mean((low <= truth) & (truth <= high)), np.median(np.sqrt(high / truth) - np.sqrt(low / truth))


def test_the_interval_of_an_error_covers_heavy_tails():
    errors = np.random.default_rng(0).standard_t(5, (SAMPLES, 50))
    assert coverage_and_width(errors**2, 5 / 3)[0] >= 0.92


def test_the_interval_allows_for_rare_errors_that_a_sample_lacks():
    # As with fares, the three largest of 900 errors make over a third of their mean square.
    rng = np.random.default_rng(0)
    errors = np.concatenate([rng.laplace(0, 10, 870), rng.uniform(50, 200, 27), [450] * 3])
    assert coverage_and_width(rng.choice(errors, (SAMPLES, 90)) ** 2, np.mean(errors**2))[0] >= 0.9


@pytest.mark.parametrize("rows", [20, 50, 1000])
def test_on_gaussian_errors_the_interval_is_little_wider_than_the_exact_one(rows):
    coverage, width = coverage_and_width(np.random.default_rng(0).normal(size=(SAMPLES, rows)) ** 2, 1)
    high, low = np.sqrt(rows / np.array(stats.chi2.interval(0.95, rows)))
    assert 0.94 <= coverage <= 0.98
    assert width < 1.2 * (high - low)


def test_rows_of_no_weight_do_not_count_and_units_do_not_matter():
    squares = np.random.default_rng(0).normal(size=40) ** 2
    interval = np.array(loss_interval(squares, np.ones(40)))
    weights = np.append(np.full(40, 3.0), 0)
    assert loss_interval(np.append(squares, 1e6) * 1e200, weights) == pytest.approx(interval * 1e200)
    assert loss_interval(np.zeros(5), np.ones(5)) == [0, 0]


@pytest.mark.parametrize("rows", [8, 30, 500])
def test_light_tailed_differences_get_students_test(rows):
    differences = np.random.default_rng(0).uniform(-1, 1.2, rows)
    found, expected = paired_test(differences, np.ones(rows)), stats.ttest_1samp(differences, 0)
    assert np.diff(found.interval) == pytest.approx(np.diff(expected.confidence_interval()), rel=0.01)
    assert found.p_value == pytest.approx(expected.pvalue, rel=0.02)


def test_a_difference_that_rests_on_few_rows_is_less_sure():
    differences = np.append(np.full(97, 0.1), [5, 6, 7])
    assert stats.ttest_1samp(differences, 0).pvalue < 0.01 < paired_test(differences, np.ones(100)).p_value
