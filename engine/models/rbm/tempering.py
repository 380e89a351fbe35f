"""A path from independent units to a trained machine, along which chains can cross between its modes.

At β, the energy is β × the machine's + (1 - β) × that of the independent units. Parallel tempering keeps chains at
several β, and annealed importance sampling moves its chains from 0 to 1.
"""

import torch
from torch import Tensor

from reverie.engine.models.rbm.restricted import Restricted
from reverie.engine.models.rbm.units import Spin


class Path:
    def __init__(self, machine: Restricted) -> None:
        """The independent units have the means of the data, and of the hidden layer if centring tracks those."""
        self.machine = machine
        self.visible_base, self.hidden_base = machine.base_bias, torch.zeros_like(machine.hidden_bias)
        if machine.centred:
            self.hidden_base = machine.hidden.bias_for(machine.hidden_offset * 100, 100)

    def log_base_partition(self) -> Tensor:
        """log Z at β = 0, as [R, 1]."""
        machine = self.machine
        return machine.visible.log_partition(self.visible_base) + machine.hidden.log_partition(self.hidden_base)

    def flip(self, h: Tensor, beta: float, unit: int) -> None:
        """Draw one two-state hidden unit afresh, given the others and with v summed out.

        Where a few hidden units each explain many visible ones, v pins them and Gibbs steps never move. This does.
        """
        machine, state = self.machine, h[..., unit]
        change = -2 * state if isinstance(machine.hidden, Spin) else 1 - 2 * state
        z = torch.lerp(self.visible_base, machine.visible_input(h), beta)
        flipped = z.addcmul(change[..., None], machine.weights[:, None, :, unit], value=beta)
        bias = torch.lerp(self.hidden_base, machine.hidden_bias, beta)[..., unit]
        odds = change * bias + machine.visible.log_partition(flipped) - machine.visible.log_partition(z)
        state += change * machine.random.bernoulli(odds.sigmoid_())

    def sweep(self, h: Tensor, beta: Tensor | float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One Gibbs step at β. Returns v, the mean of h, h, and the slope of their log-weight with β [R, chains]."""
        machine, a, b = self.machine, self.visible_base, self.hidden_base
        v = machine.draw_visible(machine.visible.mean(torch.lerp(a, machine.visible_input(h), beta)))
        extra = machine.hidden_input(v).sub_(b)
        mean_h = machine.hidden.mean((extra * beta).add_(b))
        h = machine.draw_hidden(mean_h)
        return v, mean_h, h, extra.mul_(h).sum(-1) + torch.bmm(machine.visible_bias - a, v.mT)[:, 0]


def temper(machine: Restricted, ladder: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Advance the hidden states of a `ladder` [R, rungs, chains, units], whose β falls evenly from 1 to 0.

    After a Gibbs step, neighbours swap states with chance min(1, exp((β - β')(slope' - slope))).
    Returns v and the mean of h at β = 1, and the share of swaps accepted [R].
    """
    replicas, rungs, chains, _ = ladder.shape
    betas = torch.linspace(1, 0, rungs, dtype=ladder.dtype, device=ladder.device)
    v, mean_h, h, grad = Path(machine).sweep(ladder.flatten(1, 2), betas[:, None].expand(-1, chains).reshape(-1, 1))
    ladder.copy_(h.view_as(ladder))
    grad, accepted = grad.view(replicas, rungs, chains), ladder.new_zeros(replicas)
    for first in range(min(2, rungs - 1)):
        colder, warmer = slice(first, rungs - 1, 2), slice(first + 1, rungs, 2)
        odds = (grad[:, warmer] - grad[:, colder]) / (rungs - 1)
        swap = machine.random.uniform(*odds.shape).log_() < odds
        for values, chosen in ((grad, swap), (ladder, swap[..., None])):
            cold, warm = values[:, colder], values[:, warmer]
            values[:, colder], values[:, warmer] = torch.where(chosen, warm, cold), torch.where(chosen, cold, warm)
        accepted += swap.sum((1, 2))
    return v[:, :chains], mean_h[:, :chains], accepted / ((rungs - 1) * chains)
