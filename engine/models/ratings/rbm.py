"""Restricted Boltzmann machines for ratings (lecture 12; Salakhutdinov, Mnih and Hinton 2007).

Each case (an item, or a user) has a machine of its own, with a softmax unit for each rating that it has and no
others. All the machines share their weights. With visible unit i at the level kᵢ,

    E = −Σᵢ aᵢ(kᵢ) − Σⱼ hⱼ bⱼ − Σᵢⱼ (hⱼ − ½) Wᵢⱼ(kᵢ)

Two things depart from the paper, as most units have too few ratings to fix a free number for each level:

    Wᵢⱼ(k) = Σ_r φ_r(k) U_irj      the shapes φ are a line, a parabola and so on over the levels
    aᵢ(k)  = its own term + a shared term + the level × (the unit's lean + the case's) + a term for popularity
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from reverie.engine.backend.sparse import gather_dot, gather_sum, scatter_outer, segment_sum
from reverie.engine.data.layouts.ratings import ITEM, USER
from reverie.engine.models.base import COUNT, Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.diagrams import FEW_UNITS
from reverie.engine.models.ratings.base import RatingModel
from reverie.engine.models.ratings.machines import UserMachines
from reverie.engine.models.ratings.new_user import expect_for_new_user
from reverie.engine.models.ratings.settings import RatingRBMSettings
from reverie.engine.models.showing import histogram, units_view
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Parameters

_MONITORED_RATINGS = 1000
Machines = tuple[Tensor, Tensor, Tensor]
"""Some cases, and then for each of their ratings: its case's place among those (its group), and its visible unit."""


