"""Settings of the hidden Markov model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from reverie.engine.settings import ModelSettings, Needs, Settings, setting


@dataclass(frozen=True)
class HMMSettings(ModelSettings):
    kind = "hmm"
    implementation = ".hmm:HMM"

    states: int = setting(3, "Hidden states", low=1, high=1000)
    covariance: Literal["full", "diagonal"] = setting("full", "Of the numbers that each state emits", auto=True)
    restarts: int = setting(6, "Fits from different starts, of which the likeliest answers", low=1, high=1000)
    pseudocount: float = setting(
        0.05, "Added to the count of each start, move and symbol, so that none is impossible", low=1e-9, high=1e9
    )

    def needs(self) -> Needs:
        return Needs(layout="observations")

    def tailor(self, settings: Settings, data: Any) -> Mapping[str, Any]:
        numbers = len(data.encoding.numbers)
        has_rows_for_full = len(data.train) >= 5 * self.states * numbers**2
        return {"model.covariance": "full" if numbers > 1 and has_rows_for_full else "diagonal"}
