"""Suits a Boltzmann machine's size, sampler and length of training to the data."""

import math
from typing import Any, NamedTuple

import numpy as np

from reverie.engine.data.dataset import Dataset, Split
from reverie.engine.models.boltzmann.settings import MOST_ENUMERATED, BoltzmannSettings, can_list
from reverie.engine.models.mcmc.settings import suggested_clusters
from reverie.engine.settings import Settings
from reverie.engine.settings.kinds import overrides

_RUNGS = 5
_MOST_TEMPERED_UNITS, _MOST_TEMPERED_SITES = 1000, 64
"""With more softmax units or sites, so few rungs would hardly swap."""
_MOST_SUMMED = 16
"""Up to this many bits, both phases are exact."""


def auto_settings(config: BoltzmannSettings, settings: Settings, data: Dataset) -> dict[str, Any]:
    def chosen(key: str, suggestion: Any) -> Any:
        return suggestion if key in settings.auto else settings.values()[key]

    visible = data.encoding.features
    groups = config.softmax_groups(data.encoding)
    is_pseudo = config.method == "pseudo-likelihood"
    if groups or is_pseudo:
        hidden = chosen("model.hidden", 0)
    else:
        hidden = chosen("model.hidden", min(6, visible) if visible <= 16 else min(64, visible // 2))
    units = visible + hidden
    has_own_sampler = overrides(config, "gibbs", "update", "noise", of="net_class")
    is_summed = can_list(units, groups, _MOST_SUMMED) and not has_own_sampler
    phases = chosen("model.phases", "exact" if is_summed else "gibbs")
    # Whoever chooses the sweeps gets plain chains, unless they ask for rungs too.
    wants_tempering = phases == "gibbs" and "model.sweeps" in settings.auto
    if is_pseudo or (groups and (units > _MOST_TEMPERED_UNITS or len(groups) > _MOST_TEMPERED_SITES)):
        wants_tempering = False
    is_tempered = chosen("model.rungs", _RUNGS if wants_tempering else 1) > 1
    is_large = not can_list(units, groups, MOST_ENUMERATED)

    sweeps = next(sweeps for most, sweeps in ((32, 10), (100, 3), (math.inf, 1)) if units <= most)
    plan = _plan_for_bits(units, data, is_tempered, is_large)
    if groups or is_pseudo:
        plan = _plan_for_sites(units, data, is_tempered, is_pseudo)
    rate = 0.2 if phases == "exact" and not is_pseudo else plan.rate
    batch_size = chosen("train.batch_size", plan.batch_size)
    epochs = max(1, plan.steps // math.ceil(len(data.train) / batch_size))
    return {
        "model.hidden": hidden,
        "model.phases": phases,
        "model.sweeps": math.ceil(sweeps / _RUNGS) if is_tempered else max(sweeps, plan.sweeps),
        "model.rungs": _RUNGS if is_tempered else 1,
        "model.chains": plan.chains,
        "model.clusters": suggested_clusters(data) if is_tempered or is_large else 0,
        "train.batch_size": batch_size,
        "train.weight_decay": float(f"{plan.decay:.2g}"),
        "train.epochs": epochs,
        "train.validate_every": max(1, epochs // plan.validations),
        "train.learning_rate": rate * (1 if config.states == "zero-one" else 0.25),
    }


class _Plan(NamedTuple):
    steps: int
    rate: float
    decay: float
    chains: int
    sweeps: int = 1
    batch_size: int = 100
    validations: int = 30


def _plan_for_bits(units: int, data: Dataset, is_tempered: bool, is_large: bool) -> _Plan:
    decay = min(0.005, units / 25 / len(data.train))  # A prior whose variance is 25 / units.
    return _Plan(
        steps=min(3000, 500_000 // units),
        rate=min(0.04, 3 / units),  # Sampling needs a rate at which the chains can keep up with the weights.
        decay=decay if is_tempered and is_large else 0.0,
        chains=50 if is_tempered else 100,
    )


def _plan_for_sites(units: int, data: Dataset, is_tempered: bool, is_pseudo: bool) -> _Plan:
    """A step passes over every weight, however few its rows, so it takes many rows and many sweeps."""
    weight = data.train.weight
    rows = len(data.train) if weight is None else float(weight.sum() ** 2 / (weight @ weight))
    decay = max(1, units / 200) / rows  # A prior whose variance is 1, or less in a large machine.
    steps = max(200, min(1500, 2_000_000 // units))
    # The curvature along the data's main direction of variance limits the rate.
    variance = max(1.0, _greatest_variance(data.train))
    if is_pseudo:  # Each weight is in two conditionals, so it takes twice the decay.
        rate = min(0.5, 2 / variance)
        return _Plan(steps // 2, float(f"{rate:.2g}"), 2 * decay, chains=16, batch_size=500, validations=10)
    rate = float(f"{min(0.05, 1 / variance**2):.2g}")
    # Long chains do more than many. Short ones leave deep minima unfound, into which the samples later fall.
    chains = 200 if is_tempered else 100
    if units > _MOST_TEMPERED_UNITS:  # A sweep then passes over more weights than the cache holds.
        chains = 500
    return _Plan(steps, rate, decay, chains, sweeps=1000 // chains, batch_size=500, validations=10)


def _greatest_variance(train: Split) -> float:
    """The largest eigenvalue of the rows' covariance, by power iteration."""
    rows = train.rows(slice(None, None, math.ceil(len(train) / 2000)))
    shares = np.ones(len(rows), rows.x.dtype) if rows.weight is None else rows.weight
    shares = shares / shares.sum()
    centred = rows.x - shares @ rows.x
    direction = np.random.default_rng(0).normal(size=centred.shape[1]).astype(centred.dtype)
    variance = 1.0
    for _ in range(20):
        direction = (centred @ direction * shares) @ centred / variance
        variance = max(float(np.linalg.norm(direction)), 1e-12)
    return variance
