"""What is particular to aligned sequences: their alphabet, and the near-copies among them."""

import math
from typing import NamedTuple

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.hashing import first_occurrences, row_hashes

GAP = "-"
_ALPHABETS = {"-ACGU": "N", "-ACGT": "N", "-ACDEFGHIKLMNPQRSTVWY": "X"}
"""RNA, DNA and protein, each with its letter for an unknown residue."""
_LEAST_COVERED = 0.98


def choose_alphabet(letters: Array) -> str:
    """The smallest standard alphabet that has nearly all of the letters. If there is none, it is empty."""
    counts = np.bincount(letters.view(np.uint32).ravel(), minlength=128)

    def count(some: str) -> int:
        return int(counts[[ord(letter) for letter in set(some)]].sum())

    for alphabet, unknown in _ALPHABETS.items():
        is_nucleic = unknown == "N"
        if is_nucleic and (count("U") > count("T")) != ("U" in alphabet):
            continue
        covered = count(alphabet.strip(GAP) + ("TU" if is_nucleic else ""))
        if covered and covered >= _LEAST_COVERED * (letters.size - count(GAP + unknown)):
            return alphabet
    return ""


def in_alphabet(letters: Array, alphabet: str) -> Array:
    """T and U are one base. Any other letter that the alphabet lacks, such as N or X, becomes a missing value."""
    codes = np.zeros(129, np.uint32)
    for letter in alphabet:
        codes[ord(letter)] = ord(letter)
    if _ALPHABETS.get(alphabet) == "N":
        codes[[ord("T"), ord("U")]] = ord(alphabet[-1])
    return codes.take(np.ascontiguousarray(letters).view(np.uint32), mode="clip").view("U1")


class NearCopies(NamedTuple):
    counts: Array
    """For each sequence, how many are near it. That includes itself."""
    groups: Array
    """Equal for sequences that are near each other, or are linked by others that are."""


class Alignment:
    def __init__(self, letters: Array) -> None:
        self._letters = letters
        self._found: dict[float, NearCopies] = {}

    def near_copies(self, identity: float) -> NearCopies:
        """Sequences are near if they agree at more than this share of the sites. A gap agrees with a gap."""
        if identity not in self._found:
            self._found[identity] = self._compare(identity)
        return self._found[identity]

    def _compare(self, identity: float) -> NearCopies:
        import torch

        from reverie.engine.backend.hamming import neighbourhoods

        firsts, places = first_occurrences(row_hashes([self._letters]))
        codes = self._letters[firsts].view(np.uint32)
        numbers = (np.cumsum(np.bincount(codes.ravel()) > 0) - 1).astype(np.uint8)
        sites = codes.shape[1]
        radius = sites - math.floor(identity * sites + 1e-9) - 1
        counts, groups = neighbourhoods(torch.from_numpy(numbers[codes]), torch.from_numpy(np.bincount(places)), radius)
        return NearCopies(counts.numpy()[places], groups.numpy()[places])
