"""Whether one run is really better than another, judged row by row on the same test rows."""

from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import warn
from reverie.engine.data.outcome import aligned
from reverie.engine.data.read.sources import rereadable
from reverie.engine.data.seen import NEW, SPLITS, TRAIN, seen_caveats
from reverie.engine.errors import InputError
from reverie.engine.intervals import missed_by, paired_test
from reverie.engine.models.abilities import InfersStates, MeasuresInOrder
from reverie.engine.results.baselines import may_miss_errors, outcome_of_some, row_metrics
from reverie.engine.run import Run
from reverie.engine.search.ensemble import Ensemble, require_one_target, seen_by_any
from reverie.engine.settings.settings import CLOCK


def compare(first: Run | Ensemble, second: Run | Ensemble, data: Any = None) -> dict[str, Any]:
    """McNemar's exact test for classifiers. Otherwise a paired interval for the difference, first less second."""
    pair = (first, second)
    members = [member for run in pair for member in (run.members if isinstance(run, Ensemble) else [run])]
    for member in members:
        layout = member.model.config.needs().layout
        by_rows = layout in ("rows", "sentences") or isinstance(member.model, MeasuresInOrder)
        if not (member.predicts_a_target or by_rows):
            raise InputError(f"{member.path} has no metric for each row, so it cannot be compared. See `reverie eval`.")
    if data is None:
        rows = [run.held_out().get("test") for run in pair]
        if not rows[0] or rows[0] != rows[1]:
            raise InputError(
                "These runs were not tested on the same rows. Give --data, with rows that neither trained on."
            )
    with rereadable(data) as source:
        predict = all(member.predicts_a_target for member in members)
        if predict:
            require_one_target(members)
        origins, remarks = (np.full(1, NEW), []) if source is None else seen_by_any(members, source)
        if predict:
            result = _by_predictions(first, second, source, origins)
        elif isinstance(first, Run) and isinstance(second, Run):
            result = _by_metrics(first, second, source, origins)
        else:
            raise InputError("An ensemble can be compared only with a run that predicts a target.")
    split = SPLITS[origins.max()]
    if split != "test":
        result |= {key: None for key in ("interval", "p_value") if key in result}
    fate = "They are left out." if split == "test" else "They cannot show which run is better."
    remarks += seen_caveats(origins, "given", fate)
    warn(remarks)
    counted = {"part": split, "trained_rows": int(np.count_nonzero(origins == TRAIN)), "remarks": remarks}
    paths = {"first": str(first.path), "second": str(second.path)}
    return paths | result | counted | {"settings": _differences(first, second)}


def mcnemar(only_first_wrong: int, only_second_wrong: int) -> float:
    """The probability of counts at least this uneven, either way, if each disagreement were a coin toss."""
    from scipy.special import bdtr  # The binomial distribution function.

    fewer = min(only_first_wrong, only_second_wrong)
    return min(1.0, 2 * float(bdtr(fewer, only_first_wrong + only_second_wrong, 0.5)))


def _by_predictions(first: Run | Ensemble, second: Run | Ensemble, data: Any, origins: Array) -> dict[str, Any]:
    found = aligned([run.outcome_on("test") if data is None else run.outcome(data) for run in (first, second)])
    one, other = (outcome.rows(outcome.measurable & (origins == origins.max())) for outcome in found)
    if not len(one.value):
        raise InputError("The data has no target that these runs know, so there is nothing to compare.")
    if not one.classes:
        errors, weights = one.by_case(one.errors())
        other_errors, _ = one.by_case(other.errors())
        missed = 0.0
        if isinstance(first, Run) and isinstance(second, Run):
            pair = (first.backtest, second.backtest) if data is None else (first, second)
            missed = _missed(*pair, one.errors() - other.errors())
        return _paired("squared_error", errors, other_errors, weights, missed) | {"rows": len(one.value)}
    first_wrong, second_wrong = one.errors(), other.errors()
    counts = {
        "both_right": int(np.sum(~first_wrong & ~second_wrong)),
        "only_second_wrong": int(np.sum(~first_wrong & second_wrong)),
        "only_first_wrong": int(np.sum(first_wrong & ~second_wrong)),
        "both_wrong": int(np.sum(first_wrong & second_wrong)),
    }
    means = [1 - float(outcome.errors().mean()) for outcome in (one, other)]
    p_value = mcnemar(counts["only_first_wrong"], counts["only_second_wrong"])
    if one.group is not None:  # McNemar's test takes each row for a case of its own.
        p_value = max(p_value, paired_test(*one.by_case(first_wrong.astype(float) - second_wrong)).p_value)
    return {"rows": len(one.value), "metric": "accuracy", "means": means} | counts | {"p_value": p_value}


