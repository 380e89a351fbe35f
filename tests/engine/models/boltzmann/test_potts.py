from itertools import product

import numpy as np
import pytest
import torch

from reverie.engine import train
from reverie.engine.backend import dispatch
from reverie.engine.backend.one_hot import one_hot_linear, one_hot_outer, redraw_groups
from reverie.engine.backend.symmetric import symmetrise
from reverie.engine.errors import InputError
from reverie.engine.models.batch import Batch

COLUMNS = {"colour": ["blue", "green", "red"], "flag": [0, 1], "size": ["l", "m", "s", "xl"], "kind": ["no", "yes"]}
EVERY_ROW = dict(zip(COLUMNS, map(list, zip(*product(*COLUMNS.values()), strict=True)), strict=True))
UNSPLIT = {"data.validation": 0, "data.test": 0}


def shaken(**settings):
    """A machine with large random weights, on a table whose columns have 3, 2, 4 and 2 states."""
    run = train("boltzmann", EVERY_ROW, settings=UNSPLIT | settings, epochs=1)
    net, rng = run.model.net, torch.Generator().manual_seed(0)
    weights = torch.randn(net.weights.shape, generator=rng).triu(1) * run.model.joined
    net.weights.copy_(weights + weights.T)
    net.bias.copy_(torch.randn(net.bias.shape, generator=rng))
    return run, torch.tensor(run.preprocess(EVERY_ROW))


def enumerated(weights, bias, rows):
    """log p of each of all the `rows`, with any hidden bits summed out."""
    hidden = list(product((0.0, 1.0), repeat=len(bias) - rows.shape[1]))
    s = torch.tensor([[*row, *h] for row in rows.tolist() for h in hidden])
    return (((s @ weights.triu(1)) * s).sum(1) + s @ bias).log_softmax(0).view(len(rows), -1).logsumexp(1)


def test_the_kernels_agree_with_their_torch_forms():
    rng = torch.Generator().manual_seed(0)
    groups = ((0, 3), (4, 25), (25, 26), (26, 66), (66, 82))
    states = torch.rand(50, 85, generator=rng).round()
    for start, stop in groups:
        states[:, start:stop] = torch.eye(stop - start)[torch.randint(stop - start, (50,), generator=rng)]
    weights, bias = torch.randn(85, 85, generator=rng), torch.randn(50, 85, generator=rng)
    uniform = torch.rand(50, 5, generator=rng)
    uniform[::3, 1] = torch.nan

    def results():
        drawn = states.clone()
        redraw_groups(drawn, weights, bias, groups, torch.linspace(0, 3, 50), uniform)
        outer = one_hot_outer(states, bias, groups, torch.empty(85, 85))
        return drawn, one_hot_linear(states, weights, groups), outer, symmetrise(weights.clone(), 1 - torch.eye(85))

    found = results()
    with dispatch.kernels(False):
        torch.testing.assert_close(found, results())
    assert torch.equal(found[0][::3, 4:25], states[::3, 4:25])


@pytest.mark.parametrize("hidden", [0, 2])
@pytest.mark.parametrize("is_enumerable", [True, False])
def test_scores_and_samples_match_enumeration_whether_summed_or_annealed(hidden, is_enumerable):
    run, rows = shaken(**{"model.hidden": hidden, "model.ais_temperatures": 200, "model.clusters": 2})
    net = run.model.net
    log_p = enumerated(net.weights, net.bias, rows)
    run.model.is_enumerable = is_enumerable
    tolerance = 1e-4 if is_enumerable else 0.1
    np.testing.assert_allclose(run.score(EVERY_ROW), log_p, atol=tolerance)
    no_colour = EVERY_ROW | {"colour": [None] * 48}
    np.testing.assert_allclose(run.score(no_colour)[:16], log_p.view(3, 16).logsumexp(0), atol=tolerance)

    samples = run.model.sample(4000, steps=10)
    shares = (samples[:, None] == rows).all(2).float().mean(0)
    assert shares.sum() == pytest.approx(1)
    np.testing.assert_allclose(shares, log_p.exp(), atol=0.03)


def test_a_missing_category_is_drawn_and_recalled_given_the_rest():
    run, rows = shaken()
    conditional = enumerated(run.model.net.weights, run.model.net.bias, rows).view(3, 16).softmax(0)
    no_colour = {name: values[:16] for name, values in EVERY_ROW.items()} | {"colour": [None] * 16}
    assert run.recall(no_colour)[:, 0].tolist() == [COLUMNS["colour"][state] for state in conditional.argmax(0)]
    drawn = run.sample(3000, steps=2, clamp={name: values[:1] for name, values in no_colour.items()})
    np.testing.assert_allclose((drawn[:, :1] == COLUMNS["colour"]).mean(0), conditional[:, 0], atol=0.03)


@pytest.mark.parametrize("hidden", [0, 2])
@pytest.mark.parametrize("phases", ["exact", "gibbs"])
def test_the_two_phases_give_the_gradient_of_the_likelihood(hidden, phases):
    settings = {"model.hidden": hidden, "model.phases": phases, "model.biases": False}
    run, rows = shaken(**settings | {"model.sweeps": 20, "model.chains": 5000})
    model = run.model
    weights = model.net.weights.clone().requires_grad_()
    enumerated(weights, model.net.bias.clone(), rows)[::5].mean().neg().backward()
    list(model.learn(Batch(rows[::5].repeat(500, 1)[None])))
    expected = (weights.grad + weights.grad.T) * model.joined
    torch.testing.assert_close(model.grad_w, expected, atol=1e-4 if phases == "exact" else 0.04, rtol=0)


