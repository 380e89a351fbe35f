"""The words of a text that are held out together: a line, or a passage of a long one."""

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.hashing import column_factors, row_hashes
from reverie.engine.data.labels import Labels
from reverie.engine.data.read.tokens import Tokens

_LONGEST = 100
"""Words in a passage."""
_TOO_LONG_FOR_CHANCE = 12
_ALLOWANCE = 1.5
"""A line's words match together, so the share of new rows that match varies more than if they were independent."""


class Passages:
    """Short sentences, such as "I do not know.", recur by chance, and will in new text too. Long ones are copies."""

    def __init__(self, tokens: Tokens, places: Array) -> None:
        """A row is the word at one of these `places`."""
        offsets = tokens.positions % _LONGEST
        starts = np.flatnonzero(offsets == 0)
        factors = column_factors(1, _LONGEST)[offsets]
        hashes = np.add.reduceat(row_hashes([Labels(tokens.codes, tokens.names, "keep")]) * factors, starts)
        self._of_row = starts.searchsorted(places, "right") - 1
        self.row_hashes = hashes[self._of_row] + factors[places]

        _, firsts, kinds, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
        lengths = np.diff(starts, append=len(offsets))[firsts]
        are_longest = lengths >= np.quantile(lengths, 0.9)
        is_copied_freely = np.mean(counts[are_longest] > 1) > 0.05
        by_chance = (counts > 1) & (lengths < _TOO_LONG_FOR_CHANCE) & ~is_copied_freely
        self._first_copy = firsts[kinds][self._of_row]
        self._by_chance = by_chance[kinds][self._of_row]
        self.match_probability = min(0.9, _ALLOWANCE * float(self._by_chance.mean()))
        """That a new row is the same as one of these."""

    def groups(self, method: str) -> Array:
        """A value for each row, equal for those that stay in one split under this `data.split`."""
        if method == "auto":
            return np.where(self._by_chance, self._of_row, self._first_copy)
        return self._first_copy if method == "group" else self._of_row