class RatingRBM(RatingModel[RatingRBMSettings]):
    schema = RatingRBMSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.case_side = ITEM if self.config.cases == "items" else USER
        self.cases = self.sides[self.case_side]
        self.units = self.sides[1 - self.case_side]
        self.levels = torch.tensor(self.ratings.levels, dtype=self.dtype, device=self.device)
        self.given_levels = self.level_of(self.cases.values)
        levels = len(self.levels)
        self.shapes = self.keep("shapes", self.zeros(levels, min(self.config.shapes, levels - 1)))  # φ
        sizes = {
            "weights": (self.units.size, self.shapes.shape[1], self.config.hidden),  # U
            "hidden_bias": (self.config.hidden,),
            "visible_bias": (self.units.size, levels),
            "shared_bias": (levels,),
            "unit_lean_bias": (self.units.size,),
            "case_lean_bias": (self.cases.size,),
            "popularity_bias": (2, levels),  # For the case's popularity, and the unit's.
        }
        self.learned = Parameters(self, "", sizes)
        self.values = {name: tensor[0] for name, tensor in self.learned.values.items()}
        self.grad = {name: tensor[0] for name, tensor in self.learned.grad.items()}
        self.optimizer = Optimizer(self.learned)
        self._precision, self._evidence = self._weigh_priors()
        self.updates = self.keep("updates", self.zeros(dtype=torch.int64), within=COUNT)
        self._codes: tuple[int, Tensor] | None = None

    def start(self, train: Batch) -> None:
        super().start(train)
        shares = torch.bincount(self.given_levels, minlength=len(self.levels)).double().add(1)
        shares /= shares.sum()
        # Polynomials that are uncorrelated over the ratings, each counting for less than the one before.
        degrees = torch.arange(self.shapes.shape[1] + 1, device=self.device)
        polynomials = torch.linalg.qr(self.levels.double()[:, None] ** degrees * shares.sqrt()[:, None]).Q
        self.shapes.copy_(polynomials[:, 1:] / shares.sqrt()[:, None] / degrees[1:])
        self.values["shared_bias"].copy_(shares.log())
        self.values["weights"].copy_(0.02 * self.random.normal(*self.values["weights"].shape))
        self.values["weights"][self.units.counts == 0] = 0

    # The equations. v holds the number of each rating's level, and h is [cases, hidden].

    def up(self, machines: Machines, v: Tensor) -> Tensor:
        """p(hⱼ = 1 | v) = σ(bⱼ + Σᵢ Wᵢⱼ(kᵢ))"""
        cases, groups, units = machines
        z = gather_sum(self.values["weights"], units, self.shapes.index_select(0, v), groups, len(cases))
        return z.add_(self.values["hidden_bias"]).sigmoid_()

    def visible_bias(self, cases: Tensor, units: Tensor) -> Tensor:
        """aᵢ(k) for pairs of a case and a unit, as [levels, pairs]."""
        values = self.values
        lean = values["case_lean_bias"].index_select(0, cases) + values["unit_lean_bias"].index_select(0, units)
        popularity = self.cases.popularity.index_select(0, cases), self.units.popularity.index_select(0, units)
        slopes = torch.stack([self.levels, *values["popularity_bias"]], 1)  # [levels, 3]
        shared = torch.addmm(values["shared_bias"][:, None], slopes, torch.stack([lean, *popularity]))
        return shared.add_(values["visible_bias"].index_select(0, units).T)

    def visible_input(self, machines: Machines, h: Tensor) -> Tensor:
        """aᵢ(k) + Σⱼ (hⱼ − ½) Wᵢⱼ(k), as [levels, ratings]."""
        cases, groups, units = machines
        by_shape = gather_dot(self.values["weights"], units, groups, h - 0.5)
        return self.visible_bias(cases.index_select(0, groups), units).addmm_(self.shapes, by_shape.T)

    def down(self, machines: Machines, h: Tensor) -> Tensor:
        """p(vᵢ = k | h), as [ratings, levels]."""
        return self.visible_input(machines, h).softmax(0).T

    def add_grad(
        self, machines: Machines, v: Tensor, h: Tensor, v_model: Tensor, h_model: Tensor, p_model: Tensor
    ) -> None:
        """Add ⟨−∂E/∂θ⟩ model − ⟨−∂E/∂θ⟩ data. The visible biases use p_model, from which v_model was drawn."""
        cases, groups, units = machines
        grad = self.grad
        scatter_outer(grad["weights"], units, self.shapes.index_select(0, v_model), groups, h_model - 0.5)
        scatter_outer(grad["weights"], units, -self.shapes.index_select(0, v), groups, h - 0.5)
        grad["hidden_bias"] += (h_model - h).sum(0)

        excess = p_model.new_zeros(p_model.shape).scatter_(1, v[:, None], -1).add_(p_model)  # p_model − one_hot(v)
        by_unit = segment_sum(excess, units, self.units.size)
        by_case = segment_sum(excess, groups, len(cases))
        grad["visible_bias"] += by_unit
        grad["shared_bias"] += by_case.sum(0)
        grad["unit_lean_bias"].addmv_(by_unit, self.levels)
        grad["case_lean_bias"].index_add_(0, cases, by_case @ self.levels)
        grad["popularity_bias"] += torch.stack(
            [self.cases.popularity.take(cases) @ by_case, self.units.popularity @ by_unit]
        )

    def learn(self, batch: Batch) -> Phases:
        machines, v = self.machines_of(batch.x[0, :, 0])
        h = self.up(machines, v)
        yield "positive phase"

        h_model = h
        for _ in range(self.config.cd_steps):
            p_model = self.down(machines, self.random.bernoulli(h_model))
            v_model = self.random.categorical(p_model)
            h_model = self.up(machines, v_model)
        yield "negative phase"

        share = len(v) / self.rows
        grad = torch.mul(self.learned.flat, self._precision, out=self.learned.flat_grad).mul_(share)  # Of the priors.
        self.add_grad(machines, v, h, v_model, h_model, p_model)
        # Each becomes a mean over the ratings that bear on it, so that one rate suits rare and common units alike.
        grad /= (self._evidence * share).clamp_(min=1)
        self.grad["hidden_bias"] /= len(h)
        self.optimizer.step()
        self.updates += 1
        yield "update"

    def _weigh_priors(self) -> tuple[Tensor, Tensor]:
        """For every parameter, its prior's precision, and that plus the ratings that bear on it."""
        precision, evidence = self.zeros(2, self.learned.size)
        precisions, evidences = self.learned.split(precision), self.learned.split(evidence)
        for name, strength in self.config.precisions.items():
            counts = (self.cases if name == "case_lean_bias" else self.units).counts
            precisions[name].fill_(strength)
            evidences[name].view(len(counts), -1).copy_(counts[:, None] + strength)
        for name in ("shared_bias", "popularity_bias"):
            evidences[name].fill_(self.rows)
        return precision, evidence

    def machines_of(self, cases: Tensor) -> tuple[Machines, Tensor]:
        """The machines of these cases, and their v in the training data."""
        groups, places = self.cases.find(cases)
        units = self.cases.others.index_select(0, places)
        return (cases, groups, units), self.given_levels.index_select(0, places)

    def level_of(self, ratings: Tensor) -> Tensor:
        return torch.bucketize(ratings, (self.levels[1:] + self.levels[:-1]) / 2)

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
                batch_size=self.batch_size,
                rows=lambda: Batch(self.cases.counts.nonzero()),
                monitor=self.monitor,
                objective="rmse",
                capturable=False,  # Each batch has its own number of ratings.
            )
        ]

    def work(self) -> float:
        return self.values["weights"][0].numel() * self.rows * self.batch_size / self.cases.size

    # Metrics and answers.

    def codes(self) -> Tensor:
        """p(h | v) of every case."""
        if self._codes is None or self._codes[0] != int(self.updates):
            cases = torch.arange(self.cases.size, device=self.device)
            codes = [self.up(*self.machines_of(cases[piece])) for piece in self.cases.pieces]
            self._codes = int(self.updates), torch.cat(codes)
        return self._codes[1]

    def expect(self, pairs: Tensor) -> Tensor:
        """One pass up from the case's ratings, and one down to the unit that is asked for."""
        cases = pairs[:, self.case_side].long().contiguous()
        units = pairs[:, 1 - self.case_side].long().contiguous()
        machines = cases, torch.arange(len(pairs), device=self.device), units
        return self.down(machines, self.codes().index_select(0, cases)) @ self.levels

    @cached_property
    def _monitored(self) -> tuple[Machines, Tensor, Tensor]:
        """Whole cases, as the ratings of a few would otherwise need the hidden units of nearly all."""
        cases = self.cases.counts.nonzero()[:: max(1, self.rows // _MONITORED_RATINGS), 0]
        _, places = self.cases.find(cases)
        return *self.machines_of(cases), self.cases.values[places]

    def monitor(self) -> Figures:
        machines, v, given = self._monitored
        expected = self.down(machines, self.up(machines, v)) @ self.levels
        return {"rmse": (expected - given).square().mean().sqrt().double() * self.ratings.scale}

    def fold_in(self, items: Tensor, values: Tensor) -> Tensor:
        return expect_for_new_user(self, items.long(), self.level_of(values))

    def item_codes(self) -> Tensor:
        return self.codes() if self.case_side == ITEM else self.values["weights"][:, 0]

    def export(self) -> dict[str, Tensor]:
        levels = self.levels * self.ratings.scale + self.ratings.mean
        return super().export() | self.values | {"shapes": self.shapes, "levels": levels}

    def views(self) -> Sequence[Showing]:
        layers = {name.replace("_", " "): self.values[name] for name in ("weights", "visible_bias", "hidden_bias")}
        busiest = self.cases.busiest(64)
        is_drawable = self.case_side == USER and self.units.size - 1 <= FEW_UNITS
        return [
            Showing("weights", lambda: histogram(layers), "weights"),
            *super().views(),
            *(UserMachines(self).showings() if is_drawable else ()),
            Showing("hidden", lambda: units_view(self.codes()[busiest]), caption="The busiest cases' hidden units."),
        ]
