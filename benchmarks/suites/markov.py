"""Hidden Markov models. hmmlearn works in float64, and by its faster method, which scales and takes no logarithms."""

import time
from functools import cache

import numpy as np

from benchmarks.harness import Timing, benchmark, clocked, fitted, trained
from benchmarks.inputs import NO_HOLDOUT

SYMBOLS = 20


@cache
def observations(steps, states, columns):
    """States last 10 steps on average. With no `columns`, they emit symbols."""
    rng = np.random.default_rng(0)
    path = np.where(rng.random(steps) < 0.9, 0, rng.integers(1, states, steps)).cumsum() % states
    if not columns:
        totals = rng.dirichlet(np.full(SYMBOLS, 0.5), states).cumsum(1)
        return (rng.random((steps, 1)) > totals[path, :-1]).sum(1, keepdims=True)
    means = rng.normal(0, 3 / np.sqrt(columns), (states, columns))
    return (means[path] + rng.normal(size=(steps, columns))).astype(np.float32)


def their_model(states, columns, **options):
    from hmmlearn.hmm import CategoricalHMM, GaussianHMM

    options |= {"implementation": "scaling", "random_state": 0}
    return GaussianHMM(states, "full", **options) if columns else CategoricalHMM(states, **options)


def settings_for(states):
    return NO_HOLDOUT | {"model.states": states, "model.covariance": "full"}


def nats(value):
    return f"{value:.4f} nats"


def baum_welch(steps, states, columns, iterations=20):
    """hmmlearn's clock starts after its first guess, as Reverie's does."""
    x = observations(steps, states, columns)
    settings = settings_for(states) | {"model.restarts": 1, "train.tolerance": 0}

    def ours():
        summary = trained("hmm", x, settings=settings, epochs=iterations, device="cpu")
        return Timing(summary.train_seconds, nats(summary.metrics["train"]["log_likelihood"]))

    def hmmlearn():
        peer = their_model(states, columns, n_iter=0, tol=-np.inf).fit(x)
        peer.init_params = ""
        peer.n_iter = peer.monitor_.n_iter = iterations
        began = time.perf_counter()
        peer.fit(x)
        return Timing(time.perf_counter() - began, nats(peer.score(x) / steps))

    return {"Reverie": ours, "hmmlearn": hmmlearn}


for emitted, columns in (("real values", 5), ("symbols", 0)):
    benchmark(
        f"`hmm`, 20 iterations on {emitted}",
        small=dict(steps=10_000, states=3, columns=min(columns, 1)),
        usual=dict(steps=100_000, states=6, columns=columns),
        large=dict(steps=1_000_000, states=6, columns=columns),
        linear=True,
    )(baum_welch)


@benchmark(
    "`hmm`, the whole call, to convergence",
    usual=dict(steps=50_000, states=4, columns=3),
    symbols=dict(steps=50_000, states=4, columns=0),
)
def whole_fit(steps, states, columns):
    """Reverie takes the best of its six starts, and hmmlearn makes one. Both stop at the same gain."""
    x = observations(steps, states, columns)
    peer = their_model(states, columns, n_iter=1000, tol=1e-6 * steps)
    return {
        "Reverie": lambda: clocked(
            lambda: fitted("hmm", x, settings=settings_for(states), device="cpu"),
            lambda run: nats(run.metrics["train"]["log_likelihood"]),
        ),
        "hmmlearn": lambda: clocked(lambda: peer.fit(x), lambda _: nats(peer.score(x) / steps)),
    }
