"""Whether the defaults of `rbm` and `boltzmann` learn, and sample, the distribution of their data.

    python -m benchmarks.quality_chains two-modes | unequal-modes | ferromagnet [--model M] [--seeds N]
    python -m benchmarks.quality_chains family RF00379.fasta.gz [--model M]
    python -m benchmarks.quality_chains bits binary/dna [--model M]
    python -m benchmarks.quality_chains digits [--seeds N] [--cd-steps K]

The first three make their own data, and compare the test rows' log-likelihood with that under the true model.
`family` takes an alignment. `bits` takes the files STEM.train.data.gz and STEM.test.data.gz of the density estimation
benchmarks (Lowd and Davis 2010). `digits` gives each class's share of 1,000 samples, by the nearest real digit.
Times are CPU seconds on one thread.
"""

import argparse
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit, logsumexp

import reverie.engine
import reverie.presets

SIDE, BETA = 8, 0.5
SAMPLES, GIBBS_STEPS = 5000, 500


def mixture(patterns, shares, rng):
    """5,000 patterns with 5% of their spins flipped; the true log-probability; and each row's mode."""
    x = patterns[rng.choice(len(shares), 5000, p=shares)] * rng.choice([1, -1], (5000, 64), p=[0.95, 0.05])

    def log_joint(rows):
        flips = (rows[:, None] != patterns).sum(2)
        return np.log(shares) + flips * np.log(0.05) + (64 - flips) * np.log(0.95)

    return x, lambda rows: logsumexp(log_joint(rows), 1), lambda rows: log_joint(rows).argmax(1)


def two_modes(rng):
    return mixture(np.array([[1], [-1]]).repeat(64, 1), [0.5, 0.5], rng)


def unequal_modes(rng):
    return mixture(rng.choice([-1, 1], (5, 64)), [0.5, 0.25, 0.12, 0.08, 0.05], rng)


def ferromagnet(rng):
    """20,000 lattices. Each starts all up or all down, and its two chequerboards are then redrawn in turn."""
    spins = rng.choice(np.int8([-1, 1]), (20_000, 1, 1)).repeat(SIDE, 1).repeat(SIDE, 2)
    colours = np.indices((SIDE, SIDE)).sum(0) % 2
    p_up = expit(2 * BETA * np.arange(-4, 5, dtype=np.float32))
    for turn in range(200):
        neighbours = sum(np.roll(spins, shift, axis) for shift in (1, -1) for axis in (1, 2))
        drawn = np.where(rng.random(spins.shape, np.float32) < p_up[neighbours + 4], np.int8(1), np.int8(-1))
        spins = np.where(colours == turn % 2, drawn, spins)

    def log_probability(rows):
        s = rows.reshape(-1, SIDE, SIDE)
        return BETA * (s * (np.roll(s, 1, 1) + np.roll(s, 1, 2))).sum((1, 2)) - lattice_log_z()

    return spins.reshape(len(spins), -1).astype(int), log_probability, lambda rows: (rows.sum(1) < 0).astype(int)


@cache
def lattice_log_z():
    """Exactly, as the trace of a power of the transfer matrix between rows of the lattice."""
    rows = (np.arange(2**SIDE)[:, None] >> np.arange(SIDE) & 1) * 2 - 1
    within = (rows * np.roll(rows, 1, 1)).sum(1)
    transfer = np.exp(BETA * (rows @ rows.T + (within[:, None] + within) / 2))
    return np.log((np.linalg.eigvalsh(transfer) ** SIDE).sum())


def trained(model, data, out, seed=0, **settings):
    began = time.process_time()
    run = reverie.engine.train(model, data, settings=settings, seed=seed, threads=1, device="cpu", out=out)
    return run, f"{time.process_time() - began:.0f} s"


def bracket(metrics):
    if "log_likelihood_reverse" not in metrics:
        return f"{metrics['log_likelihood']:.2f} (exact)"
    return f"{metrics['log_likelihood']:.2f} (in reverse {metrics['log_likelihood_reverse']:.2f})"


def known(make, model, seeds, folder):
    for seed in range(seeds):
        x, log_probability, mode_of = make(np.random.default_rng(seed))
        run, seconds = trained(model, x, folder / str(seed), seed)
        truth = log_probability(x[run.attach_data().test.index]).mean()
        data, samples = (np.bincount(mode_of(rows)) / len(rows) for rows in (x, run.sample(1000)))
        shares = f"modes {samples.round(2)}, in the data {data.round(2)}"
        print(f"seed {seed}: {bracket(run.metrics['test'])}, true {truth:.2f}; {shares}; {seconds}", flush=True)


def family(path, model, folder):
    """Pearson's r between the connected two-site correlations of samples and of the weighted training rows."""
    run, seconds = trained(model, path, folder / "run")
    train, encoding = run.attach_data().train, run.model.coding
    site = np.arange(encoding.features)
    noise = np.zeros((SAMPLES, encoding.features), np.float32)
    rng = np.random.default_rng(0)
    for start, stop in encoding.groups:
        site[start:stop] = start
        noise[np.arange(SAMPLES), rng.integers(start, stop, SAMPLES)] = 1
    pairs = site[:, None] < site
    print(f"{bracket(run.metrics['test'])}; {seconds}")
    plain = {"start": torch.from_numpy(noise), "steps": GIBBS_STEPS}
    for name, options in ((f"{GIBBS_STEPS} Gibbs steps from random letters", plain), ("sample's default", {})):
        samples = run.model.sample(SAMPLES, **options).numpy()
        r = np.corrcoef(np.cov(samples.T)[pairs], np.cov(train.x.T, aweights=train.weight)[pairs])[0, 1]
        print(f"  {name}: r = {r:.3f}", *run.model.sample_notes, flush=True)


def bits(stem, model, folder):
    train, test = (np.loadtxt(f"{stem}.{split}.data.gz", int, delimiter=",") for split in ("train", "test"))
    run, seconds = trained(model, train, folder / "run", **{"data.test": 0})
    print(f"{run.score(test).mean():.2f} on the test file; validation {bracket(run.metrics['validation'])}; {seconds}")


def digits(seeds, cd_steps, folder):
    real = np.load(Path(reverie.presets.__file__).parent / "data/digits.npz")
    for seed in range(seeds):
        run, seconds = trained("rbm", "digits", folder / str(seed), seed, **{"model.cd_steps": cd_steps or "auto"})
        distances = torch.cdist(run.model.sample(1000), torch.from_numpy(run.preprocess(real["x"])))
        shares = np.bincount(real["y"][distances.argmin(1)], minlength=10) / 1000
        print(f"seed {seed}: {bracket(run.metrics['test'])}; {shares.round(2)}; {seconds}", flush=True)
        print(" ", *run.summary.remarks, *run.model.sample_notes, flush=True)


if __name__ == "__main__":
    made = {"two-modes": two_modes, "unequal-modes": unequal_modes, "ferromagnet": ferromagnet}
    read = {"family": family, "bits": bits}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=[*made, *read, "digits"])
    parser.add_argument("path", nargs="?")
    parser.add_argument("--model", choices=("rbm", "boltzmann"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--cd-steps", type=int)
    given = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        if given.check in made:
            known(made[given.check], given.model or "boltzmann", given.seeds, Path(scratch))
        elif given.check == "digits":
            digits(given.seeds, given.cd_steps, Path(scratch))
        elif given.path:
            read[given.check](given.path, given.model or "rbm", Path(scratch))
        else:
            parser.error(f"{given.check} needs a path")
