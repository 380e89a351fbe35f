"""Finds the column whose rows are one case, such as a patient's, and would leak if they were split apart."""

from collections.abc import Sequence

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.hashing import first_occurrences
from reverie.engine.data.infer import names
from reverie.engine.data.infer.column import Column
from reverie.engine.data.infer.roles import CONSTANT, ROW_NUMBER
from reverie.engine.data.infer.schema import labelled
from reverie.engine.data.labels import Labels
from reverie.engine.data.read.table import RawTable

_SAMPLE = 30_000


def find_group(
    table: RawTable, columns: Sequence[Column], target: Labels | Array | None, hashes: Array, nearly: bool = False
) -> str:
    """The id-like column that fixes the target, if there is one. `hashes` are those of the rows.

    With `nearly`, a column that is named as a subject, such as a patient, need only come close.
    """
    if target is None:
        return ""
    classify = isinstance(target, Labels)
    outcomes = target.codes if isinstance(target, Labels) else target[:, 0]
    rows = np.flatnonzero(labelled(target))
    if len(rows) > _SAMPLE:
        rows = np.random.default_rng(0).choice(rows, _SAMPLE, replace=False)
    # Every column of a copied row fixes its target, which says nothing of that column.
    distinct = rows[first_occurrences(hashes[rows])[0]]
    candidates = []
    for index, column in enumerate(columns):
        is_subject = names.is_subject(column.name)
        if column.role in ("target", "date") or column.reason in (CONSTANT, ROW_NUMBER) or (nearly and not is_subject):
            continue
        fewest = 6 if is_subject else 10
        if column.kind == "category" and len(column.read(table).names) < fewest:
            continue
        named = bool(is_subject or names.is_id(column.name))
        chosen, same_id = _in_order_of_id(table, column, rows if named else distinct)
        if nearly:
            fixes = _nearly_fixes(same_id, outcomes[chosen], classify)
        else:
            fixes = _fixes(same_id, outcomes[chosen])
            if fixes and column.kind == "number" and not named and not _counts_blocks(column.read(table)):
                fixes = _jumps_between_ids(same_id, outcomes[chosen])
        if not fixes:
            continue
        sizes = np.bincount(group_numbers(table, column))[: len(table)]
        sizes = sizes[sizes > 0]
        if len(sizes) < fewest:
            continue
        if isinstance(target, Labels) and len(sizes) < 2 * len(target.names):
            continue  # It is another name for the class.
        many_small_groups = len(sizes) >= 20 and np.median(sizes) <= 30
        strata = outcomes[chosen] if classify else np.zeros(len(chosen), int)
        measures = (each.read(table)[chosen] for each in columns if each.role == "number" and each is not column)
        if named or many_small_groups or _are_repeated_measures(list(measures), same_id, strata):
            candidates.append((not named, len(sizes), index))
    return columns[min(candidates)[2]].name if candidates else ""


def group_numbers(table: RawTable, column: Column) -> Array:
    """A number for each row, equal for rows with the same id. A row without an id is a group of its own."""
    name = table.require(column.name, "data.group")
    cells = table.cells[name]
    ids = cells if isinstance(cells, np.ndarray) else _ranks(table, name, column)
    return np.where(np.isnan(ids), len(ids) + np.arange(len(ids)), np.unique(ids, return_inverse=True)[1])


def joined_by_duplicates(groups: Array, hashes: Array) -> Array:
    """Groups that share a copied row become one, unless that would join most of the rows."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, inverse = first_occurrences(hashes)
    shared = coo_array((np.ones(len(groups)), (groups, groups[first[inverse]])), shape=(groups.max() + 1,) * 2)
    joined: Array = connected_components(shared, directed=False)[1][groups]
    return joined if np.bincount(joined).max() <= len(joined) / 2 else groups


def _ranks(table: RawTable, name: str, column: Column) -> Array:
    return table.present(name, column.spellings).rank("dense").cast(float).to_numpy()


def _in_order_of_id(table: RawTable, column: Column, rows: Array) -> tuple[Array, Array]:
    """Those of the rows that have an id, sorted by it, and whether each but the first has the id of the one before."""
    cells = column.read(table) if column.kind == "number" else table.cells[column.name]
    if column.kind == "category":
        codes = column.read(table).codes[rows]
        ids = np.where(codes < 0, np.nan, codes)
    elif not isinstance(cells, np.ndarray):
        ids = _ranks(RawTable(table.name, {column.name: cells.gather(rows)}), column.name, column)
    elif (cells[rows[:200]] % 1 > 0).any():
        ids = np.zeros(0)  # Fractions are no ids.
    else:
        ids = cells[rows]
    order = np.argsort(ids)[: np.count_nonzero(~np.isnan(ids))]
    return rows[order], np.diff(ids[order]) == 0


def _fixes(same_id: Array, outcomes: Array) -> bool:
    """Whether rows with the same id all but always have the same outcome, where chance would have them differ."""
    if not same_id.any():
        return False
    shares = np.unique(outcomes[1:][same_id], return_counts=True)[1] / same_id.sum()
    differ_by_chance = 1 - shares @ shares
    differ = np.mean(np.diff(outcomes)[same_id] != 0)
    return bool(differ_by_chance * same_id.sum() >= 8 and differ <= 0.03 * differ_by_chance)


def _nearly_fixes(same_id: Array, outcomes: Array, classify: bool) -> bool:
    """Whether rows with the same id differ in their outcome far less than any two rows do."""
    if same_id.sum() < 30:
        return False
    ranks = np.sort(outcomes).searchsorted(outcomes)
    steps = [np.diff(ranks)[same_id], np.diff(np.random.default_rng(0).permutation(ranks))]
    within, between = (np.mean(each != 0 if classify else each**2.0) for each in steps)
    return bool(within < 0.25 * between)


def _counts_blocks(values: Array) -> bool:
    """Whether it goes 1, 1, 1, 2, 2, 2 and so on down the file, as when subjects are numbered in turn."""
    return bool(values[0] in (0, 1) and np.isin(np.diff(values[:_SAMPLE]), (0, 1)).all())


def _jumps_between_ids(same_id: Array, outcomes: Array) -> bool:
    """An age can fix the target too, but then the next age has much the same target, and the next id does not."""
    ranks = np.unique(outcomes, return_inverse=True)[1][np.append(True, ~same_id)]
    return bool(len(ranks) > 2 and np.mean(np.diff(ranks) ** 2.0) > ranks.var())


def _are_repeated_measures(measures: list[Array], same_id: Array, classes: Array) -> bool:
    """Whether the id explains most of the variance that the other numbers have within a class.

    Then a model can tell the id from them, and look up its target. An ordinary category, such as a price plan,
    does not do that, and holding out its values would only keep the model from learning them.
    """
    ids = np.append(0, np.cumsum(~same_id))
    ranks = [np.sort(measure).searchsorted(measure) for measure in measures]
    left = [_variance_within(each, ids) / total for each in ranks if (total := _variance_within(each, classes))]
    return bool(left and np.mean(left) < 0.5)


def _variance_within(values: Array, groups: Array) -> float:
    sizes = np.bincount(groups)
    means = np.bincount(groups, values) / np.maximum(sizes, 1)
    return float(np.square(values - means[groups]).sum() / max(1, len(values) - np.count_nonzero(sizes)))
