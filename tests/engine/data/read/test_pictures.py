"""Folders of pictures as people keep them."""

import numpy as np
import pytest
from PIL import Image

from reverie.engine.data import prepare
from reverie.engine.data.read.sources import read
from reverie.engine.settings.data import DataSettings, Needs

RAMP = np.arange(24).reshape(4, 6)


def folder(root, *places):
    """Three pictures in each place, whose shade is the place's number."""
    for shade, place in enumerate(places):
        (root / place).mkdir(parents=True)
        for number in range(3):
            Image.new("L", (6, 4), 50 + shade).save(root / place / f"{number}.png")
    return str(root)


def prepared(path):
    return prepare(DataSettings(path, validation=0), Needs(target="required"))


def shades(part):
    return sorted({round(value) - 50 for value in 255 * part.x[:, 0]})


@pytest.mark.parametrize(
    "places",
    [
        "train/cat train/dog test/cat test/dog",
        "pets/Training/cat pets/Training/dog pets/valid/cat pets/valid/dog",
        "seg_train/seg_train/cat seg_train/seg_train/dog seg_test/seg_test/cat seg_test/seg_test/dog",
        "cat/train dog/train cat/test dog/test",
    ],
)
def test_a_test_folder_is_never_trained_on(tmp_path, places):
    dataset = prepared(folder(tmp_path / "all", *places.split()))
    assert (dataset.encoding.classes, shades(dataset.train), shades(dataset.test)) == (("cat", "dog"), [0, 1], [2, 3])
    assert dataset.test.y.tolist() == [0, 0, 0, 1, 1, 1]
    assert len(dataset.encoding.apply(tmp_path / "all")) == 12


def test_a_test_folder_without_classes_is_left_out(tmp_path):
    dataset = prepared(folder(tmp_path / "all", "train/cat", "train/dog", "test"))
    assert (dataset.rows, dataset.encoding.classes) == (6, ("cat", "dog"))


@pytest.mark.parametrize(
    ("places", "classes"),
    [("cat/indoors cat/outdoors dog/indoors", ("cat", "dog")), ("a/bus a/train", ("bus", "train"))],
)
def test_the_class_is_the_outermost_folder_that_differs(tmp_path, places, classes):
    assert prepared(folder(tmp_path / "all", *places.split())).encoding.classes == classes


@pytest.mark.posix
def test_linked_folders_are_read_once_and_other_files_are_reported(tmp_path):
    folder(tmp_path, "all/cat", "elsewhere")
    (tmp_path / "all/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "all/cat/again").symlink_to(tmp_path / "all")
    (tmp_path / "all/cat/3.heic").touch()
    found = read(tmp_path / "all")
    assert found.y.tolist() == ["cat"] * 3 + ["dog"] * 3
    assert "3.heic" in found.notes[0]


@pytest.mark.parametrize(
    ("name", "stored", "white"),
    [("a.png", np.uint16(RAMP), 65535), ("a.pgm", np.uint16(RAMP), 65535), ("a.tif", np.float32(RAMP / 23), 1)],
)
def test_deep_pictures_keep_every_shade(tmp_path, name, stored, white):
    Image.fromarray(stored).save(tmp_path / name)
    np.testing.assert_allclose(read(tmp_path / name).x[0], stored / white, rtol=1e-6)


def test_a_picture_taken_on_its_side_is_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.uint8(np.rot90(RAMP))).save(tmp_path / "a.png", exif=exif)
    assert read(tmp_path / "a.png").x[0].tolist() == RAMP.tolist()


def test_twelve_bits_in_sixteen_use_the_whole_range(tmp_path):
    Image.fromarray(np.uint16(RAMP * 178)).save(tmp_path / "a.png")
    bits = prepare(DataSettings(str(tmp_path / "a.png")), Needs(inputs=("bits",))).train.x
    assert bits[0].tolist() == [0] * 12 + [1] * 12
