"""A deep autoencoder (Hinton and Salakhutdinov 2006).

A stack of RBMs is unrolled: their weights W₁, W₂, ... become the encoder, and the transposes ..., W₂ᵀ, W₁ᵀ the decoder.
The two halves are then untied and fine-tuned by backpropagation, like any other autoencoder.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

from torch import Tensor

from reverie.engine.backend import regularisers
from reverie.engine.models.autoencoders.autoencoder import Autoencoder
from reverie.engine.models.autoencoders.settings import AutoencoderSettings
from reverie.engine.models.base import Figures, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief import retrieval
from reverie.engine.models.belief.documents import LENGTH, Documents, rescaled
from reverie.engine.models.belief.settings import DeepAutoencoderSettings
from reverie.engine.models.belief.stack import Stack
from reverie.engine.models.rbm.units import Binary, Counts, Gaussian, Units
from reverie.engine.models.showing import filters_view, histogram

_UNITS: dict[str, type[Units]] = {"linear": Gaussian, "logistic": Binary, "softmax": Counts}


class DeepAutoencoder(Autoencoder):
    schema: ClassVar[type[AutoencoderSettings]] = DeepAutoencoderSettings
    config: DeepAutoencoderSettings
    stackable = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, (*hidden, code) = self.config, self.config.hidden
        self.documents = Documents(self) if self.coding.inputs == "counts" else None
        layers = [_UNITS[config.output](self.coding.features), *map(Binary, hidden), _UNITS[config.code](code)]
        self.stack = Stack(self, layers, self.present, ends_in_code=True)
        self.input_dropout = self.live("model.input_dropout")

    def start(self, train: Batch) -> None:
        if self.documents:
            self.documents.start(train.x)
        self.stack.start(train)

    def stages(self) -> Sequence[Stage]:
        (fine_tuning,) = super().stages()
        changes = {"name": "fine-tuning", "begin": self.unroll, "monitor": self.stack.monitor, "tallies": {}}
        return [*self.stack.stages(share=0.35), dataclasses.replace(fine_tuning, **changes)]  # type: ignore[arg-type]

    def unroll(self) -> None:
        self.stack.copy_up(self.encoder.weights, self.encoder.biases)
        self.stack.copy_down(self.decoder.weights[::-1], self.decoder.biases[::-1])

    @property
    def unrolled(self) -> bool:
        """Until then, the RBMs learned so far stand in for both nets."""
        return self.stage == len(self.stack.machines)

    # Documents are weighted on the way in, and come out as one softmax over the words.

    def present(self, x: Tensor) -> Tensor:
        return self.documents.weigh(x) if self.documents else x

    def corrupt(self, x: Tensor) -> Tensor:
        if not self.config.input_dropout:
            return x
        x = regularisers.dropout(x, self.input_dropout, self.random)[0]
        return rescaled(x, LENGTH) if self.documents else x

    def output(self, z: Tensor) -> Tensor:
        return self.documents.counts(z.softmax(-1)) if self.documents else super().output(z)

    def reconstruction_loss(self, z: Tensor, x: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self.documents:
            return super().reconstruction_loss(z, x, known)
        words, log_p = self.present(x), z.log_softmax(-1)
        return -(words * log_p).sum(-1), log_p.exp_().mul_(words.sum(-1, keepdim=True)).sub_(words)

    def measure(self, batch: Batch) -> Figures:
        losses, misses = self.reconstruction_loss(self._input_from(self.encode(batch.x)), batch.x[None], batch.known)
        return {"loss": losses, "squared_error": misses.square_().sum(-1)}

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = yield from super().evaluate(parts, final)
        if final and self.coding.classes and "train" in parts:
            for name, figure in (yield from retrieval.precisions(self, parts)).items():
                results[name]["precision_at_10"] = figure
        return results

    def remarks(self) -> Sequence[str]:
        return () if self.unrolled else ["The RBMs are not yet unrolled, so the codes are those of the highest so far."]

    def encode(self, x: Tensor) -> Tensor:
        return super().encode(x) if self.unrolled else self.stack.up(x[None], self.stack.depth)[-1][0]

    def decode(self, codes: Tensor) -> Tensor:
        return self.output(self._input_from(codes))[0]

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        if self.unrolled:
            return super().activities(x)
        layers = self.stack.up(x[None], min(self.stack.depth, len(self.stack.machines) - 1))[1:]
        return {f"encoder {number}": h[0] for number, h in enumerate(layers, 1)}

    def export(self) -> dict[str, Tensor]:
        stale = ("rbm",) if self.unrolled else ("encoder", "decoder")
        weights = {name: value for name, value in super().export().items() if not name.startswith(stale)}
        return weights | ({"rarity": self.documents.rarity.flatten()} if self.documents else {})

    def views(self) -> Sequence[Showing]:
        def layers() -> dict[str, Tensor]:
            halves = {"encoder": self.encoder.weights, "decoder": self.decoder.weights}
            unrolled = {f"{name} {i}": w[0] for name, half in halves.items() for i, w in enumerate(half, 1)}
            return unrolled if self.unrolled else self.stack.weights()

        def first() -> Tensor:
            return (self.encoder.weights[0] if self.unrolled else self.stack.machines[0].weights)[0]

        codes = [view for view in self.code_views() if not self.documents or view.name == "codes"]
        return [
            Showing("weights", lambda: histogram(layers()), "weights"),
            *codes,
            *retrieval.views(self),
            Showing("filters", lambda: filters_view(first(), self.coding), caption="What the first layer looks for."),
        ]

    def _input_from(self, codes: Tensor) -> Tensor:
        """The total input to the output layer."""
        return self.decoder(codes[None]) if self.unrolled else self.stack.input_below(codes[None])
