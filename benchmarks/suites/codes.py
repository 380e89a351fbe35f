"""Codes and generators: principal components, autoencoders and GANs."""

from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from benchmarks.harness import Timing, benchmark, clocked, fitted, trained
from benchmarks.inputs import NO_HOLDOUT, dense, fashion
from benchmarks.loops import batches, descend, fit, layers, step_flops


def squared_error(x, redrawn) -> str:
    return f"squared error {np.square(np.asarray(redrawn) - x).sum(1).mean():.2f}"


def encoding(preset, x, settings, epochs, flops=0):
    def ours():
        summary = trained(preset, x, settings=NO_HOLDOUT | settings, epochs=epochs)
        return Timing(summary.train_seconds, f"squared error {summary.metrics['train']['squared_error']:.2f}", flops)

    return ours


@benchmark(
    "`pca`, 30 components of Fashion-MNIST",
    small=dict(rows=1_000),
    usual=dict(rows=20_000),
    large=dict(rows=200_000),
    linear=True,
)
def pca(rows):
    x = fashion(rows)[0]
    flops = rows * 784 * 785 * (rows > 1_000)  # The covariance is symmetric.

    def sklearn():
        from sklearn.decomposition import PCA

        def quality(found):
            return squared_error(x, found.inverse_transform(found.transform(x)))

        return clocked(lambda: PCA(30, random_state=0).fit(x), quality, flops)

    return {"Reverie": encoding("pca", x, {"model.components": 30}, 1, flops), "scikit-learn": sklearn}


@benchmark("`pca`, encoding", small=dict(rows=5_000), usual=dict(rows=20_000), large=dict(rows=200_000), linear=True)
def pca_codes(rows):
    x, known = fashion(rows, test=True)[0], fashion(2_000)[0]

    def spread(codes):
        return f"variance {codes.var(0).sum():.2f}"

    @cache
    def run():
        return fitted("pca", known, settings=NO_HOLDOUT | {"model.components": 30})

    def ours():
        found = run()
        return clocked(lambda: found.encode(x), spread)

    def sklearn():
        from sklearn.decomposition import PCA

        found = PCA(30, random_state=0).fit(known)
        return clocked(lambda: found.transform(x), spread)

    return {"Reverie": ours, "scikit-learn": sklearn}


@benchmark(
    "`autoencoder`, an epoch of Fashion-MNIST",
    small=dict(rows=6_000, hidden=[37, 5]),
    usual=dict(rows=8_000, hidden=[300, 30]),
    large=dict(rows=80_000, hidden=[300, 30]),
    linear=True,
)
def autoencoder(rows, hidden):
    x, sizes = fashion(rows)[0], [784, *hidden]
    flops = step_flops(sizes + sizes[-2::-1]) * rows * (hidden[0] > 100)

    def pytorch():
        torch.manual_seed(0)
        net = nn.Sequential(layers(sizes), layers(sizes[::-1]))

        def loss(x):
            return binary_cross_entropy_with_logits(net(x), x, reduction="sum") / len(x)

        def quality():
            return squared_error(x, net(torch.from_numpy(x)).sigmoid_())

        return fit(torch.optim.Adam(net.parameters(), 0.003, fused=True), loss, [x], 100, 1, quality, flops)

    settings = {"model.hidden": hidden, "train.patience": 0, "train.schedule": "constant"}
    return {"Reverie": encoding("autoencoder", x, settings, 1, flops), "PyTorch": pytorch}


def distance(x, samples) -> str:
    """Between the rows and the samples, as the mean gap between their quantiles along random lines."""
    samples = np.asarray(samples).reshape(len(samples), -1)
    lines = np.random.default_rng(0).normal(size=(x.shape[1], 50)) / x.shape[1] ** 0.5
    return f"distance {np.abs(np.sort(x[: len(samples)] @ lines, 0) - np.sort(samples @ lines, 0)).mean():.3f}"


