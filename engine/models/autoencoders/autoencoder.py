"""The autoencoder (lecture 15) learns by backpropagation to reconstruct its input through a narrow layer, the code:

    code = encoder(x)        y = decoder(code)        E = ½ Σ (y - x)², or the cross-entropy for logistic outputs

With linear neurons and squared error, it finds the subspace of the first principal components.
A contractive one (Rifai and others 2011) adds a penalty on the Jacobian of its first layer, h = f(x W + b):

    E + λ |∂h/∂x|² = E + λ Σⱼ f′(zⱼ)² Σᵢ wᵢⱼ²
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor

from reverie.engine.backend.activations import Activation, identity, sigmoid, tanh
from reverie.engine.backend.losses import logistic_cross_entropy, mean_loss, squared_error
from reverie.engine.models.autoencoders.encoder_decoder import EncoderDecoder
from reverie.engine.models.autoencoders.settings import AutoencoderSettings
from reverie.engine.models.autoencoders.step_views import follow
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.dense import DenseNet, Pass, ending_in_linear
from reverie.engine.models.diagrams import with_step_views
from reverie.engine.models.rehearsal import step_views
from reverie.engine.models.showing import filters_view, histogram
from reverie.engine.models.trivial import mean_of, mean_row
from reverie.engine.optim.optimizer import Optimizer

_CURVATURES: dict[Activation, Callable[[Tensor], Tensor]] = {sigmoid: lambda h: 1 - 2 * h, tanh: lambda h: -2 * h}
"""f″ / f′, from h = f(z). The other neurons are made of straight lines."""


class Autoencoder(EncoderDecoder[AutoencoderSettings]):
    """Both nets end in linear layers, whose total inputs z go through `code_activation` and `output`."""

    schema = AutoencoderSettings
    stackable = True
    recall_passes = 20

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        sizes = (self.coding.features, *self.config.hidden)
        neurons = ending_in_linear(self.config.neuron, self.config.hidden[:-1])
        self.encoder = DenseNet(self, "encoder", sizes, neurons)
        self.decoder = DenseNet(self, "decoder", sizes[::-1], neurons)
        self.optimizers = [Optimizer(net.parameters) for net in (self.encoder, self.decoder)]
        self.loss = self.keep("loss", self.zeros(self.replicas))
        self.contraction = self.live("model.contraction")

    def start(self, train: Batch) -> None:
        """The weights are random, and the output biases already give the mean row."""
        self.encoder.start()
        self.decoder.start()
        mean = train.x.mean(0)
        self.decoder.biases[-1].copy_(mean.logit(0.01) if self.config.output == "logistic" else mean)

    def present(self, x: Tensor) -> Tensor:
        """The form in which the encoder is given a row."""
        return x

    def corrupt(self, x: Tensor) -> Tensor:
        """Noise on the encoder's input, in training only."""
        return x

    def perturb_code(self, z: Tensor) -> Tensor:
        """Noise on the code layer's total input, in training only. The gradient passes straight through."""
        return z

    @property
    def code_activation(self) -> Activation:
        return sigmoid if self.config.code == "logistic" else identity

    def output(self, z: Tensor) -> Tensor:
        return sigmoid(z) if self.config.output == "logistic" else z

    def reconstruction_loss(self, z: Tensor, x: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each row's E over its known values, and ∂E/∂z, which for both losses is y - x."""
        loss = logistic_cross_entropy if self.config.output == "logistic" else squared_error
        if known is None:
            return loss(z, x)
        losses, grad = loss(z[..., None], x[..., None])  # As if each value were a row.
        return (losses * known).sum(-1), grad[..., 0] * known

    def learn(self, batch: Batch) -> Phases:
        encoded = self.encoder.forward(self.corrupt(self.present(batch.x)))
        code = self.code_activation(self.perturb_code(encoded.output))  # [R, rows, code units]
        yield "encode"
        decoded = self.decoder.forward(code)
        losses, grad = self.reconstruction_loss(decoded.output, batch.x, batch.known)
        grad = mean_loss(losses, grad, batch.weight, self.loss)
        yield "decode"
        grad = self.decoder.backward(decoded, grad, to_input=True)
        self.encoder.backward(encoded, self.code_activation.backward(grad, code))
        if any(cast(AutoencoderSettings, each.model).contraction for each in self.all_settings):
            self.contract(encoded, batch.weight)
        yield "backward"
        for optimizer in self.optimizers:
            optimizer.step()
        yield "update"

    def contract(self, encoded: Pass, weight: Tensor | None) -> None:
        """Add the gradient of the mean contractive penalty to that of the first layer."""
        net, x, h = self.encoder, encoded.inputs[0], encoded.outputs[0]
        f = net.neurons[0].activation
        if len(net.weights) == 1:  # The first layer is the code.
            f = self.code_activation
            h = f(h)
        W = net.weights[0]
        slope = f.backward(torch.ones_like(h), h)  # f′
        shares = 2 * self.contraction / x.shape[1] * (1 if weight is None else weight[..., None])
        squares = shares * slope.square()
        net.weight_gradients[0] += W * squares.sum(1, keepdim=True)
        if f in _CURVATURES:  # The slope depends on z too.
            grad = squares * _CURVATURES[f](h) * W.square().sum(1, keepdim=True)
            net.weight_gradients[0].baddbmm_(x.mT, grad)
            net.bias_gradients[0] += grad.sum(1, keepdim=True)

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.learn, batch_size=self.batch_size, tallies={"loss": self.loss})]

    def measure(self, batch: Batch) -> Figures:
        x = self.replicate(batch.x)
        losses, residuals = self.reconstruction_loss(self.decoder(self._codes_of(x)), x, batch.known)
        return {"loss": losses, "squared_error": residuals.square_().sum(-1)}

    def mean_row_metric(self, train: Batch, split: Batch) -> Tensor:
        mean = mean_row(train, self.present)
        z = {"linear": mean, "logistic": mean.logit(1e-6), "softmax": mean.clamp(min=1e-6).log()}[self.config.output]

        def losses(rows: Batch) -> Tensor:
            return self.reconstruction_loss(z.expand(1, *rows.x.shape), rows.x[None], rows.known)[0]

        return mean_of(losses, split)

    def encode(self, x: Tensor) -> Tensor:
        return self._codes_of(self.replicate(x))[0]

    def decode(self, codes: Tensor) -> Tensor:
        return self.output(self.decoder(self.replicate(codes))[0])

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """Reconstruct the row, put the known values back, and repeat."""
        if known is None:
            return self.reconstruct(x)
        for _ in range(self.recall_passes):
            x = torch.where(known, x, self.reconstruct(x))
        return x

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        *before, z = self.encoder.forward(self.present(self.replicate(x))).outputs
        *after, _ = self.decoder.forward(self.code_activation(z)).outputs
        halves = {"encoder": before, "decoder": after}
        return {f"{name} {number}": y[0] for name, half in halves.items() for number, y in enumerate(half, 1)}

    def views(self) -> Sequence[Showing]:
        nets = {"encoder": self.encoder, "decoder": self.decoder}
        layers = {f"{name} {i}": w[0] for name, net in nets.items() for i, w in enumerate(net.weights, 1)}
        offered = [
            Showing("weights", lambda: histogram(layers), "weights"),
            *self.code_views(),
            Showing(
                "filters",
                lambda: filters_view(self.encoder.weights[0][0], self.coding),
                caption="What each unit of the encoder's first layer looks for.",
            ),
        ]
        sizes = (self.coding.features, *self.config.hidden)
        return with_step_views(offered, *step_views(partial(follow, self)), sizes, place=2)

    def _codes_of(self, x: Tensor) -> Tensor:
        return self.code_activation(self.encoder(self.present(x)))
