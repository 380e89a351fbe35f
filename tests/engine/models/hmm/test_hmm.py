from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from reverie.engine import InputError, compare, train
from reverie.engine.data import prepare
from reverie.engine.settings import DataSettings, Needs

pytestmark = pytest.mark.filterwarnings("ignore::reverie.engine.ReverieWarning")
MOVES = np.array([[0.9, 0.07, 0.03], [0.05, 0.85, 0.1], [0.1, 0.05, 0.85]])
COVARIANCES = [[[1, 30], [30, 2500]], [[1, -20], [-20, 900]], [[0.5, 0], [0, 2500]]]
WHOLE = {"data.hold_out": False}


def peer(kind, initial=(0.5, 0.3, 0.2), transitions=MOVES, **emissions):
    model = kind(
        len(initial), **({"covariance_type": "full"} if kind is GaussianHMM else {}), init_params="", n_iter=300
    )
    model.startprob_, model.transmat_ = np.array(initial), transitions
    for name, value in emissions.items():
        setattr(model, name, np.array(value))
    return model


def gaussian():
    return peer(GaussianHMM, means_=[[0.0, 500], [2, 600], [4, 450]], covars_=COVARIANCES)


def categorical():
    return peer(CategoricalHMM, emissionprob_=[[0.7, 0.2, 0.05, 0.05], [0.1, 0.1, 0.7, 0.1], [0.05, 0.15, 0.1, 0.7]])


def as_peer(run):
    found = run.export()
    if "emissions" in found:
        return peer(CategoricalHMM, found["initial"], found["transitions"], emissionprob_=found["emissions"])
    return peer(
        GaussianHMM, found["initial"], found["transitions"], means_=found["means"], covars_=found["covariances"]
    )


@pytest.mark.parametrize("truth", [gaussian, categorical])
def test_it_reaches_the_likelihood_that_hmmlearn_does_from_the_true_model_and_answers_as_hmmlearn_would(truth):
    x, _ = truth().sample(2000, random_state=0)
    run = train("hmm", x, settings=WHOLE)
    assert run.metrics["train"]["log_likelihood"] == pytest.approx(truth().fit(x).score(x) / len(x), abs=1e-3)
    same = as_peer(run)
    assert run.score(x).sum() == pytest.approx(same.score(x), rel=1e-5)
    np.testing.assert_allclose(run.encode(x), same.predict_proba(x), atol=1e-4)
    assert (run.predict(x) == same.predict_proba(x).argmax(1)).all()


@pytest.mark.parametrize("truth", [gaussian, categorical])
def test_its_samples_follow_it(truth):
    run = train("hmm", truth().sample(2000, random_state=0)[0], settings=WHOLE)
    again = train("hmm", run.sample(20_000), settings=WHOLE | {"model.restarts": 3})
    for name, values in run.export().items():
        if name in ("transitions", "emissions", "means"):
            np.testing.assert_allclose(again.export()[name], values, rtol=0.03, atol=0.04)


def test_missing_values_are_summed_out():
    x, _ = gaussian().sample(3000, random_state=1)
    x[np.random.default_rng(0).random(x.shape) < 0.3] = np.nan
    run = train("hmm", x, settings=WHOLE)
    found = run.export()
    np.testing.assert_allclose(found["covariances"][:2], COVARIANCES[:2], rtol=0.25)

    log_alpha = np.log(found["initial"])
    for row in x[:40]:
        if (known := ~np.isnan(row)).any():
            gaussians = zip(found["means"], found["covariances"], strict=True)
            log_alpha += [multivariate_normal(m[known], c[known][:, known]).logpdf(row[known]) for m, c in gaussians]
        log_alpha = logsumexp(log_alpha[:, None] + np.log(found["transitions"]), 0)
    assert run.score(x[:40]).sum() == pytest.approx(logsumexp(log_alpha), rel=1e-5)


def long_table(sequences, steps):
    x = np.concatenate([gaussian().sample(steps, random_state=seed)[0] for seed in range(sequences)])
    names = np.repeat([f"s{number:02}" for number in range(sequences)], steps)
    days = np.tile(pd.date_range("2020-01-01", periods=steps), sequences)
    return pd.DataFrame({"sensor": names, "day": days, "heat": x[:, 0], "load": x[:, 1]})


def test_several_sequences_are_answered_row_for_row_in_any_order_or_as_an_array():
    table = long_table(12, 50)
    x = table[["heat", "load"]].to_numpy()
    shuffled = table.sample(frac=1, random_state=0)
    run = train("hmm", shuffled, settings=WHOLE)
    assert run.score(table).sum() == pytest.approx(as_peer(run).score(x, [50] * 12), rel=1e-5)
    assert (run.predict(shuffled) == run.predict(table)[shuffled.index]).all()

    padded = np.pad(x.reshape(12, 50, 2), ((0, 0), (0, 3), (0, 0)), constant_values=np.nan)
    stacked = train("hmm", padded, settings=WHOLE)
    assert stacked.score(padded).sum() == pytest.approx(run.score(table).sum(), rel=1e-4)


