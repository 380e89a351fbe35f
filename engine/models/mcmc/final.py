"""A Boltzmann machine's final evaluation: log Z from both sides, and a summary of its samples. The run stores each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reverie.engine.caveats import Caveat
from reverie.engine.models.base import Figures, Model, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.mcmc.annealing import LogPartition, anneal_in_reverse
from reverie.engine.models.mcmc.path import Path
from reverie.engine.models.mcmc.resemblance import describe, resemblance
from reverie.engine.models.mcmc.sampling import Sampler

_ANNEALING = ("model.ais_chains", "model.ais_temperatures")
_REVERSE_STREAM, _SUMMARY_STREAM = 12, 13
"""Each estimate has a random stream of its own, so that every command finds the same for the same weights."""
_WIDE = 2.0
"""Nats. A likelihood that is less sure than this gets a caveat, unless it is within `_WIDE_SHARE` of itself."""
_WIDE_SHARE = 0.02


@dataclass(frozen=True)
class Bracket:
    forward: LogPartition
    reverse: Tensor | None = None
    """[R, 1]"""

    def likelihoods(self, unnormalised: Tensor, place: Tensor | slice = slice(None)) -> Figures:
        """From log Σ_h exp(−E) [R, rows]. The interval covers the forward estimate's own, and the reverse estimate."""
        value = unnormalised - self.forward.value[:, place]
        if self.forward.margin is None:
            return {"log_likelihood": value}
        margin = self.forward.margin[:, place]
        lower, upper = value - margin, value + margin
        if self.reverse is None:
            return {"log_likelihood": value, "log_likelihood_lower": lower, "log_likelihood_upper": upper}
        reverse = unnormalised - self.reverse
        return {
            "log_likelihood": value,
            "log_likelihood_reverse": reverse,
            "log_likelihood_lower": lower.minimum(reverse),
            "log_likelihood_upper": upper.maximum(reverse),
        }

    def remarks(self, found: Figures) -> list[str]:
        """`found` holds the means of `likelihoods` over a split."""
        if self.forward.margin is None:
            return []
        value = found["log_likelihood"]
        below = float((value - found["log_likelihood_lower"]).max())
        above = float((found["log_likelihood_upper"] - value).max())
        directions = "" if self.reverse is None else ", forwards and in reverse"
        remarks = [
            f"log_likelihood is estimated by annealed importance sampling ({self.forward.chains:,} chains, "
            f"{self.forward.temperatures:,} temperatures{directions}): it may be {below:.2g} nats lower or "
            f"{above:.2g} higher."
        ]
        if max(below, above) > max(_WIDE, _WIDE_SHARE * float(value.abs().max())):
            advice = f"`reverie eval RUN --set model.ais_temperatures={4 * self.forward.temperatures}` refines it."
            remarks.append(Caveat(f"The annealed chains disagree, so log_likelihood is uncertain. {advice}"))
        return remarks


def stored_log_partition(model: Model[Any], estimate: Work[LogPartition], name: str = "log_z") -> Work[LogPartition]:
    """The `estimate` is run only if the model has none under this name."""

    def compute() -> Work[tuple[Figures, int]]:
        value, margin, temperatures, chains = yield from estimate
        counts = value.new_tensor([temperatures, chains]).expand(model.replicas, 2)
        return {"value": value, "counts": counts} | (
            {} if margin is None else {"margin": margin}
        ), temperatures * chains

    found = yield from model.estimates.get(name, compute(), _ANNEALING)
    temperatures, chains = map(int, found["counts"][0].tolist())
    return LogPartition(found["value"], found.get("margin"), temperatures, chains)


def bracket(
    model: Model[Any], forward: LogPartition, path: Path, split: Batch, to_units: Callable[[Tensor], Tensor]
) -> Work[Bracket]:
    """Anneal in reverse too, from rows of a `split`, which `to_units` turns into visible units [R, rows, features]."""

    def compute() -> Work[tuple[Figures, int]]:
        rows = split.x[torch.arange(forward.chains, device=model.device) * len(split) // forward.chains]
        with path.random.aside(_REVERSE_STREAM):
            log_weights = yield from anneal_in_reverse(path, to_units(rows), forward.temperatures)
        return {"value": log_weights.mean(1, keepdim=True)}, forward.temperatures * forward.chains

    return Bracket(forward, (yield from model.estimates.get("reverse_log_z", compute(), _ANNEALING))["value"])


def summarise_samples(sampler: Sampler, splits: Mapping[str, Batch], results: Mapping[str, Figures]) -> Work[list[str]]:
    """Adds to the training split's `results`, and returns a remark. A stack of replicas cannot sample, so has none."""
    model = sampler.model
    count = model.config.summary_samples
    if not (count and model.config.ais_chains and "train" in splits and model.replicas == 1):
        return []

    def compute() -> Work[tuple[Figures, int]]:
        with model.random.aside(_SUMMARY_STREAM):
            samples, caveats = yield from sampler.sample(count)
            held_out = splits.get("test") or splits.get("validation")
            found = resemblance(samples, splits["train"], held_out, model.coding, model.random)
        found |= {"samples": samples.new_tensor(count), "caveats": samples.new_tensor(len(caveats))}
        return {name: value.view(1, 1) for name, value in found.items()}, count

    found = yield from model.estimates.get("samples", compute(), ("model.summary_samples",))
    remark = describe({name: float(value) for name, value in found.items()})
    if found["caveats"]:
        remark += " Their chains had not forgotten their start."
    results["train"].update({name: value[0] for name, value in found.items() if name.startswith("sample_")})
    return [remark]
