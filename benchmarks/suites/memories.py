"""Hopfield nets and the general Boltzmann machine."""

import numpy as np
import torch

from benchmarks.harness import Timing, benchmark, clocked, fitted
from benchmarks.inputs import fashion
from reverie.engine.backend.devices import allowed_cpus

PROBES, NOISE = 32, 0.1


def patterns(count, units):
    return np.random.default_rng(units).choice(np.float32([-1, 1]), (count, units))


def cues(stored, count):
    """Stored patterns, and the same with a tenth of their units flipped."""
    targets = stored[np.arange(count) % len(stored)]
    flipped = np.random.default_rng(0).random(targets.shape).argsort() < round(NOISE * stored.shape[1])
    return targets, np.where(flipped, -targets, targets)


def overlap(found, targets):
    return f"overlap {np.mean(np.asarray(found) * targets):.3f}"


def hopfield_run(stored, rule):
    return fitted("hopfield", stored, settings={"model.rule": rule, "model.noise": NOISE, "model.probes": PROBES})


def loop_hebb(stored):
    stored = torch.from_numpy(stored)
    return (stored.T @ stored).fill_diagonal_(0)


def loop_gardner(stored):
    """Every pattern's shortfalls are corrected at once, until each unit has the margin in each."""
    s, weights = torch.from_numpy(stored), torch.zeros(stored.shape[1], stored.shape[1])
    while (wrong := (s @ weights * s < 1) * s).any():
        change = s.T @ wrong
        weights.add_(change + change.T, alpha=0.05 / len(weights)).fill_diagonal_(0)
    return weights


def loop_recall(weights, probes):
    """One unit after another, in all the probes at once, until every unit agrees with its input."""
    s = torch.from_numpy(probes).T.contiguous()
    turns = list(zip(weights, s, strict=True))
    while ((weights @ s) * s < 0).any():
        for unit in torch.randperm(len(s)).tolist():
            incoming, states = turns[unit]
            torch.sign(incoming @ s, out=states)
    return s.T


def store_and_recall(stored, rule, peer, loop):
    targets, probes = cues(stored, PROBES)

    def ours():
        run = hopfield_run(stored, rule)
        return Timing(run.summary.train_seconds, overlap(run.recall(probes), targets))

    def hopfieldkit():
        net = peer()
        return [net.recall(probe, seed=0) for probe in probes]

    def judged(work):
        return lambda: clocked(work, lambda found: overlap(found, targets))

    return {
        "Reverie": ours,
        "hopfieldkit": judged(hopfieldkit),
        "PyTorch loop": judged(lambda: loop_recall(loop(stored), probes)),
    }


@benchmark(
    "`hopfield`, Hebb's rule and 32 recalls",
    small=dict(count=20, units=301),
    usual=dict(count=70, units=901),
    large=dict(count=200, units=2_101),
)
def hebb(count, units):
    from hopfieldkit import HopfieldNetwork

    stored = patterns(count, units)
    return store_and_recall(stored, "hebb", lambda: HopfieldNetwork(units).fit(stored), loop_hebb)


@benchmark(
    "`hopfield`, Gardner's rule and 32 recalls",
    small=dict(count=30, units=101),
    usual=dict(count=60, units=201),
    large=dict(count=130, units=431),
)
def gardner(count, units):
    """With the same margin, and the same step where one unit of a pair is wrong."""
    from hopfieldkit import PerceptronHopfieldNetwork

    stored = patterns(count, units)
    peer = PerceptronHopfieldNetwork
    return store_and_recall(stored, "gardner", lambda: peer(units, 1.0, 0.1).fit(stored, seed=0), loop_gardner)


