"""A deep autoencoder (Hinton and Salakhutdinov 2006; lecture 15).

1. A stack of RBMs learns one layer at a time, by CD-1.
2. It is unrolled: the weights W₁, W₂, ... become the encoder, and their transposes ..., W₂ᵀ, W₁ᵀ the decoder.
3. The two halves are untied, and fine-tuned by backpropagation like any other autoencoder.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

from torch import Tensor

from reverie.engine.backend import regularisers
from reverie.engine.models.autoencoders.autoencoder import Autoencoder
from reverie.engine.models.autoencoders.settings import AutoencoderSettings
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief import retrieval
from reverie.engine.models.belief.documents import LENGTH, Documents, rescaled
from reverie.engine.models.belief.settings import DeepAutoencoderSettings
from reverie.engine.models.belief.stack import RBMStack
from reverie.engine.models.belief.stack_views import follow_autoencoder
from reverie.engine.models.diagrams import with_step_views
from reverie.engine.models.rbm.rbm import RBM
from reverie.engine.models.rbm.units import Binary, Counts, Gaussian, Units
from reverie.engine.models.rehearsal import step_views
from reverie.engine.models.showing import filters_view, histogram
from reverie.engine.views import View

_UNITS: dict[str, type[Units]] = {"linear": Gaussian, "logistic": Binary, "softmax": Counts}


class DeepAutoencoder(Autoencoder):
    schema: ClassVar[type[AutoencoderSettings]] = DeepAutoencoderSettings
    config: DeepAutoencoderSettings
    stackable = False
    rbm_class = RBM

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        *hidden, code = config.hidden
        self.documents = Documents(self) if self.coding.inputs == "counts" else None
        layers = [_UNITS[config.output](self.coding.features), *map(Binary, hidden), _UNITS[config.code](code)]
        self.stack = RBMStack(
            self, self.rbm_class, layers, self.present, ends_in_code=True, centred=self.config.centred
        )
        self.input_dropout = self.live("model.input_dropout")

    def start(self, train: Batch) -> None:
        if self.documents:
            self.documents.start(train.x)
        self.stack.start()

    def learn_layer(self, level: int, batch: Batch) -> Phases:
        """The batch holds the probabilities that the frozen RBMs below give."""
        return self.stack.learners[level].step(batch)

    def unroll(self) -> None:
        self.stack.copy_up(self.encoder.weights, self.encoder.biases)
        self.stack.copy_down(self.decoder.weights[::-1], self.decoder.biases[::-1])

    def stages(self) -> Sequence[Stage]:
        (stage,) = super().stages()
        fine_tuning = replace(stage, name="fine-tuning", begin=self.unroll, monitor=self.stack.monitor, tallies={})
        return [*self.stack.stages(self.learn_layer, share=0.35), fine_tuning]

    @property
    def is_unrolled(self) -> bool:
        """Until then, the RBMs learned so far stand in for both nets."""
        return self.stage == len(self.stack.rbms)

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
        words = self.present(x)
        log_p = z.log_softmax(-1)
        return -(words * log_p).sum(-1), log_p.exp_().mul_(words.sum(-1, keepdim=True)).sub_(words)

    def measure(self, batch: Batch) -> Figures:
        losses, errors = self.reconstruction_loss(self._input_to_data(self.encode(batch.x)), batch.x[None], batch.known)
        return {"loss": losses, "squared_error": errors.square_().sum(-1)}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = yield from super().evaluate(splits, final)
        if final and self.coding.classes and "train" in splits:
            for name, precision in (yield from retrieval.precisions(self, splits)).items():
                results[name]["precision_at_10"] = precision
        return results

    def remarks(self) -> Sequence[str]:
        if self.is_unrolled:
            return ()
        return ["The RBMs are not yet unrolled, so the codes are those of the highest so far."]

    def encode(self, x: Tensor) -> Tensor:
        return super().encode(x) if self.is_unrolled else self.stack.up(x[None])[-1][0]

    def decode(self, codes: Tensor) -> Tensor:
        return self.output(self._input_to_data(codes))[0]

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        if self.is_unrolled:
            return super().activities(x)
        layers = self.stack.up(x[None])[: len(self.stack.rbms) - 1]
        return {f"encoder {number}": h[0] for number, h in enumerate(layers, 1)}

    def export(self) -> dict[str, Tensor]:
        stale = ("rbm",) if self.is_unrolled else ("encoder", "decoder")
        weights = {name: value for name, value in super().export().items() if not name.startswith(stale)}
        return weights | ({"rarity": self.documents.rarity.flatten()} if self.documents else {})

    def views(self) -> Sequence[Showing]:
        def layers() -> dict[str, Tensor]:
            halves = {"encoder": self.encoder.weights, "decoder": self.decoder.weights}
            unrolled = {f"{name} {i}": w[0] for name, half in halves.items() for i, w in enumerate(half, 1)}
            return unrolled if self.is_unrolled else self.stack.weights()

        def filters() -> View:
            first, *_ = layers().values()
            return filters_view(first, self.coding)

        caption = "Each held-out case, then the training cases with the nearest codes."
        codes = [view for view in self.code_views() if not self.documents or view.name == "codes"]
        offered = [
            Showing("weights", lambda: histogram(layers()), "weights"),
            *codes,
            Showing("neighbours", lambda: retrieval.neighbours_view(self), caption=caption),
            Showing("filters", filters, caption="What the first layer looks for."),
        ]
        sizes = (self.coding.features, *self.config.hidden)
        return with_step_views(offered, *step_views(partial(follow_autoencoder, self)), sizes, place=2)

    def _input_to_data(self, codes: Tensor) -> Tensor:
        """The total input to the output layer."""
        return self.decoder(codes[None]) if self.is_unrolled else self.stack.input_to_data(codes[None])
