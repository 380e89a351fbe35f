import pytest
import torch

from reverie.engine.backend import dispatch
from reverie.engine.backend.random import Random
from reverie.engine.backend.sparse import gather_dot, gather_sum, scatter_outer, segment_sum


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(("k", "width"), [(1, 1), (3, 64), (2, 85)])
def test_each_product_is_that_of_the_dense_matrix(k, width, kernels):
    generator = torch.Generator().manual_seed(0)
    table, x, amounts = (torch.randn(shape, generator=generator) for shape in ((5, k, width), (4, width), (7, k)))
    groups, rows = torch.tensor([0, 0, 0, 2, 2, 3, 3]), torch.tensor([4, 1, 0, 1, 3, 1, 4])
    dense = torch.zeros(4, 5, k).index_put_((groups, rows), amounts)
    scattered = table.clone()
    with dispatch.kernels(kernels):
        summed = gather_sum(table, rows, amounts, groups, 4)
        dots = gather_dot(table, rows, groups, x)
        scatter_outer(scattered, rows, amounts, groups, x)
        by_row = segment_sum(amounts, rows, 5)
    torch.testing.assert_close(summed, torch.einsum("grk,rkw->gw", dense, table))
    torch.testing.assert_close(dots, torch.einsum("rkw,gw->grk", table, x)[groups, rows])
    torch.testing.assert_close(scattered, table + torch.einsum("grk,gw->rkw", dense, x))
    torch.testing.assert_close(by_row, dense.sum(0))


def test_categorical_draws_do_not_depend_on_the_layout():
    probabilities = torch.rand(5, 37, generator=torch.Generator().manual_seed(0)).T
    first, second = (Random([0], torch.device("cpu"), torch.float32) for _ in range(2))
    assert torch.equal(first.categorical(probabilities), second.categorical(probabilities.contiguous()))


def test_vectors_of_another_width_never_reach_the_kernel():
    with pytest.raises(RuntimeError):
        gather_dot(torch.zeros(2, 1, 8), torch.arange(2), torch.arange(2), torch.zeros(2, 4))
