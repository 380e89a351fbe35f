"""Reverie's engine. `train`, `resume` and `load` are the way in; torch loads when one is first used."""

import os
from typing import TYPE_CHECKING, Any

from reverie.engine import forks  # noqa: F401  It notes every fork from here on.
from reverie.engine.caveats import ReverieWarning
from reverie.engine.errors import InputError, ReverieError, TrainingError

if TYPE_CHECKING:
    from reverie.engine.api import Range, Run, compare, ensemble, load, posterior, resume, sweep, train

__all__ = [
    "InputError",
    "Range",
    "ReverieError",
    "ReverieWarning",
    "Run",
    "TrainingError",
    "compare",
    "ensemble",
    "load",
    "posterior",
    "resume",
    "sweep",
    "train",
]

# OpenMP reads this once, as torch loads. A tenth of its usual spin still bridges the gaps between operations, and
# leaves the cores idle between the steps of a paced run.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")
    # The same for LLVM's and Intel's, on macOS and Windows. They spin for 200 ms, or not at all if the cores are mixed.
    os.environ.setdefault("KMP_BLOCKTIME", "1")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from reverie.engine import api

    return getattr(api, name)
