"""The metrics of an RBM: its log-likelihood, exact or estimated, and the cheaper ones that training can track."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reverie.engine.caveats import Caveat
from reverie.engine.models.base import Figures, Work, average, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.rbm import exact
from reverie.engine.models.rbm.ais import LogPartition, anneal
from reverie.engine.models.rbm.pseudo_likelihood import pseudo_likelihood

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
        self._log_z: dict[object, LogPartition] = {}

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
            log_z = LogPartition(finish(exact.log_partition(self.rbm)))
            metrics = self._likelihood(rows.x, log_z, None) | metrics
        weight = torch.ones_like(rows.x[:, 0]) if rows.weight is None else rows.weight
        return {name: (values * weight).sum(-1) / weight.sum() for name, values in metrics.items()}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        self.remarks = []
        splits = {name: self._complete_rows(split) for name, split in splits.items()}
        results = {}
        for name, split in splits.items():
            rows = split if final and name != "train" else split.spread(_VALIDATED_ROWS)
            results[name] = yield from average(self.model.measure, rows, 128)
        if self.is_tracked or (final and self.model.score_kind != "unnormalised"):
            lengths = self._distinct_lengths(*(split.x for split in splits.values()))
            log_z = yield from self._log_partition(lengths)
            for name, split in splits.items():
                found = yield from average(lambda batch: self._likelihood(batch.x, log_z, lengths), split)
                results[name] = found | results[name]
            if log_z.margin is not None:
                margins = found["log_likelihood_upper"] - found["log_likelihood"]
                self._remark_on_ais(log_z.temperatures, float(margins.max()))
        return results

    def score(self, x: Tensor) -> Tensor:
        if self.model.score_kind == "unnormalised":
            return self._unnormalised(x)[0]
        lengths = self._distinct_lengths(x)
        found = self._likelihood(x, finish(self._log_partition(lengths)), lengths)
        return found["log_likelihood"][0] - self.model.coding.log_jacobian

    def _unnormalised(self, x: Tensor) -> Tensor:
        return self.model.scaling.log_jacobian() - self.rbm.free_energy(self.model.to_units(x)).double()

    def _likelihood(self, x: Tensor, log_z: LogPartition, lengths: Tensor | None) -> Figures:
        """log p = −F(v) − log Z, in the user's units."""
        place = slice(None) if lengths is None else torch.searchsorted(lengths, x.sum(1).double())
        value = self._unnormalised(x) + self.model.coding.log_jacobian - log_z.value[:, place]
        if log_z.margin is None:
            return {"log_likelihood": value}
        margin = log_z.margin[:, place]
        return {"log_likelihood": value, "log_likelihood_lower": value - margin, "log_likelihood_upper": value + margin}

    def _log_partition(self, lengths: Tensor | None) -> Work[LogPartition]:
        config, rbm = self.model.config, self.rbm
        # Kernels change the weights unseen by torch, so their sums are what tells that an estimate is stale.
        sums = tuple(float(value.sum(dtype=torch.float64)) for value in rbm.parameters.values.values())
        key = sums, None if lengths is None else tuple(lengths.tolist())
        if key not in self._log_z:
            if self.is_exact:
                found = LogPartition((yield from exact.log_partition(rbm, lengths)))
            else:
                with rbm.random.aside(_AIS_STREAM):
                    found = yield from anneal(rbm, config.ais_chains, config.ais_temperatures, lengths)
            self._log_z = {key: found}
        return self._log_z[key]

    def _distinct_lengths(self, *rows: Tensor) -> Tensor | None:
        return None if self.model.lengths is None else torch.cat([x.sum(1) for x in rows]).double().unique()

    @cached_property
    def _monitored(self) -> Batch:
        rows = self._complete_rows(self.model.data["train"].spread(_VALIDATED_ROWS))
        return rows if self.is_tracked else rows.spread(_MONITORED_ROWS)

    def _complete_rows(self, split: Batch) -> Batch:
        """A filled-in value is more likely than a real one, and would flatter the model."""
        if split.known is None:
            return split
        complete = split.known.all(1)
        if not complete.any():
            self.remarks.append(Caveat("Every row has missing values, so the metrics are with those filled in."))
            return split
        self.remarks.append("The metrics leave out rows with missing values.")
        return dataclasses.replace(split[complete], known=None)

    def _remark_on_ais(self, temperatures: int, margin: float) -> None:
        self.remarks.append(
            f"log_likelihood is estimated by annealed importance sampling ({self.model.config.ais_chains:,} chains, "
            f"{temperatures:,} temperatures); its 95% interval is ±{margin:.2g} nats."
        )
        if margin > 1:
            advice = "Raise model.ais_temperatures or model.ais_chains."
            self.remarks.append(Caveat(f"The chains disagree, so log_likelihood may be too high. {advice}"))
