"""The settings of the sampler and of annealing, which every Boltzmann machine has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from reverie.engine.errors import InputError
from reverie.engine.settings import ModelSettings, Settings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset, Encoding

_MOST_CLUSTERS, _CLUSTER_ROWS = 20, 25


@dataclass(frozen=True)
class ChainSettings(ModelSettings):
    clusters: int = setting(
        0, "Clusters of the training rows from which tempering and annealing start; 0 for the mean row alone",
        low=0, high=1000, zero="none", auto=True,
    )  # fmt: skip
    ais_chains: int = setting(
        100, "Annealing runs that estimate the likelihood; 0 for none, and no summary of samples",
        low=0, high=100_000, zero="none", measures=True,
    )  # fmt: skip
    ais_temperatures: int = setting(
        0, "Steps in each annealing run; 0 for as many as it needs, up to 5,000",
        low=0, high=10**8, zero="chosen", measures=True,
    )  # fmt: skip
    summary_samples: int = setting(
        500, "Samples that the final evaluation compares with the data; 0 for none",
        low=0, high=100_000, zero="none", measures=True,
    )  # fmt: skip
    sample_from: Literal["noise", "chains"] = setting(
        "noise", "Where samples start: annealed from noise, or at the chains that training left"
    )

    def check(self, settings: Settings) -> None:
        if self.ais_chains == 1:
            raise InputError("model.ais_chains must be 0, or at least 2 to give an interval.")


def suggested_clusters(data: Dataset, has_real_modes: bool = False) -> int:
    """More than the data has modes does no harm. Real values are clustered only if they have distinct modes."""
    if data.encoding.inputs not in ("bits", "states") and not has_real_modes:
        return 0
    return min(_MOST_CLUSTERS, len(data.train) // _CLUSTER_ROWS)


def is_spin_data(encoding: Encoding) -> bool:
    """Whether every column is −1 or 1. An export then gives the weights for those values."""
    sites = encoding.sites()
    return bool(sites) and not encoding.groups and all(site.states == ["-1", "1"] for site in sites)
