import pytest
import torch
from torch.nn import functional as F

from reverie.engine.backend import dispatch
from reverie.engine.backend.losses import (
    logistic_cross_entropy,
    logsumexp,
    mean_loss,
    softmax_cross_entropy,
    squared_error,
)

LOSSES = {
    "softmax": (softmax_cross_entropy, lambda z, t: F.cross_entropy(z.mT, t, reduction="none")),
    "logistic": (
        logistic_cross_entropy,
        lambda z, t: F.binary_cross_entropy_with_logits(z, t, reduction="none").sum(2),
    ),
    "squared": (squared_error, lambda z, t: F.mse_loss(z, t, reduction="none").sum(2) / 2),
    "logsumexp": (lambda z, t: logsumexp(z), lambda z, t: z.logsumexp(2)),
}


@pytest.fixture(autouse=True, params=[True, False], ids=["kernel", "torch"])
def form(request):
    with dispatch.kernels(request.param):
        yield


@pytest.mark.parametrize("units", [1, 17, 300, 600])
@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_and_its_weighted_mean_match_autograd(name, units):
    generator = torch.Generator().manual_seed(0)
    z = 5 * torch.randn(2, 41, units, generator=generator)
    weight = torch.rand(2, 41, generator=generator)
    target = torch.rand(41, units, generator=generator).expand_as(z)
    if name == "softmax":
        target = target.argmax(2)
    loss, reference = LOSSES[name]
    losses, grad = loss(z, target)
    expected = reference(z.requires_grad_(), target)
    torch.testing.assert_close(losses, expected)
    for row_weight, count, mean in ((None, None, expected.mean(1)), (weight, 7, (expected * weight).sum(1) / 7)):
        total = torch.ones(2)
        scaled = mean_loss(losses, grad, row_weight, total, count)
        torch.testing.assert_close(total, 1 + mean)
        torch.testing.assert_close(scaled, torch.autograd.grad(mean.sum(), z, retain_graph=True)[0])


def test_cross_entropy_stays_exact_at_extreme_logits():
    z = torch.tensor([[1e4, -1e4, -1e4]] * 2)
    classes = torch.tensor([0, 1])
    for losses, grad in (softmax_cross_entropy(z, classes), logistic_cross_entropy(z, torch.eye(3)[classes])):
        assert losses.tolist() == [0, 2e4]
        torch.testing.assert_close(grad, torch.tensor([[0.0, 0, 0], [1, -1, 0]]))


def test_softmax_losses_read_views_and_shared_classes_where_they_lie():
    z = torch.randn(2, 700, 11, 14, generator=torch.Generator().manual_seed(0))[:, :, 2:, ::2]
    classes = (torch.arange(700) % 7)[None, :, None]
    losses, grad = softmax_cross_entropy(z, classes)
    t = F.one_hot(classes)
    torch.testing.assert_close(losses, -(t * z.log_softmax(-1)).sum(-1))
    torch.testing.assert_close(grad, z.softmax(-1) - t)
