"""A net that predicts the next word, and so learns a vector for each word (lecture 4; Bengio and others 2003).

    look up    x = [C[w₁], ..., C[wₙ]]      the vectors of the n words before, side by side
    hidden     h = f(x W + b)
    output     y = softmax(h U + d)         one unit for each word
    loss       E = −log y[next word]

The table C serves every place in the context, so ∂E/∂C[w] is the sum of ∂E/∂x over the places where w stood.
The layers and their backpropagation are in dense.py.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from reverie.engine.backend.losses import mean_loss, softmax_cross_entropy
from reverie.engine.backend.sparse import segment_sum
from reverie.engine.data.dataset import Split
from reverie.engine.data.layouts.sentences import SentenceEncoding
from reverie.engine.data.memory import require_memory
from reverie.engine.errors import InputError
from reverie.engine.models.base import PIECE, Figures, Model, Phases, Setup, Showing, Stage, Work, average
from reverie.engine.models.batch import Batch, to_tensor
from reverie.engine.models.dense import Layers, ending_in_linear, layer_shapes
from reverie.engine.models.words.settings import WordEmbeddingSettings
from reverie.engine.models.words.views import word_views
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Parameters

_MOST_WORDS = 100_000
"""In one sample."""
_MOST_OUTPUTS = 1 << 21
"""Rows times words, at a time."""
_TRAINING_ROWS_MEASURED = 50_000


class WordEmbeddings(Model[WordEmbeddingSettings]):
    schema = WordEmbeddingSettings
    coding: SentenceEncoding

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        self.words = len(self.coding.vocabulary)
        sizes = (config.context * config.dimensions, *config.hidden, self.words)
        self.weights = Parameters(self, "", {"vectors": (self.words, config.dimensions)} | layer_shapes(sizes))
        self.vectors = self.weights["vectors"][0]
        neurons = ending_in_linear(config.neuron, config.hidden)
        self.layers = Layers(self.random, neurons, self.weights.values, self.weights.grad)
        self.optimizer = Optimizer(self.weights)
        self.dropout = self.live("model.dropout")
        self.total_loss = self.keep("total_loss", self.zeros(1))
        self._piece = max(1, min(PIECE, _MOST_OUTPUTS // self.words))

    def start(self, train: Batch) -> None:
        """It begins by guessing each word about as often as it occurs."""
        self.layers.start()
        self.vectors.copy_(0.1 * self.random.normal(*self.vectors.shape))
        self.layers.biases[-1].copy_(self._log_frequencies(train))

    def look_up(self, context: Tensor) -> Tensor:
        """x [1, rows, n × dimensions], for word numbers [rows, n]."""
        return self.vectors.index_select(0, context.flatten()).view(1, context.shape[0], -1)

    def logits(self, context: Tensor) -> Tensor:
        return self.layers(self.look_up(context))[0]  # [rows, words]

    def losses(self, z: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """E and ∂E/∂z. A word outside the vocabulary gets an equal share of the unknown word's probability."""
        losses, grad = softmax_cross_entropy(z, words)
        return torch.where(words == self.coding.unknown, losses + math.log(self.coding.rare), losses), grad

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.learn, batch_size=self.batch_size, tallies={"loss": self.total_loss})]

    def learn(self, batch: Batch) -> Phases:
        context = batch.x[0]
        activities = self.layers.forward(self.look_up(context), self.dropout if self.config.dropout else None)
        grad = mean_loss(*self.losses(activities.output, batch.target), None, self.total_loss)
        yield "forward"

        grad_x = self.layers.backward(activities, grad, to_input=True)
        by_place = grad_x.reshape(-1, self.config.dimensions)
        self.weights.grad["vectors"][0].copy_(segment_sum(by_place, context.flatten(), self.words))
        yield "backward"

        self.optimizer.step()
        yield "update"

    def measure(self, batch: Batch) -> Figures:
        z = self.logits(batch.x)
        is_right = z[:, : self.coding.unknown].argmax(1) == batch.target
        losses = self.losses(z, batch.target)[0]
        # A net that never met an unknown word learns to rule one out. It is as likely as one more row would make it.
        most = math.log((self.rows + 1) * self.coding.rare)
        losses = torch.where(batch.target == self.coding.unknown, losses.clamp(max=most), losses)
        return {"loss": losses, "word_accuracy": is_right.to(z.dtype)}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, split in splits.items():
            rows = split.spread(_TRAINING_ROWS_MEASURED if final else PIECE) if name == "train" else split
            metrics = yield from average(self.measure, rows, self._piece)
            results[name] = metrics | ({"perplexity": metrics["loss"].exp()} if final else {})
        return results

    def mean_row_metric(self, train: Batch, split: Batch) -> Tensor:
        log_p = self._log_frequencies(train)
        log_p[self.coding.unknown] -= math.log(self.coding.rare)
        return -log_p[split.target].mean()

    def _log_frequencies(self, train: Batch) -> Tensor:
        counts = torch.bincount(train.target, minlength=self.words) + 1
        return (counts / counts.sum()).log().to(self.dtype)

    def step_scores(self, split: Split) -> Tensor:
        """log p(word | its context)"""
        rows = Batch.of(split, self.device, self.dtype)
        return -torch.cat([self.measure(piece)["loss"] for piece in rows.pieces(self._piece)])

    def likeliest_words(self, context: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The probabilities [rows, count] and the numbers of the likeliest next words in the vocabulary."""
        known = self.coding.unknown
        best = [self.logits(some).softmax(1)[:, :known].topk(min(count, known)) for some in context.split(self._piece)]
        return torch.cat([each.values for each in best]), torch.cat([each.indices for each in best])

    def nearest_words(
        self, words: Tensor, count: int, distance: str = "cosine", commonest: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """For each of these words, the distances [words, count] and the numbers of the nearest others."""
        known = self.vectors[: self.coding.unknown][:commonest]
        if distance == "cosine":
            known = torch.nn.functional.normalize(known, dim=1)
        distances, numbers = [], []
        for some in words.split(self._piece):
            apart = (
                (1 - known[some] @ known.T).clamp(min=0) if distance == "cosine" else torch.cdist(known[some], known)
            )
            nearest = apart.scatter_(1, some[:, None], math.inf).topk(min(count, len(known) - 1), largest=False)
            distances.append(nearest.values)
            numbers.append(nearest.indices)
        return torch.cat(distances), torch.cat(numbers)

    def sample(self, count: int, steps: int = 60, temperature: float = 1.0, prompt: Tensor | None = None) -> Tensor:
        """Word numbers [count, words], with -1 after a line's end. Each word that is drawn joins the context.

        With no prompt, a line opens as a training line does. It ends after a word as often as those do.
        """
        if not (1 <= steps <= _MOST_WORDS and temperature >= 0):
            raise InputError(f"A sentence has 1 to {_MOST_WORDS:,} steps, at a temperature of 0 or more.")
        encoding, n = self.coding, self.config.context
        if prompt is None or not len(prompt):
            openings = to_tensor(encoding.openings, self.device, self.dtype)
            opening = openings[self.random.integers(len(openings), count)]
        else:
            opening = prompt.expand(count, -1)
        require_memory(count * (64 * (steps + opening.shape[1]) + 16 * self.words), f"Writing {count:,} sentences")
        endings = to_tensor(encoding.endings, self.device, self.dtype)
        context = torch.nn.functional.pad(opening, (n, 0), value=encoding.unknown)[:, -n:]
        has_ended = self.zeros(count, dtype=torch.bool)
        written = [opening]
        while len(written) <= steps and not has_ended.all():
            z = self.logits(context)[:, : encoding.unknown]
            word = self.random.categorical(((z - z.amax(1, keepdim=True)) / max(temperature, 1e-20)).softmax(1))
            written.append(word.masked_fill(has_ended, -1)[:, None])
            has_ended |= self.random.uniform(count) < endings[word]
            context = torch.cat([context[:, 1:], word[:, None]], 1)
        return torch.cat(written, 1)

    def views(self) -> Sequence[Showing]:
        return word_views(self)
