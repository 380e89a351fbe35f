"""Which rows train, which validate and which test."""

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.hashing import first_occurrences
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings

_TRAIN, _VALIDATION, _TEST, _UNUSED = range(4)


def split(
    rows: int,
    settings: DataSettings,
    *,
    own_test: bool = False,
    classes: Array | None = None,
    in_order: bool = False,
    groups: Array | None = None,
) -> tuple[Array, Array, Array]:
    """The train, validation and test row numbers, each ascending. The last two may be empty.

    With `classes` the split is stratified, and each class keeps at least one row for training.
    Rows that have the same value in `groups` stay together.
    `in_order` holds out the last rows, or the highest groups: validation, then test.
    With `own_test`, `data.test` is not used.
    The test rows depend on nothing but `data.test` and `data.seed`. Under `data.bag`, training rows repeat.
    """
    fraction = 0.0 if own_test else settings.test
    if settings.validation + fraction >= 1 and not settings.folds:
        raise InputError(
            f"data.validation ({settings.validation:g}) and data.test ({fraction:g}) leave no rows "
            "to train on; together they must be below 1."
        )
    if settings.bag and in_order and groups is None:
        raise InputError("data.bag draws rows with replacement, which would break the order of a series.")

    # The first row of each group stands for it in the queue of what is held out.
    if groups is None:
        leaders = leader_of = np.arange(rows)
    else:
        leaders, places = first_occurrences(groups)
        leader_of = leaders[places]
        if classes is not None and np.mean(classes == classes[leader_of]) < 0.9:
            classes = None  # A group of mixed classes cannot be held out for one of them.
    sizes = np.bincount(leader_of, minlength=rows)
    queue, available = (leaders[::-1], len(leaders) - 1) if in_order else _shuffled(sizes, classes, settings.seed)

    tested = min(_groups_to_hold(sizes[queue], round(rows * fraction)), available)
    rest = queue[tested:]
    assigned = np.full(rows, _TRAIN, np.int8)
    assigned[queue[:tested]] = _TEST
    if settings.folds:
        _mark_fold(assigned, rest, settings, classes, in_order, "rows" if groups is None else "groups")
    else:
        validated = min(_groups_to_hold(sizes[rest], round(rows * settings.validation)), available - tested)
        assigned[rest[:validated]] = _VALIDATION
    assigned = assigned[leader_of]
    train, validation, test = (np.flatnonzero(assigned == kind) for kind in (_TRAIN, _VALIDATION, _TEST))
    if settings.bag:
        train = np.sort(np.random.default_rng([settings.seed, settings.bag]).choice(train, len(train)))
    return train, validation, test


def _shuffled(sizes: Array, classes: Array | None, seed: int) -> tuple[Array, int]:
    """The rows that lead a group, in random order, and how many of the first may be held out."""
    rng = np.random.default_rng(seed)
    queue = rng.permutation(len(sizes))
    queue = queue[sizes[queue] > 0]
    available = len(queue) - 1
    if classes is not None:
        queue, available = _stratified(queue, classes[queue], rng)
    # One outsize group, such as all the blank rows, would be most of a held-out split. It trains.
    outsize = sizes[queue] > max(len(sizes) / 20, 10 * len(sizes) / len(queue))
    return np.concatenate([queue[~outsize], queue[outsize]]), available - int(outsize[:available].sum())


def _groups_to_hold(sizes: Array, rows: int) -> int:
    """How many groups from the front come nearest to holding `rows` rows. It is at least one, if any are wanted."""
    sizes = sizes[:rows]
    return max(min(rows, 1), int(np.searchsorted(sizes.cumsum() - sizes / 2, rows)))


def _mark_fold(
    assigned: Array, rest: Array, settings: DataSettings, classes: Array | None, in_order: bool, units: str
) -> None:
    folds, fold = settings.folds, settings.fold
    most = len(rest) - 1 if in_order else len(rest)
    if not 2 <= folds <= most or fold >= folds:
        raise InputError(
            f"data.folds must be 0, or from 2 to the number of {units} ({most:,}), "
            f"and data.fold must be below it; got {folds} and {fold}."
        )
    if in_order:  # Rolling origins: each fold validates on one block, and trains on all before it.
        blocks = np.array_split(rest[::-1], folds + 1)
        for later in blocks[fold + 2 :]:
            assigned[later] = _UNUSED
        assigned[blocks[fold + 1]] = _VALIDATION
    else:
        dealt = rest if classes is None else rest[np.argsort(classes[rest], kind="stable")]
        assigned[dealt[fold::folds]] = _VALIDATION


def _stratified(queue: Array, classes: Array, rng: np.random.Generator) -> tuple[Array, int]:
    """Reorder so that any stretch has the classes in proportion, with one row of each at the very end."""
    counts = np.unique(classes, return_counts=True)[1]
    places = np.concatenate([np.append((np.arange(n - 1) + rng.random()) / n, np.inf) for n in counts])
    by_class = queue[np.argsort(classes, kind="stable")]
    return by_class[np.argsort(places, kind="stable")], len(queue) - len(counts)
