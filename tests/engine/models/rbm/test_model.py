"""The RBM as people use it: each kind of data in, answers in the same coding out."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp

from reverie.engine import InputError, train
from reverie.engine.contract import Contract
from reverie.engine.models.rbm.rbm import RBM
from reverie.engine.results import answers
from reverie.engine.settings import resolve

EVERY = np.array(list(itertools.product((0, 1), repeat=6)))


def fit(folder, data, epochs=40, **settings):
    keyed = {key.replace("__", "."): value for key, value in settings.items()}
    return train("rbm", data, settings=keyed, epochs=epochs, threads=1, device="cpu", out=folder / "run")


def noisy_copies(rows=600, width=6):
    """Two hidden causes, each copied into half of the bits with a few errors."""
    rng = np.random.default_rng(0)
    causes = (rng.random((rows, 2)) < [0.3, 0.6]).repeat(width // 2, 1)
    return (causes ^ (rng.random((rows, width)) < 0.05)).astype(np.int64)


def log_probabilities(weights, v):
    """From the exported weights alone, by the documented energy."""
    hidden = np.logaddexp(0, v @ weights["weights"] + weights["hidden_bias"]).sum(1)
    return (total := v @ weights["visible_bias"] + hidden) - logsumexp(total)


def birds(rows=400):
    rng = np.random.default_rng(0)
    kind = rng.integers(0, 3, rows)
    return pd.DataFrame(
        {
            "mass": 3000.0 + 1500 * kind + rng.normal(0, 200, rows),
            "kind": np.array(["gull", "goose", "swan"])[kind],
            "bill": 0.05 - 0.01 * kind + rng.normal(0, 0.002, rows),
            "wild": np.where(rng.random(rows) < 0.8, "yes", "no"),
        }
    )


@pytest.fixture(scope="module")
def bits(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("bits"), noisy_copies(), model__hidden=4)


def test_scores_are_exact_and_match_the_export(bits):
    np.testing.assert_allclose(bits.score(EVERY), log_probabilities(bits.export(), EVERY), atol=1e-4)
    assert "exact" in answers.score(bits.model, EVERY).notes[-1]
    entropy = -sum(n * (p * np.log(p) + (1 - p) * np.log(1 - p)) for n, p in ((1, 0.3), (1, 0.6), (6, 0.05)))
    assert bits.metrics["train"]["log_likelihood"] == pytest.approx(-entropy, abs=0.2)


def test_samples_follow_the_model(bits):
    probabilities = np.exp(log_probabilities(bits.export(), EVERY))
    counts = np.bincount(bits.sample(8000, steps=3) @ 2 ** np.arange(5, -1, -1), minlength=64)
    np.testing.assert_allclose(counts / 8000, probabilities, atol=0.02)
    assert np.abs(bits.sample(2000, steps=5, temperature=100).mean(0) - 0.5).max() < 0.06


def test_clamped_samples_and_recall_follow_the_conditional(bits):
    probes = np.array([[1, 1, np.nan, 0, np.nan, 0], [0, np.nan, 0, 1, 1, np.nan]])
    np.testing.assert_array_equal(bits.recall(probes), [[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]])
    for options in ({"steps": 20}, {"steps": 20, "thin": 2}):
        samples = bits.sample(1000, clamp=probes, **options)
        for probe, drawn in zip(probes, (samples[::2], samples[1::2]), strict=True):
            fits = EVERY[(np.isnan(probe) | (probe == EVERY)).all(1)]
            assert (drawn[:, ~np.isnan(probe)] == probe[~np.isnan(probe)]).all()
            np.testing.assert_allclose(drawn.mean(0), np.exp(log_probabilities(bits.export(), fits)) @ fits, atol=0.05)


def test_a_thinned_chain_leaves_its_start_slowly(bits):
    start = np.array([[1, 1, 1, 0, 0, 0]])
    assert np.abs(bits.sample(500, start=start, steps=1).mean(0) - start).max() < 0.25
    near, far = (bits.sample(150, start=start, steps=1, thin=thin) for thin in (1, 25))
    assert np.abs(np.diff(near, axis=0)).mean() < 0.7 * np.abs(np.diff(far, axis=0)).mean()


@pytest.mark.parametrize("options", [{"temperature": 0}, {"temperature": np.nan}, {"steps": 0}, {"thin": 0}])
def test_senseless_sampling_is_refused(bits, options):
    with pytest.raises(InputError):
        bits.sample(2, **options)


@pytest.mark.parametrize(
    "settings",
    [
        {"model__method": "cd", "model__cd_steps": 3, "train__learning_rate": 0.05},
        {"model__method": "pcd", "train__learning_rate": 0.05},
        {"model__method": "pt", "train__learning_rate": 0.05},
        {"model__hidden_units": "spin"},
        {"model__hidden_units": "linear", "model__hidden": 2, "train__learning_rate": 0.05},
        {"model__centred": False, "train__optimizer": "momentum", "train__learning_rate": 0.1},
    ],
    ids=str,
)
def test_every_method_learns_the_causes(tmp_path, settings):
    assert fit(tmp_path, noisy_copies(), **settings).metrics["train"]["log_likelihood"] > -3.1  # Unlinked bits: -3.9.


def test_adam_learns_as_well_from_inverted_data(tmp_path):
    """Centring makes the two the same problem, if Adam rescales the centred machine's own gradients."""
    x = (np.random.default_rng(0).random((600, 6)) < 0.3) & (noisy_copies() == 1)
    settings = {"train__optimizer": "adam", "train__learning_rate": 0.05, "model__hidden": 4, "train__patience": 0}
    plain, inverted = (fit(tmp_path / str(flip), x ^ flip, 30, **settings).metrics["train"] for flip in (False, True))
    assert inverted["log_likelihood"] == pytest.approx(plain["log_likelihood"], abs=0.005)


