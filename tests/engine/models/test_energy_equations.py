"""Overriding any equation that docs/models/memories.md or belief.md lists changes a run under its default settings."""

import copy
import sys

import numpy as np
import pytest
import torch

from reverie.engine import train
from reverie.engine.settings import resolve
from reverie.engine.settings.kinds import model_class, own_class

LABELS = np.arange(48) % 3
BITS = (np.eye(3, dtype=bool).repeat(4, 1)[LABELS] ^ (np.random.default_rng(0).random((48, 12)) < 0.2)).astype(int)
SMALL = {"model.hidden": [4, 4], "train.epochs": 1}
RUNS = {
    "hopfield": (np.random.default_rng(0).integers(0, 2, (3, 60)), {}),
    "boltzmann": (BITS[:, :6], {"train.epochs": 2}),
    "lesson/ising": (np.ones((2, 6, 6), int), {"train.epochs": 5}),
    "sigmoid-belief-net": (BITS, SMALL),
    "wake-sleep": (BITS, SMALL),
    "dbn": ((BITS, np.where(np.arange(48) % 4, LABELS, np.nan)), SMALL),
    "deep-autoencoder": (BITS, SMALL),
    "semantic-hashing": (BITS, SMALL),
}
EQUATIONS = {
    "hopfield": "net_class.inputs net_class.update net_class.hebb",
    "boltzmann": "net_class.inputs net_class.noise net_class.update net_class.energy "
    "clamped_phase free_phase grad centre",
    "lesson/ising": "net_class.inputs net_class.noise net_class.gibbs temperature",
    "sigmoid-belief-net": "generative_class.input generative_class.delta_rule evidence sweep",
    "wake-sleep": "generative_class.input generative_class.delta_rule generative_class.log_joint "
    "recognition_class.input recognition_class.delta_rule recognition_class.log_probability wake sleep",
    "dbn": "rbm_class.up learn_layer top_class.label_scores learn_top wake contrast sleep "
    "generative_class.delta_rule recognition_class.delta_rule copy_to_classifier backpropagate",
    "deep-autoencoder": "rbm_class.up learn_layer unroll",
    "semantic-hashing": "perturb_code",
}


def altered(value):
    """The result, with every other value of each tensor made smaller."""
    if isinstance(value, torch.Tensor):
        return value * torch.where(torch.arange(value.numel()) % 2 == 0, 0.25, 1).view(value.shape)
    if isinstance(value, tuple | list):
        parts = list(map(altered, value))
        return value._make(parts) if hasattr(value, "_make") else parts
    return lambda *arguments: altered(value(*arguments))


def overridden(owner, name):
    """A subclass in which the method's result is altered or, if it only acts, the method does nothing."""
    method = getattr(owner, name)
    returns = str(method.__annotations__["return"])

    def override(self, *arguments, **named):
        if returns == "None" or "Iterator" in returns:
            return ()
        if name in ("gibbs", "sweep"):  # These act in place, and now do so on a copy.
            return method(self, copy.deepcopy(arguments[0]), *arguments[1:], **named)
        return altered(method(self, *arguments, **named))

    return type(owner.__name__, (owner,), {name: override})


def final_state(preset, model=None):
    data, settings = RUNS[preset]
    if model:
        sys.modules[__name__].Overridden = model
        own_class.cache_clear()
        settings = settings | {"model.class": f"{__name__}:Overridden"}
    state = train(preset, data, settings=settings).model.state
    return {name: value for name, value in state.items() if name != "random"}


def same(one, other):
    return all(torch.equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize("preset", RUNS)
def test_each_equation_is_the_one_that_runs(preset):
    stock = model_class(resolve(preset, {}).model)
    expected = final_state(preset)
    assert same(expected, final_state(preset, type("Unchanged", (stock,), {})))
    for equation in EQUATIONS[preset].split():
        part, _, name = equation.rpartition(".")
        model = (
            type("Changed", (stock,), {part: overridden(getattr(stock, part), name)})
            if part
            else overridden(stock, name)
        )
        assert not same(expected, final_state(preset, model)), equation
