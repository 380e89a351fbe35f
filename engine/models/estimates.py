"""Costly figures that follow from a model's weights, such as log Z. A run stores them, so each is computed once."""

from __future__ import annotations

import json
from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from zlib import crc32

import torch
from torch import Tensor

from reverie.engine import stored
from reverie.engine.models.batch import to_array

if TYPE_CHECKING:
    from reverie.engine.optim.parameters import Parameters


@stored.stored("values effort settings")
@dataclass
class Estimate:
    values: dict[str, list[float]]
    effort: int
    """Of two estimates of one thing, that with more effort is the finer."""
    settings: list[str]
    """The keys that say how it is measured."""


class Estimates:
    def __init__(self, parameters: Sequence[Parameters], replicas: int, device: torch.device) -> None:
        self._parameters = parameters
        self._replicas = replicas
        self._device = device
        self._known: list[dict[str, Estimate]] = [{} for _ in range(replicas)]
        self._checksums: list[int] = []
        """Of the weights that `_known` is about."""

    def get(
        self, name: str, compute: Generator[str, None, tuple[dict[str, Tensor], int]], settings: Sequence[str]
    ) -> Generator[str, None, dict[str, Tensor]]:
        """Tensors [R, n] by key. `compute` gives those and their effort, and runs only if they are not yet known."""
        known = self._current()
        if name not in known[0]:
            found, effort = yield from compute
            for replica, own in enumerate(known):
                values = {key: value[replica].double().tolist() for key, value in found.items()}
                own[name] = Estimate(values, effort, list(settings))
        by_key = {key: [own[name].values[key] for own in known] for key in known[0][name].values}
        return {key: torch.tensor(rows, dtype=torch.float64, device=self._device) for key, rows in by_key.items()}

    def dump(self, replica: int = 0) -> dict[str, Any] | None:
        """As JSON values, or None if there are no estimates."""
        if not self._known[replica]:
            return None
        records = stored.dump(self._current()[replica])
        return {"estimates": records, "crc32": self._seal(records, replica)}

    def load(self, dumped: Any, without: Collection[str] = ()) -> None:
        """Take what `dump` gave for these very weights, but no estimate that depends on a setting in `without`."""
        known = self._current()[0]
        if isinstance(dumped, dict) and dumped.get("crc32") == self._seal(dumped.get("estimates"), 0):
            estimates = {name: stored.load(Estimate, record) for name, record in dumped["estimates"].items()}
            known |= {
                name: estimate for name, estimate in estimates.items() if set(without).isdisjoint(estimate.settings)
            }

    def refine(self, other: Estimates) -> bool:
        """Take those of the other's estimates that are finer. Returns whether there were any."""
        known = self._current()[0]
        offered = other._current()[0].items()
        if other._checksums != self._checksums:
            return False
        finer = {name: new for name, new in offered if name not in known or new.effort > known[name].effort}
        known |= finer
        return bool(finer)

    def _current(self) -> list[dict[str, Estimate]]:
        """Kernels change the weights unseen by torch, so a checksum is what tells that the estimates are stale."""
        checksums = [0] * self._replicas
        for group in self._parameters:
            for value in group.values.values():
                by_replica = to_array(value).reshape(self._replicas, -1)  # A committee's members are one replica.
                checksums = [crc32(own.tobytes(), total) for own, total in zip(by_replica, checksums, strict=True)]
        if checksums != self._checksums:
            self._checksums = checksums
            self._known = [{} for _ in checksums]
        return self._known

    def _seal(self, records: Any, replica: int) -> int:
        return crc32(json.dumps(records).encode(), self._checksums[replica])
