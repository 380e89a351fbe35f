"""Array files, picture folders, aligned sequences and objects in memory."""

import gzip
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import sparse

from reverie.engine.data import keep, locate, prepare, require_memory
from reverie.engine.data.read.sources import read
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

X = np.random.default_rng(0).normal(size=(30, 4))
Y = np.arange(30) % 3


def whole(source, needs=None, **settings):
    return prepare(DataSettings(validation=0, test=0, **settings), needs or Needs(), source=source)


@pytest.mark.parametrize(
    "source",
    [
        (X, Y),
        (torch.tensor(X, requires_grad=True), torch.tensor(Y)),
        (X.tolist(), Y.tolist()),
        (sparse.csr_matrix(X), np.eye(3)[Y]),
        (np.asfortranarray(X).astype(">f8"), Y[:, None].astype(float)),
    ],
)
def test_objects_and_their_kept_files_agree(source, tmp_path):
    direct, kept = whole(source), whole(keep(source, tmp_path))
    assert direct.fingerprint == kept.fingerprint
    for dataset in (direct, kept):
        np.testing.assert_allclose(dataset.train.x, (X - X.mean(0)) / X.std(0), atol=1e-6)
        assert (dataset.train.y.tolist(), dataset.encoding.classes) == (Y.tolist(), (0, 1, 2))


def test_pickles_are_refused(tmp_path):
    objects = np.array([{"a": 1}], object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "b.npz", x=objects)
    (tmp_path / "c.npy").write_bytes(pickle.dumps(X))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="pickle"):
            read(path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((0, 3)), "no rows"),
        ((X, Y[:5]), "30 rows but y"),
        ([[1, 2], [3]], "one length"),
        (X + 1j, "complex128"),
        (np.where(X[2, 1] == X, np.inf, X), "row 3, column 2 is infinite"),
        (X * 1e200, "too large"),
        (object(), "not numbers"),
    ],
)
def test_bad_arrays(source, message):
    with pytest.raises(InputError, match=message):
        whole(source)


def test_what_cannot_fit_is_refused_with_its_size(tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**7, 10**7)})
    with pytest.raises(InputError, match=r"huge\.npy needs 400\.0 TB of memory"):
        read(tmp_path / "huge.npy")
    require_memory(40 << 20, "a small model")


def test_an_archive_can_hold_weights_and_a_test_part(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=X, y_train=Y, x_test=X[:7] + 1, y_test=Y[:7], w=Y + 1)
    dataset = whole(tmp_path / "a.npz", weight="w")
    assert (len(dataset.test), dataset.train.weight[:3].tolist()) == (7, [0.5, 1, 1.5])
    np.savez(tmp_path / "b.npz", X, Y)
    with pytest.raises(InputError, match="arr_0, arr_1"):
        read(tmp_path / "b.npz")


def test_idx_finds_its_labels(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    content = struct.pack(">4i", 0x803, 2, 3, 4) + pixels.tobytes()
    (tmp_path / "a-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    (tmp_path / "a-labels-idx1-ubyte.gz").write_bytes(gzip.compress(struct.pack(">2i2B", 0x801, 2, 7, 1)))
    data = read(tmp_path / "a-images-idx3-ubyte.gz")
    assert (data.x.tolist(), data.y.tolist()) == (pixels.tolist(), [7, 1])
    (tmp_path / "short").write_bytes(content[:-3])
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path / "short")


def test_a_folder_of_pictures(tmp_path):
    for name, size, shade in [("cat/1.png", (6, 4), 51), ("cat/2.JPG", (6, 4), 0), ("dog/1.png", (12, 9), 255)]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", size, (shade,) * 3).save(tmp_path / name)
    (tmp_path / "cat/._1.png").write_text("macOS litter")
    dataset = whole(tmp_path, Needs(target="classes"))
    assert (dataset.encoding.picture, dataset.encoding.classes) == ((4, 6), ("cat", "dog"))
    np.testing.assert_allclose(dataset.train.x.mean(axis=1), [0.2, 0, 1], atol=1e-6)
    assert dataset.encoding.apply(tmp_path).keys["file"].tolist() == ["cat/1.png", "cat/2.JPG", "dog/1.png"]
    assert dataset.encoding.apply(tmp_path / "dog/1.png").x.tolist() == [[1] * 24]
    (tmp_path / "dog/2.png").write_text("not a picture")
    with pytest.raises(InputError, match=r"2\.png"):
        read(tmp_path)


def test_aligned_fasta(tmp_path):
    (tmp_path / "a.fasta").write_text(">one\r\nAC\r\n-G\r\n\r\n>two x\r\nac.t\r\n")
    dataset = whole(tmp_path / "a.fasta", Needs(("bits", "states")))
    assert ["".join(row) for row in dataset.encoding.restore_inputs(dataset.train.x)] == ["AC-G", "AC-T"]
    (tmp_path / "a.fasta").write_text(">one\n>two\n")
    with pytest.raises(InputError, match="no sequences"):
        read(tmp_path / "a.fasta")
    (tmp_path / "a.fasta").write_text(">one\nACG\n>two\nAC\n")
    with pytest.raises(InputError, match="not aligned: 'two' has 2"):
        read(tmp_path / "a.fasta")


def test_locate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").touch()
    assert [locate(name) for name in ("mnist", "-", "a.csv")] == ["mnist", "-", str(tmp_path / "a.csv")]
    for name, message in [("mnsit", "Did you mean 'mnist'"), ("b.csv", "no file or folder b.csv")]:
        with pytest.raises(InputError, match=message):
            locate(name)


def test_digits_load_without_the_table_libraries_or_torch():
    code = (
        "import sys; from reverie.engine.data import DataSettings, Needs, prepare; prepare(DataSettings(), Needs());"
        "print(sorted({'polars', 'torch', 'PIL', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_gaps_in_an_array_are_filled_and_flagged():
    dataset = whole((np.where(X[2, 1] == X, np.nan, X), Y), Needs(target="required"))
    assert (dataset.train.x[2, 1], dataset.train.x[:, 4].nonzero()[0].tolist()) == (0, [2])
    assert np.argwhere(~dataset.train.known).tolist() == [[2, 1]]


def test_an_archive_pairs_any_usual_names(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.eye(3), labels=[2, 0, 1])
    assert read(tmp_path / "a.npz").y.tolist() == [2, 0, 1]
