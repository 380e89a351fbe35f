"""Belief nets and deep codes: greedy stacks, fine-tuning, wake-sleep, likelihoods, labels and dreams."""

import math
from functools import cache
from itertools import pairwise

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import softplus

from benchmarks.harness import Timing, benchmark, clocked, fitted
from benchmarks.inputs import NO_HOLDOUT, fashion
from benchmarks.loops import batches, descend
from reverie.engine.backend.devices import allowed_cpus

BATCH = 100
ALL_ROWS = NO_HOLDOUT | {"train.batch_size": BATCH}


def draw(z):
    return (torch.rand_like(z) < z.sigmoid()).float()


def falling(optimizer, steps):
    return torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.01, steps)


def loop_stack(x, hidden, linear_code=False):
    """An epoch of CD-1 for each RBM in turn. Returns each one's weights, visible biases and hidden biases."""
    torch.manual_seed(0)
    machines = []
    for level, units in enumerate(hidden, 1):
        linear = linear_code and level == len(hidden)
        w, a, b = 0.01 * torch.randn(x.shape[1], units), x.mean(0).logit(1e-3), torch.zeros(units)
        squash, rate = (torch.clone, 0.002 / BATCH) if linear else (torch.sigmoid_, 0.1 / BATCH)
        for (v,) in batches([x], BATCH, 1):
            h = squash(torch.addmm(b, v, w))
            drawn = h + torch.randn_like(h) if linear else (torch.rand_like(h) < h).float()
            v_model = torch.addmm(a, drawn, w.T).sigmoid_()
            h_model = squash(torch.addmm(b, v_model, w))
            w.addmm_(v.T, h, alpha=rate).addmm_(v_model.T, h_model, alpha=-rate)
            a.add_((v - v_model).sum(0), alpha=rate)
            b.add_((h - h_model).sum(0), alpha=rate)
        machines.append((w, a, b))
        x = torch.addmm(b, x, w).sigmoid_() if level < len(hidden) else x
    return machines


def squared_error(x, redrawn):
    return f"squared error {float(((x - redrawn) ** 2).sum(1).mean()):.1f}"


@benchmark(
    "`dbn`, an epoch for each of three RBMs",
    small=dict(rows=3_000, hidden=(75, 53, 101)),
    usual=dict(rows=4_000, hidden=(300, 300, 600)),
    large=dict(rows=40_000, hidden=(300, 300, 600)),
    linear=True,
)
def greedy(rows, hidden):
    """The error is of held-out pictures, redrawn through the two lower RBMs."""
    x, test = fashion(rows)[0], torch.from_numpy(fashion(500, test=True)[0])

    def error(machines):
        y, lower = test, [map(torch.as_tensor, machine) for machine in machines[:2]]
        (w1, a1, b1), (w2, a2, b2) = lower
        for w, bias in ((w1, b1), (w2, b2), (w2.T, a2), (w1.T, a1)):
            y = (y @ w + bias).sigmoid()
        return squared_error(test, y)

    def ours():
        settings = ALL_ROWS | {"model.hidden": hidden, "model.fine_tune": [], "model.cd_steps": 1}
        run = fitted("dbn", x.reshape(-1, 28, 28), settings=settings, epochs=1)
        w = run.export()
        names = ("recognition.layer{}.weights", "generative.layer{}.bias", "recognition.layer{}.bias")
        return Timing(run.summary.train_seconds, error([[w[name.format(n)] for name in names] for n in (1, 2)]))

    def loop():
        return clocked(lambda: loop_stack(torch.from_numpy(x), hidden), error)

    return {"Reverie": ours, "PyTorch loop": loop}


@cache
def belief_net(hidden):
    """A briefly trained run, and its weights. Training leaves torch with every thread."""
    x, y = fashion(4_000)
    settings = ALL_ROWS | {"model.hidden": hidden, "model.fine_tune": [], "model.cd_steps": 1}
    run = fitted("dbn", (x.reshape(-1, 28, 28), y), settings=settings, epochs=2, threads=allowed_cpus())
    return run, {name: torch.from_numpy(values) for name, values in run.export().items()}


def layer(w, name, x):
    return torch.addmm(w[f"{name}.bias"], x, w[f"{name}.weights"])


