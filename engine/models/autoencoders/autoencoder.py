"""The autoencoder: a net trained by backpropagation to redraw its input through a narrow layer, the code.

With linear neurons and squared error, it finds the subspace of the first principal components.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import softplus

from reverie.engine.backend.losses import logistic_cross_entropy, mean_loss, squared_error
from reverie.engine.models.autoencoders.coder import Coder
from reverie.engine.models.autoencoders.settings import AutoencoderSettings
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.dense import DenseNet
from reverie.engine.models.showing import filters_view, histogram
from reverie.engine.models.trivial import mean_of, mean_row
from reverie.engine.optim.optimizer import Optimizer


class Autoencoder(Coder[AutoencoderSettings]):
    """Both nets end in linear layers, whose outputs `squash` and `output` turn into the code and the redrawn row."""

    schema = AutoencoderSettings
    stackable = True
    recall_passes = 20

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        sizes = (self.coding.features, *self.config.hidden)
        neurons = [*[self.config.neuron] * (len(sizes) - 2), "linear"]
        self.encoder = DenseNet(self, "encoder", sizes, neurons)
        self.decoder = DenseNet(self, "decoder", sizes[::-1], neurons)
        self.optimizers = [Optimizer(net.parameters) for net in (self.encoder, self.decoder)]
        self.loss = self.keep("loss", self.zeros(self.replicas))

    def start(self, train: Batch) -> None:
        """Random weights, and output biases that already give the mean row."""
        self.encoder.start()
        self.decoder.start()
        mean = train.x.mean(0)
        self.decoder.biases[-1].copy_(mean.logit(0.01) if self.config.output == "logistic" else mean)

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.learn, batch_size=self.batch_size, tallies={"loss": self.loss})]

    def learn(self, batch: Batch) -> Phases:
        encoded = self.encoder.forward(self.corrupt(self.present(batch.x)))
        code = self.squash(self.disturb(encoded.output))
        yield "encode"
        decoded = self.decoder.forward(code)
        grad = self._mean_slope(decoded.output, batch)
        yield "decode"
        grad = self.decoder.backward(decoded, grad, to_input=True)
        self.encoder.backward(encoded, grad * code * (1 - code) if self.config.code == "logistic" else grad)
        yield "backward"
        for optimizer in self.optimizers:
            optimizer.step()
        yield "update"

    def _mean_slope(self, z: Tensor, batch: Batch) -> Tensor:
        """Of the mean loss, which is itself tallied."""
        loss = {"linear": squared_error, "logistic": logistic_cross_entropy}.get(self.config.output)
        losses, grad = loss(z, batch.x) if loss and batch.known is None else self.errors(z, batch.x, batch.known)
        return mean_loss(losses, grad, batch.weight, self.loss)

    def present(self, x: Tensor) -> Tensor:
        """What the encoder is given of a row."""
        return x

    def corrupt(self, x: Tensor) -> Tensor:
        """What becomes of the encoder's input, in training only."""
        return x

    def disturb(self, z: Tensor) -> Tensor:
        """What becomes of the code layer's total input, in training only. The gradient passes straight through."""
        return z

    def squash(self, z: Tensor) -> Tensor:
        return z.sigmoid() if self.config.code == "logistic" else z

    def output(self, z: Tensor) -> Tensor:
        return z.sigmoid() if self.config.output == "logistic" else z

    def errors(self, z: Tensor, x: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each row's loss over its known values, and ∂loss/∂z. For both losses that is the output less the row."""
        grad = self.output(z) - x
        losses = softplus(z).addcmul_(x, z, value=-1) if self.config.output == "logistic" else grad.square() / 2
        if known is not None:
            losses, grad = losses * known, grad * known
        return losses.sum(-1), grad

    def measure(self, batch: Batch) -> Figures:
        x = self.replicate(batch.x)
        losses, misses = self.errors(self.decoder(self._codes_of(x)), x, batch.known)
        return {"loss": losses, "squared_error": misses.square_().sum(-1)}

    def mean_row_figure(self, train: Batch, part: Batch) -> Tensor:
        mean = mean_row(train, self.present)
        z = {"linear": mean, "logistic": mean.logit(1e-6), "softmax": mean.clamp(min=1e-6).log()}[self.config.output]
        return mean_of(lambda rows: self.errors(z.expand(1, *rows.x.shape), rows.x[None], rows.known)[0], part)

    def encode(self, x: Tensor) -> Tensor:
        return self._codes_of(self.replicate(x))[0]

    def decode(self, codes: Tensor) -> Tensor:
        return self.output(self.decoder(self.replicate(codes))[0])

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """Redraw the row, put the known values back, and repeat."""
        if known is None:
            return self.redraw(x)
        for _ in range(self.recall_passes):
            x = torch.where(known, x, self.redraw(x))
        return x

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        *before, z = self.encoder.forward(self.present(self.replicate(x))).outputs
        *after, _ = self.decoder.forward(self.squash(z)).outputs
        halves = {"encoder": before, "decoder": after}
        return {f"{name} {number}": y[0] for name, half in halves.items() for number, y in enumerate(half, 1)}

    def views(self) -> Sequence[Showing]:
        nets = {"encoder": self.encoder, "decoder": self.decoder}
        layers = {f"{name} {i}": w[0] for name, net in nets.items() for i, w in enumerate(net.weights, 1)}
        return [
            Showing("weights", lambda: histogram(layers), "weights"),
            *self.code_views(),
            Showing(
                "filters",
                lambda: filters_view(self.encoder.weights[0][0], self.coding),
                caption="What each unit of the encoder's first layer looks for.",
            ),
        ]

    def _codes_of(self, x: Tensor) -> Tensor:
        return self.squash(self.encoder(self.present(x)))
