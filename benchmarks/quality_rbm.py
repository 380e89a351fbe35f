"""The RBM's likelihood on MNIST, with each pixel sampled once.

    python -m benchmarks.quality_rbm ais                   annealing against enumeration, with 16 hidden units
    python -m benchmarks.quality_rbm benchmark [--seconds S]    500 hidden units, in scikit-learn's time for 10 epochs

`--seconds` gives that time, in place of running scikit-learn. Each takes a minute or two.
"""

import argparse
import tempfile

import torch

import reverie.engine
from benchmarks.harness import clocked
from benchmarks.suites.energy import fit_sklearn, mnist
from reverie.engine.models.base import finish
from reverie.engine.models.rbm.ais import anneal
from reverie.engine.models.rbm.exact import log_partition

SAMPLED = {"data.binarize": "sample"}
CHAINS, TEMPERATURES = 100, 10_000


def ais(folder: str, seed: int) -> None:
    run = reverie.engine.train("rbm", "mnist", settings=SAMPLED | {"model.hidden": 16}, seed=seed, out=folder)
    rbm = run.model.rbm
    exact = float(finish(log_partition(rbm)))
    print(f"log Z by enumeration {exact:.3f}; test log-likelihood {run.metrics['test']['log_likelihood']:.2f}")
    for chains, temperatures in ((CHAINS, TEMPERATURES), (1000, 2000)):
        found = finish(anneal(rbm, chains, temperatures))
        error, margin = float(found.value) - exact, float(found.margin)
        print(f"  {chains:>5,} chains, {temperatures:>6,} temperatures: off by {error:+.3f}, interval ±{margin:.3f}")


def benchmark(folder: str, seed: int, seconds: float | None) -> None:
    peer = {}
    if seconds is None:
        data = mnist()
        seconds = clocked(lambda: peer.update(enumerate(fit_sklearn(data.train.x, 500, 100, epochs=10)))).seconds
    settings = SAMPLED | {"model.hidden": 500, "model.ais_chains": CHAINS, "model.ais_temperatures": TEMPERATURES}
    run = reverie.engine.train("rbm", "mnist", settings=settings, max_seconds=seconds, seed=seed, out=folder)
    report(f"Reverie, {run.summary.epochs:.1f} epochs in {run.summary.train_seconds:.1f} s", run.metrics)
    if peer:  # Its weights are measured in the same way.
        for own, learned in zip(run.model.rbm.parameters.values.values(), peer.values(), strict=True):
            own.copy_(torch.from_numpy(learned))
        report(f"scikit-learn, 10 epochs in {seconds:.1f} s", run.evaluate().metrics)


def report(name: str, metrics) -> None:
    test = metrics["test"]
    margin = test["log_likelihood_upper"] - test["log_likelihood"]
    print(f"{name}: test log-likelihood {test['log_likelihood']:.2f} ± {margin:.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=("ais", "race"))
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ais(scratch, given.seed) if given.check == "ais" else benchmark(scratch, given.seed, given.seconds)
