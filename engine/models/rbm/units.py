"""The kinds of unit that a layer of a Boltzmann machine can have.

Each is an exponential family. Given its total input z, a layer takes the state x with probability

    p(x | z) = exp(x·z + log_base(x) - log_partition(z)).

A temperature divides the energy. States and inputs are [R, rows, units].
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import accumulate, groupby, pairwise

import torch
from torch import Tensor

from reverie.engine.backend import logistic
from reverie.engine.backend.random import Random
from reverie.engine.backend.softmax import pick_one_hot, softmax
from reverie.engine.data.dataset import Encoding


class Units(ABC):
    capturable = True
    """Drawing has fixed shapes and never waits for the device."""

    def __init__(self, size: int) -> None:
        self.size = size

    @abstractmethod
    def mean(self, z: Tensor, temperature: float = 1.0) -> Tensor:
        """The expected state. It may overwrite z."""

    @abstractmethod
    def draw(self, mean: Tensor, random: Random, temperature: float = 1.0) -> Tensor:
        """A state, given the expected one."""

    @abstractmethod
    def log_partition(self, z: Tensor) -> Tensor:
        """[R, rows]"""

    @abstractmethod
    def bias_for(self, total: Tensor, rows: int) -> Tensor:
        """The input that alone gives the units their mean in some data, from its sum over rows."""

    def log_base(self, x: Tensor) -> Tensor | float:
        return 0.0

    def times_length(self, x: Tensor, documents: Tensor) -> Tensor:
        """For units that count words, x times the length of each document. For others, x."""
        return x

    @property
    def bits(self) -> float:
        """log₂ of the number of states of the layer."""
        return math.inf

    def numbered(self, numbers: Tensor) -> Tensor:
        """The states [count, units] that have these numbers, as whole numbers, for a layer with finitely many."""
        raise NotImplementedError

    def pieces(self) -> Sequence[tuple["Units", slice]]:
        """Each run of one kind, and its place in the layer."""
        return [(self, slice(0, self.size))]

    def __len__(self) -> int:
        return self.size


class Binary(Units):
    """0 or 1, with p(1) = σ(z). Data may also be probabilities."""

    def mean(self, z: Tensor, temperature: float = 1.0) -> Tensor:
        return _heated(z, temperature).sigmoid_()

    def draw(self, mean: Tensor, random: Random, temperature: float = 1.0) -> Tensor:
        return random.bernoulli(mean)

    def log_partition(self, z: Tensor) -> Tensor:
        return logistic.log_partition(z)

    def bias_for(self, total: Tensor, rows: int) -> Tensor:
        return ((total + 1) / (rows + 2)).logit()

    @property
    def bits(self) -> float:
        return self.size

    def numbered(self, numbers: Tensor) -> Tensor:
        return numbers[:, None] >> torch.arange(self.size, device=numbers.device) & 1

    def flip(self, x: Tensor) -> Tensor:
        """The change in each unit if it took its other state."""
        return 1 - 2 * x


class Spin(Binary):
    """-1 or +1, with mean tanh(z)."""

    def mean(self, z: Tensor, temperature: float = 1.0) -> Tensor:
        return _heated(z, temperature).tanh_()

    def draw(self, mean: Tensor, random: Random, temperature: float = 1.0) -> Tensor:
        return random.bernoulli((mean + 1) / 2).mul_(2).sub_(1)

    def log_partition(self, z: Tensor) -> Tensor:
        return torch.logaddexp(z, -z).sum(-1)

    def bias_for(self, total: Tensor, rows: int) -> Tensor:
        return (total / (rows + 2)).atanh()

    def numbered(self, numbers: Tensor) -> Tensor:
        return 2 * super().numbered(numbers) - 1

    def flip(self, x: Tensor) -> Tensor:
        return -2 * x


class Gaussian(Units):
    """Linear, with noise of unit variance: x ~ N(z, 1)."""

    def mean(self, z: Tensor, temperature: float = 1.0) -> Tensor:
        return z

    def draw(self, mean: Tensor, random: Random, temperature: float = 1.0) -> Tensor:
        if temperature == 1:
            return random.around(mean)
        return random.normal(*mean.shape).mul_(temperature**0.5).add_(mean)

    def log_partition(self, z: Tensor) -> Tensor:
        return z.square().sum(-1) / 2

    def bias_for(self, total: Tensor, rows: int) -> Tensor:
        return total / rows

    def log_base(self, x: Tensor) -> Tensor:
        return -(x.square().sum(-1) + self.size * math.log(2 * math.pi)) / 2


class Rectified(Units):
    """The number that are on, of several binary copies with ever lower biases (lecture 14; Nair and Hinton 2010).

    Its mean, Σₖ σ(z − k + ½), is all but log(1 + exp z) until the copies run out. As they do, the energy has a floor.
    """

    copies = 10

    def mean(self, z: Tensor, temperature: float = 1.0) -> Tensor:
        return self._by_copy(_heated(z, temperature)).sigmoid_().sum(-2)

    def draw(self, mean: Tensor, random: Random, temperature: float = 1.0) -> Tensor:
        return random.bernoulli(self._by_copy(self._input_for(mean)).sigmoid_()).sum(-2)

    def log_partition(self, z: Tensor) -> Tensor:
        return logistic.log_partition(self._by_copy(z).flatten(-2))

    def bias_for(self, total: Tensor, rows: int) -> Tensor:
        return self._input_for((total + 1) / (rows + 2))

    def _by_copy(self, z: Tensor) -> Tensor:
        """Each copy's input, as [..., copies, units]."""
        return z[..., None, :] - torch.arange(0.5, self.copies, dtype=z.dtype, device=z.device)[:, None]

    def _input_for(self, mean: Tensor) -> Tensor:
        """The inverse of `mean`. That of log(1 + exp z) − log(1 + exp(z − copies)) is near it, and is corrected."""

        def roughly(m: Tensor) -> Tensor:
            m = m.clamp(1e-12, self.copies - 1e-5)
            return (m.expm1() / -(m - self.copies).expm1()).log_()

        z = wanted = roughly(mean)
        for _ in range(2):
            z = z + wanted - roughly(self.mean(z))
        return z


