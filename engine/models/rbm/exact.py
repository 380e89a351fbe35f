"""What can be summed exactly when one layer of an RBM has few states: log Z, and the negative phase."""

import torch
from torch import Tensor

from reverie.engine.models.base import Work
from reverie.engine.models.rbm.rbm import RBM, ContrastiveDivergence, States, dot

_MOST_BITS = 20
_PIECE_VALUES = 1 << 21


def is_enumerable(rbm: RBM, most_values: float = 2**30) -> bool:
    """Whether one layer has few enough states to visit each, computing the other layer's inputs."""
    small, other = sorted((rbm.hidden, rbm.visible), key=lambda layer: layer.bits)
    return small.bits <= _MOST_BITS and 2**small.bits * len(other) <= most_values


def hidden_states(rbm: RBM, numbers: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """All hidden states, or those with these numbers; their inputs to the visible layer; and log Σ_v exp(−E)."""
    if numbers is None:
        numbers = torch.arange(1 << len(rbm.hidden), device=rbm.weights.device)
    h = rbm.hidden.numbered(numbers).to(rbm.weights.dtype).expand(len(rbm.weights), -1, -1)
    z = rbm.visible_input(h)
    return h, z, dot(h, rbm.hidden_bias) + rbm.visible.log_partition(z)


def log_partition(rbm: RBM, lengths: Tensor | None = None) -> Work[Tensor]:
    """log Z, as [R, 1], summed over the smaller layer. For word counts it is [R, lengths], one for each length."""
    weights = rbm.weights
    count = round(2 ** min(rbm.hidden.bits, rbm.visible.bits))
    piece = max(1, _PIECE_VALUES // max(*weights.shape[1:], 0 if lengths is None else len(lengths)))
    totals = []
    for numbers in torch.arange(count, device=weights.device).split(piece):
        if rbm.hidden.bits <= rbm.visible.bits:
            _, _, terms = hidden_states(rbm, numbers)
        else:
            terms = -rbm.free_energy(rbm.visible.numbered(numbers).to(weights).expand(len(weights), -1, -1))
        terms = terms.double()[:, None]
        totals.append((terms if lengths is None else terms * lengths[:, None]).logsumexp(-1))
        yield "evaluating"
    return torch.stack(totals).logsumexp(0)


class ExactGradient(ContrastiveDivergence):
    """⟨v h⟩ model comes from every hidden state, weighed by its probability."""

    def negative_phase(self, data: States, k: int) -> Work[States]:
        h, z, log_weights = hidden_states(self.rbm)
        weight = log_weights.softmax(-1) * h.shape[1]  # Its mean is 1.
        if data.weight is not None:
            weight *= data.weight.mean(1, keepdim=True)
        yield "negative phase"
        return States(self.rbm.visible.mean(z), h, weight)