def test_spins_are_answered_and_exported_as_spins(tmp_path):
    run = fit(tmp_path, 2 * noisy_copies() - 1, 10)
    assert set(run.sample(50, steps=2).flat) == {-1, 1}
    np.testing.assert_allclose(run.score(2 * EVERY - 1), log_probabilities(run.export(), 2 * EVERY - 1), atol=1e-4)
    np.testing.assert_array_equal(run.recall(np.array([[-1, -1, 0, 1, 0, 1]])), [[-1, -1, -1, 1, 1, 1]])


def test_a_real_table_with_missing_values_is_filled_in_its_own_units(tmp_path):
    table, rng = birds(), np.random.default_rng(1)
    run = fit(tmp_path, table.mask(rng.random(table.shape) < 0.08), 150)
    filled = answers.recall(run.model, table[:60].assign(mass=np.nan)).columns
    assert np.abs(filled["mass"] - table.mass[:60]).mean() < 230  # The noise alone gives 160, and the mean 1,050.
    np.testing.assert_allclose(filled["bill"], table.bill[:60], rtol=1e-5)
    assert (answers.recall(run.model, table[:60].assign(kind=None)).columns["kind"] == table.kind[:60]).mean() > 0.95
    drawn = pd.DataFrame(answers.sample(run.model, 1500, steps=2).columns)
    np.testing.assert_allclose(drawn.groupby("kind").mass.mean(), table.groupby("kind").mass.mean(), atol=150)
    assert drawn.groupby("kind").mass.std().max() < 320
    assert (drawn.wild == "yes").mean() == pytest.approx(0.8, abs=0.07)
    for info in run.catalogue:
        run.view(info.name)


@pytest.mark.parametrize("normalize", ["standard", "none"])
def test_a_gaussian_density_integrates_to_one_at_any_scale(tmp_path, normalize):
    rng = np.random.default_rng(0)
    x = 5000 + 300 * (rng.normal(size=(500, 1)) + 6 * rng.integers(0, 2, (500, 1)))
    run, grid = fit(tmp_path, x, 60, data__normalize=normalize), np.arange(0.5, 12_000, 10)[:, None]
    density = np.exp(run.score(grid))
    assert 10 * density.sum() == pytest.approx(1, abs=1e-3)
    assert run.metrics["train"]["log_likelihood"] == pytest.approx(
        -np.log(2 * 300 * (2 * np.pi * np.e) ** 0.5), abs=0.1
    )
    if normalize == "none":
        weights = {name: value.astype(float) for name, value in run.export().items()}
        exported = log_probabilities(weights, grid) - grid[:, 0] ** 2 / (2 * weights["visible_variance"])
        np.testing.assert_allclose(np.exp(exported - logsumexp(exported)), 10 * density, atol=1e-5)


def test_aligned_sequences_come_back_as_letters(tmp_path):
    (tmp_path / "family.fasta").write_text(
        "".join(f">s{i}\n{('ACG-T', 'TTGAC', 'ACGAT')[i % 3]}\n" for i in range(150))
    )
    run = fit(tmp_path, tmp_path / "family.fasta", 150)
    drawn = ["".join(row) for row in run.sample(200, steps=2)]
    assert np.isin(drawn, ["ACG-T", "TTGAC", "ACGAT"]).mean() > 0.9


def test_word_counts_find_their_topics(tmp_path):
    rng = np.random.default_rng(0)
    topics = np.kron(np.eye(2), np.full(30, 1 / 30))
    counts = np.array([rng.multinomial(rng.integers(8, 25), topics[i % 2]) for i in range(400)])
    run = fit(tmp_path, counts, 30, model__hidden=6, train__learning_rate=0.03)
    assert run.model.coding.inputs == "counts"
    per_word = run.score(counts).sum() / counts.sum()
    assert -np.log(30) - 0.25 < per_word < -np.log(30) + 0.02  # With no topics it would be -log 60.
    drawn = run.sample(40, steps=5)
    assert drawn.dtype.kind == "i" and 8 <= drawn.sum(1).min() <= drawn.sum(1).max() < 25