class Softmax(Units):
    """Groups of `states` units, with exactly one on in each: p(k) = exp(z_k) / Σ exp(z)."""

    def __init__(self, states: int, groups: int = 1) -> None:
        super().__init__(states * groups)
        self.states = states
        self.groups = groups

    def mean(self, z: Tensor, temperature: float = 1.0) -> Tensor:
        return softmax(self._grouped(_heated(z, temperature))).flatten(-2)

    def draw(self, mean: Tensor, random: Random, temperature: float = 1.0) -> Tensor:
        probabilities = self._grouped(mean)
        return pick_one_hot(probabilities, random.uniform(*probabilities.shape[:-1], 1)).flatten(-2)

    def log_partition(self, z: Tensor) -> Tensor:
        return self._grouped(z).logsumexp(-1).sum(-1)

    def bias_for(self, total: Tensor, rows: int) -> Tensor:
        return self._grouped((total + 1).log()).log_softmax(-1).flatten(-2)

    @property
    def bits(self) -> float:
        return self.groups * math.log2(self.states)

    def numbered(self, numbers: Tensor) -> Tensor:
        digits = numbers[:, None] // self.states ** torch.arange(self.groups, device=numbers.device) % self.states
        return (digits[..., None] == torch.arange(self.states, device=numbers.device)).flatten(1).long()

    def _grouped(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, -1, (self.groups, self.states))


