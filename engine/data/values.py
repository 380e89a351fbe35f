"""The old path of `labels` and `wording`, until its last user has moved."""

from reverie.engine.data.labels import Labels
from reverie.engine.data.wording import spell

__all__ = ["Labels", "spell"]