@benchmark(
    "`dbn`, labels by free energy",
    small=dict(rows=10_000, hidden=(75, 53, 101)),
    usual=dict(rows=6_000, hidden=(300, 300, 600)),
    large=dict(rows=60_000, hidden=(300, 300, 600)),
    linear=True,
)
def labels(rows, hidden):
    (run, w), (x, y) = belief_net(hidden), fashion(rows, test=True)
    own, of_labels = w["top.weights"].split([hidden[1], 10])

    def accuracy(answers):
        return f"accuracy {(answers.astype(int) == y).mean():.3f}"

    def loop():
        answers = []
        for v in torch.from_numpy(x).split(256):
            features = layer(w, "recognition.layer2", layer(w, "recognition.layer1", v).sigmoid_()).sigmoid_()
            z = torch.addmm(w["top.hidden_bias"], features, own)
            answers.append((softplus(z[:, None] + of_labels).sum(2) + w["top.visible_bias"][-10:]).argmax(1))
        return torch.cat(answers).numpy()

    pictures = x.reshape(-1, 28, 28)
    return {
        "Reverie": lambda: clocked(lambda: run.predict(pictures), accuracy),
        "PyTorch loop": lambda: clocked(loop, accuracy),
    }


@benchmark(
    "`dbn`, dreams of a class, 100 Gibbs steps",
    small=dict(chains=500, hidden=(75, 53, 101)),
    usual=dict(chains=200, hidden=(300, 300, 600)),
    large=dict(chains=2_000, hidden=(300, 300, 600)),
    linear=True,
)
def dreams(chains, hidden):
    (run, w), (x, y) = belief_net(hidden), fashion(4_000)
    own, of_labels = w["top.weights"].split([hidden[1], 10])
    start = torch.from_numpy(run.encode(x[y == 3][:16].reshape(-1, 28, 28)))[torch.arange(chains) % 16]

    def ink(pictures):
        return f"mean pixel {float(pictures.mean()):.2f}"

    def loop():
        v, bias = start, w["top.hidden_bias"] + of_labels[3]
        for _ in range(100):
            v = draw(torch.addmm(w["top.visible_bias"][:-10], draw(torch.addmm(bias, v, own)), own.T))
        return layer(w, "generative.layer1", draw(layer(w, "generative.layer2", v))).sigmoid_()

    return {
        "Reverie": lambda: clocked(lambda: run.sample(chains, steps=100, label=3), ink),
        "PyTorch loop": lambda: clocked(loop, ink),
    }


def our_autoencoder(x, test, hidden, flops=0):
    settings = ALL_ROWS | {"model.hidden": hidden, "train.pretrain_epochs": 1}
    run = fitted("deep-autoencoder", x.reshape(-1, 28, 28), settings=settings, epochs=1)
    redrawn = run.recall(test.reshape(-1, 28, 28), clean=True).reshape(test.shape)
    return Timing(run.summary.train_seconds, squared_error(test, redrawn), flops)