class Counts(Softmax):
    """Word counts, as one softmax replicated for each word of a document.

    `mean` and `log_partition` are for one word; the machine multiplies them by the document's length.
    Probabilities are of the words in the order written, as in a language model.
    """

    capturable = False

    def draw(self, mean: Tensor, random: Random, temperature: float = 1.0) -> Tensor:
        """Row r owns the stretch from r to r + 1 of one long distribution function, so work follows the words."""
        replicas, rows, size = mean.shape
        running = mean.double().cumsum(-1)
        lengths = running[..., -1:]
        edges = running / lengths.clamp(min=0.5) + torch.arange(rows, device=mean.device)[:, None]
        ends = lengths[..., 0].nan_to_num(0).round().long().cumsum(1)
        words = torch.arange(int(ends.max()), device=mean.device).repeat(replicas, 1)  # Waits for the device.
        row = torch.searchsorted(ends, words, right=True)
        places = torch.searchsorted(edges.flatten(1), row + random.uniform(*words.shape).double())
        # A replica with fewer words than another has draws to spare, which fall past its last row.
        counts = mean.new_zeros(replicas, rows * size + 1).scatter_add_(1, places, mean.new_ones(places.shape))
        return counts[:, :-1].reshape(mean.shape).contiguous()

    def times_length(self, x: Tensor, documents: Tensor) -> Tensor:
        return x * documents.sum(-1, keepdim=True)

    @property
    def bits(self) -> float:
        return math.inf


class Mixed(Units):
    """Several kinds side by side, such as features and a label: Mixed(Binary(500), Softmax(10))."""

    def __init__(self, *parts: Units) -> None:
        super().__init__(sum(map(len, parts)))
        self.parts = parts
        self.spans = [slice(*ends) for ends in pairwise(accumulate(map(len, parts), initial=0))]

    def mean(self, z: Tensor, temperature: float = 1.0) -> Tensor:
        return torch.cat([part.mean(z[..., span], temperature) for part, span in self.pieces()], -1)

    def draw(self, mean: Tensor, random: Random, temperature: float = 1.0) -> Tensor:
        return torch.cat([part.draw(mean[..., span], random, temperature) for part, span in self.pieces()], -1)

    def log_partition(self, z: Tensor) -> Tensor:
        return torch.stack([part.log_partition(z[..., span]) for part, span in self.pieces()]).sum(0)

    def bias_for(self, total: Tensor, rows: int) -> Tensor:
        return torch.cat([part.bias_for(total[..., span], rows) for part, span in self.pieces()], -1)

    def log_base(self, x: Tensor) -> Tensor | float:
        return sum((part.log_base(x[..., span]) for part, span in self.pieces()), 0.0)

    @property
    def bits(self) -> float:
        return sum(part.bits for part in self.parts)

    def numbered(self, numbers: Tensor) -> Tensor:
        states = []
        for part in self.parts:
            count = round(2**part.bits)
            states.append(part.numbered(numbers % count))
            numbers = numbers // count
        return torch.cat(states, 1)

    def pieces(self) -> Sequence[tuple[Units, slice]]:
        return list(zip(self.parts, self.spans, strict=True))


def units_for(encoding: Encoding) -> Units:
    """The visible units that suit encoded rows: a softmax for each one-hot group, and otherwise binary or Gaussian."""
    if encoding.inputs == "counts":
        return Counts(encoding.features)
    plain: Callable[[int], Units] = Gaussian if encoding.inputs == "real" else Binary
    kinds: dict[int, Callable[[int], Units] | int] = dict.fromkeys(range(encoding.features), plain)
    kinds |= dict.fromkeys(encoding.bits, Binary)
    for start, stop in encoding.groups:
        kinds[start] = stop - start  # A number stands for a softmax of that many states.
        for feature in range(start + 1, stop):
            del kinds[feature]
    runs = ((kind, len(list(run))) for kind, run in groupby(kinds.values()))
    parts = [Softmax(kind, count) if isinstance(kind, int) else kind(count) for kind, count in runs]
    return parts[0] if len(parts) == 1 else Mixed(*parts)


def _heated(z: Tensor, temperature: float) -> Tensor:
    return z if temperature == 1 else z.div_(temperature)