def _missed(first: Run, second: Run, differences: Array) -> float:
    """What the rows lack of the large differences that show on the training rows, if the two runs share those."""
    if not all(may_miss_errors(run.model, len(differences)) for run in (first, second)):
        return 0.0
    if first.checkpoint.facts["fingerprint"] != second.checkpoint.facts["fingerprint"]:
        return 0.0
    train, other_train = first.training_rows(), second.training_rows()
    if not train or not other_train or not np.array_equal(np.asarray(train.index), np.asarray(other_train.index)):
        return 0.0
    found = aligned([first.ask(outcome_of_some, train), second.ask(outcome_of_some, other_train)])
    one, other = (outcome.rows(outcome.measurable) for outcome in found)
    return missed_by(differences, one.errors() - other.errors(), one.weights) / 2  # The t test allows for some of it.


def _by_metrics(first: Run, second: Run, data: Any, origins: Array) -> dict[str, Any]:
    if first.model.coding.inputs != second.model.coding.inputs:
        raise InputError(
            "These runs encode the data differently (as bits and as reals, say), so their metrics do not compare."
        )
    one, weights = _row_metrics(first, data, origins)
    other, _ = _row_metrics(second, data, origins)
    shared = [name for name in one if name in other and one[name].shape == other[name].shape == weights.shape]
    if not shared:
        raise InputError("These runs have no metric in common to compare them by.")
    result = _paired(shared[0], one[shared[0]], other[shared[0]], weights)
    if isinstance(first.model, InfersStates):  # It is measured in blocks of rows.
        result["rows"] = int(weights.sum())
    return result


def _row_metrics(run: Run, data: Any, origins: Array) -> tuple[dict[str, Array], Array]:
    if data is None:
        return run.backtest.ask(row_metrics, run.backtest.attach_data().splits()["test"])
    split = run.model.coding.apply(data).by_split(origins).get(SPLITS[origins.max()])
    if split is None:
        raise InputError("The data has too little that is new to both runs to compare them.")
    return run.ask(row_metrics, split)


def _paired(name: str, first: Array, second: Array, weights: Array, missed: float = 0.0) -> dict[str, Any]:
    difference = paired_test(first.astype(np.float64) - second, weights.astype(np.float64), missed)
    return {
        "rows": len(first),
        "metric": name,
        "means": [float(np.average(values, weights=weights)) for values in (first, second)],
        "difference": difference.mean,
        "interval": difference.interval,
        "only_first_wrong": None,
        "only_second_wrong": None,
        "p_value": difference.p_value,
    }


def _differences(first: Run | Ensemble, second: Run | Ensemble) -> dict[str, list[Any]]:
    """The settings that both have and that differ."""
    if not (isinstance(first, Run) and isinstance(second, Run)):
        return {}
    one, other = (run.settings.values() | {"events": _edits(run)} for run in (first, second))
    keys = [key for key in one if key in other and not key.startswith("preset.")]
    return {key: [one[key], other[key]] for key in keys if one[key] != other[key]}


def _edits(run: Run) -> list[str]:
    return [f"{event.key}={event.value} at step {event.step}" for event in run.settings.events if event.key != CLOCK]
