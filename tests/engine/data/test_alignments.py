import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from scipy.sparse.csgraph import connected_components

from reverie.engine import train
from reverie.engine.backend import dispatch
from reverie.engine.backend.hamming import neighbourhoods
from reverie.engine.data import prepare
from reverie.engine.data.write import write
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs


def fasta(path, sequences):
    path.write_text("".join(f">s{i}\n{''.join(sequence)}\n" for i, sequence in enumerate(sequences)))
    return path


def family(mutations=0.05, ancestors=None):
    """300 sequences of 70 sites, which descend from 60."""
    rng = np.random.default_rng(0)
    ancestors = rng.choice(list("ACGU"), (60, 70)) if ancestors is None else ancestors
    sequences = ancestors[rng.integers(len(ancestors), size=300)]
    return np.where(rng.random(sequences.shape) < mutations, rng.choice(list("ACGU"), sequences.shape), sequences)


def identities(first, second):
    return (first[:, None] == second).mean(2)


def prepared(tmp_path, sequences, **settings):
    source = str(fasta(tmp_path / "family.fasta", sequences))
    return prepare(DataSettings(source=source, **settings), Needs(inputs=("states",)))


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("width", [5, 64, 150])
def test_neighbours_are_those_of_comparing_every_pair(kernels, width):
    rng = np.random.default_rng(0)
    rows = rng.integers(32, size=(40, width))[rng.integers(40, size=300)]
    rows = np.where(rng.random(rows.shape) < 0.15, rng.integers(32, size=rows.shape), rows)
    sizes = rng.integers(1, 5, 300)
    near = (rows[:, None] != rows).sum(2) <= width // 5
    with dispatch.kernels(kernels):
        totals, leaders = neighbourhoods(torch.tensor(rows, dtype=torch.uint8), torch.tensor(sizes), width // 5)
    groups = connected_components(near)[1]
    np.testing.assert_array_equal(totals, near @ sizes)
    np.testing.assert_array_equal(leaders, np.unique(groups, return_index=True)[1][groups])


@pytest.mark.parametrize("identity", [0.8, 0.9])
def test_near_copies_share_a_weight_and_a_split(tmp_path, identity):
    sequences = family()
    data = prepared(tmp_path, sequences, reweight=identity)
    weights = 1 / (identities(sequences, sequences) > identity).sum(1)[data.train.index]
    np.testing.assert_allclose(data.train.weight, weights / weights.mean(), rtol=1e-6)
    for held in (data.validation, data.test):
        assert 20 <= len(held) <= 40
        assert identities(sequences[held.index], sequences[data.train.index]).max() <= 0.8


def test_both_can_be_turned_off_and_unrelated_sequences_need_neither(tmp_path):
    for data in (prepared(tmp_path, family(), reweight=0, split="random"), prepared(tmp_path, family(1.0))):
        assert data.train.weight is None
        assert (data.split, data.notes) == ("random", ())


def test_a_narrow_family_is_split_at_a_higher_identity(tmp_path):
    sequences = family(0.005, family(0.12, family()[:1])[:60])
    data = prepared(tmp_path, sequences)
    assert data.encoding.holdout.identity > 0.8
    assert len(data.test) >= 20
    assert identities(sequences[data.test.index], sequences[data.train.index]).max() <= data.encoding.holdout.identity


@pytest.mark.parametrize(
    ("letters", "alphabet"),
    [("ACU", "-ACGU"), ("ACGTN-", "-ACGT"), ("ACDEX", "-ACDEFGHIKLMNPQRSTVWY"), ("ABZ", "ABZ")],
)
def test_the_alphabet_is_whole_and_unknown_residues_are_missing(tmp_path, letters, alphabet):
    sequences = np.random.default_rng(0).choice(list(letters), (50, 30))
    data = prepared(tmp_path, sequences)
    assert data.encoding.sites()[0].states == list(alphabet)
    unknown = np.isin(sequences[data.train.index], ["N", "X"])
    known = np.ones_like(data.train.x, bool) if data.train.known is None else data.train.known
    np.testing.assert_array_equal(~known[:, :: len(alphabet)], unknown)


def test_a_run_exports_its_sites_and_reads_back_the_fasta_that_it_writes(tmp_path):
    sequences = family()[:, :6]
    sequences[:, 2] = np.strings.lower(sequences[:, 2])
    run = train("rbm", fasta(tmp_path / "family.a2m", sequences), settings={"model.hidden": 2}, epochs=1)
    exported = run.export(tmp_path / "weights.safetensors")
    assert exported["sites"].tolist() == [1, 2, 4, 5, 6]
    with safe_open(tmp_path / "weights.safetensors", "np") as file:
        assert json.loads(file.metadata()["alphabet"]) == exported["alphabet"].tolist() == list("-ACGU")
    samples = run.sample(7)
    write(tmp_path / "samples.fasta", samples)
    np.testing.assert_array_equal(run.preprocess(tmp_path / "samples.fasta"), run.preprocess(samples))
    as_dna = np.where(samples == "U", "T", samples)
    np.testing.assert_array_equal(run.preprocess(as_dna), run.preprocess(samples))
    with pytest.raises(InputError, match="not sequences"):
        write(tmp_path / "scores.fasta", run.score(samples))
