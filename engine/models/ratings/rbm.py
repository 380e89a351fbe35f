"""Restricted Boltzmann machines for ratings, after Salakhutdinov, Mnih and Hinton (2007).

Each case (an item, or a user) has a machine of its own, with a softmax unit for each rating that it has and no
others. All the machines share their weights. With visible unit i at the level k_i,

    E = -Σ_i [ b_i(k_i) + Σ_j (h_j - ½) W_ij(k_i) ] - Σ_j h_j a_j

Two things depart from the paper, as most units have too few ratings to fix a free number for each level:

    W_ij(k) = Σ_r φ_r(k) U_irj       the shapes φ are a line, a parabola and so on over the levels
    b_i(k)  = its own part + a shared part + the level × (the unit's lean + the case's) + a term for popularity
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from reverie.engine.backend.cpu import rating_rbm
from reverie.engine.data.layouts.ratings import ITEM, USER
from reverie.engine.models.base import COUNT, Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.ratings.rater import Given, Rater
from reverie.engine.models.ratings.settings import RatingRBMSettings
from reverie.engine.models.showing import histogram, units_view
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Parameters

_WATCHED, _PIECE_VALUES = 1000, 1 << 19
_LEAN_PRIOR = 4.0
_BIAS_PRIOR = {"items": 1.0, "users": 10.0}
"""By what the cases are. A user has habits, such as never giving half stars; an item hardly does."""


class RatingRBM(Rater[RatingRBMSettings]):
    schema = RatingRBMSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.case_side = ITEM if self.config.cases == "items" else USER
        self.cases, self.units = self.sides[self.case_side], self.sides[1 - self.case_side]
        self.levels = torch.tensor(self.ratings.levels, dtype=self.dtype, device=self.device)
        levels, hidden = len(self.levels), self.config.hidden
        self.shapes = self.keep("shapes", self.zeros(levels, min(self.config.shapes, levels - 1)))
        """φ, as [levels, shapes]."""
        sizes = {
            "weights": (self.units.size, self.shapes.shape[1], hidden),
            "hidden_bias": (hidden,),
            "visible_bias": (self.units.size, levels),
            "shared_bias": (levels,),
            "unit_lean_bias": (self.units.size,),
            "case_lean_bias": (self.cases.size,),
            "popularity_bias": (2, levels),
        }
        learned = self.learned = Parameters(self, "", sizes)
        self.optimizer = Optimizer(learned)
        self.p, self.gradient = ({name: t[0] for name, t in each.items()} for each in (learned.values, learned.grad))
        self._precision, self._evidence = self._weigh_priors()
        popularities = self.cases.popularity, self.units.popularity
        self._facts = self.cases.starts, self.cases.others, self._level_of(self.cases.values), *popularities
        self.updates = self.keep("updates", self.zeros(dtype=torch.int64), within=COUNT)
        self._codes: tuple[int, Tensor] | None = None

    def start(self, train: Batch) -> None:
        shares = torch.bincount(self._level_of(self.cases.values), minlength=len(self.levels)).double().add(1)
        shares /= shares.sum()
        # Polynomials that are uncorrelated over the ratings, each counting for less than the one before.
        degrees = torch.arange(self.shapes.shape[1] + 1, device=self.device)
        polynomials = torch.linalg.qr(self.levels.double()[:, None] ** degrees * shares.sqrt()[:, None]).Q
        self.shapes.copy_(polynomials[:, 1:] / shares.sqrt()[:, None] / degrees[1:])
        self.p["shared_bias"].copy_(shares.log())
        rated = (self.units.counts > 0)[:, None, None]
        self.p["weights"].copy_(0.02 * self.random.normal(*self.p["weights"].shape) * rated)

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
                batch_size=self.batch_size,
                rows=lambda: Batch(self.cases.counts.nonzero()),
                monitor=self.watch,
                objective="rmse",
                capturable=False,  # Each batch has its own number of ratings.
            )
        ]

    def work(self) -> float:
        return self.p["weights"][0].numel() * self.rows * self.batch_size / self.cases.size

    def up(self, given: Given, levels: Tensor, cases: int) -> Tensor:
        """p(h_j = 1 | v) = σ(a_j + Σ_i W_ij(k_i)), as [cases, hidden]."""
        return given.totals(cases, self.p["weights"], self.shapes[levels]).add_(self.p["hidden_bias"]).sigmoid_()

    def support(self, h: Tensor, cases: Tensor, units: Tensor) -> Tensor:
        """b_i(k) + Σ_j (h_j - ½) W_ij(k), as [ratings, levels]. Its softmax is p(v_i = k | h).

        `h` has a row for each rating, or one for them all.
        """
        p = self.p
        lean = p["case_lean_bias"][cases] + p["unit_lean_bias"][units]
        total = p["visible_bias"].index_select(0, units).add_(p["shared_bias"]).addr_(lean, self.levels)
        total.addmm_(self._popularity(cases, units), p["popularity_bias"])
        rows = max(1, _PIECE_VALUES // p["weights"][0].numel())
        pieces = zip(units.split(rows), (h - 0.5).expand(len(units), -1)[:, None].split(rows), strict=True)
        tilts = torch.cat([p["weights"].index_select(0, some).mul_(states).sum(2) for some, states in pieces])
        return total.addmm_(tilts, self.shapes.T)

    def learn(self, batch: Batch) -> Phases:
        chosen, flat = batch.x[0, :, 0], self.learned.flat_grad
        ratings = int(self.cases.counts[chosen].sum())
        part = ratings / self.rows
        torch.mul(self.learned.flat, self._precision, out=flat).mul_(part)  # This batch's part of each prior.
        facts = *self._facts, self.levels, self.shapes
        if not rating_rbm.contrast(chosen, ratings, facts, self.p, self.gradient, self.config.cd_steps, self.random):
            self._contrast(chosen)
        yield "positive and negative phases"
        # Each is a mean over the ratings that bear on it, so that one rate suits rare and common units alike.
        flat.div_((self._evidence * part).clamp_(min=1))
        self.gradient["hidden_bias"].div_(len(chosen))
        self.optimizer.step()
        self.updates += 1
        yield "update"

    def _contrast(self, chosen: Tensor) -> None:
        """Add the model's statistics less the data's to the gradient, summed over these cases."""
        given, gradient = self.cases.of(chosen), self.gradient
        owners, units, cases, levels = given.owners, given.others, chosen[given.owners], self._level_of(given.values)
        h = h_model = self.up(given, levels, len(chosen))
        for _ in range(self.config.cd_steps):
            probabilities = self.support(self.random.bernoulli(h_model)[owners], cases, units).softmax(1)
            drawn = self.random.categorical(probabilities)
            h_model = self.up(given, drawn, len(chosen))
        dreamt, seen = (self.shapes[k, :, None] * (x - 0.5)[owners, None] for k, x in ((drawn, h_model), (levels, h)))
        excess = probabilities - torch.nn.functional.one_hot(levels, len(self.levels))
        gradient["weights"].index_put_((units,), dreamt - seen, accumulate=True)
        gradient["visible_bias"].index_put_((units,), excess, accumulate=True)
        gradient["unit_lean_bias"].index_put_((units,), excess @ self.levels, accumulate=True)
        gradient["case_lean_bias"].index_put_((cases,), excess @ self.levels, accumulate=True)
        gradient["shared_bias"].add_(excess.sum(0))
        gradient["popularity_bias"].addmm_(self._popularity(cases, units).T, excess)
        gradient["hidden_bias"].add_((h_model - h).sum(0))

    def _weigh_priors(self) -> tuple[Tensor, Tensor]:
        """For every learned number, its prior's precision, and that plus the ratings that bear on it."""
        precision, evidence = self.zeros(2, self.learned.size)
        precisions, evidences = self.learned.split(precision), self.learned.split(evidence)
        for name, strength in self._priors().items():
            counts = (self.cases if name == "case_lean_bias" else self.units).counts
            precisions[name].fill_(strength)
            evidences[name].view(len(counts), -1).copy_(counts[:, None] + strength)
        for name in ("shared_bias", "popularity_bias"):
            evidences[name].fill_(self.rows)
        return precision, evidence

    def _priors(self) -> dict[str, float]:
        """The precision of the Gaussian prior on each kind of number."""
        return {
            "weights": self.config.prior,
            "visible_bias": _BIAS_PRIOR[self.config.cases],
            "unit_lean_bias": _LEAN_PRIOR,
            "case_lean_bias": _LEAN_PRIOR,
        }

    def _level_of(self, values: Tensor) -> Tensor:
        return torch.bucketize(values, (self.levels[1:] + self.levels[:-1]) / 2)

    def _popularity(self, cases: Tensor, units: Tensor) -> Tensor:
        return torch.stack([self.cases.popularity[cases], self.units.popularity[units]], 1)

    def codes(self) -> Tensor:
        """p(h | v) of every case."""
        if self._codes is None or self._codes[0] != int(self.updates):
            pieces = ((self.cases.of(piece), piece.stop - piece.start) for piece in self.cases.pieces)
            codes = [self.up(given, self._level_of(given.values), cases) for given, cases in pieces]
            self._codes = int(self.updates), torch.cat(codes)
        return self._codes[1]

    def expect(self, pairs: Tensor) -> Tensor:
        """One pass up from the case's ratings, and one down to the unit that is asked for."""
        cases, units = pairs[:, self.case_side].contiguous(), pairs[:, 1 - self.case_side].contiguous()
        return self.support(self.codes().index_select(0, cases), cases, units).softmax(1) @ self.levels

    @cached_property
    def _watched_cases(self) -> tuple[Tensor, Given]:
        """Whole cases, as the ratings of a few would otherwise need the hidden units of nearly all."""
        chosen = self.cases.counts.nonzero()[:: max(1, self.rows // _WATCHED), 0]
        return chosen, self.cases.of(chosen)

    def watch(self) -> Figures:
        chosen, given = self._watched_cases
        h = self.up(given, self._level_of(given.values), len(chosen))
        expected = self.support(h[given.owners], chosen[given.owners], given.others).softmax(1) @ self.levels
        return {"rmse": (expected - given.values).square().mean().sqrt().double() * self.ratings.scale}

    def fold_in(self, items: Tensor, values: Tensor) -> Tensor:
        """The user starts as the stranger, and the few numbers that are theirs alone are fitted to their ratings."""
        users, levels = self.sides[USER], self._level_of(values)
        stranger, every = self.pairs_of(users.size - 1).T.contiguous()
        if self.case_side == USER:  # A new machine, whose hidden units follow from its ratings.
            h = self.up(Given(torch.zeros_like(items), items, values), levels, 1)
            support = self.support(h, stranger, every)
            effects = self.levels.expand(len(every), -1)[..., None]
            precision = self.zeros(1) + _LEAN_PRIOR
        else:  # A new visible unit in every machine.
            support = self.support(self.codes()[:-1], every, stranger)
            effects, precision = self._unit_effects(items)
        busier = users.popularity_of(torch.tensor(len(items), device=self.device)) - users.popularity[-1]
        support += busier * self.p["popularity_bias"][int(self.case_side != USER)]
        if self.case_side == USER:
            support += self.levels * _most_probable(support[items], effects[items], levels, precision)
        else:
            fitted = _most_probable(support[items], effects, levels, precision)
            weights, bias, lean = fitted.split([self.p["weights"][0].numel(), len(self.levels), 1])
            tilts = (self.codes()[:-1] - 0.5) @ weights.view_as(self.p["weights"][0]).T
            support += tilts @ self.shapes.T + bias + lean * self.levels
        return support.softmax(1) @ self.levels

    def _unit_effects(self, cases: Tensor) -> tuple[Tensor, Tensor]:
        """How a unit's weights, biases and lean each move its support in these cases, and their priors."""
        weights = torch.einsum("kr,nj->nkrj", self.shapes, self.codes()[cases] - 0.5).flatten(2)
        own = torch.cat([torch.eye(len(self.levels), device=self.device), self.levels[:, None]], 1)
        effects, priors = torch.cat([weights, own.expand(len(cases), -1, -1)], 2), self._priors()
        precision = [priors["weights"]] * weights.shape[2] + [priors["visible_bias"]] * len(own) + [_LEAN_PRIOR]
        return effects, effects.new_tensor(precision)

    def item_codes(self) -> Tensor:
        return self.codes() if self.case_side == ITEM else self.p["weights"][:, 0]

    def export(self) -> dict[str, Tensor]:
        return self.p | {"shapes": self.shapes, "levels": self.levels * self.ratings.scale + self.ratings.mean}

    def views(self) -> Sequence[Showing]:
        layers = {name.replace("_", " "): self.p[name] for name in ("weights", "visible_bias", "hidden_bias")}
        busiest = self.cases.counts.argsort(descending=True, stable=True)[:64]
        return [
            Showing("weights", lambda: histogram(layers), "weights"),
            *super().views(),
            Showing("hidden", lambda: units_view(self.codes()[busiest]), caption="The busiest cases' hidden units."),
        ]


def _most_probable(support: Tensor, effects: Tensor, levels: Tensor, precision: Tensor) -> Tensor:
    """The θ that makes `levels` most probable under softmax(support + effects θ) and a Gaussian prior.

    The problem is convex, and Newton's method solves it, with steps halved until they help.
    """

    def cost(theta: Tensor) -> Tensor:
        misfit = torch.nn.functional.cross_entropy(support + effects @ theta, levels, reduction="sum")
        return misfit + precision @ theta.square() / 2

    theta = torch.zeros_like(precision)
    for _ in range(30):
        probabilities = (support + effects @ theta).softmax(1)[..., None]
        centred = effects - (probabilities * effects).sum(1, keepdim=True)
        grad = precision * theta - centred[torch.arange(len(levels)), levels].sum(0)
        scaled = (centred * probabilities.sqrt()).flatten(0, 1)
        step = torch.linalg.solve(scaled.T @ scaled + precision.diag(), grad)
        if grad @ step < 1e-4:
            break
        theta = min((theta - step / 2**halvings for halvings in range(6)), key=cost)
    return theta