def forward(layers, v):
    for number, (w, bias) in enumerate(layers, 1):
        v = torch.addmm(bias, v, w)
        v = v.sigmoid() if number % (len(layers) // 2) else v
    return v


def loop_autoencoder(x, test, hidden, epochs=1, flops=0):
    def work():
        machines = loop_stack(data := torch.from_numpy(x), hidden, linear_code=True)
        layers = [(w, b) for w, _, b in machines] + [(w.T.contiguous(), a) for w, a, _ in reversed(machines)]
        optimizer = torch.optim.Adam([t.requires_grad_() for pair in layers for t in pair], 0.003, fused=True)
        schedule = falling(optimizer, epochs * len(x) // BATCH)
        with torch.enable_grad():
            for (v,) in batches([data], BATCH, epochs):
                descend(optimizer, cross_entropy(forward(layers, v), v, reduction="sum") / BATCH)
                schedule.step()
        return layers

    def error(layers):
        return squared_error(test, forward(layers, torch.from_numpy(test)).sigmoid().detach().numpy())

    return clocked(work, error, flops)


@benchmark(
    "`deep-autoencoder`, an epoch for each RBM and of fine-tuning",
    small=dict(rows=2_000, hidden=(75, 37, 11)),
    usual=dict(rows=2_500, hidden=(400, 200, 30)),
    large=dict(rows=25_000, hidden=(400, 200, 30)),
    linear=True,
)
def deep_autoencoder(rows, hidden):
    x, test = fashion(rows)[0], fashion(500, test=True)[0]
    # An RBM's step takes five products, and backpropagation three for each of a layer's two copies.
    flops = 2 * rows * (5 + 6) * sum(a * b for a, b in pairwise((784, *hidden)))
    return {
        "Reverie": lambda: our_autoencoder(x, test, hidden, flops),
        "PyTorch loop": lambda: loop_autoencoder(x, test, hidden, flops=flops),
    }


@benchmark("`deep-autoencoder`, to equal error", usual=dict(rows=4_000, epochs=6, error=26), warm=False)
def equal_error(rows, epochs, error):
    """The loop's RBMs are not centred, so it fine-tunes for more `epochs`, and still ends above that `error`.

    That is settled on 500 pictures, and the errors shown are of 500 others.
    """
    x, hidden = fashion(rows)[0], (400, 200, 30)
    choosing, test = fashion(1000, test=True)[0].reshape(2, 500, -1)

    def entry(attempt, *, ahead):
        @cache
        def check():
            found = attempt(choosing).quality
            if (float(found.split()[-1]) < error) != ahead:
                raise RuntimeError(f"A {found} is on the wrong side of {error}: change the loop's epochs.")

        return lambda: check() or attempt(test)

    return {
        "Reverie": entry(lambda rows: our_autoencoder(x, rows, hidden), ahead=True),
        "PyTorch loop": entry(lambda rows: loop_autoencoder(x, rows, hidden, epochs), ahead=False),
    }


def log_probability_of(states, z):
    return (states * z - softplus(z)).sum(-1)


def loop_likelihood(w, x, samples):
    totals = []
    for v in x.split(max(1, 500 // samples)):
        z = layer(w, "recognition.layer1", v)
        h = (torch.rand(samples, *z.shape) < z.sigmoid()).float()
        down = layer(w, "generative.layer1", h.flatten(0, 1)).view(samples, *v.shape)
        totals.append(
            (
                log_probability_of(v, down)
                + log_probability_of(h, w["generative.prior_bias"])
                - log_probability_of(h, z)
            ).logsumexp(0)
        )
    return torch.cat(totals) - math.log(samples)


def likelihood(scores):
    return f"log-likelihood {float(scores.mean()):.0f}"


def wake_sleep_run(x, hidden, **options):
    changes = {"model.hidden": [hidden], "model.method": "plain", "model.importance_samples": 20}
    run = fitted("wake-sleep", x, settings=ALL_ROWS | changes, epochs=1, **options)
    return run, {name: torch.from_numpy(values) for name, values in run.export().items()}


@benchmark(
    "`wake-sleep`, an epoch",
    small=dict(rows=6_000, hidden=37),
    usual=dict(rows=10_000, hidden=200),
    large=dict(rows=100_000, hidden=200),
    linear=True,
)
def wake_sleep(rows, hidden):
    """The loop writes out the delta rule, as Reverie does: that is quicker than autograd."""
    x, test = fashion(rows, bits=True)[0], torch.from_numpy(fashion(200, test=True, bits=True)[0])

    def ours():
        run, w = wake_sleep_run(x, hidden)
        return Timing(run.summary.train_seconds, likelihood(loop_likelihood(w, test, 20)))

    def loop():
        torch.manual_seed(0)
        data, prior = torch.from_numpy(x), torch.full((hidden,), -math.log(hidden / 10))
        up, up_bias = 0.003 * torch.randn(784, hidden), prior.clone()
        down, down_bias = 0.003 * torch.randn(hidden, 784), data.mean(0).logit(1e-4)
        optimizer = torch.optim.Adam([up, up_bias, down, down_bias, prior], 0.01, fused=True)
        schedule = falling(optimizer, rows // BATCH)
        for (v,) in batches([data], BATCH, 1):
            h, cause = draw(torch.addmm(up_bias, v, up)), draw(prior.expand(BATCH, -1))
            miss = torch.addmm(down_bias, h, down).sigmoid_().sub_(v).div_(BATCH)
            down.grad, down_bias.grad, prior.grad = h.T @ miss, miss.sum(0), prior.sigmoid() - h.mean(0)
            dream = draw(torch.addmm(down_bias, cause, down))
            miss = torch.addmm(up_bias, dream, up).sigmoid_().sub_(cause).div_(BATCH)
            up.grad, up_bias.grad = dream.T @ miss, miss.sum(0)
            optimizer.step()
            schedule.step()
        names = [f"{net}.layer1.{part}" for net in ("recognition", "generative") for part in ("weights", "bias")]
        return dict(zip([*names, "generative.prior_bias"], optimizer.param_groups[0]["params"], strict=True))

    return {"Reverie": ours, "PyTorch loop": lambda: clocked(loop, lambda w: likelihood(loop_likelihood(w, test, 20)))}


@cache
def helmholtz_machine(hidden):
    return wake_sleep_run(fashion(10_000, bits=True)[0], hidden, threads=allowed_cpus())


@benchmark(
    "`wake-sleep`, likelihoods from 20 samples",
    small=dict(rows=1_000, hidden=37),
    usual=dict(rows=2_500, hidden=200),
    large=dict(rows=25_000, hidden=200),
    linear=True,
)
def likelihoods(rows, hidden):
    (run, w), x = helmholtz_machine(hidden), fashion(rows, test=True, bits=True)[0]
    return {
        "Reverie": lambda: clocked(lambda: run.score(x), likelihood),
        "PyTorch loop": lambda: clocked(lambda: loop_likelihood(w, torch.from_numpy(x), 20), likelihood),
    }
