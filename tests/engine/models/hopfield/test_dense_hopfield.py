import numpy as np
import pytest
import torch

from reverie.engine import train
from reverie.engine.runs.state import capture, restore

ENERGIES = pytest.mark.parametrize("energy", ["softmax", "polynomial"])


def flipped(bits, count, rng):
    return bits ^ (rng.random(bits.shape).argsort(1) < count)


@ENERGIES
def test_a_thousand_patterns_in_200_units_come_back_exactly(energy):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (1000, 200))
    run = train("dense-hopfield", bits, settings={"model.energy": energy})
    assert run.metrics["train"]["recalled"] >= 0.99
    assert (run.recall(flipped(bits, 20, rng)) == bits).all(1).mean() >= 0.99


def test_a_low_degree_is_over_its_capacity_and_says_so():
    bits = np.random.default_rng(0).integers(0, 2, (1000, 60))
    with pytest.warns(UserWarning, match="not minima"):
        run = train("dense-hopfield", bits, settings={"model.energy": "polynomial", "model.degree": 3})
    assert run.metrics["train"]["recalled"] < 0.5


@ENERGIES
def test_grey_pictures_come_back_from_noise_and_from_a_part(energy):
    rng = np.random.default_rng(0)
    # Some are far brighter than others, and would win every plain dot product.
    pictures = (rng.random((100, 12, 12)) * rng.uniform(0.4, 1, (100, 1, 1)) * 255).astype(np.uint8)
    run = train("dense-hopfield", pictures, settings={"model.energy": energy})
    noisy = (pictures + rng.normal(0, 20, pictures.shape)).clip(0, 255)
    np.testing.assert_allclose(run.recall(noisy), pictures, atol=1)
    part = pictures.astype(float)
    part[:, 4:] = np.nan
    np.testing.assert_allclose(run.recall(part), pictures, atol=1)


@ENERGIES
@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.filterwarnings("ignore")
def test_updates_follow_the_gradient_of_the_energy_and_never_raise_it(energy, is_binary):
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 2, (40, 16)) if is_binary else rng.normal(size=(40, 16))
    settings = {"model.energy": energy, "model.beta": 5, "model.degree": 3, "train.dtype": "float64"}
    model = train("dense-hopfield", rows, settings=settings).model
    s = model.probes.clone()
    with torch.enable_grad():
        m = 1 - torch.cdist(s.requires_grad_(), model.patterns).square() / 32
        energies = -(5 * m).exp().sum(1).log() / 5 if energy == "softmax" else -m.relu().pow(3).sum(1).pow(1 / 3)
        grad, by_match = torch.autograd.grad(energies.sum(), [s, m])
    s = s.detach()
    torch.testing.assert_close(model.energy(s), energies)
    descended = s + 16 * grad / by_match.sum(1, keepdim=True)
    decided = descended.abs() > 1e-6
    torch.testing.assert_close(model.update(s)[decided], (descended.sign() if is_binary else descended)[decided])
    for units in [*model.groups, slice(None), slice(None)]:
        before = model.energy(s)
        s[:, units] = model.update(s)[:, units]
        assert (model.energy(s) <= before + 1e-12).all()


@ENERGIES
def test_a_missing_value_comes_from_the_commonest_whole_row_that_matches(energy):
    colours = ["red"] * 9 + ["blue"] * 2 + ["green"] * 5 + [None] * 20
    table = {"colour": colours, "size": ["small"] * 11 + ["large"] * 5 + ["small"] * 20}
    with pytest.warns(UserWarning, match="20 rows have missing values"):
        run = train("dense-hopfield", table, settings={"model.energy": energy})
    assert run.export()["copies"].tolist() == [9, 2, 5]
    assert run.recall(table)[:, 0].tolist() == [colour or "red" for colour in colours]


@ENERGIES
def test_real_rows_that_lie_close_together_stay_apart(energy):
    rows = np.random.default_rng(0).normal(size=(500, 2))
    rows[1] = rows[0] + 0.002
    run = train("dense-hopfield", rows, settings={"model.energy": energy})
    np.testing.assert_allclose(run.recall(rows), rows, atol=1e-5)


def test_a_drawing_is_stored_for_a_while_and_then_forgotten():
    bits = np.random.default_rng(0).integers(0, 2, (21, 30))
    model = train("dense-hopfield", bits[1:]).model
    x = torch.tensor(bits[:1]).float()
    before = capture(model)
    model.store(x)
    assert torch.equal(model.recall(x, None), x)
    restore(model, before)
    assert not torch.equal(model.recall(x, None), x)
