"""The metrics of an RBM: its log-likelihood, exact or estimated, and the cheaper ones that training can track."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING
from zlib import crc32

import torch
from torch import Tensor

from reverie.engine.models.base import Figures, Work, average, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.mcmc.annealing import LogPartition
from reverie.engine.models.mcmc.complete import complete_rows
from reverie.engine.models.mcmc.final import Bracket, bracket, stored_log_partition, summarise_samples
from reverie.engine.models.rbm import exact
from reverie.engine.models.rbm.ais import anneal
from reverie.engine.models.rbm.chains import RBMSampler
from reverie.engine.models.rbm.pseudo_likelihood import pseudo_likelihood
from reverie.engine.models.rbm.tempering import RBMPath

if TYPE_CHECKING:
    from reverie.engine.models.rbm.model import RBMModel

_TRACKED_VALUES = 1 << 17
"""Enumerating this many values takes about a millisecond, so the exact likelihood can be tracked in training."""
_VALIDATED_ROWS, _MONITORED_ROWS, _PROBES = 1024, 32, 3
_AIS_STREAM = 11
"""AIS has a random stream of its own, so that every command finds the same estimate for the same weights."""


class RBMEvaluator:
    def __init__(self, model: RBMModel) -> None:
        self.model: RBMModel = weakref.proxy(model)  # A cycle would keep a finished model in memory.
        self.rbm = model.rbm
        self.is_exact = exact.is_enumerable(self.rbm) and not model.config.always_anneal
        self.is_tracked = self.is_exact and model.lengths is None and exact.is_enumerable(self.rbm, _TRACKED_VALUES)
        self.remarks: list[str] = []

    def measure(self, batch: Batch) -> Figures:
        model, rbm = self.model, self.rbm
        v = model.to_units(batch.x)
        z = rbm.hidden_input(v)
        reconstruction = rbm.down(rbm.hidden.mean(z.clone()), like=v)
        metrics = {}
        if not self.is_tracked:
            log_jacobian = model.scaling.log_jacobian() + model.coding.log_jacobian
            metrics["pseudo_likelihood"] = pseudo_likelihood(rbm, v, z, reconstruction, _PROBES) + log_jacobian
        return metrics | {"squared_error": model.scaling.from_units(reconstruction).sub_(batch.x).square_().sum(-1)}

    def monitor(self) -> Figures:
        rows = self._monitored
        metrics = self.model.measure(rows)
        if self.is_tracked:
            log_z = Bracket(finish(self._log_partition(None)))
            metrics = self._likelihood(rows.x, log_z, None) | metrics
        weight = torch.ones_like(rows.x[:, 0]) if rows.weight is None else rows.weight
        return {name: (values * weight).sum(-1) / weight.sum() for name, values in metrics.items()}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        self.remarks = []
        splits = {name: complete_rows(split, self.remarks) for name, split in splits.items()}
        results = {}
        for name, split in splits.items():
            rows = split if final and name != "train" else split.spread(_VALIDATED_ROWS)
            results[name] = yield from average(self.model.measure, rows, 128)
        if self.is_tracked or (final and self.model.score_kind != "unnormalised"):
            lengths = self._distinct_lengths(*(split.x for split in splits.values()))
            log_z = Bracket((yield from self._log_partition(lengths)))
            if lengths is None and not self.is_exact:
                held_out = list(splits.values())[-1]
                path = RBMPath(self.rbm, self.model.clusters)
                log_z = yield from bracket(self.model, log_z.forward, path, held_out, self.model.to_units)
            for name, split in splits.items():
                found = yield from average(lambda batch: self._likelihood(batch.x, log_z, lengths), split)
                results[name] = found | results[name]
            self.remarks += log_z.remarks(found)
        if final and self.model.lengths is None:
            self.remarks += yield from summarise_samples(RBMSampler(self.model), splits, results)
        return results

    def score(self, x: Tensor) -> Tensor:
        if self.model.score_kind == "unnormalised":
            return self._unnormalised(x)[0]
        lengths = self._distinct_lengths(x)
        found = self._likelihood(x, Bracket(finish(self._log_partition(lengths))), lengths)
        return found["log_likelihood"][0] - self.model.coding.log_jacobian

    def _unnormalised(self, x: Tensor) -> Tensor:
        return self.model.scaling.log_jacobian() - self.rbm.free_energy(self.model.to_units(x)).double()

    def _likelihood(self, x: Tensor, log_z: Bracket, lengths: Tensor | None) -> Figures:
        """log p = −F(v) − log Z, in the user's units."""
        place = slice(None) if lengths is None else torch.searchsorted(lengths, x.sum(1).double())
        return log_z.likelihoods(self._unnormalised(x) + self.model.coding.log_jacobian, place)

    def _log_partition(self, lengths: Tensor | None) -> Work[LogPartition]:
        estimate = self._estimate_log_partition(lengths)
        if self.is_tracked:
            return estimate
        name = "exact_log_z" if self.is_exact else "log_z"
        if lengths is not None:  # Each length of document has a Z of its own.
            name += f"_{crc32(to_array(lengths).tobytes()):08x}"
        return stored_log_partition(self.model, estimate, name)

    def _estimate_log_partition(self, lengths: Tensor | None) -> Work[LogPartition]:
        config = self.model.config
        if self.is_exact:
            return LogPartition((yield from exact.log_partition(self.rbm, lengths)))
        with self.rbm.random.aside(_AIS_STREAM):
            return (
                yield from anneal(self.rbm, config.ais_chains, config.ais_temperatures, lengths, self.model.clusters)
            )

    def _distinct_lengths(self, *rows: Tensor) -> Tensor | None:
        return None if self.model.lengths is None else torch.cat([x.sum(1) for x in rows]).double().unique()

    @cached_property
    def _monitored(self) -> Batch:
        rows = complete_rows(self.model.data["train"].spread(_VALIDATED_ROWS), self.remarks)
        return rows if self.is_tracked else rows.spread(_MONITORED_ROWS)
