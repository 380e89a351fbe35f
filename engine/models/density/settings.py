"""Settings of the density models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from reverie.engine.errors import InputError
from reverie.engine.settings import ModelSettings, Needs, Settings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset

_MOST_COMPONENTS = 100_000
_RESTART_WORK = 1e9
"""Multiply-adds that an iteration of all the restarts together may take, where their number is left to us."""
_MOST_SEARCHED_FEATURES = 64
_MOST_CODES = 12
_ROWS_A_CODE = 10
"""A column's values are taken as codes if they are so few, and have so many rows each on average."""


def _within_rows(key: str, count: int, settings: Settings, data: Dataset) -> None:
    if key not in settings.auto and count > len(data.train):
        raise InputError(f"{key} is {count:,}, but there are only {len(data.train):,} training rows.")


def _restarts(work: float, most: int) -> int:
    return max(1, min(most, int(_RESTART_WORK / work)))


def _distinct(data: Dataset, feature: int, rows: int | None = None) -> int:
    """How many values a feature has in the first training rows, or in all."""
    import numpy as np  # The settings load without it.

    values, known = data.train.x[:rows, feature], data.train.known
    return len(np.unique(values if known is None else values[known[:rows, feature]]))


def _ungrouped(data: Dataset) -> list[int]:
    grouped = {feature for group in data.encoding.groups for feature in range(*group)}
    return [feature for feature in range(data.encoding.features) if feature not in grouped]


