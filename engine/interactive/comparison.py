"""Runs side by side. All but `verdict` read only their folders, and need neither torch nor the data."""

import json
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from reverie.engine.interactive.reproduce import format_value
from reverie.engine.pictures.scales import number
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.log import MetricLog
from reverie.engine.runs.summary import Summary
from reverie.engine.settings.settings import flatten
from reverie.engine.views import Curve, Table


def curves_of(run: Path) -> dict[str, Curve]:
    log = MetricLog(RunFolder(run).log)
    log.read()
    return {name: log.curve(name) for name in log.names}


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


def verdict(first: Path, second: Path) -> str:
    """A sentence that says whether two runs, called A and B, differ by more than chance on their test rows."""
    from reverie.engine.search.compare import compare
    from reverie.engine.search.ensemble import open_run

    found = compare(open_run(first), open_run(second))
    a, b = (number(mean, 4) for mean in found["means"])
    test = "A paired test"
    if found["only_first_wrong"] is not None:
        test = f"Only A is wrong on {found['only_first_wrong']}, and only B on {found['only_second_wrong']}. McNemar"
    judgement = "unlikely to be chance" if found["p_value"] < 0.05 else "no more than chance could make it"
    return (
        f"{found['metric']} on {found['rows']:,} test rows: A {a}, B {b}. "
        f"{test} gives p = {number(found['p_value'], 2)}, so the difference is {judgement}."
    )
