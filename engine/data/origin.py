"""What a run takes over from the run that it starts from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reverie.engine.arrays import Array
from reverie.engine.data.seen import SeenRows

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Encoding


@dataclass(frozen=True)
class Origin:
    name: str
    """The earlier run's folder, for messages."""
    encoding: "Encoding"
    seen: SeenRows | None
    """The rows that it learnt from, which can never test a run that has its weights."""
    weights: Mapping[str, Array]
    stage: str
    """The name of the stage that it had reached."""
    model: Mapping[str, Any]
    """Its `model` settings by key, as JSON values."""
