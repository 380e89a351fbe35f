"""The metric log, `metrics.jsonl`, and its curves thinned to a bounded length."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from reverie.engine.files import strict_json
from reverie.engine.settings.settings import LENGTH_KEYS
from reverie.engine.views import Curve, Line

_SPLITS = ("train", "validation")
_PLACE = ("step", "epoch", "seconds")
_LONGEST = 600
"""The most points on a curve."""

Record = Mapping[str, Any]
"""{"step", "epoch", "seconds"} with metrics under "train" and "validation", or a "stage", or an "edit"."""


class MetricLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.length = 0
        """In bytes, with the records not yet flushed."""
        self.step = 0
        self.epoch = 0.0
        self.latest: dict[str, dict[str, float]] = {}
        self.records: list[Record] = []
        self._unwritten: list[bytes] = []
        self._synced = 0
        self._points: dict[str, dict[str, list[tuple[float, float]]]] = {}
        self._marks: list[tuple[float, str]] = []
        self._curves: dict[str, Curve] = {}

    def read(self, until: int | None = None) -> None:
        """Take in the whole records written since the last read, up to byte `until`."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self.length)
            for line in file:
                if not line.endswith(b"\n") or (until is not None and self.length >= until):
                    break
                self.length += len(line)
                try:
                    self._remember(json.loads(line))
                except (ValueError, KeyError, TypeError, AttributeError):
                    continue  # One spoilt line costs a point on a curve, not the run.

    def rewind(self, length: int) -> None:
        """Go back to a checkpoint's place. The steps after it will be logged again."""
        self.read(length)
        self.path.touch()
        os.truncate(self.path, self.length)

    def append(self, record: Record) -> None:
        line = strict_json(record).encode() + b"\n"
        self._unwritten.append(line)
        self.length += len(line)
        self._remember(record)

    def flush(self, *, sync: bool = False) -> None:
        """With `sync`, all that has been appended is on the disk, what earlier flushes wrote included."""
        if self._unwritten or (sync and self._synced < self.length):
            with self.path.open("ab") as file:
                file.writelines(self._unwritten)
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
                    self._synced = self.length
            self._unwritten.clear()

    @property
    def names(self) -> Sequence[str]:
        return list(self._points)

    def curve(self, name: str) -> Curve:
        """The same object until there is something new in it."""
        if name not in self._curves:
            splits = self._points.get(name, {})
            lines = [Line(split, *np.array(splits[split]).T) for split in _SPLITS if split in splits]
            self._curves[name] = Curve(tuple(lines), "epoch", marks=tuple(self._marks[-50:]), y_label=name)
        return self._curves[name]

    def _remember(self, record: Record) -> None:
        self.step, self.epoch = record["step"], record["epoch"]
        self.records.append(record)
        marks = [
            f"{key.partition('.')[2]} {value}"
            for key, value in record.get("edit", {}).items()
            if key not in LENGTH_KEYS
        ]
        if "stage" in record:
            marks.append(record["stage"])
            self.latest = {}
        if marks:
            self._marks += [(self.epoch, mark) for mark in marks]
            self._curves.clear()
        for split in _SPLITS:
            metrics = {name: np.nan if value is None else value for name, value in record.get(split, {}).items()}
            if metrics:
                self.latest = self.latest | {split: metrics}
            for name, value in metrics.items():
                points = self._points.setdefault(name, {}).setdefault(split, [])
                points.append((self.epoch, value))
                if len(points) > _LONGEST:
                    points[:] = _thinned(points)
                self._curves.pop(name, None)


def columns_of(records: Sequence[Record]) -> dict[str, list[Any]]:
    """A row for each record of metrics, with NaN where one was not measured. A model with stages has that column."""
    rows = []
    stage = {}
    for record in records:
        if "stage" in record:
            stage = {"stage": record["stage"]}
        metrics = {f"{split}_{name}": value for split in _SPLITS for name, value in record.get(split, {}).items()}
        if metrics:
            rows.append({key: record[key] for key in _PLACE} | stage | metrics)
    names = dict.fromkeys([*_PLACE, *(name for row in rows for name in row)])
    return {name: [np.nan if row.get(name) is None else row[name] for row in rows] for name in names}


def _thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The ends, and the lowest and highest point of each stretch of the x axis, so that spikes survive."""
    x, y = np.array(points).T
    stretch = ((x - x[0]) / (x[-1] - x[0] or 1) * (_LONGEST // 4)).astype(int)
    order = np.lexsort((y, stretch))  # NaN sorts last, so it survives too.
    edges = np.flatnonzero(np.diff(stretch[order]))
    return [points[i] for i in sorted({0, len(points) - 1, order[0], *order[edges], *order[edges + 1]})]
