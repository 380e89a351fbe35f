"""Keeps the rows that an earlier run learnt from out of the held-out splits of a run that has its weights."""

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.seen import NEW, TRAIN, VALIDATION, SeenRows

Indices = tuple[Array, Array, Array]
_UNUSED = NEW + 1


def without_seen(
    indices: Indices, hashes: Array, seen: SeenRows | None, groups: Array | None = None, ids: Array | None = None
) -> tuple[Indices, list[str]]:
    """The train, validation and test row numbers, with no row held out further than it was before, and a note.

    Rows with the same value in `groups` stay together. `ids` name those groups as the earlier run knew them.
    """
    if seen is None:
        return indices, []
    assigned = np.full(len(hashes), _UNUSED, np.int8)
    for split, rows in enumerate(indices):
        assigned[rows] = split
    # Of several rows that are alike, those that train now are taken for the ones that trained then.
    order = np.argsort(assigned, kind="stable")
    earlier = np.empty_like(assigned)
    earlier[order] = seen.splits_of(hashes[order])
    if seen.groups and ids is not None:
        earlier = np.minimum(earlier, seen.groups.splits_of(ids))
    if seen.window > 1:  # A sequence's splits are unbroken, so a step counts as seen if a later one was.
        earlier = np.minimum.accumulate(earlier[::-1])[::-1]
    elif groups is not None:
        group_of = np.unique(groups, return_inverse=True)[1]
        lowest = np.full(len(hashes), NEW, np.int8)
        np.minimum.at(lowest, group_of, earlier)
        earlier = lowest[group_of]
    if not len(indices[VALIDATION]):
        earlier = np.where(earlier == VALIDATION, TRAIN, earlier)

    moves = (earlier < assigned) & (assigned != _UNUSED)
    if not moves.any():
        return indices, []
    train, validation, test = (
        np.sort(np.concatenate([rows[~moves[rows]], np.flatnonzero(moves & (earlier == split))]))
        for split, rows in enumerate(indices)
    )
    or_groups = "" if ids is None else ", or from their groups"
    note = (
        f"The earlier run learnt from {np.count_nonzero(moves):,} rows that would have been held out{or_groups}. "
        f"That leaves {len(validation):,} to validate and {len(test):,} to test."
    )
    return (train, validation, test), [note if len(test) or not len(indices[NEW]) else Caveat(note)]
