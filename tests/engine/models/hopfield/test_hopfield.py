import json

import numpy as np
import pytest
import torch

from reverie.engine import train
from reverie.engine.data.generators.patterns import glyphs
from reverie.engine.errors import InputError

PICTURES = glyphs(None)[0]


def flipped(patterns, share, seed=0):
    return patterns ^ (np.random.default_rng(seed).random(patterns.shape) < share)


def test_the_default_pictures_come_back_under_hebbs_rule_as_the_energy_falls():
    run = train("hopfield")
    assert run.settings.model.rule == "hebb"
    assert run.metrics["train"]["stable"] == 1 and run.metrics["train"]["recalled"] > 0.98
    np.testing.assert_array_equal(run.recall(flipped(PICTURES, 0.2)), PICTURES)
    np.testing.assert_array_equal(run.view("settling").images, PICTURES)
    records = [json.loads(line).get("train", {}) for line in run.folder.log.read_text().splitlines()]
    energies = [record["energy"] for record in records if "overlap" in record]
    assert len(energies) > 5 and (np.diff(energies) <= 1e-4).all() and energies[-1] < energies[0] - 10


def test_digits_are_too_many_and_too_alike_and_the_run_deals_with_both():
    run = train("hopfield", "digits")
    assert run.settings.model.rule != "hebb"
    assert run.metrics.keys() == {"train"} and run.metrics["train"]["recalled"] > 0.98
    assert "Capacity exceeded" in run.summary.remarks[0]


def test_every_pattern_given_is_stored_and_an_overload_is_said():
    patterns = np.random.default_rng(0).integers(0, 2, (30, 40))
    assert train("hopfield", patterns).metrics["train"]["stable"] == 1
    run = train("hopfield", patterns, settings={"model.rule": "hebb"})
    np.testing.assert_array_equal(run.export()["patterns"], 2 * patterns - 1)
    assert any("Capacity exceeded" in remark for remark in run.summary.remarks)


@pytest.mark.parametrize("states", ["plus-minus", "zero-one"])
@pytest.mark.parametrize(("off", "on"), [(0, 1), (-1, 1), (0, 255)])
def test_recall_answers_in_the_inputs_encoding_and_fills_missing_values(states, off, on):
    bits = np.random.default_rng(1).integers(0, 2, (3, 60))
    patterns = np.where(bits, on, off)
    run = train("hopfield", patterns, settings={"model.states": states})
    np.testing.assert_array_equal(run.recall(np.where(flipped(bits, 0.1), on, off)), patterns)
    np.testing.assert_array_equal(run.recall(np.where(np.arange(60) < 20, patterns, np.nan)), patterns)
    exported = run.export()
    np.testing.assert_array_equal(exported["patterns"] @ exported["weights"] + exported["bias"] > 0, bits)


def test_recall_names_a_spurious_minimum(reverie):
    np.save("probes.npy", np.stack([PICTURES[0], 1 - PICTURES[2]]))
    assert "1 in the inverse of a memory (such as inverse house)" in (
        reverie("recall", train("hopfield").path, "--data", "probes.npy", "--out", "out.npy").err
    )


def test_annealing_escapes_the_mixtures_that_trap_a_cold_net():
    patterns = np.random.default_rng(0).integers(0, 2, (3, 300))
    mixture = np.tile(patterns.sum(0) // 2, (20, 1))

    def memories(**settings):
        ends = train("hopfield", patterns, settings=settings, epochs=1).recall(mixture)
        return (ends[:, None] == patterns).all(2).any(1).mean()

    assert memories() == 0
    assert memories(model={"temperature": 0.8, "anneal": 60}) > 0.9


def test_synchronous_recall_takes_a_step_a_sweep():
    run = train("hopfield", settings={"model.updates": "synchronous"})
    assert run.summary.steps <= len(PICTURES) + 4 and run.metrics["train"]["recalled"] > 0.95


@pytest.mark.parametrize("rule", ["pseudo-inverse", "gardner", "unlearning"])
def test_a_pattern_stored_later_is_recalled_with_the_others(rule):
    bits = np.random.default_rng(2).integers(0, 2, (5, 64))
    model = train("hopfield", bits[:4], settings={"model.rule": rule}).model
    model.store(torch.tensor(bits[4:]).float())
    *_, last = model.settle(torch.tensor(flipped(bits, 0.05)).float(), None)
    np.testing.assert_array_equal(last, bits)


def test_real_values_are_refused():
    with pytest.raises(InputError, match="takes bits"):
        train("hopfield", np.random.default_rng(0).normal(size=(4, 30)))


def test_the_capacity_preset_ranks_the_rules():
    patterns = np.random.default_rng(0).integers(0, 2, (200, 100))
    settings = {"model.rules": ["hebb", "storkey", "pseudo-inverse"]}
    found = train("paper/hopfield-capacity", patterns, settings=settings, epochs=2).metrics["train"]
    assert 0.08 < found["hebb"] < 0.2 < found["storkey"] < found["pseudo_inverse"] < 0.7


def test_units_of_zero_and_one_are_the_same_net():
    bits = np.random.default_rng(1).integers(0, 2, (3, 30))
    spins, binary = (train("hopfield", bits, settings={"model.states": s}).export() for s in ("plus-minus", "zero-one"))
    inputs = spins["patterns"] @ spins["weights"] + spins["bias"]
    np.testing.assert_allclose(bits @ binary["weights"] + binary["bias"], 2 * inputs, atol=1e-5)


@pytest.mark.parametrize("updates", ["asynchronous", "synchronous"])
def test_known_values_are_clamped_even_where_they_are_wrong(updates):
    bits = np.random.default_rng(1).integers(0, 2, (2, 60))
    model = train("hopfield", bits, settings={"model.updates": updates}).model
    expected = torch.tensor(bits ^ (np.arange(60) == 0)).float()
    known = (torch.arange(60) < 40).expand(2, 60)
    assert torch.equal(model.recall(expected.where(known, 0.5), known), expected)