def _categories(data: Dataset, roles: Mapping[str, str]) -> tuple[int, ...]:
    """The first feature of each one-hot group, and every other feature that has just a few values."""
    encoding = data.encoding
    if encoding.picture:
        return ()
    numbers = {name for name, role in roles.items() if role == "number"}
    # A lone column shows clusters only by how far apart its values are.
    most = min(_MOST_CODES if encoding.features > 1 else 2, len(data.train) // _ROWS_A_CODE)

    def holds_codes(feature: int) -> bool:
        if numbers and encoding.feature_names[feature] in numbers:
            return False
        limit = max(most, 2) if feature in encoding.bits else most
        return _distinct(data, feature, 100) <= limit and 2 <= _distinct(data, feature) <= limit

    return tuple(sorted([*filter(holds_codes, _ungrouped(data)), *(start for start, _ in encoding.groups)]))


@dataclass(frozen=True)
class SmootherSettings(ModelSettings):
    """An epoch tries one degree of smoothing."""

    def check(self, settings: Settings) -> None:
        if settings.train.patience or settings.train.tolerance:
            raise InputError(
                f"The {self.kind} model ends its own search, so train.patience and train.tolerance must be 0."
            )


@dataclass(frozen=True)
class HistogramSettings(SmootherSettings):
    kind = "histogram"
    implementation = ".histogram:HistogramDensity"

    bins: int = setting(
        0, "Bins along each feature; 0 chooses on held-out rows", low=0, high=10**7, auto=True, zero="chosen"
    )


@dataclass(frozen=True)
class KDESettings(SmootherSettings):
    kind = "kde"
    implementation = ".kde:KDE"

    kernel: Literal["gaussian", "epanechnikov", "box"] = setting(
        "gaussian", "The bump placed on each row; a box is flat out to the bandwidth"
    )
    bandwidth: float = setting(
        0.0,
        "The kernel's width, in the scaled inputs; 0 chooses on held-out rows",
        low=0,
        high=1e30,
        auto=True,
        zero="chosen",
    )

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if 0 < self.bandwidth < 1e-30:
            raise InputError(f"model.bandwidth must be 0 or at least 1e-30; got {self.bandwidth:g}.")


@dataclass(frozen=True)
class KNNSettings(SmootherSettings):
    kind = "knn"
    implementation = ".knn:KNN"

    neighbours: int = setting(
        0, "k; 0 chooses on held-out rows, or with no target takes √rows", low=0, auto=True, zero="chosen"
    )

    def needs(self) -> Needs:
        return Needs(target="optional")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        _within_rows("model.neighbours", self.neighbours, settings, data)
        return {}


@dataclass(frozen=True)
class NeighbourLessonSettings(SmootherSettings):
    kind = "nearest-neighbour-lesson"
    implementation = ".lessons:NeighbourLesson"

    def needs(self) -> Needs:
        return Needs(target="classes")

    def check(self, settings: Settings) -> None:
        super().check(settings)
        data = settings.data
        if data.source != "unequal" or data.normalize != "none" or data.test_source or not data.validation:
            raise InputError(
                "This lesson needs the true densities, so it runs only on its own data, unscaled and with "
                "validation rows. For other data use the knn preset."
            )


@dataclass(frozen=True)
class KMeansSettings(ModelSettings):
    kind = "kmeans"
    implementation = ".kmeans:KMeans"

    components: int = setting(
        8, "Clusters; auto is one for each class, or else 8", low=1, high=_MOST_COMPONENTS, auto=True
    )
    restarts: int = setting(1, "Fits from different starts, of which the best is kept", low=1, high=1000, auto=True)
    start: Literal["k-means++", "random"] = setting("k-means++", "How the rows that are the first centres are drawn")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        _within_rows("model.components", self.components, settings, data)
        count = self.components
        if "model.components" in settings.auto:
            count = min(len(data.encoding.classes) if 1 < len(data.encoding.classes) <= 100 else count, len(data.train))
        # A distance costs far more than its multiply-adds when there are few features.
        work = len(data.train) * count * (data.encoding.features + 100)
        return {"model.components": count, "model.restarts": _restarts(work, 10)}


@dataclass(frozen=True)
class GMMSettings(ModelSettings):
    kind = "gmm"
    implementation = ".gmm:GMM"

    components: int = setting(
        0, "Gaussians; 0 chooses their number by BIC", low=0, high=_MOST_COMPONENTS, auto=True, zero="chosen"
    )
    most_components: int = setting(10, "The most Gaussians that BIC is offered", low=1, high=100, auto=True)
    trials: int = setting(
        0, "Merges and splits of the best fits to try at a time, while BIC chooses", low=0, high=100, auto=True
    )
    categories: tuple[int, ...] = setting(
        (),
        "Features, from 0, that hold a few codes or start a one-hot group, and get probabilities and no Gaussian",
        low=0,
        auto=True,
    )
    codes: tuple[int, ...] = setting(
        (), "How many values each of those features has, leaving out the one-hot groups", low=1, high=1000, auto=True
    )
    covariance: Literal["full", "diagonal", "spherical", "tied"] = setting(
        "full", "The shape of each Gaussian; tied is one full shape for all", auto=True
    )
    restarts: int = setting(1, "Fits from different starts, of which the best is kept", low=1, high=1000, auto=True)
    start: Literal["k-means", "k-means++", "random"] = setting(
        "k-means", "The first means: those that k-means finds, or rows drawn by k-means++ or at random", auto=True
    )
    variance_floor: float = setting(
        1e-6, "The least variance, as a share of that within the first clusters", above=0, high=1, auto=True
    )
    rounding: bool = setting(True, "Let no Gaussian be narrower than the step to which a column was rounded")

    def sizes(self, rows: int) -> range:
        """The numbers of components to fit."""
        most = min(self.most_components, max(1, rows // 2))
        return range(self.components, self.components + 1) if self.components else range(1, most + 1)

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        _within_rows("model.components", self.components, settings, data)
        rows = len(data.train)
        categories = _categories(data, settings.data.roles) if "model.categories" in settings.auto else self.categories
        if max(categories, default=0) >= data.encoding.features:
            last = data.encoding.features - 1
            raise InputError(f"model.categories names feature {max(categories)}, but the last is {last}.")
        one_hot = sum(stop - start - 1 for start, stop in data.encoding.groups if start in categories)
        features = data.encoding.features - len(categories) - one_hot
        covariance = self.covariance
        if "model.covariance" in settings.auto and (features > 128 or rows < 2 * features):
            covariance = "diagonal"
        each = features * (features if covariance in ("full", "tied") else 4)
        incomplete = 0 if data.train.known is None else int((~data.train.known).any(1).sum())
        work = (rows + 10 * incomplete) * (each + 300)  # For one component.
        most = self.most_components
        if "model.most_components" in settings.auto:
            most = 20 if work * sum(range(21)) <= _RESTART_WORK else 10
        sizes = replace(self, most_components=most).sizes(rows)
        restarts = _restarts(work * sum(sizes), 8 if self.components else 2)
        restarts = restarts if "model.restarts" in settings.auto else self.restarts
        return {
            "model.covariance": covariance,
            "model.categories": categories,
            "model.codes": tuple(_distinct(data, feature) for feature in _ungrouped(data) if feature in categories),
            "model.most_components": most,
            "model.trials": 4 if features <= _MOST_SEARCHED_FEATURES else 0,
            "model.restarts": restarts,
            # k-means tends to lead every restart to the same place, so it pays only when they are few.
            "model.start": "k-means" if restarts < 4 else "k-means++",
            "model.variance_floor": 0.1 if data.encoding.picture else 1e-6,
        }


@dataclass(frozen=True)
class EMLessonSettings(GMMSettings):
    kind = "em-lesson"
    implementation = ".lessons:EMLesson"

    def check(self, settings: Settings) -> None:
        if not self.components or self.restarts != 1 or "model.restarts" in settings.auto:
            raise InputError("This lesson follows one fit: give model.components, and leave model.restarts at 1.")
        if self.covariance != "full" or "model.covariance" in settings.auto:
            raise InputError("This lesson sets the covariances itself, so model.covariance must be full.")
        if self.categories or "model.categories" in settings.auto:
            raise InputError("This lesson takes every feature as a number, so model.categories must be empty.")
