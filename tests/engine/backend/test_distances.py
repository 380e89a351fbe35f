import pytest
import torch

from reverie.engine.backend import dispatch
from reverie.engine.backend.clusters import ClusteredRows
from reverie.engine.backend.distances import Points


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # The kernels, and the torch form.
@pytest.mark.parametrize(("k", "offset"), [(1, 0), (6, 0), (1, 1000), (70, 1000)])
@pytest.mark.parametrize(("count", "features"), [(3, 4), (501, 3), (10_003, 2), (4001, 8), (401, 51), (1003, 9)])
def test_nearest_rows_are_found_near_and_far_from_the_origin(count, features, k, offset, dtype):
    torch.manual_seed(count)
    rows, queries = (torch.randn(size, features).mul(std).add(offset).to(dtype) for size, std in ((count, 1), (131, 2)))
    queries[0] = rows[-1]
    exact = (queries.double()[:, None] - rows.double()).norm(dim=2)
    distances, indices = Points(rows).nearest(queries, k)
    assert distances[0, 0] == 0
    torch.testing.assert_close(distances.double(), exact.sort(1).values[:, :k], rtol=1e-5, atol=1e-7)
    torch.testing.assert_close(distances.double(), exact.gather(1, indices), rtol=1e-5, atol=1e-7)
    assert all(len(set(found)) == min(k, count) for found in indices.tolist())


def test_only_known_features_count():
    torch.manual_seed(0)
    rows, queries, known = torch.randn(90, 5), torch.randn(20, 5), torch.rand(20, 5) < 0.6
    expected = ((queries[:, None] - rows) * known[:, None]).norm(dim=2).sort(1).values[:, :3]
    torch.testing.assert_close(Points(rows).nearest(queries, 3, known)[0], expected)


@pytest.mark.parametrize("features", [2, 12])
def test_rows_that_repeat_are_each_found_once(features):
    torch.manual_seed(0)
    rows = torch.randint(2, (1025, features)).float()
    distances, indices = Points(rows).nearest(rows[:3], len(rows))
    torch.testing.assert_close(distances, (rows[:3, None] - rows).norm(dim=2).sort(1).values)
    assert (indices.sort(1).values == torch.arange(len(rows))).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("rows", "features", "offset"), [(50, 19, 0), (7001, 5, 0), (2001, 99, 0), (300, 96, 1e5)])
def test_clusters_follow_their_centres_and_owe_nothing_to_the_way_there(rows, features, offset, dtype):
    torch.manual_seed(0)
    x, weight = torch.randn(rows, features).add(offset).to(dtype), torch.rand(rows).add(0.5).to(dtype)
    x[:, 0] *= 1e-9
    moving, centres = ClusteredRows(x, weight, fits=1), x[:7].double()
    for _ in range(25):
        clusters = moving.nearest(centres)
        found = moving.totals(clusters, centres)
        torch.testing.assert_close(found, ClusteredRows(x, weight).totals(clusters, centres), rtol=0, atol=0)
        squares, indices = (x.double()[:, None] - centres.to(dtype)).square().sum(2).min(1)
        members = torch.nn.functional.one_hot(indices, 7).T * weight.double()
        assert (clusters == indices).all()
        assert found.squared_error == pytest.approx(float(squares @ weight.double()), rel=1e-6)
        torch.testing.assert_close(found.sums, members @ x.double(), rtol=1e-6, atol=0)
        torch.testing.assert_close(found.weights[:, 0], members.sum(1))
        centres = found.sums / found.weights


@pytest.mark.parametrize("h", [1e-3, 0.5, 30])
@pytest.mark.parametrize(("count", "features"), [(1, 1), (20_000, 2), (70, 19)])
@pytest.mark.parametrize("kernels", [True, False])
def test_exponentials_are_averaged_however_far_off_the_rows_are(count, features, h, kernels):
    torch.manual_seed(0)
    rows, queries, weight = torch.randn(count, features) + 1000, 3 * torch.randn(37, features) + 1000, torch.rand(count)
    squares = (queries.double()[:, None] - rows).square().sum(2)
    expected = ((weight.double() / weight.sum()).log() - squares / (2 * h * h)).logsumexp(1)
    with dispatch.kernels(kernels):
        found = Points(rows).log_mean_exp(queries, 1 / (2 * h * h), weight)
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-5)
