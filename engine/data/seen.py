"""Remembers the rows that a run learnt from, so that they are never taken for test rows."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, NEW = range(3)
_MOST_STORED = 32_768
"""The most rows whose hashes go into a checkpoint. A run on more reads its data again."""


@dataclass(frozen=True)
class SeenRows:
    """Rows are known by their hashes."""

    train: Array
    validation: Array
    total: int
    """The sum over every row of the source, by which the source is known in any order."""
    match_probability: float
    """The probability that a new case is the same as a row of the source."""
    window: int = 1
    """In a sequence, how many steps up to its own each hash covers."""
    groups: SeenRows | None = None
    """The ids of the groups that these rows belong to, if whole groups were held out."""

    @classmethod
    def of(cls, hashes: Array, match_probability: float, train: Array, validation: Array) -> SeenRows:
        """`train` and `validation` are row numbers."""
        trained = np.bincount(train, minlength=len(hashes)) > 0
        return cls(hashes[trained], hashes[validation], int(hashes.sum()), match_probability)

    @classmethod
    def of_groups(cls, ids: Array, train: Array, validation: Array) -> SeenRows:
        """`ids` has a hash for each row, or 0 for none. Ids never match by chance."""
        trained, validated = (np.setdiff1d(ids[rows], np.uint64(0)) for rows in (train, validation))
        return cls(trained, validated, total=0, match_probability=0.0)

    def including(self, earlier: SeenRows | None) -> SeenRows:
        """With the rows that an earlier run learnt from, whose weights this one starts from."""
        if earlier is None:
            return self
        train = np.concatenate([self.train, earlier.train[~np.isin(earlier.train, self.train)]])
        is_other = ~np.isin(earlier.validation, np.concatenate([train, self.validation]))
        validation = np.concatenate([self.validation, earlier.validation[is_other]])
        groups = self.groups.including(earlier.groups) if self.groups else earlier.groups
        return replace(self, train=train, validation=validation, groups=groups)

    def splits_of(self, hashes: Array) -> Array:
        """For each row, `TRAIN`, `VALIDATION` or `NEW`. Rows that match no more often than by chance are new."""
        order = np.argsort(hashes, kind="stable")
        ordered = hashes[order]
        in_train, in_validation = (_occurrences(ordered, seen) for seen in (self.train, self.validation))
        in_either = in_train + in_validation
        splits = np.full(len(hashes), NEW, np.int8)
        matches = int(np.count_nonzero(in_either))
        if int(hashes.sum()) != self.total and not self._beyond_chance(matches, len(hashes)):
            return splits
        # Where cases repeat by chance, each row that was seen accounts for one of these rows, and no more.
        may_recur = self.match_probability > 0.01 or self.window > 1
        earlier = np.arange(len(ordered)) - ordered.searchsorted(ordered) if may_recur else 0
        splits[order[earlier < in_either]] = VALIDATION
        splits[order[earlier < in_train]] = TRAIN
        for _ in range(self.window - 1):  # A window that was seen vouches for all its steps.
            splits[:-1] = np.minimum(splits[:-1], splits[1:])
        return splits

    def _beyond_chance(self, matches: int, rows: int) -> bool:
        """Whether Chernoff's bound gives so many matches a probability below one in a thousand."""
        observed, expected = matches / max(rows, 1), self.match_probability
        if observed <= expected or not expected:
            return observed > expected
        divergence = observed * math.log(observed / expected)  # KL, between two Bernoulli distributions.
        if observed < 1:
            divergence += (1 - observed) * math.log((1 - observed) / (1 - expected))
        # The expected share is itself estimated, from the training rows, and windows overlap.
        evidence = divergence / (1 / rows + 2 / max(len(self.train), 1)) / math.sqrt(self.window)
        return evidence > math.log(1000)

    def dump(self) -> dict[str, Any] | None:
        """As JSON values, unless there are too many rows."""
        if len(self.train) + len(self.validation) > _MOST_STORED:
            return None
        packed = [base64.b64encode(each.astype("<u8").tobytes()).decode() for each in (self.train, self.validation)]
        record = {"rows": packed, "total": self.total, "chance": self.match_probability, "window": self.window}
        return record | ({"groups": self.groups.dump()} if self.groups else {})

    @classmethod
    def restore(cls, record: Mapping[str, Any]) -> SeenRows:
        train, validation = (np.frombuffer(base64.b64decode(each), "<u8") for each in record["rows"])
        groups = cls.restore(record["groups"]) if record.get("groups") else None
        return cls(train, validation, record["total"], record["chance"], record["window"], groups)


def _occurrences(hashes: Array, among: Array) -> Array:
    among = np.sort(among)
    counts: Array = among.searchsorted(hashes, "right") - among.searchsorted(hashes)
    return counts


def seen_caveats(splits: Array, where: str, fate: str, other_use: str = "were used for validation") -> list[str]:
    """Counts the rows that are not new, if there are any. `fate` says what becomes of them."""
    trained, validated, new = np.bincount(splits, minlength=3).tolist()
    if new == len(splits):
        return []
    also_validated = f" and {validated:,} {other_use}" if validated else ""
    counted = f"Of the {len(splits):,} rows {where}, {trained:,} were trained on{also_validated}"
    return [Caveat(f"{counted}. {fate}" + ("" if new else " No row is new."))]
