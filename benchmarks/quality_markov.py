"""The likelihood that `hmm` reaches beside hmmlearn's, on random models: python -m benchmarks.quality_markov"""

import itertools
import time
import warnings

import numpy as np
from hmmlearn.hmm import CategoricalHMM, GaussianHMM

from benchmarks.harness import trained
from benchmarks.inputs import NO_HOLDOUT

STEPS, SYMBOLS, STARTS = 5_000, 12, 6
TIE = 1e-3
"""Nats a step."""


def sequence(rng, states, moves, columns):
    """With no `columns`, it is of symbols."""
    transitions = rng.dirichlet(np.full(states, 0.3), states)
    usual = {"lasting": np.eye(states), "cyclic": np.roll(np.eye(states), 1, 1), "random": transitions}[moves]
    truth = GaussianHMM(states, "diag") if columns else CategoricalHMM(states)
    truth.startprob_ = np.full(states, 1 / states)
    truth.transmat_ = 0.85 * usual + 0.1 * transitions + 0.05 / states
    if columns:
        truth.means_ = rng.normal(0, 2, (states, columns))
        truth.covars_ = rng.uniform(0.3, 2, (states, columns))
    else:
        truth.emissionprob_ = rng.dirichlet(np.full(SYMBOLS, 0.4), states)
    return truth.sample(STEPS, random_state=0)[0]


def theirs(x, states, columns, seed):
    options = {"n_iter": 1000, "tol": 1e-6 * STEPS, "implementation": "scaling", "random_state": seed}
    peer = GaussianHMM(states, "full", **options) if columns else CategoricalHMM(states, **options)
    return peer.fit(x).score(x) / STEPS


def ours(x, states):
    summary = trained("hmm", x, settings=NO_HOLDOUT | {"model.states": states}, device="cpu", threads=1)
    return summary.metrics["train"]["log_likelihood"]


def main():
    rng = np.random.default_rng(1)
    ours(sequence(rng, 2, "lasting", 2), 2)  # Compiling is off the clock.
    found, seconds = [], np.zeros(2)
    for columns, moves, states in itertools.product((0, 1, 3), ("lasting", "cyclic", "random"), (3, 6)):
        x = sequence(rng, states, moves, columns)
        began = time.process_time()
        own = ours(x, states)
        between = time.process_time()
        peers = [theirs(x, states, columns, seed) for seed in range(STARTS)]
        seconds += between - began, time.process_time() - between
        found.append((own - peers[0], own - max(peers)))
        print(f"{columns} columns, {states} {moves} states: {own:.4f} against {peers[0]:.4f} and {max(peers):.4f}")
    for name, leads in zip(("one start", f"best of {STARTS}"), np.transpose(found), strict=True):
        print(f"Beside hmmlearn's {name}: {sum(leads > TIE)} higher and {sum(leads < -TIE)} lower, of {len(leads)}.")
    print(f"CPU seconds: {seconds[0]:.1f}, and {seconds[1]:.1f} for hmmlearn's {STARTS} starts.")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main()
