"""An "auto" setting never chooses an algorithm that would skip a method that the user has overridden."""

import numpy as np
import pytest

from reverie.engine import train
from reverie.engine.errors import InputError
from reverie.engine.settings import resolve
from reverie.engine.settings.kinds import model_class

ALIKE = np.random.default_rng(0).random((12, 40)) < 0.2


def own(preset, method, of=""):
    """Settings that name a model with its own `method`, and a list that each call of it adds to."""
    stock = model_class(resolve(preset).model)
    owner = getattr(stock, of) if of else stock
    calls = []

    def noted(*arguments, **options):
        calls.append(method)
        return getattr(owner, method)(*arguments, **options)

    changed = type("Changed", (owner,), {method: noted, "__module__": __name__})
    name = f"{stock.__name__}_{method}"
    globals()[name] = type(name, (stock,), {of: changed}) if of else changed
    return {"model.class": f"{__name__}:{name}"}, calls


@pytest.mark.parametrize(
    ("preset", "data", "method", "of", "key", "chosen"),
    [
        ("logistic", "moons", "learn", "", "train.optimizer", "momentum"),
        ("bayes-mcmc", "wave", "langevin", "", "model.sampler", "langevin"),
        ("bayes-mcmc", "digits8", "hamiltonian", "", "model.sampler", "hamiltonian"),
        ("hopfield", ALIKE, "hebb", "net_class", "model.rule", "hebb"),
        ("boltzmann", ALIKE[:, :4], "gibbs", "net_class", "model.phases", "gibbs"),
        ("rbm", ALIKE[:, :8], "draw_visible", "rbm_class", "model.method", "pcd"),
    ],
)
def test_auto_chooses_what_calls_the_override(preset, data, method, of, key, chosen):
    settings, calls = own(preset, method, of)
    assert train(preset, data, epochs=1).model.settings.values()[key] != chosen
    assert train(preset, data, settings=settings, epochs=1).model.settings.values()[key] == chosen
    assert calls


@pytest.mark.parametrize("optimizer", ["lbfgs", "conjugate-gradient", "hessian-free"])
def test_an_optimiser_that_would_skip_the_step_is_refused(optimizer):
    settings, _ = own("mlp", "learn")
    with pytest.raises(InputError, match="overrides learn"):
        train("mlp", "wave", settings=settings | {"train.optimizer": optimizer})