def test_a_large_machine_is_estimated_with_an_interval(tmp_path):
    x = noisy_copies(300, 24)
    run = fit(tmp_path, x, 10, model__hidden=24, model__ais_temperatures=200, data__validation=0, data__test=0)
    found = run.metrics["train"]
    assert found["log_likelihood_lower"] < found["log_likelihood"] < found["log_likelihood_upper"]
    assert run.score(x).mean() == pytest.approx(found["log_likelihood"], abs=1e-3)
    assert "200 temperatures" in run.summary.remarks[-2] and run.model.score_kind == "an estimate"


def test_annealing_can_be_checked_against_enumeration(tmp_path):
    run = fit(tmp_path, noisy_copies(), 20, model__always_anneal=True, model__ais_chains=400)
    assert run.model.score_kind == "an estimate"
    assert 1e-6 < np.abs(run.score(EVERY) - log_probabilities(run.export(), EVERY)).max() < 0.1


def test_sparsity_reaches_its_target(tmp_path):
    run = fit(tmp_path, noisy_copies(), 60, model__sparsity=0.1, model__sparsity_cost=2)
    weights = run.export()
    activity = expit(noisy_copies() @ weights["weights"] + weights["hidden_bias"]).mean(0)
    assert np.median(activity) == pytest.approx(0.1, abs=0.03)


def test_the_schedule_lengthens_the_chains(tmp_path, monkeypatch):
    draws, steps, draw, grad = [], [], RBM.draw_visible, RBM.grad
    monkeypatch.setattr(RBM, "draw_visible", lambda *given: draws.append(1) or draw(*given))
    monkeypatch.setattr(RBM, "grad", lambda *a, **k: steps.append(len(draws)) or grad(*a, **k))
    fit(tmp_path, noisy_copies(100), 6, model__method="cd", model__cd_schedule=[1, 3, 10])
    assert np.diff([0, *steps]).tolist() == [1, 1, 3, 3, 10, 10]


@pytest.mark.parametrize(
    "settings",
    [
        {"data.source": "penguins", "model.method": "pt", "model.hidden": 24},
        {"data.source": "penguins"},
        {"data.source": "bars-and-stripes", "model.method": "pt", "model.hidden": 12, "model.rungs": 3},
        {"data.source": "bars-and-stripes", "model.hidden_units": "linear", "model.visible_units": "spin"},
    ],
    ids=str,
)
def test_other_machines_keep_the_contract(tmp_path, settings):
    contract = Contract(resolve("rbm", settings | {"run.device": "cpu"}), tmp_path)
    for check in (contract.resumes, contract.round_trips, contract.stays_on_device, contract.stacks):
        check()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model__visible_units": "binary"}, "takes bits"),
        ({"model__hidden_units": "linear"}, "no floor"),
        ({"model__method": "exact", "model__hidden": 40}, "at most 16"),
        ({"model__cd_steps": 2, "model__cd_schedule": [1, 3]}, "not both"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        fit(tmp_path, np.random.default_rng(0).normal(size=(50, 3)), **settings)


OVERRIDE = """
from reverie.engine.models.rbm.model import RBMModel
from reverie.engine.models.rbm.rbm import RBM


class Changed(RBM):
    def {0}(self, *given, **named):
        result = super().{0}(*given, **named)
        return {1}


class Own(RBMModel):
    rbm_class = Changed
"""
HALVED_WEIGHTS = "result._replace(weights=0.5 * result.weights)"
EQUATIONS = dict.fromkeys(["hidden_input", "visible_input", "up", "down", "draw_hidden", "draw_visible"], "result / 2")
EQUATIONS |= {"statistics": "(0.5 * result[0], *result[1:])"}
EQUATIONS |= {"grad": HALVED_WEIGHTS, "centre": HALVED_WEIGHTS, "energy": "-result", "free_energy": "result / 2"}


@pytest.mark.parametrize("equation", EQUATIONS)
def test_overriding_an_equation_changes_training(tmp_path, equation):
    """Only tempering learns from the energy, and the free energy is only measured."""
    x = noisy_copies(200, 60)
    method = {"model__method": "pt"} if equation == "energy" else {}
    runs = []
    for name, change in (("same", "result"), ("changed", EQUATIONS[equation])):
        (tmp_path / f"{name}.py").write_text(OVERRIDE.format(equation, change))
        own = f"{tmp_path / name}.py:Own"
        runs.append(fit(tmp_path / name, x, 2, model__class=own, model__ais_chains=0, **method))
    same, changed = (run.score(x) if equation == "free_energy" else run.export()["weights"] for run in runs)
    assert np.abs(same - changed).max() > 1e-5  # Rounding would give 1e-9.
