"""Semantic hashing (Salakhutdinov and Hinton 2009; lecture 15): a deep autoencoder whose code is a string of bits.

    code = σ(z + noise) in training, and round(σ(z)) afterwards

Noise is added to the input of the logistic code units. To carry anything through it, they must be firmly on or
firmly off, and so little is lost when they are rounded. Rows that are alike get codes that differ in few bits.
"""

from collections.abc import Sequence

from torch import Tensor

from reverie.engine.backend import regularisers
from reverie.engine.models.base import Setup, Showing
from reverie.engine.models.belief.deep_autoencoder import DeepAutoencoder
from reverie.engine.models.belief.settings import SemanticHashingSettings


class SemanticHashing(DeepAutoencoder):
    schema = SemanticHashingSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.noise = self.live("model.noise")

    def perturb_code(self, z: Tensor) -> Tensor:
        return regularisers.add_noise(z, self.noise, self.random)

    def encode(self, x: Tensor) -> Tensor:
        return super().encode(x).round_()

    def views(self) -> Sequence[Showing]:
        """What the codes retrieve comes first."""
        return sorted(super().views(), key=lambda view: view.name != "neighbours")
