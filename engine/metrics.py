"""What the name of a metric says about it."""

from collections.abc import Container, Mapping

Metrics = Mapping[str, Mapping[str, float]]
"""By split, then by name."""

_HIGHER = {"accuracy", "likelihood", "precision", "ndcg", "auc", "modes"}
_LOWER = {"loss", "error", "rmse", "nrmse", "mae"}


def main_metric(names: Container[str], objective: str = "") -> str:
    """The one among a split's metrics that says most, or an empty string."""
    return next((name for name in ("accuracy", "rmse", "log_likelihood", objective) if name in names), "")


def higher_is_better(name: str) -> bool | None:
    """None if the last word of the name does not say."""
    word = name.removesuffix("_at_10").rpartition("_")[2]
    return word in _HIGHER if word in _HIGHER | _LOWER else None
