"""The views of the density models."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.plane import POINTS, PlaneModel, restored_columns
from reverie.engine.models.showing import TILES, rows_view
from reverie.engine.views import Bars, Curve, Line, Table, View

if TYPE_CHECKING:
    from reverie.engine.models.density.clustering import Clustering
    from reverie.engine.models.density.knn import KNN
    from reverie.engine.models.density.mixture_model import MixtureModel
    from reverie.engine.models.density.smoother import Smoother

LogDensity = Callable[[Tensor, float], Tensor]
"""Of some rows, at one degree of smoothing."""


def cluster_views(
    model: Clustering[Any], field: Callable[[], tuple[str, Tensor]], outlines: Callable[[], list[Line]] = list
) -> list[Showing]:
    """`field` gives what the shading measures, and each cluster's share of it over the plane's grid."""

    def clusters() -> View:
        plane = model.plane
        x = model.data["train"].x[model.shown]
        paths = [*outlines(), plane.path(model.means.to(x), dots=True)]
        label, shares = field() if plane.whole else ("", None)
        return plane.scatter(x, model.colours[model.leader], field=shares, paths=paths, field_label=label)

    def sizes() -> View:
        weights = model.weights[:TILES]
        return Bars(tuple(map(str, range(len(weights)))), to_array(weights), value_label="share of rows")

    offered = [
        Showing("clusters", clusters, caption="The E step colours the rows; the M step moves the clusters."),
        Showing("means", lambda: _means(model), caption="The middle of each cluster."),
    ]
    if model.coding.picture:
        offered.reverse()
    return [Showing("sizes", sizes, "weights", "Each cluster's share of rows."), *offered]


def mixture_views(model: MixtureModel) -> list[Showing]:
    def field() -> tuple[str, Tensor]:
        log_p, r = model.infer(model.best, model.categories.split(Batch(model.plane.grid.double())))
        if model.stage:  # The lesson's second stage shows regions.
            return "", r.T
        return "density", (r * _brightness(log_p)).T

    def choice() -> View:
        counts = np.array([len(fit.means) for fit in model.fits])
        bics = to_array(model.bic(model.merits))
        lowest = np.array([bics[counts == size].min() for size in model.sizes])
        line = Line("", np.array(model.sizes), np.where(np.isfinite(lowest), lowest, np.nan))
        return Curve((line,), "components", marks=((len(model.means), "best"),), y_label="BIC")

    offered = cluster_views(model, field, lambda: _ellipses(model))
    if model.coding.features == 1:
        caption = "The mixture, over a histogram of the data."
        offered.insert(1, Showing("density", lambda: _density(model, model.score, "mixture"), caption=caption))
    offered.append(Showing("samples", lambda: _samples(model, model.sample), caption="Drawn from the mixture."))
    if len(model.sizes) > 1:
        offered.append(Showing("choice", choice, "curve", "BIC by components. The lowest wins."))
    return offered


def density_views(
    model: Smoother[Any], log_density: LogDensity, caption: str, draw: Callable[[int, float], Tensor], drawn: str
) -> list[Showing]:
    def samples() -> View:
        return _samples(model, lambda count: draw(count, _shown_value(model)), _label(model))

    return [*_smoother_views(model, log_density, caption), Showing("samples", samples, caption=drawn)]


def neighbour_views(model: KNN) -> list[Showing]:
    classes = model.coding.classes

    def regions() -> View:
        rows = model.data["train"].spread(POINTS // 2)
        votes = model.vote(model.neighbours(model.plane.grid, int(_shown_value(model)))[1])
        return model.plane.scatter(rows.x, rows.y, classes, votes)

    def neighbours() -> View:
        cases = model.examples.spread(8).x
        indices = model.neighbours(cases, 7)[1]
        names = [[str(classes[model.y[n]]) if classes else "near" for n in row] for row in indices.tolist()]
        rows = torch.cat([cases[:, None], model.x[indices]], 1).flatten(0, 1)
        return rows_view(rows, model.coding, tuple(label for row in names for label in ("case", *row)))

    caption = "The ball is small where rows are dense."
    offered = _smoother_views(model, lambda x, k: model.log_density(*model.neighbours(x, int(k))), caption)
    if classes and not model.coding.picture:
        offered.insert(1, Showing("regions", regions, caption="The vote at each place; a greater k smooths it."))
    return [*offered, Showing("neighbours", neighbours, caption="Each case, then the training rows nearest to it.")]


def unit_circle(like: Tensor) -> Tensor:
    angles = torch.linspace(0, 2 * math.pi, 49).to(like)
    return torch.stack([angles.cos(), angles.sin()], 1)


def _smoother_views(model: Smoother[Any], log_density: LogDensity, caption: str) -> list[Showing]:
    def search() -> View:
        values, metrics = to_array(model.tried[model.tried[:, 0].argsort()]).T
        if np.isfinite(metrics).sum() > 4:  # Far too little smoothing scores so badly that it would flatten the rest.
            best = metrics[values == model.value][0]
            usual = np.median(metrics[np.isfinite(metrics)])
            metrics = np.where(abs(metrics - best) > 50 * abs(usual - best) + 1, np.nan, metrics)
        line = Line("held out", np.log2(values), metrics)
        marks = ((math.log2(model.value), f"{model.value:.3g}"),)
        return Curve((line,), f"log2 {model.setting}", marks=marks, y_label=model.objective)

    def density() -> View:
        return _density(model, lambda x: log_density(x, _shown_value(model)), _label(model))

    offered = [Showing("search", search, "curve", f"The held-out {model.objective} of each value tried.")]
    return [*offered, Showing("density", density, caption=caption)] if model.coding.features <= 2 else offered


def _shown_value(model: Smoother[Any]) -> float:
    """The value just tried, and once the search is over, the best."""
    is_over = model.next_value() is None or len(model.tried) in (0, model.settings.train.epochs)
    return model.value if is_over else float(model.tried[-1, 0])


def _label(model: Smoother[Any]) -> str:
    return f"{model.setting} {_shown_value(model):.4g}"


def _density(model: PlaneModel[Any], score: Callable[[Tensor], Tensor], name: str) -> View:
    """For two features, a field. For one, a curve in the user's units beside a histogram of the training rows."""
    plane, train = model.plane, model.data["train"]
    if model.coding.features > 1:
        field = _brightness(score(plane.grid))
        return plane.scatter(train.spread(POINTS // 4).x, names=[name], field=field, field_label="density")
    train = train.spread(100 * POINTS)
    line = plane.line()
    along = plane.path(line).x
    weights = np.ones(len(train)) if train.weight is None else to_array(train.weight)
    counts, edges = np.histogram(plane.path(train.x).x, 40, (along[0], along[-1]), weights=weights / weights.sum())
    fitted = Line(name, along, to_array((score(line) + model.coding.log_jacobian).exp()))
    seen = Line("data", (edges[1:] + edges[:-1]) / 2, counts / np.diff(edges), dots=True)
    return Curve((fitted, seen), plane.labels[0], y_label="density")


def _brightness(log_p: Tensor) -> Tensor:
    """Levels in [0, 1]: the root of the density, so that one sharp peak does not leave the rest dark."""
    log_p = log_p.clamp(min=-1e30)
    return ((log_p - log_p.quantile(0.995)) / 2).exp().clamp(max=1)


def _samples(model: PlaneModel[Any], sample: Callable[[int], Tensor], name: str = "samples") -> View:
    """Pictures, or points among the training rows."""
    if model.coding.picture:
        return rows_view(sample(TILES), model.coding)
    x = model.data["train"].spread(POINTS // 2).x
    groups = torch.arange(2, device=x.device).repeat_interleave(len(x))
    return model.plane.scatter(torch.cat([x, sample(len(x))]), groups, ("data", name))


def _ellipses(model: MixtureModel) -> list[Line]:
    """Each Gaussian at two standard deviations, projected on the plane."""
    axes = model.plane.axes.double()
    projected = axes.T @ model.covariances if model.best.full else axes.T * model.covariances[:, None]
    variances, directions = torch.linalg.eigh(projected @ axes)
    rims = 2 * unit_circle(axes) * variances.clamp(min=0).sqrt()[:, None] @ directions.mT @ axes.T
    return [model.plane.path(rim.to(model.dtype)) for rim in model.means[:, None] + rims]


def _means(model: Clustering[Any]) -> View:
    means = model.means[:TILES]
    shares = tuple(f"{share:.0%}" for share in model.weights[:TILES].tolist())
    if model.coding.picture:
        return rows_view(means, model.coding, shares)
    columns = restored_columns(model.coding, to_array(means))
    names = list(columns)[:TILES]
    rows = zip(map(str, range(len(means))), shares, *(_cells(columns[name]) for name in names), strict=True)
    return Table(("cluster", "share", *names), tuple(rows))


def _cells(column: Array) -> list[str]:
    """Numbers share one count of decimals, which gives their range about four digits."""
    if column.dtype.kind != "f":
        return [str(value) for value in column.tolist()]
    decimals = 3 - int(np.floor(np.log10(np.nan_to_num(np.ptp(column) or abs(column[0]), nan=1) or 1)))
    return [f"{value:z.{max(decimals, 0)}f}" if abs(decimals) < 10 else f"{value:.4g}" for value in column.tolist()]
