"""The mathematics of one restricted Boltzmann machine, which stacks of them reuse.

    E(v, h) = -v·a - h·b - vᵀ W h

with visible biases a and hidden biases b. Gaussian units add x²/2 each, and for word counts b is multiplied by
the length of the document. States are [R, rows, units].
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.cpu import rbm_statistics
from reverie.engine.backend.linear import grad_weight, linear
from reverie.engine.models.base import Model
from reverie.engine.models.rbm.units import Binary, Counts, Temperature, Units
from reverie.engine.optim.parameters import Parameters

_OFFSET_RATE = 0.01
_HOTTEST = 4.0


class Restricted:
    def __init__(
        self, model: Model[Any], name: str, visible: Units | int, hidden: Units | int, *, centred: bool = True
    ) -> None:
        """A number stands for that many binary units."""
        self.random, self.centred = model.random, centred
        self.visible, self.hidden = (Binary(layer) if isinstance(layer, int) else layer for layer in (visible, hidden))
        inputs, units = len(self.visible), len(self.hidden)
        shapes = {"weights": (inputs, units), "visible_bias": (1, inputs), "hidden_bias": (1, units)}
        self.parameters = Parameters(model, name, shapes)
        self.weights, self.visible_bias, self.hidden_bias = (self.parameters[key] for key in shapes)
        self.visible_offset, self.hidden_offset, self.base_bias = (
            model.keep(f"{name}.{key}".lstrip("."), model.zeros(model.replicas, 1, size))
            for key, size in (("visible_offset", inputs), ("hidden_offset", units), ("base_bias", inputs))
        )
        self._turned, self._counts = self.weights.mT, isinstance(self.visible, Counts)
        self._signs: dict[tuple[int, int], Tensor] = {}

    def start(self, data: Tensor, spread: float = 0.01, hidden_bias: float = 0.0) -> None:
        """Small random weights, with biases that already give each visible unit its mean in the data.

        `data` is [rows, units], or [R, rows, units] if each replica has its own.
        """
        self.weights.copy_(spread * self.random.normal(*self.weights.shape))
        self.base_bias.copy_(self.visible.bias_for(data.sum(-2, keepdim=True), data.shape[-2]))
        self.visible_bias.copy_(self.base_bias)
        self.hidden_bias.fill_(hidden_bias)
        if self.centred:
            self.visible_offset.copy_(self.visible.mean(self.visible_bias.clone()))
            self.hidden_offset.copy_(self.hidden.mean(self.hidden_bias.clone()))
            self._shift_biases(-1)

    def hidden_input(self, v: Tensor) -> Tensor:
        """b + vᵀ W"""
        if (lengths := self.visible.lengths(v)) is None:
            return linear(v, self.weights, self.hidden_bias)
        return linear(v, self.weights).addcmul_(lengths, self.hidden_bias)

    def visible_input(self, h: Tensor) -> Tensor:
        """a + W h"""
        return linear(h, self._turned, self.visible_bias)

    def up(self, v: Tensor, temperature: Temperature = None) -> Tensor:
        """The mean of h given v. For binary units, p(h = 1 | v) = σ(b + vᵀ W)."""
        if temperature is None and self.hidden.neuron and not self._counts:
            return linear(v, self.weights, self.hidden_bias, self.hidden.neuron)
        return self.hidden.mean(self.hidden_input(v), temperature)

    def down(self, h: Tensor, temperature: Temperature = None, like: Tensor | None = None) -> Tensor:
        """The mean of v given h. For binary units, p(v = 1 | h) = σ(a + W h).

        Word counts come as chances, or else as documents as long as those `like` them.
        """
        if temperature is None and self.visible.neuron:
            return linear(h, self._turned, self.visible_bias, self.visible.neuron)
        mean = self.visible.mean(self.visible_input(h), temperature)
        lengths = None if like is None else self.visible.lengths(like)
        return mean if lengths is None else mean.mul_(lengths)

    def draw_hidden(self, mean: Tensor, temperature: Temperature = None) -> Tensor:
        return self.hidden.draw(mean, self.random, temperature)

    def draw_visible(self, mean: Tensor, temperature: Temperature = None) -> Tensor:
        return self.visible.draw(mean, self.random, temperature)

    def gibbs(
        self,
        mean_h: Tensor,
        steps: int,
        *,
        like: Tensor | None = None,
        known: Tensor | None = None,
        temperature: Temperature = None,
        mean_field: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Alternate between the layers, starting from the hidden means. Returns v, and the mean of h given v.

        `like` gives the lengths of documents, and the values to hold wherever `known`. With `mean_field` the
        visible units take their means and are not drawn, which suits data that are probabilities themselves.
        """
        for _ in range(steps):
            v = self.down(self.draw_hidden(mean_h, temperature), temperature, like)
            v = v if mean_field else self.draw_visible(v, temperature)
            if known is not None and like is not None:
                v = torch.where(known, like, v)
            mean_h = self.up(v, temperature)
        return v, mean_h

    def fill(self, v: Tensor, known: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """Draw the values of v that are not known. Returns v, and the mean of h given v.

        The gaps start at their average and the chain starts hot, or a poor first guess would confirm itself.
        """
        v = torch.where(known, v, self.visible.mean(self.base_bias.clone()) * (not self._counts))
        temperatures = [_HOTTEST ** max(0, 1 - step / (steps - 2)) for step in range(steps)]
        for temperature in temperatures:
            h = self.draw_hidden(self.up(v, temperature), temperature)
            v = torch.where(known, v, self.draw_visible(self.down(h, temperature, v * known), temperature))
        return v, self.up(v)

    def free_energy(self, v: Tensor) -> Tensor:
        """F(v) = -log Σ_h exp(-E(v, h)), as [R, rows]."""
        own = torch.bmm(self.visible_bias, v.mT)[:, 0] + self.visible.log_base(v)
        return -own - self.hidden.log_partition(self.hidden_input(v))

    def contrast(
        self,
        v: Tensor,
        h: Tensor,
        v_model: Tensor,
        h_model: Tensor,
        weight: Tensor | None = None,
        *,
        probabilities: Tensor | None = None,
        pull: Tensor | None = None,
        descent: Tensor | None = None,
        folded: bool = True,
    ) -> bool:
        """Fill the gradient of -log p(data): the model's statistics less the data's.

        Centring measures each unit from its offset, μ or λ, so that with ⟨·⟩ for that difference of means

            ∇W = ⟨(v - μ)(h - λ)ᵀ⟩,    ∇a = ⟨v⟩ - ∇W λ,    ∇b = ⟨h⟩ - ∇Wᵀ μ.

        Unless `folded`, the last term of each bias's is left out, for a step that is taken inside `from_offsets`.
        Both phases go through one product, and μ joins it as one more row, which leaves v sparse.

        `weight` is of the data's rows, and `probabilities` of the model's if they are not equally likely.
        A `pull` is added to the data's h. Given the factors of a plain `descent`, a kernel may take that step
        at once, with no gradient written: then this returns True.
        """
        gradient, mu, lam = self.parameters.grad, self.visible_offset, self.hidden_offset
        if self.centred:
            lam.lerp_(h.mean(1, keepdim=True), _OFFSET_RATE)
        h = h if pull is None else h + pull
        signs = self._signed_shares(v, v_model, weight, probabilities)  # [R, 1, rows]
        weights, *biases = (gradient if descent is None else self.parameters.values).values()
        if not self._counts and (
            rows := rbm_statistics.centre((v, h, v_model, h_model), signs, (mu, lam), biases, descent, folded)
        ):
            grad_weight(*rows, weights, descent)
            return descent is not None
        visible = torch.cat([v, v_model, mu], 1)
        hidden = torch.cat([h, h_model, lam], 1).sub_(lam).mul_(signs.mT)
        mean_h = torch.bmm(visible.sum(2)[:, None], hidden) if self._counts else hidden.sum(1, keepdim=True)
        torch.neg(mean_h, out=hidden[:, -1:])
        grad_weight(visible, hidden, out=gradient["weights"])
        torch.bmm(signs - torch.bmm(lam, hidden.mT) if folded else signs, visible, out=gradient["visible_bias"])
        gradient["hidden_bias"].copy_(mean_h - torch.bmm(torch.bmm(mu, visible.mT), hidden) if folded else mean_h)
        return False

    @contextmanager
    def from_offsets(self) -> Iterator[None]:
        """For a while the biases are those of units measured from their offsets: a + W λ and b + Wᵀ μ."""
        self._shift_biases(1)
        yield
        self._shift_biases(-1)

    def _shift_biases(self, sign: int) -> None:
        self.visible_bias.baddbmm_(self.hidden_offset, self._turned, alpha=sign)
        self.hidden_bias.baddbmm_(self.visible_offset, self.weights, alpha=sign)

    def _signed_shares(self, v: Tensor, v_model: Tensor, weight: Tensor | None, probabilities: Tensor | None) -> Tensor:
        """Each row's part in the difference of means: negative for data, positive for the model, none for μ."""
        rows, chains = v.shape[1], v_model.shape[1]
        if (rows, chains) not in self._signs:
            parts = [v.new_full((len(v), 1, rows), -1 / rows), v.new_full((len(v), 1, chains), 1 / chains)]
            self._signs[rows, chains] = torch.cat([*parts, v.new_zeros(len(v), 1, 1)], 2)
        signs = self._signs[rows, chains]
        if weight is None and probabilities is None:
            return signs
        of_data, of_model, of_mu = signs.split([rows, chains, 1], 2)
        of_data = of_data if weight is None else of_data * weight[:, None]
        of_model = of_model if probabilities is None else probabilities[:, None]
        return torch.cat([of_data, of_model * -of_data.sum(2, keepdim=True), of_mu], 2)
