"""Restricted Boltzmann machines: learning, Gibbs sampling, annealed importance sampling and scoring."""

from functools import cache

import numpy as np
import torch
from sklearn.neural_network import BernoulliRBM

from benchmarks.harness import Timing, benchmark, clocked, fitted
from benchmarks.inputs import NO_HOLDOUT, dense, fashion
from reverie.engine.backend.devices import allowed_cpus
from reverie.engine.data import prepare
from reverie.engine.settings import DataSettings, Needs

NAMES = ("weights", "visible_bias", "hidden_bias")
ALL_ROWS = NO_HOLDOUT | {"model.ais_chains": 0}
PICTURES = ALL_ROWS | {"model.first_bias": -1.0, "train.weight_decay": 0, "train.learning_rate": 0.05}
"""Left to itself, the preset starts sparser on fewer pictures, which would be less work."""


@cache
def mnist():
    """Each pixel is sampled once."""
    return prepare(DataSettings(source="mnist", validation=0.0, binarize="sample"), Needs(inputs=("bits",)))


def fit_sklearn(x, hidden, batch, epochs=1):
    found = BernoulliRBM(hidden, learning_rate=0.05, batch_size=batch, n_iter=epochs, random_state=0).fit(x)
    return found.components_.T, found.intercept_visible_, found.intercept_hidden_


def pseudo_likelihood(x, weights, visible_bias, hidden_bias) -> str:
    """Each row has one unit flipped, and every unit takes its turn."""
    unit = np.arange(len(x)) % x.shape[1]
    flip = 1 - 2 * x[np.arange(len(x)), unit]
    z = x @ weights + hidden_bias
    gain = np.logaddexp(0, z + flip[:, None] * weights[unit]).sum(1) - np.logaddexp(0, z).sum(1)
    return f"pseudo-likelihood {-x.shape[1] * np.logaddexp(0, gain + flip * visible_bias[unit]).mean():.0f}"


def binary_epoch(x, test, hidden, batch):
    def ours():
        settings = {"model.hidden": hidden, "train.batch_size": batch}
        run = fitted("rbm", x, settings=PICTURES | settings, epochs=1)
        return Timing(run.summary.train_seconds, pseudo_likelihood(test, *map(run.export().get, NAMES)))

    def sklearn():
        return clocked(lambda: fit_sklearn(x, hidden, batch), lambda learned: pseudo_likelihood(test, *learned))

    return {"Reverie": ours, "scikit-learn": sklearn}


@benchmark(
    "`rbm`, an epoch of Fashion-MNIST bits",
    small=dict(rows=3_000, hidden=37),
    usual=dict(rows=6_000, hidden=300),
    large=dict(rows=60_000, hidden=300),
    linear=True,
)
def binary(rows, hidden):
    return binary_epoch(fashion(rows, bits=True)[0], fashion(1568, test=True, bits=True)[0], hidden, 100)


@benchmark("`rbm`, an epoch of MNIST, 500 hidden, batch 100", usual=dict(rows=60_000), goal=2.5, warm=False)
def headline(rows):
    return binary_epoch(mnist().train.x[:rows], mnist().test.x[:1568], 500, 100)


@benchmark("`rbm`, MNIST, 256 hidden, batch 10", usual=dict(rows=10_000), goal=5, warm=False)
def small_batches(rows):
    return binary_epoch(mnist().train.x[:rows], mnist().test.x[:1568], 256, 10)


