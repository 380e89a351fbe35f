"""Brings the record of an encoding from format 1 up to date, where a field's default is not enough."""

from collections.abc import Mapping
from typing import Any

from reverie.engine.data.labels import case_variants
from reverie.engine.data.series.frequency import WEEKDAYS


def upgraded(layout: str, record: Mapping[str, Any]) -> Mapping[str, Any]:
    if layout == "rows":
        return _rows(record)
    if layout == "cases":
        return {"case": _case(record["target"]["classes"]), **record}
    if layout == "ratings":
        return {"case": "merge", **record}
    if layout == "series":
        return _series(record)
    return record


def _case(labels: list[str]) -> str:
    """Format 1 stored no rule for letter case. It merged any labels but an alphabet, which the labels still show."""
    return "keep" if case_variants(labels) else "merge"


def _rows(record: Mapping[str, Any]) -> Mapping[str, Any]:
    target = record["target"] or {"names": [""], "classes": []}
    if "array" in record:
        return {**record, "array": {"case": _case(target["classes"]), **record["array"]}}
    labels = {field["names"][0]: field["levels"] for tag, field in record["fields"] if tag == "Categories"}
    labels[target["names"][0]] = target["classes"]
    columns = [{"case": _case(labels.get(column["name"], [])), **column} for column in record["table"]["columns"]]
    return {**record, "table": {**record["table"], "columns": columns}}


def _series(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """Format 1 had one target, and a unit of time for working days."""
    changed = {key: [record[key]] for key in ("centre", "positive") if not isinstance(record[key], list)}
    timeline = record["timeline"]
    if timeline["unit"] == "weekday":
        timeline = {"name": timeline["name"], "unit": "slot", "slots": WEEKDAYS}
    return {**record, **changed, "timeline": timeline}
