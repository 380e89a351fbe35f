"""Runs side by side. This reads only their folders, and needs neither torch nor the data."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from reverie.engine.interactive.reproduce import format_value
from reverie.engine.pictures.scales import number
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.log import MetricLog
from reverie.engine.runs.summary import Summary
from reverie.engine.settings.settings import flatten
from reverie.engine.views import Curve, Line, Table


def curves_of(run: Path) -> dict[str, Curve]:
    log = MetricLog(RunFolder(run).log)
    log.read()
    return {name: log.curve(name) for name in log.names}


def overlaid(runs: Mapping[str, Mapping[str, Curve]], first: str) -> dict[str, Curve]:
    """The curves of runs, given by their labels, with one metric `first`. Among several, each has its held-out line."""
    lines: dict[str, list[Line]] = {first: []}
    for label, curves in runs.items():
        for name, curve in curves.items():
            own = curve.lines if len(runs) == 1 else [replace(curve.lines[-1], name=label)]
            lines.setdefault(name, []).extend(own)
    return {name: Curve(tuple(found), "epoch", y_label=name) for name, found in lines.items() if found}


def curve_until(run: Path, name: str, step: int | None) -> Curve:
    """A curve as it stood at a step."""
    log = MetricLog(RunFolder(run).log)
    length = 0
    if step is not None:
        with log.path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):  # As in the log itself, a spoilt line is skipped.
                    if json.loads(line)["step"] > step:
                        break
                length += len(line)
    log.read(None if step is None else length)
    return log.curve(name)


def comparison(runs: Sequence[Summary], labels: Sequence[str]) -> Table:
    """The runs' metrics, then the settings in which they differ."""
    settings = [{key: format_value(value) for key, value in _settings(Path(run.run)).items()} for run in runs]
    differing = [row for row in _rows(settings) if len(set(row[1:])) > 1 and not row[0].startswith("preset.")]
    ranked = sorted(_rows([_metrics(run) for run in runs]), key=lambda row: row[0].startswith("train "))
    return Table(("", *labels), (*differing[:6], *ranked, *differing[6:]))


def _metrics(run: Summary) -> dict[str, str]:
    splits = run.metrics_with_nan()
    cells = {f"{split} {name}": number(value, 4) for split in splits for name, value in splits[split].items()}
    return cells | {"epochs": number(run.epochs), "seconds": number(run.train_seconds)}


def _rows(tables: Sequence[dict[str, str]]) -> list[tuple[str, ...]]:
    keys = dict.fromkeys(key for table in tables for key in table)
    return [(key, *(table.get(key, "") for table in tables)) for key in keys]


def _settings(run: Path) -> dict[str, Any]:
    try:
        values = flatten(tomllib.loads(RunFolder(run).config.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError):
        return {}
    return values | {"events": len(values.get("events", ()))}