@benchmark(
    "Gaussian `rbm`, an epoch of real values",
    small=dict(rows=10_000, columns=53, hidden=37),
    usual=dict(rows=15_000, columns=211, hidden=150),
    large=dict(rows=150_000, columns=211, hidden=150),
    linear=True,
)
def gaussian(rows, columns, hidden):
    """Both learn each unit's noise, by persistent chains and Adam. The error is of held-out rows, redrawn."""
    x, test = dense(rows, columns)[0], dense(1000, columns, test=True)[0]

    def error(weights, visible_bias, hidden_bias, variance):
        h = 1 / (1 + np.exp(-(test @ weights + hidden_bias)))
        return f"squared error {np.square((h @ weights.T + visible_bias) * variance - test).sum(1).mean():.1f}"

    def ours():
        run = fitted("rbm", x, settings=ALL_ROWS | {"model.hidden": hidden, "data.normalize": "none"}, epochs=1)
        return Timing(run.summary.train_seconds, error(*map(run.export().get, (*NAMES, "visible_variance"))))

    def loop():
        torch.manual_seed(0)
        data, h_model = torch.from_numpy(x), torch.full((100, hidden), 0.5)
        w, a, b = 0.01 * torch.randn(columns, hidden), torch.zeros(columns), torch.zeros(hidden)
        log_noise = (0.7 * data.std(0)).log()
        optimizer = torch.optim.Adam([w, a, b, log_noise], 0.002, fused=True)
        for chosen in torch.randperm(rows).split(100):
            v = data[chosen] / log_noise.exp()
            h = torch.addmm(b, v, w).sigmoid_()
            v_model = torch.addmm(a, (torch.rand_like(h_model) < h_model).float(), w.T).add_(torch.randn(100, columns))
            h_model = torch.addmm(b, v_model, w).sigmoid_()
            w.grad = torch.addmm(v_model.T @ h_model, v.T, h, beta=0.01, alpha=-0.01)
            a.grad, b.grad = v_model.mean(0) - v.mean(0), h_model.mean(0) - h.mean(0)
            log_noise.grad = 1 - (v * (v - torch.addmm(a, h, w.T))).mean(0)
            optimizer.step()
        noise = log_noise.exp()
        return [tensor.numpy() for tensor in (w / noise[:, None], a / noise, b, noise.square())]

    return {"Reverie": ours, "PyTorch loop": lambda: clocked(loop, lambda learned: error(*learned))}


@cache
def machine(hidden, temperatures=0):
    """A briefly trained run, and the same weights in rbms. Training leaves torch with every thread."""
    from rbms.bernoulli_bernoulli import BBRBM

    annealing = {"model.ais_chains": 100, "model.ais_temperatures": temperatures} if temperatures else {}
    settings = PICTURES | {"model.hidden": hidden, "model.summary_samples": 0, "model.clusters": 0} | annealing
    run = fitted("rbm", fashion(5_000, bits=True)[0], settings=settings, epochs=2, threads=allowed_cpus())
    (run.path / "estimates.json").unlink(missing_ok=True)  # Annealing is to be timed, and not looked up.
    return run, BBRBM(*(torch.from_numpy(run.export()[name]) for name in NAMES))


@benchmark(
    "`rbm`, 100 Gibbs steps",
    small=dict(chains=64, hidden=37),
    usual=dict(chains=150, hidden=300),
    large=dict(chains=1_500, hidden=300),
    linear=True,
)
def gibbs(chains, hidden):
    (run, peer), start = machine(hidden), fashion(chains, test=True, bits=True)[0]

    def ink(v):
        return f"pixels on {float(v.mean()):.2f}"

    def rbms():
        return peer.sample_state(peer.init_chains(chains, start_v=torch.from_numpy(start)), 100)["visible"]

    return {
        "Reverie": lambda: clocked(lambda: run.sample(chains, steps=100, start=start), ink),
        "rbms": lambda: clocked(rbms, ink),
    }


@benchmark(
    "`rbm`, AIS with 100 chains",
    small=dict(temperatures=60, hidden=37),
    usual=dict(temperatures=100, hidden=300),
    large=dict(temperatures=1_000, hidden=300),
    linear=True,
)
def annealing(temperatures, hidden):
    from rbms.partition_function.ais import compute_partition_function_ais

    (run, peer), x = machine(hidden, temperatures), fashion(100, test=True, bits=True)[0]

    def likelihood(scores):
        return f"log-likelihood {float(scores.mean()):.0f}"

    def ours():
        fresh = run.reopened()  # A run keeps its estimate.
        return clocked(lambda: fresh.score(x), likelihood)

    def rbms():
        log_z = compute_partition_function_ais(100, temperatures + 1, peer)
        return -peer.compute_energy_visibles(torch.from_numpy(x)) - log_z

    return {"Reverie": ours, "rbms": lambda: clocked(rbms, likelihood)}


@benchmark(
    "`rbm`, free energies",
    small=dict(rows=6_000, hidden=37),
    usual=dict(rows=12_000, hidden=300),
    large=dict(rows=120_000, hidden=300),
    linear=True,
)
def scoring(rows, hidden):
    (run, peer), x = machine(hidden), fashion(rows, bits=True)[0]
    flops = 2 * x.size * hidden

    def mean(energies):
        return f"mean {float(energies.mean()):.2f}"

    return {
        "Reverie": lambda: clocked(lambda: -run.score(x), mean, flops),
        "rbms": lambda: clocked(lambda: peer.compute_energy_visibles(torch.from_numpy(x)), mean, flops),
    }
