"""Sampling from the posterior over a net's weights."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks.harness import Timing, benchmark, clocked, fitted
from benchmarks.inputs import NO_HOLDOUT, dense
from benchmarks.loops import layers, right


@benchmark(
    "`bayes-mcmc`, 400 Langevin steps of 3,760 weights",
    small=dict(chains=1),
    usual=dict(chains=8),
    large=dict(chains=80),
    linear=True,
    goal=5,
)
def langevin(chains):
    """Half of Reverie's steps are burn-in, which also tunes its scales. Quality is one chain's, at the last step."""
    x, y = dense(1_280, 64, 10)
    settings = {"model.hidden": [50], "model.sampler": "langevin", "model.chains": chains, "train.batch_size": 128}

    def peer():
        import posteriors

        torch.manual_seed(0)
        net, (inputs, targets) = layers([64, 50, 10], nn.Tanh), map(torch.from_numpy, (x, y))

        def log_posterior(weights, cases):
            prior = sum(w.square().sum() for w in weights.values()) / 2
            return -cross_entropy(torch.func.functional_call(net, weights, cases[0]), cases[1]) - prior / len(x), y0

        y0, sampler = torch.tensor([]), posteriors.sgmcmc.sgld.build(log_posterior, lr=0.05, temperature=1 / len(x))
        weights = {name: w.detach().clone() for name, w in net.named_parameters()}
        update, first = sampler.update, sampler.init(weights)
        if chains > 1:  # Its documented way to run chains in parallel.
            first = torch.vmap(sampler.init)({name: torch.stack([w] * chains) for name, w in weights.items()})
            update = torch.vmap(update, in_dims=(0, None), randomness="different")

        def sample(state=first):
            for rows in torch.randint(len(x), (400, 128)):
                state, _ = update(state, (inputs[rows], targets[rows]))
            if chains == 1:
                return dict(state.params)
            return {name: w[0] for name, w in torch.vmap(lambda each: dict(each.params))(state).items()}

        return clocked(sample, lambda last: right(torch.func.functional_call(net, last, inputs).argmax(1), y))

    return {"Reverie": sampling(x, y, settings, 20), "posteriors": peer}


def sampling(x, y, settings, epochs):
    def ours():
        run = fitted("bayes-mcmc", (x, y), settings=NO_HOLDOUT | settings, epochs=epochs)
        w, coded = {name: drawn[-1, 0] for name, drawn in run.export().items()}, run.model.coding.apply(x).x
        z = np.tanh(coded @ w["layer1.weights"] + w["layer1.bias"]) @ w["layer2.weights"] + w["layer2.bias"]
        return Timing(run.summary.train_seconds, right(z.argmax(1), y))

    return ours


@benchmark(
    "`bayes-mcmc`, 20 Hamiltonian trajectories in 8 chains",
    small=dict(rows=100),
    usual=dict(rows=700),
    large=dict(rows=7_000),
    linear=True,
)
def hamiltonian(rows):
    """posteriors has no exact sampler, so the peer is autograd on all the chains at once."""
    x, y = dense(rows, 13)
    settings = {"model.hidden": [12], "model.sampler": "hamiltonian", "model.chains": 8, "train.batch_size": 0}
    inputs, targets = torch.from_numpy(x), torch.from_numpy(y).expand(8, -1)

    def outputs(w):
        first, bias, second, last = w[:, None].split([13 * 12, 12, 12 * 7, 7], 2)
        return torch.baddbmm(last, (inputs @ first.view(8, 13, 12) + bias).tanh(), second.view(8, 12, 7))

    def cost(w):
        w = w.detach().requires_grad_()
        u = cross_entropy(outputs(w).mT, targets, reduction="none").sum(1) + w.square().sum(1) * 1.5
        return u.detach(), torch.autograd.grad(u.sum(), w)[0]

    def sample(step=0.3 / rows**0.5):
        w = 0.3 * torch.randn(8, 14 * 12 + 13 * 7)
        u, slope = cost(w)
        for _ in range(20):
            p, trial, force = torch.randn_like(w), w.clone(), slope
            before = u + p.square().sum(1) / 2
            for leap in range(25):
                trial.add_(p.sub_(force, alpha=step if leap else step / 2), alpha=step)
                after, force = cost(trial)
            accept = torch.rand(8).log() < before - after - p.sub_(force, alpha=step / 2).square().sum(1) / 2
            w[accept], u[accept], slope[accept] = trial[accept], after[accept], force[accept]
        return w

    def pytorch():
        torch.manual_seed(0)
        return clocked(sample, lambda w: right(outputs(w)[0].argmax(1), y))

    return {"Reverie": sampling(x, y, settings, 10), "PyTorch": pytorch}
