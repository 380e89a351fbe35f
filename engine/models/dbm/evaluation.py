"""A deep Boltzmann machine's metrics. Its `log_likelihood` is the variational bound, with log Z exact or by AIS."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from torch import Tensor

from reverie.engine.models.base import Figures, Work, average, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.labels import has_target
from reverie.engine.models.dbm.bipartite import Bipartite, DBMSampler
from reverie.engine.models.mcmc.annealing import LogPartition, estimate_log_partition
from reverie.engine.models.mcmc.complete import complete_rows
from reverie.engine.models.mcmc.final import Bracket, bracket, stored_log_partition, summarise_samples
from reverie.engine.models.rbm import exact

if TYPE_CHECKING:
    from reverie.engine.models.dbm.model import DBMModel

_TRACKED_VALUES = 1 << 17
_MEASURED_ROWS, _MONITORED_ROWS = 1024, 32
_AIS_STREAM, _BITS_STREAM = 11, 14


class DBMEvaluator:
    def __init__(self, model: DBMModel) -> None:
        self.model: DBMModel = weakref.proxy(model)  # A cycle would keep a finished model in memory.
        whole = Bipartite(model.dbm)
        self.is_exact = exact.is_enumerable(whole)
        self.is_tracked = exact.is_enumerable(whole, _TRACKED_VALUES)
        """log Z is so quick to sum that training can follow the bound."""
        self.remarks: list[str] = []

    def monitor(self) -> Figures:
        return finish(self._of_stage(self._monitored, final=False))

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        model = self.model
        self.remarks = []
        results = {}
        for name, split in splits.items():
            is_whole = final or model.is_classifying
            rows = split if is_whole and name != "train" else split.spread(_MEASURED_ROWS)
            results[name] = yield from self._of_stage(rows, final)
        if final and model.is_joined and model.score_kind != "unnormalised":
            yield from self._add_bounds(splits, results)
        return results

    def score(self, x: Tensor) -> Tensor:
        model = self.model
        with model.random.shared_by(len(x), axis=0):
            bound = self._unnormalised(model.bits(x))[0]
        if model.score_kind == "unnormalised":
            return bound
        return bound - finish(self._log_partition()).value[0] - model.coding.log_jacobian

    def _of_stage(self, rows: Batch, final: bool) -> Work[Figures]:
        """What is quick to measure, and bears on the stage that the model is in."""
        model = self.model
        metrics: Figures = {}
        if final or not model.is_classifying:
            metrics |= yield from average(model.measure, rows, 512)
        if model.is_classifying:
            metrics |= yield from average(self._measure_predictions, rows[has_target(rows)], 512)
            if "rmse" in metrics:
                metrics["rmse"].sqrt_()
        elif model.is_joined and self.is_tracked:
            metrics |= yield from self._bound(self._as_bits(rows), Bracket((yield from self._log_partition())))
        return metrics

    def _measure_predictions(self, batch: Batch) -> Figures:
        return self.model.measure_prediction(self.model.predict(batch.x), batch.target)

    def _add_bounds(self, splits: Mapping[str, Batch], results: dict[str, Figures]) -> Work[None]:
        model = self.model
        splits = {name: self._as_bits(split) for name, split in splits.items()}
        log_z = Bracket((yield from self._log_partition()))
        if not self.is_exact:
            whole = Bipartite(model.dbm)
            held_out = list(splits.values())[-1]
            path = whole.path(model.clusters)
            log_z = yield from bracket(model, log_z.forward, path, held_out, lambda x: whole.given(x[None]))
        for name, split in splits.items():
            found = yield from self._bound(split, log_z)
            results[name] |= found
        of_bits = ", of bits drawn from the grey values" if model.config.grey else ""
        self.remarks.append(f"log_likelihood is the mean-field lower bound{of_bits}.")
        self.remarks += log_z.remarks(found)
        self.remarks += yield from summarise_samples(DBMSampler(model), splits, results)

    def _bound(self, rows: Batch, log_z: Bracket) -> Work[Figures]:
        return average(lambda batch: log_z.likelihoods(self._unnormalised(batch.x)), rows, 512)

    def _unnormalised(self, x: Tensor) -> Tensor:
        return self.model.dbm.bound(self.model.infer(x)).double()

    def _log_partition(self) -> Work[LogPartition]:
        if self.is_tracked:
            return self._estimate_log_partition()
        return stored_log_partition(self.model, self._estimate_log_partition())

    def _estimate_log_partition(self) -> Work[LogPartition]:
        model = self.model
        whole = Bipartite(model.dbm)
        if self.is_exact:
            return LogPartition((yield from exact.log_partition(whole)))
        path = whole.path(model.clusters)
        with model.random.aside(_AIS_STREAM):
            return (yield from estimate_log_partition(path, model.config.ais_chains, model.config.ais_temperatures))

    def _as_bits(self, split: Batch) -> Batch:
        """The rows that the bound is of."""
        split = complete_rows(split, self.remarks)
        with self.model.random.aside(_BITS_STREAM):
            return Batch(self.model.bits(split.x), weight=split.weight)

    @cached_property
    def _monitored(self) -> Batch:
        train = self.model.data["train"]
        if self.model.classifier:
            rows = has_target(train).nonzero()[:, 0]
            train = train[rows[:: 1 + len(rows) // _MEASURED_ROWS]]
        return train.spread(_MEASURED_ROWS if self.is_tracked else _MONITORED_ROWS)
