"""The Potts model of an alignment, beside adabmDCA.

    python -m benchmarks.quality_potts reverie FAMILY.fasta [--preset rbm] [--set KEY=VALUE]...
    python -m benchmarks.quality_potts adabmdca FAMILY.fasta [--strategy pcd] [--seconds S]

Reverie is measured by the Pearson correlation between the connected two-site correlations of 5,000 samples from random
starts and those of the reweighted sequences. adabmDCA trains until the same figure is 0.95 for its own training
chains, or for `--seconds`. It has the defaults of its command line (ptt), or those of its Python interface (pcd).
Both use one thread, and times are CPU times.
"""

import argparse
import tempfile
import time
import tomllib
from contextlib import suppress

import numpy as np
import torch

import reverie.engine

SAMPLES = 5000
IDENTITY = 0.8


def connected(x: np.ndarray, weight: np.ndarray, states: int) -> np.ndarray:
    """⟨xᵢ xⱼ⟩ − ⟨xᵢ⟩⟨xⱼ⟩ of one-hot rows, for the states of different sites."""
    p = (weight / weight.sum()).astype(x.dtype)
    centred = x - p @ x
    site = np.arange(x.shape[1]) // states
    return (centred.T @ (centred * p[:, None]))[site[:, None] < site]


def sequence_weights(x: np.ndarray) -> np.ndarray:
    return 1 / np.concatenate([(piece @ x.T > IDENTITY * x[0].sum()).sum(1) for piece in np.array_split(x, 10)])


def reverie_figures(path: str, preset: str, settings: dict, seed: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        run = reverie.engine.train(preset, path, settings=settings | {"run.threads": 1}, seed=seed, out=folder)
        trained = time.process_time()
        letters = run.sample(SAMPLES)
        print(f"trained and evaluated in {trained - began:.0f} s, sampled in {time.process_time() - trained:.0f} s")
        print(*run.summary.remarks, run.metrics, sep="\n")
        samples, whole, train = run.preprocess(letters), run.preprocess(path), run.training_rows().x
    states = samples.shape[1] // letters.shape[1]
    found = connected(samples, np.ones(SAMPLES), states)
    for name, x in (("training sequences", train), ("whole alignment", whole)):
        print(f"Pearson with the {name}: {np.corrcoef(found, connected(x, sequence_weights(x), states))[0, 1]:.4f}")


def adabmdca_figures(path: str, alphabet: str, strategy: str, seconds: float, seed: int) -> None:
    from adabmDCA import train_model
    from adabmDCA.exceptions import OperationCancelledError
    from adabmDCA.ptt import PTTConfig

    def report(event) -> None:
        pearson = event.metrics.get("Pearson", float("nan"))
        print(f"{time.process_time() - began:.0f} s, step {event.gradient_steps}: Pearson {pearson:.4f}", flush=True)

    options = {"ptt": PTTConfig(), "anchor": "low-rank"} if strategy == "ptt" else {}
    began = time.process_time()
    with suppress(OperationCancelledError):
        result = train_model(
            path,
            alphabet=alphabet,
            device="cpu",
            seed=seed,
            progress=report,
            is_cancelled=lambda: time.process_time() - began > seconds,
            **options,
        )
        print(f"Stopped by {result.stop_reason}")
    print(f"{time.process_time() - began:.0f} s in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("side", choices=("reverie", "adabmdca"))
    parser.add_argument("path")
    parser.add_argument("--preset", default="boltzmann")
    parser.add_argument("--set", action="append", default=[], help="in TOML, as data.test=0")
    parser.add_argument("--alphabet", default="rna")
    parser.add_argument("--strategy", choices=("ptt", "pcd"), default="ptt")
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    torch.set_num_threads(1)
    if given.side == "reverie":
        reverie_figures(given.path, given.preset, tomllib.loads("\n".join(given.set)), given.seed)
    else:
        adabmdca_figures(given.path, given.alphabet, given.strategy, given.seconds, given.seed)