@benchmark(
    "`hopfield`, `recall`",
    small=dict(rows=100, units=301),
    usual=dict(rows=150, units=901),
    large=dict(rows=1_500, units=901),
    linear=True,
)
def recall(rows, units):
    from hopfieldkit import HopfieldNetwork

    stored = patterns(units // 13, units)
    run, peer, (targets, probes) = hopfield_run(stored, "hebb"), HopfieldNetwork(units).fit(stored), cues(stored, rows)
    weights = loop_hebb(stored)

    def judged(work):
        return lambda: clocked(work, lambda found: overlap(found, targets))

    return {
        "Reverie": judged(lambda: run.recall(probes)),
        "hopfieldkit": judged(lambda: [peer.recall(probe, seed=0) for probe in probes]),
        "PyTorch loop": judged(lambda: loop_recall(weights, probes)),
    }


def sweep(s, weights, bias, units):
    """Gibbs sampling, one unit after another. States are [units, chains], so that a unit's values lie together."""
    bars = torch.rand(len(s), s.shape[1]).logit_().sub_(bias[:, None])
    for unit in units:
        torch.gt(weights[unit] @ s, bars[unit], out=s[unit])


def pixels(rows, visible, *, test=False):
    return fashion(rows, test=test, bits=True)[0][:, np.linspace(90, 690, visible).astype(int)].copy()


def boltzmann_run(x, hidden, **options):
    settings = {"model.hidden": hidden, "model.phases": "gibbs", "model.sweeps": 1, "train.batch_size": 100}
    settings |= {"train.optimizer": "adam", "train.learning_rate": 0.01, "data.validation": 0, "data.test": 0}
    return fitted("boltzmann", x, settings=settings | {"model.ais_chains": 0}, epochs=1, **options)


@benchmark(
    "`boltzmann`, an epoch",
    small=dict(rows=10_000, visible=19, hidden=7),
    usual=dict(rows=10_000, visible=101, hidden=11),
    large=dict(rows=100_000, visible=101, hidden=11),
    linear=True,
)
def boltzmann(rows, visible, hidden):
    x, test, units = pixels(rows, visible), pixels(500, visible, test=True), visible + hidden

    def pseudo_likelihood(weights, bias):
        torch.manual_seed(0)
        weights, bias = torch.as_tensor(weights), torch.as_tensor(bias)
        s = torch.cat([torch.from_numpy(test).T, torch.zeros(hidden, len(test))])
        for _ in range(5):
            sweep(s, weights, bias, range(visible, units))
        agreement = ((weights @ s + bias[:, None]) * (2 * s - 1))[:visible]
        return f"pseudo-likelihood {torch.nn.functional.logsigmoid(agreement).sum(0).mean():.1f}"

    def ours():
        run = boltzmann_run(x, hidden)
        return Timing(run.summary.train_seconds, pseudo_likelihood(**run.export()))

    def loop():
        torch.manual_seed(0)
        data, free = torch.from_numpy(x), torch.rand(units, 100).round()
        weights, bias = torch.zeros(units, units), torch.cat([data.mean(0).logit(1e-3), torch.zeros(hidden)])
        optimizer = torch.optim.Adam([weights, bias], 0.01, fused=True)
        for chosen in torch.randperm(rows).split(100):
            clamped = torch.cat([data[chosen].T, free[visible:]])
            sweep(clamped, weights, bias, range(visible, units))
            sweep(free, weights, bias, range(units))
            weights.grad = torch.addmm(free @ free.T, clamped, clamped.T, beta=0.01, alpha=-0.01).fill_diagonal_(0)
            bias.grad = free.mean(1) - clamped.mean(1)
            optimizer.step()
        return weights, bias

    return {"Reverie": ours, "PyTorch loop": lambda: clocked(loop, lambda learned: pseudo_likelihood(*learned))}


@benchmark(
    "`boltzmann`, 200 Gibbs sweeps",
    small=dict(chains=64, visible=19, hidden=7),
    usual=dict(chains=300, visible=101, hidden=11),
    large=dict(chains=3_000, visible=101, hidden=11),
    linear=True,
)
def sampling(chains, visible, hidden):
    run = boltzmann_run(pixels(3_000, visible), hidden, threads=allowed_cpus())
    weights, bias = (torch.from_numpy(run.export()[name]) for name in ("weights", "bias"))
    noise = np.random.default_rng(0).integers(0, 2, (chains, visible))

    def loop():
        s = torch.rand(len(bias), chains).round()
        for _ in range(200):
            sweep(s, weights, bias, range(len(bias)))
        return s[:visible]

    def ink(v):
        return f"pixels on {float(v.mean()):.2f}"

    def ours():
        return run.sample(chains, steps=200, start=noise)

    return {"Reverie": lambda: clocked(ours, ink), "PyTorch loop": lambda: clocked(loop, ink)}
