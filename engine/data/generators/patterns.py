"""Binary patterns for Hopfield nets and Boltzmann machines."""

from functools import partial
from itertools import product

import numpy as np
from numpy.random import Generator

from reverie.engine.arrays import Array

_NAMES = ("invader", "face", "house", "cross", "flag", "cup")
_DRAWINGS = """
................ .....######..... .......##....... ###..........### ##.............. ...#..#..#......
..##........##.. ...##########... ......####..##.. ####........#### #######.....#### ..#..#..#.......
...##......##... ..###......###.. .....######.##.. #####......##### ################ ...#..#..#......
....##....##.... .##..........##. ....##########.. .#####....#####. ################ ................
...##########... .##..##..##..##. ...##########... ..#####..#####.. ################ ############....
..############.. ##...##..##...## ..############.. ...##########... ################ ###############.
.###..####..###. ##...##..##...## .##############. ....########.... ################ ################
####..####..#### ##............## ################ .....######..... ################ ############..##
################ ##............## ..##........##.. .....######..... ################ ############..##
##.##########.## ##..#......#..## ..##........##.. ....########.... ##.....#####.... ################
##.##########.## ##..##....##..## ..##..####..##.. ...##########... ##.............. ###############.
##.##......##.## .##..######..##. ..##..####..##.. ..#####..#####.. ##.............. ############....
##.##......##.## .##...####...##. ..##..####..##.. .#####....#####. ##.............. .##########.....
....###..###.... ..###......###.. ..##..####..##.. #####......##### ##.............. ..########......
....###..###.... ...##########... ..##..####..##.. ####........#### ##.............. ################
................ .....######..... ..############.. ###..........### ##.............. .##############.
"""


def glyphs(rng: Generator) -> tuple[Array, Array]:
    """Six pictures that overlap little enough for Hebb's rule to keep them apart."""
    ink = np.array([[list(piece) for piece in line.split()] for line in _DRAWINGS.strip().splitlines()]) == "#"
    return ink.swapaxes(0, 1).astype(np.uint8), np.array(_NAMES)


def winks(rng: Generator) -> tuple[Array, Array]:
    """Two faces that differ only in which eye is shut, in rows 1 and 4 among other glyphs."""
    pictures, names = glyphs(rng)
    faces = pictures[[1, 1]]
    faces[0, 4:6, 5:7] = 0
    faces[1, 4:6, 9:11] = 0
    others = [0, 2, 3, 4]
    places = [0, 2]
    return np.insert(pictures[others], places, faces, axis=0), np.insert(names[others], places, ["left", "right"])


def random_patterns(rng: Generator) -> Array:
    """Unrelated patterns of 400 fair bits."""
    return rng.integers(0, 2, (2000, 20, 20), np.uint8)


def spins(rng: Generator) -> Array:
    """A few lattices with no order at all."""
    return rng.integers(0, 2, (6, 32, 32), np.uint8)


def small_spins(rng: Generator) -> Array:
    """Lattices that fit side by side on a screen."""
    return spins(rng)[:, :16, :16]


def bars_and_stripes(rng: Generator) -> Array:
    """3x3 pictures in which each row is on or off as a whole, turned on their side half of the time."""
    stripes = rng.integers(0, 2, (2000, 3, 1), np.uint8).repeat(3, axis=2)
    return np.where(rng.random((len(stripes), 1, 1)) < 0.5, stripes, stripes.swapaxes(1, 2))


def every_pattern(units: int, rng: Generator) -> Array:
    """Gives a machine with typed weights its number of visible units."""
    return np.array(list(product((1, 0), repeat=units)), np.uint8)


SETS = {
    "glyphs": glyphs,
    "winks": winks,
    "random-patterns": random_patterns,
    "spins": spins,
    "small-spins": small_spins,
    "bars-and-stripes": bars_and_stripes,
    "two-bits": partial(every_pattern, 2),
    "three-bits": partial(every_pattern, 3),
}
