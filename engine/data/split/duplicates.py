"""Finds the rows that repeat, and tells copies of one case from the repeats that few-valued data has by chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.hashing import (
    as_numbers,
    cell_bits,
    column_factors,
    first_occurrences,
    row_hashes,
    window_hashes,
)
from reverie.engine.data.seen import SeenRows

_SAMPLE_ROWS = 2000
_SAMPLE_COLUMNS = 128
_FEW_VALUES = 20


@dataclass(frozen=True)
class Repeats:
    hashes: Array
    """[rows]: equal for rows that have the same inputs and target."""
    duplicates: int
    """How many rows are copies of an earlier row. It is 0 if rows repeat only by chance."""
    match_probability: float
    """The probability that a new case is the same as one of these rows."""


def find_repeats(inputs: Sequence[Any], target: Any = None) -> Repeats:
    """`inputs` and `target` are columns as they are parsed: arrays [rows, columns], `Labels` or `Texts`."""
    columns = inputs if target is None else [*inputs, target]
    input_hashes = row_hashes(inputs)
    hashes = input_hashes if target is None else input_hashes + row_hashes([target], start=len(inputs))
    counts = np.unique(hashes, return_counts=True)[1]
    repeated = len(hashes) - len(counts)
    distinct = np.sort(first_occurrences(hashes)[0]) if repeated else np.arange(len(hashes))
    sample = _evenly_sampled(distinct, _SAMPLE_ROWS)
    by_chance = _share_by_chance(inputs, input_hashes, sample) if repeated else 0.0
    # In doubt, repeats stay in one split, which is harmless, but a new row that matches one is not held against it.
    probability = _repeated_share(counts) if by_chance > 0.1 else len(counts) * _independent_match(columns, sample)
    return Repeats(hashes, 0 if by_chance > 0.5 else repeated, min(1.0, probability))


def seen_steps(sequence: Array, window: int, train: Array, validation: Array) -> SeenRows:
    """One value says little, so a step of a sequence is known by the window that it ends."""
    hashes = window_hashes(sequence, window)
    counts = np.unique(hashes, return_counts=True)[1]
    independent = len(counts) * _agreement(_evenly_sampled(sequence, _SAMPLE_ROWS)) ** window
    probability = min(1.0, max(_repeated_share(counts), independent))
    return replace(SeenRows.of(hashes, probability, train[window - 1 :], validation), window=window)


def _repeated_share(counts: Array) -> float:
    """The Good-Turing estimate of the probability that the next row has been seen before."""
    return float(counts[counts > 1].sum() / counts.sum())


def _evenly_sampled(items: Array, most: int) -> Array:
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).astype(np.int64)]


def _some_columns(columns: Sequence[Any]) -> tuple[list[tuple[Array, Any]], float]:
    """Single columns with their factors in the hash, and how many columns each stands for."""
    matrices = [as_numbers(column) for column in columns]
    single = [
        pair
        for place, matrix in enumerate(matrices)
        for pair in zip(matrix.T, column_factors(place, matrix.shape[1]), strict=True)
    ]
    chosen = np.random.default_rng(0).permutation(len(single))[:_SAMPLE_COLUMNS]
    return [single[place] for place in chosen], len(single) / len(chosen)


def _agreement(cells: Array) -> float:
    """The share of pairs of these cells that are equal."""
    counts = np.unique(cells, return_counts=True)[1]
    return float(counts @ (counts - 1) / max(1, len(cells) * (len(cells) - 1)))


def _independent_match(columns: Sequence[Any], sample: Array) -> float:
    """The probability that two rows are the same, if their columns are independent."""
    single, stands_for = _some_columns([column[sample] for column in columns])
    return float(np.prod([_agreement(cells) for cells, _ in single]) ** stands_for)


def _match_by_chance(cells: Array) -> float:
    """Roughly the probability that two cases have the same value, from how many values the column can take."""
    levels = np.unique(cells[~np.isnan(cells)]).astype(np.float64)
    if len(levels) <= _FEW_VALUES:
        return 1 / max(len(levels), 1)
    steps = np.diff(levels)
    return max(_agreement(cells), float(steps.min() / (np.median(steps) * len(levels))))


def _share_by_chance(inputs: Sequence[Any], hashes: Array, sample: Array) -> float:
    """The share of the repeated rows that chance explains.

    Where a row repeats by chance, rows that differ from it in one cell are common too. A copy stands alone.
    """
    firsts, places = first_occurrences(hashes)
    distinct = hashes[firsts]
    counts = np.bincount(places)
    single, stands_for = _some_columns(inputs)
    matches = [_match_by_chance(cells[sample]) for cells, _ in single]
    often_drawn = len(hashes) > 12 * len(distinct) and np.ptp(counts) > 1
    if len(distinct) < 10 or (often_drawn and min(matches) > 2 / len(distinct)):
        return 1.0  # A few patterns, met again and again.
    # Real columns are not independent, so there is a wide allowance for the pairs of equal rows.
    # Distinct rows understate how often rounded numbers agree, which their spacing shows.
    match = max(_independent_match(inputs, sample), math.prod(matches) ** stands_for)
    pairs_by_chance = math.comb(len(hashes), 2) * match
    if counts @ (counts - 1) / 2 < 5 * pairs_by_chance + 3 * math.sqrt(pairs_by_chance):
        return 1.0

    repeated = _evenly_sampled(np.flatnonzero(counts > 1), _SAMPLE_ROWS)
    expected = np.zeros(len(repeated))
    for (cells, factor), match in zip(single, matches, strict=True):
        without = distinct - cell_bits(cells[firsts]) * factor
        neighbours = _rows_with(without[repeated], without, counts) - counts[repeated]
        expected += neighbours * min(1.0, 2 * match) * stands_for
    return float(np.mean(expected > 0.7 * (counts[repeated] - 1)))


def _rows_with(wanted: Array, hashes: Array, counts: Array) -> Array:
    """For each `wanted` hash, the total of `counts` where `hashes` has it. Its first 16 bits rule most others out."""
    may_match = np.zeros(1 << 16, bool)
    may_match[wanted >> 48] = True
    candidates = np.flatnonzero(may_match[hashes >> 48])
    values, places = np.unique(np.concatenate([wanted, hashes[candidates]]), return_inverse=True)
    totals = np.bincount(places[len(wanted) :], counts[candidates], len(values))
    return totals[places[: len(wanted)]]
