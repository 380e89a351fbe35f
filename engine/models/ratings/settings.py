"""Settings of the models that predict ratings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

from reverie.engine.settings import GradientSettings, ModelSettings, Needs, Settings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset
    from reverie.engine.data.layouts.ratings import RatingEncoding


@dataclass(frozen=True)
class RatingSettings(ModelSettings):
    choice_factors: int = setting(
        64,
        "Most patterns in who chooses what, which rank the lists; 0 ranks by predicted rating alone",
        low=0,
        high=1000,
        auto=True,
        zero="none",
    )

    def needs(self) -> Needs:
        return Needs(target="required", layout="ratings")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        return {"model.choice_factors": 64 if len(data.train) < 500_000 else 128}


@dataclass(frozen=True)
class RatingRBMSettings(RatingSettings):
    kind = "rbm-ratings"
    implementation = ".rbm:RatingRBM"
    train_schema = GradientSettings

    cases: Literal["items", "users"] = setting(
        "items", "What gets a machine of its own: each item, with users as visible units, or each user"
    )
    hidden: int = setting(64, "Hidden units", low=1, high=2000)
    shapes: int = setting(
        3,
        "Ways that a hidden unit can bend a rating's odds: 1 tilts them, 2 also spreads them, and so on",
        low=1,
        high=20,
    )
    prior: float = setting(30.0, "How strongly weights are pulled to 0, against the evidence of the ratings", above=0)
    cd_steps: int = setting(1, "Full Gibbs steps in the negative phase", low=1, high=1000, live=True)

    @property
    def precisions(self) -> dict[str, float]:
        """Of the Gaussian prior on each kind of parameter."""
        # A user has habits, such as never giving half stars. An item hardly does.
        visible_bias = 1.0 if self.cases == "items" else 10.0
        return {"weights": self.prior, "visible_bias": visible_bias, "unit_lean_bias": 4.0, "case_lean_bias": 4.0}

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        users, items = cast("RatingEncoding", data.encoding).names
        cases = len(items if self.cases == "items" else users)
        ratings = len(data.train)
        steps = max(20, ratings // 100_000)  # In an epoch.
        return {
            **super().tailor(settings, data),
            "train.batch_size": math.ceil(cases / steps),
            "train.epochs": min(30, max(15, 20_000_000 // ratings)),
        }


@dataclass(frozen=True)
class FactorizationSettings(RatingSettings):
    kind = "matrix-factorization"
    implementation = ".factorization:Factorization"

    factors: int = setting(16, "Numbers that describe each user and item; those not needed fade away", low=0, high=100)