def test_the_pseudo_likelihood_and_its_gradient_are_those_of_the_enumerated_conditionals():
    run, rows = shaken(**{"model.method": "pseudo-likelihood", "model.biases": False})
    model, row_weights = run.model, torch.linspace(0.1, 2, 48)
    weights = model.net.weights.clone().requires_grad_()
    log_p = enumerated(weights, model.net.bias.clone(), rows).view(3, 2, 4, 2)
    expected = sum(log_p.log_softmax(site) for site in range(4)).flatten()
    (-expected @ row_weights / row_weights.sum()).backward()
    model.is_enumerable = False
    torch.testing.assert_close(model.measure(Batch(rows))["pseudo_likelihood"], expected.detach())
    list(model.learn_conditionals(Batch(rows[None], weight=row_weights[None])))
    torch.testing.assert_close(model.grad_w, (weights.grad + weights.grad.T) * model.joined)


def test_the_exported_couplings_and_fields_are_the_distribution():
    run, _ = shaken()
    exported = run.export()
    assert exported["sites"].tolist() == list(COLUMNS)
    assert exported["alphabet"][1].tolist() == ["0", "1", "", ""]
    rows = np.array(list(zip(*EVERY_ROW.values(), strict=True)))
    x = rows[:, :, None] == exported["alphabet"]
    goodness = (
        np.einsum("nia,ia->n", x, exported["fields"]) + np.einsum("nia,iajb,njb->n", x, exported["couplings"], x) / 2
    )
    np.testing.assert_allclose(goodness - np.logaddexp.reduce(goodness), run.score(EVERY_ROW), atol=1e-4)


@pytest.mark.parametrize("method", ["likelihood", "pseudo-likelihood"])
def test_planted_contacts_are_found_in_an_alignment(tmp_path, method):
    rng = np.random.default_rng(0)
    states = rng.integers(4, size=(1000, 14))
    planted = [(0, 9), (2, 5), (7, 13)]
    for first, second in planted:
        states[:, second] = np.where(rng.random(1000) < 0.6, 3 - states[:, first], states[:, second])
    path = tmp_path / "family.fasta"
    path.write_text("".join(f">s\n{''.join(row)}\n" for row in np.array(list("ACGU"))[states]))
    run = train("boltzmann", path, settings={"model.method": method, "model.ais_chains": 0}, epochs=50)
    exported = run.export()
    assert exported["couplings"].shape == (14, 5, 14, 5)
    contacts = np.triu(exported["contacts"])
    assert list(map(tuple, np.argwhere(contacts > contacts.max() / 3))) == planted
    np.testing.assert_allclose(run.view("contacts").values, exported["contacts"].clip(0))
    samples = run.sample(2000, steps=20)
    assert np.mean(samples[samples[:, 0] == "A", 9] == "U") == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize("states", ["zero-one", "plus-minus"])
@pytest.mark.parametrize("method", ["likelihood", "pseudo-likelihood"])
def test_spins_export_the_couplings_that_made_them(states, method):
    spins = np.array(list(product((1, -1), repeat=3)))
    couplings, fields = np.array([[0, 0.5, 0], [0.5, 0, -0.3], [0, -0.3, 0]]), np.array([0.2, 0, -0.4])
    counts = np.exp(((spins @ couplings) * spins).sum(1) / 2 + spins @ fields) * 100
    settings = UNSPLIT | {"model.hidden": 0, "model.states": states, "model.method": method, "train.batch_size": 2000}
    exported = train("boltzmann", spins.repeat(counts.round().astype(int), 0), settings=settings, epochs=200).export()
    for name, expected in {"couplings": couplings, "weights": couplings, "fields": fields, "bias": fields}.items():
        np.testing.assert_allclose(exported[name], expected, atol=0.02)


def test_free_bits_are_what_a_run_of_format_1_had():
    run = train("boltzmann", EVERY_ROW, settings={"model.hidden": 0, "model.free_bits": True}, epochs=1)
    assert list(run.export()) == ["weights", "bias"]
    assert np.exp(run.score(EVERY_ROW)).sum() < 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.states": "plus-minus"}, "0 or 1"),
        ({"model.method": "pseudo-likelihood", "model.hidden": 2}, "no hidden units"),
    ],
)
def test_settings_that_do_not_suit_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        train("boltzmann", EVERY_ROW, settings=settings)


@pytest.mark.parametrize(("sites", "rungs", "sweeps"), [(30, 5, 1), (70, 1, 10)])
def test_a_long_alignment_gets_long_chains_in_place_of_tempering(sites, rungs, sweeps):
    letters = np.random.default_rng(0).choice(list("ACGU"), (40, sites))
    model = train("boltzmann", letters, settings={"model.ais_chains": 0}, epochs=1).settings.model
    assert (model.rungs, model.sweeps) == (rungs, sweeps)
