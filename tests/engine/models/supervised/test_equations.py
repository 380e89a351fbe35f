"""Overriding any equation that the docs list changes what is learned, under the default settings."""

import functools

import pytest
import torch

from reverie.engine import train
from reverie.engine.models.dense import Pass
from reverie.engine.settings import resolve
from reverie.engine.settings.kinds import model_class

NET = ["augment", "forward", "loss", "backward"]
HESSIAN_FREE = {"train.optimizer": "hessian-free"}
LANGEVIN = {"model.sampler": "langevin", "train.batch_size": 4}
RUNS = {
    "mlp": ("mlp", "digits8", {"train.optimizer": "momentum"}, NET),
    "line search": ("mlp", "wave", {"train.optimizer": "lbfgs"}, NET),
    "hessian-free": ("mlp", "wave", HESSIAN_FREE, ["tangent", "curvature"]),
    "cnn": ("cnn", "digits8", {}, NET),
    "experts": ("mixture-of-experts", "circles", {}, [*NET, "expert_loss"]),
    "perceptron": ("perceptron", "circles", {}, ["features", "rule"]),
    "boosting": ("boosting", "wave", {"model.steps": 20}, ["misses", "vote_weight", "reweight"]),
    "grid": ("bayes-grid", "hill", {"model.values": 3, "model.noise": 1.0}, ["loss", "log_prior", "log_likelihood"]),
    "hamiltonian": ("bayes-mcmc", "wave", {}, ["loss", "energy", "cost_grad", "draw_beta", "hamiltonian"]),
    "langevin": ("bayes-mcmc", "wave", LANGEVIN, ["langevin"]),
}


def altered(equation, name):
    """A method that does other than the `equation` it overrides."""

    def method(self, *args, **options):
        if name == "rule":  # A static method.
            return equation(*args) / 2
        if name == "backward":
            return equation(self, args[0], args[1] * args[1].abs())
        if name in ("hamiltonian", "langevin"):
            self.w.mul_(0.5)
            return equation(self, *args)
        result = equation(self, *args, **options)
        if isinstance(result, Pass):
            result.outputs[-1] = result.output / 2
            return result
        return tuple(part / 2 for part in result) if isinstance(result, tuple) else result / 2

    return method


@functools.cache
def learned(run, *overridden):
    preset, data, settings, _ = RUNS[run]
    settings = settings | {"data.validation": 0, "data.test": 0}
    parent = model_class(resolve(preset).model)
    name = "_".join(["Own", preset.replace("-", "_"), *overridden])
    globals()[name] = type(name, (parent,), {each: altered(getattr(parent, each), each) for each in overridden})
    weights = train(preset, data, settings=settings | {"model.class": f"{__name__}:{name}"}, epochs=2).export()
    return torch.cat([torch.as_tensor(array).flatten().double() for array in weights.values()])


@pytest.mark.parametrize(("run", "equation"), [(run, equation) for run in RUNS for equation in RUNS[run][-1]])
def test_overriding_an_equation_changes_training(run, equation):
    stock, changed = learned(run), learned(run, equation)
    assert stock.shape != changed.shape or not torch.allclose(stock, changed, rtol=1e-3, atol=1e-6)


def test_a_run_with_nothing_overridden_repeats():
    assert torch.equal(learned("hamiltonian"), learned.__wrapped__("hamiltonian"))
