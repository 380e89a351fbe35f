"""A mixture of Gaussians, fitted by expectation maximisation. The equations are in mixture.py."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.density.clustering import Clustering, Update
from reverie.engine.models.density.columns import log_jacobians, resolution
from reverie.engine.models.density.drawing import density_curve, glow, samples_view
from reverie.engine.models.density.gaps import Guess, guesses
from reverie.engine.models.density.mixture import Mixture
from reverie.engine.models.density.seeds import Seeds, assign, by_weight, spread_at, weights_of
from reverie.engine.models.density.settings import GMMSettings
from reverie.engine.views import Curve, Line, View

_SMALL = 10_000
"""Training values up to which float64 costs nothing worth saving."""


class GMM(Clustering[GMMSettings]):
    schema = GMMSettings
    score_kind: Literal["exact"] = "exact"

    def __init__(self, setup: Setup) -> None:
        config = setup.settings[0].model
        assert isinstance(config, GMMSettings)
        self.sizes = config.sizes(setup.rows)
        counts = [count for count in self.sizes for _ in range(config.restarts if count > 1 else 1)]
        super().__init__(setup, len(counts), max(counts))
        self.fits = [Mixture(self, f"fit{i}", count, config.covariance) for i, count in enumerate(counts)]
        self.floor = self.keep("floor", self.zeros(self.coding.features, dtype=torch.float64))
        """The least variance of each feature."""
        self.varies = self.keep("varies", self.zeros(self.coding.features, dtype=torch.bool))
        self.precision = torch.float64 if self.rows * self.coding.features <= _SMALL else self.dtype

    def start(self, train: Batch) -> None:
        super().start(train)
        seeds = Seeds(train, self.random, self.sizes[-1])
        starts = [seeds.draw(len(fit.means), self.config.start) for fit in self.fits]
        x, weight = seeds.rows.x, weights_of(seeds.rows).double()
        within = [weight @ (x - means[assign(x, means)[1]]).square_() / weight.sum() for means in starts]
        self._set_floor(train, within[-1])
        for fit, means, variances in zip(self.fits, starts, within, strict=True):
            fit.start(means, variances.maximum(self.floor))

    def _set_floor(self, train: Batch, within: Tensor) -> None:
        """Without a floor, a Gaussian that shrinks onto one value has an infinite likelihood."""
        x, steps = train.x, resolution(train)
        self.varies.copy_(steps > 0)
        if self.coding.picture:
            self.floor.fill_(self.config.variance_floor * (float(within.mean()) or 1.0))
            return
        floor = (self.config.variance_floor * within).maximum(1e-12 * (x.amax(0) - x.amin(0)).double().square())
        if self.config.rounding:
            floor = floor.maximum(steps.square() / 12)  # The variance of a value spread evenly over one step.
        # At this variance the density at the mean is 1, so a constant column leaves the likelihood as it is.
        constant = 0.0 if self.config.covariance == "spherical" and self.varies.any() else 1 / (2 * math.pi)
        self.floor.copy_(floor.masked_fill(~self.varies, constant))

    def stages(self) -> Sequence[Stage]:
        chooses = len(self.sizes) > 1 and not self.settings.train.patience
        return [self.em_stage("bic" if chooses else "log_likelihood", maximize=not chooses)]

    def expect(self, fit: int, rows: Batch) -> tuple[Tensor, Update]:
        mixture, x = self.fits[fit], rows.x.to(self.precision)
        log_likelihoods, shares = mixture.expect(x)
        weight = weights_of(rows).double()
        whole = weight if rows.known is None else weight * rows.known.all(1)
        found = mixture.gather(x, shares if rows.weight is rows.known is None else shares * whole.to(x.dtype))
        for guess in self._guesses(mixture, x, rows.known, log_likelihoods, shares):
            found += guess.statistics(weight[guess.rows], found.about)
        self.colour(fit, shares)
        merit = log_likelihoods.double() @ weight / weight.sum() - self._penalty(mixture)
        return merit, lambda: mixture.maximize(found, self.floor)

    def _guesses(
        self, mixture: Mixture, x: Tensor, known: Tensor | None, log_likelihoods: Tensor, shares: Tensor
    ) -> Iterator[Guess]:
        """On the way, corrects the E step's results for each row with gaps."""
        for guess in () if known is None else guesses(mixture, x, known):
            # Only the known values are converted to the user's units.
            unconverted = self._log_jacobians[guess.missing].sum(1)
            log_likelihoods[guess.rows] = (guess.log_likelihoods - unconverted).to(x.dtype)
            shares[:, guess.rows] = guess.shares.to(x.dtype)
            yield guess

    @cached_property
    def _log_jacobians(self) -> Tensor:
        return self.floor.new_tensor(log_jacobians(self.coding))

    def _penalty(self, mixture: Mixture) -> float:
        """BIC = -2 log L + parameters × log N. This is its second term, in nats a row."""
        return mixture.free_parameters * math.log(self.rows) / (2 * self.rows)

    def monitor(self) -> Figures:
        merit = self.merits.max()
        return {"log_likelihood": merit + self._penalty(self.best) + self.coding.log_jacobian, "bic": self._bic(merit)}

    def _bic(self, merit: Tensor) -> Tensor:
        return -2 * self.rows * (merit + self.coding.log_jacobian)

    def measure(self, batch: Batch) -> Figures:
        return {"log_likelihood": self.score(batch.x, batch.known).double() + self.coding.log_jacobian}

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = yield from super().evaluate(parts, final)
        for name, figures in results.items():
            if name == "train":
                merit = figures["log_likelihood"] - self.coding.log_jacobian - self._penalty(self.best)
                figures["bic"] = self._bic(merit)
        return results

    @property
    def best(self) -> Mixture:
        return self.fits[self.leader]

    @property
    def means(self) -> Tensor:
        return self.best.means

    @property
    def weights(self) -> Tensor:
        return self.best.weights

    def _infer(self, x: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor]:
        found = self.best.expect(x)
        for _ in self._guesses(self.best, x, known, *found):
            pass
        return found

    def score(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        return self._infer(x, known)[0]

    def encode(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        """The responsibilities."""
        return self._infer(x, known)[1].T.to(x.dtype)

    def decode(self, codes: Tensor) -> Tensor:
        return codes @ self.means.to(codes.dtype)

    def predict(self, x: Tensor, known: Tensor | None = None) -> Prediction:
        return Prediction(self.encode(x, known), clusters=True)

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The expected value of what is missing, given the rest."""
        if known is None:
            return self.decode(self.encode(x))
        filled = x.clone()
        for guess in guesses(self.best, x, known):
            filled[guess.rows] = (guess.shares[..., None] * (self.means[:, None] + guess.deviations)).sum(0).to(x.dtype)
        return torch.where(known, x, filled)

    def sample(self, count: int, temperature: float = 1.0) -> Tensor:
        """`temperature` scales each Gaussian's variance."""
        scale, chosen = (
            self.varies * self.floor.new_tensor(spread_at(temperature)),
            by_weight(self.random, self.weights, count),
        )
        noise = self.random.around(torch.zeros(count, self.coding.features, dtype=self.dtype, device=self.device))
        return self.best.draw(chosen, noise, scale)

    def remarks(self) -> Sequence[str]:
        count, said = len(self.means), list(super().remarks())
        if len(self.sizes) > 1:
            edge = " Raise model.most_components to offer it more." if count == self.config.most_components else ""
            said.append(f"BIC chose {count} of up to {self.sizes[-1]} components.{edge}")
        fewest = self.coding.features + 1 if self.config.covariance == "full" else 2
        if starved := int((self.weights * self.rows < fewest - 0.5).sum()):
            said.append(
                f"{starved} of the {count} components hold fewer than {fewest} rows, too few to fix a shape, "
                "so the variance floor sets their width and flatters the training likelihood."
            )
        return said

    def export(self) -> dict[str, Tensor]:
        return super().export() | {"covariances": self.best.covariances}

    def work(self) -> float:
        return self.rows * self.fits[-1].covariances.numel()

    # Views.

    def views(self) -> Sequence[Showing]:
        offered = list(super().views())
        if self.coding.features == 1:
            offered.insert(1, Showing("density", self._curve, caption="The mixture, over a histogram of the data."))
        offered.append(
            Showing("samples", lambda: samples_view(self, self.plane, self.sample), caption="Drawn from the mixture.")
        )
        if len(self.sizes) > 1:
            offered.append(Showing("choice", self._choice, "curve", "BIC by components. The lowest wins."))
        return offered

    def field(self) -> Tensor:
        log_likelihoods, shares = self.best.expect(self.plane.grid.double())
        return (shares * glow(log_likelihoods)).T

    def outlines(self) -> list[Line]:
        """Each Gaussian's ellipse at two standard deviations, as its shadow falls on the plane."""
        mixture, axes = self.best, self.plane.axes.double()
        shadows = axes.T @ mixture.covariances @ axes if mixture.full else axes.T * mixture.covariances[:, None] @ axes
        variances, directions = torch.linalg.eigh(shadows)
        angles = torch.linspace(0, 2 * math.pi, 49).to(axes)
        circle = 2 * torch.stack([angles.cos(), angles.sin()], 1)
        rims = mixture.means[:, None] + circle * variances.clamp(min=0).sqrt()[:, None] @ directions.mT @ axes.T
        return [self.plane.path(rim.to(self.dtype)) for rim in rims]

    def _curve(self) -> View:
        return density_curve(self, self.plane, self.score, "mixture")

    def _choice(self) -> View:
        counts, bics = np.array([len(fit.means) for fit in self.fits]), to_array(self._bic(self.merits))
        line = Line("bic", np.array(self.sizes), np.array([bics[counts == size].min() for size in self.sizes]))
        return Curve((line,), "components", marks=((len(self.means), "best"),))