def test_many_sequences_are_held_out_whole_and_a_few_by_time():
    many, few = long_table(20, 30), long_table(3, 100)
    data = train("hmm", many).attach_data()
    assert set(many.sensor[data.test.index]).isdisjoint(many.sensor[data.train.index])
    run = train("hmm", few)
    data = run.backtest.attach_data()
    assert few.day[data.train.index].max() < few.day[data.test.index].min()
    assert run.refitted and run.evaluate(few).trained_rows == len(few)


def test_the_baseline_is_one_state_and_runs_compare():
    three, one = (train("hmm", settings={"model.states": states}) for states in (3, 1))
    assert three.summary.baseline == pytest.approx(one.metrics["test"]["log_likelihood"], abs=1e-4)
    compared = compare(three, one)
    assert compared["interval"][0] > 0 and compared["rows"] == 50


def test_labels_gaps_and_new_symbols():
    weather = np.array(["sun", "cloud", "rain", "snow"], object)[categorical().sample(500, random_state=0)[0][:, 0]]
    run = train("hmm", {"weather": weather}, settings=WHOLE)
    assert set(run.sample(200).ravel()) == set(weather)
    scores = run.score({"weather": ["sun", None, "hail", "rain"], "other": [1, 2, 3, 4]})
    assert scores[1] == pytest.approx(0, abs=1e-6) and scores[2] == pytest.approx(-np.log(501))


DAYS = pd.date_range("2000-01-01", periods=60, freq="MS")
LEVELS = np.random.default_rng(0).normal(size=60)


@pytest.mark.parametrize(
    ("columns", "sequences"),
    [
        ({"date": DAYS}, 1),
        ({"year": DAYS.year, "month": DAYS.month}, 1),
        ({"depth": np.arange(60) / 2}, 1),
        ({"bird": np.repeat(["Ann", "Bob", "Cy"], 20)}, 3),
        ({"run": np.arange(60) // 20, "t": np.arange(60) % 20}, 3),
    ],
)
def test_times_and_names_order_the_steps_and_are_not_modelled(columns, sequences):
    table = pd.DataFrame(columns | {"level": LEVELS})
    data = prepare(DataSettings(hold_out=False), Needs(layout="observations"), source=table)
    assert data.encoding.feature_names == ("level",)
    assert np.count_nonzero(np.diff(data.train.y) != 1) == sequences - 1
    if "bird" not in columns:
        assert (data.encoding.apply(table[::-1]).y == data.train.y[::-1]).all()


def test_each_letter_of_a_string_is_a_step():
    rng = np.random.default_rng(0)
    genes = ["".join(rng.choice(list("ACGT"), length)) for length in (40, 55, 70)]
    Path("genes.fasta").write_text("".join(f">g{len(gene)}\n{gene[:9].lower()}\n{gene[9:]}\n" for gene in genes))
    run = train("hmm", "genes.fasta", settings=WHOLE, epochs=5)
    expected = as_peer(run).score([["ACGT".index(letter)] for letter in "".join(genes)], [40, 55, 70])
    assert run.score("genes.fasta").sum() == pytest.approx(expected, rel=1e-5)
    assert (run.score(genes) == run.score("genes.fasta")).all()
    assert (run.score(["ACG"]) == run.score(["A", "C", "G"])).all()


def test_any_fasta_is_read_by_the_letter_and_samples_are_written_as_fasta(reverie):
    Path("genes.fasta").write_text(">empty\n>odd\nACGTT?CAAC\n" + "".join(f">copy{n}\nGGCAT\n" for n in range(6)))
    run = train("hmm", "genes.fasta", settings=WHOLE, epochs=2)
    assert len(run.score("genes.fasta")) == 40
    reverie("sample", run.path, "-n", 12, "--out", "drawn.fasta")
    assert Path("drawn.fasta").read_text() == f">sample_1\n{''.join(run.sample(12)[:, 0])}\n"


def test_a_large_alphabet_is_kept_whole():
    pages = np.char.add("page", np.random.default_rng(0).integers(0, 400, 3000).astype(str))
    run = train("hmm", {"page": pages}, settings=WHOLE | {"model.restarts": 1}, epochs=2)
    assert run.export()["emissions"].shape == (3, len(set(pages)))


def test_bad_input_is_named():
    with pytest.raises(InputError, match="only 4 steps"):
        train("hmm", np.array([0.1, 0.5, 0.2, 0.9]), settings=WHOLE | {"model.states": 5})
    with pytest.raises(InputError, match="numbers or symbols"):
        train("hmm", "opticks")
    with pytest.raises(InputError, match="'die' is the target"):
        train("hmm", {"die": list("abcab" * 9)}, settings={"data.target": "die"})