def contest(preset, x, settings, batch, nets, latent, rates, flops=0):
    """An epoch of the plain game. Reverie's clock also counts its measures of the samples, which the peer skips."""

    def ours():
        run = fitted(preset, x, settings=NO_HOLDOUT | settings | {"train.batch_size": batch}, epochs=1)
        return Timing(run.summary.train_seconds, distance(x, run.sample(500)), flops)

    def pytorch():
        torch.manual_seed(0)
        generator, judge = pair = nets()
        made, judged = (
            torch.optim.Adam(net.parameters(), rate, (0.5, 0.999), fused=True)
            for net, rate in zip(pair, rates, strict=True)
        )

        def loop():
            for (real,) in batches([torch.from_numpy(x)], batch, 1):
                fake = generator(torch.randn(len(real), latent))
                a = judge.requires_grad_()(torch.cat([real, fake.detach()]))
                descend(judged, softplus(-a[: len(real)]).mean() + softplus(a[len(real) :]).mean())
                descend(made, softplus(-judge.requires_grad_(False)(fake)).mean())

        return clocked(loop, lambda _: distance(x, generator(torch.randn(500, latent)).detach()), flops)

    return {"Reverie": ours, "PyTorch": pytorch}


@benchmark(
    "`gan`, an epoch of real values",
    small=dict(rows=10_000, columns=3, hidden=[37, 37]),
    usual=dict(rows=16_000, columns=21, hidden=[100, 100, 100]),
    large=dict(rows=160_000, columns=21, hidden=[100, 100, 100]),
    linear=True,
)
def gan(rows, columns, hidden):
    def nets():
        return [
            layers(sizes, lambda: nn.LeakyReLU(0.2, True)) for sizes in ([16, *hidden, columns], [columns, *hidden, 1])
        ]

    settings = {"model.hidden": hidden, "model.latent": 16, "model.categories": 0, "model.noise": 0}
    return contest("gan", dense(rows, columns)[0], settings, 128, nets, 16, (0.001, 0.002))


class Painter(nn.Module):
    """As `dcgan` makes its generator for these pictures, in the memory layout that is quickest on a CPU."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(32, 7 * 7 * 32, bias=False)
        ups = [
            (nn.BatchNorm2d(a, momentum=1), nn.ReLU(True), nn.ConvTranspose2d(a, b, 4, 2, 1))
            for a, b in ((32, 16), (16, 1))
        ]
        self.maps = nn.Sequential(*ups[0], *ups[1], nn.Sigmoid()).to(memory_format=torch.channels_last)

    def forward(self, z):
        return self.maps(self.project(z).view(-1, 7, 7, 32).permute(0, 3, 1, 2)).flatten(1)


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        downs = [(nn.Conv2d(a, b, 4, 2, 1), nn.LeakyReLU(0.2, True)) for a, b in ((1, 16), (16, 32))]
        self.maps = nn.Sequential(*downs[0], *downs[1]).to(memory_format=torch.channels_last)
        self.judge = nn.Linear(7 * 7 * 32, 1)

    def forward(self, x):
        return self.judge(self.maps((2 * x - 1).view(-1, 28, 28, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1))


PASS_FLOPS = 2 * (196 * 16 * 16 + 49 * 256 * 32)


@benchmark(
    "`dcgan`, an epoch of Fashion-MNIST",
    small=dict(rows=640),
    usual=dict(rows=1_920),
    large=dict(rows=19_200),
    linear=True,
)
def dcgan(rows):
    return contest(
        "dcgan", fashion(rows)[0], {}, 64, lambda: (Painter(), Critic()), 32, (0.002, 0.002), 11 * PASS_FLOPS * rows
    )


@cache
def painter():
    return fitted("dcgan", fashion(640)[0], settings=NO_HOLDOUT, epochs=1)


@benchmark("`dcgan`, sampling", small=dict(count=2_000), usual=dict(count=6_000), large=dict(count=60_000), linear=True)
def dcgan_samples(count):
    """PyTorch is given Reverie's weights."""

    def mean_pixel(samples):
        return f"mean pixel {samples.mean():.3f}"

    def ours():
        run = painter()
        return clocked(lambda: run.sample(count), mean_pixel, PASS_FLOPS * count)

    @torch.inference_mode()
    def pytorch():
        torch.manual_seed(0)
        net, learned = Painter(), painter().export()
        names = "project.weights norm2.gain norm2.bias up2.weights none norm1.gain norm1.bias up1.weights output.bias"
        for own, name in zip(net.parameters(), names.split(), strict=True):
            value = torch.as_tensor(learned.get(f"generator.{name}", np.zeros(own.shape)))
            own.copy_(value.T.reshape(own.shape) if value.dim() == 2 else value)
        net(torch.randn(128, 32))
        pieces = (net.eval()(torch.randn(size, 32)) for size in [250] * (count // 250))
        return clocked(lambda: torch.cat(list(pieces)), mean_pixel, PASS_FLOPS * count)

    return {"Reverie": ours, "PyTorch": pytorch}
