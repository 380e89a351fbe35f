import json
from dataclasses import dataclass, field
from typing import Literal

import pytest

from reverie.engine.stored import DamagedRecord, dump, load, stored


@stored("name", std="spread")
@dataclass
class Part:
    name: str
    std: float = 1.0


@stored("parts best mode")
@dataclass
class Whole:
    parts: dict[str, list[Part]] = field(default_factory=dict)
    best: Part | None = None
    mode: Literal["min", "max"] = "min"


def test_a_record_has_the_declared_keys_and_comes_back_whole():
    whole = Whole({"a": [Part("x", 2.0)]}, Part("y"))
    record = json.loads(json.dumps(dump(whole)))
    assert record["parts"] == {"a": [{"name": "x", "spread": 2.0}]}
    assert load(Whole, record) == whole
    assert load(Whole, {"best": {"name": "old"}}) == Whole(best=Part("old", 1.0))


def test_a_field_without_a_key_is_refused():
    with pytest.raises(TypeError, match="new_name"):
        stored("old_name")(dataclass(type("Renamed", (), {"__annotations__": {"new_name": int}})))


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ([], "the record cannot hold"),
        ({"mode": "most"}, "'mode' cannot hold 'most'"),
        ({"parts": {"a": [{"name": "x", "spread": "wide"}]}}, "'spread' cannot hold 'wide'"),
        ({"best": {"name": "x", "std": 1.0}}, "'best' has the unknown key 'std'"),
        ({"best": {}}, "'best' is incomplete"),
    ],
)
def test_a_damaged_record_names_its_fault(record, cause):
    with pytest.raises(DamagedRecord, match=cause):
        load(Whole, record)
