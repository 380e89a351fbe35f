"""The denoising autoencoder (lecture 15; Vincent and others 2008) reconstructs a whole row from a damaged one:

y = decoder(encoder(corrupt(x)))        E compares y with the clean x
"""

import torch
from torch import Tensor

from reverie.engine.models.autoencoders.autoencoder import Autoencoder
from reverie.engine.models.autoencoders.settings import DenoisingSettings
from reverie.engine.models.base import Figures, Setup
from reverie.engine.models.batch import Batch
from reverie.engine.views import View


class DenoisingAutoencoder(Autoencoder):
    schema = DenoisingSettings
    config: DenoisingSettings
    cleans = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.noise = self.live("model.noise")
        self.blank = self.keep("blank", self.zeros(self.replicas, 1, self.coding.features))
        """What stands in for a missing value: black in a picture, and otherwise its column's mean."""
        if self.config.corruption != "gaussian":  # It has learned to fill in blanks at once.
            self.recall_passes = 1
        columns = list(range(self.coding.features))
        for start, stop in self.coding.groups:
            columns[start:stop] = [start] * (stop - start)
        self._group_starts = torch.tensor(columns, device=self.device)

    def start(self, train: Batch) -> None:
        super().start(train)
        if not self.coding.picture:
            self.blank.copy_(train.x.mean(0))

    def corrupt(self, x: Tensor) -> Tensor:
        if self.config.corruption == "gaussian":
            return x + self.noise * self.random.normal(*x.shape)
        return torch.where(self._blanked(x), self.blank, x)

    def _blanked(self, x: Tensor) -> Tensor:
        """Each row loses its own share, from none to twice the mean, so that the net meets every degree of damage."""
        replicas, rows, _ = x.shape
        share = self.noise + (2 * self.random.uniform(replicas, rows, 1) - 1) * self.noise.minimum(1 - self.noise)
        blanked = self.random.uniform(*x.shape) < share
        if self.coding.groups:  # A category is missing as a whole.
            blanked = blanked[..., self._group_starts]
        if self.config.corruption == "patches":
            blanked = torch.where(self.random.uniform(replicas, rows, 1) < 0.5, self._rectangles(share), blanked)
        return blanked

    def _rectangles(self, share: Tensor) -> Tensor:
        """One rectangle a picture, of about this `share` of its area, and anything from square to a full strip."""
        assert self.coding.picture
        height, width, *colours = self.coding.picture
        shape, *centres = self.random.uniform(*share.shape[:2], 3).split(1, -1)
        shape = (2 * shape - 0.5).clamp(0, 1)
        spans: list[Tensor] = []
        for size, side, centre in zip((height, width), (share**shape, share ** (1 - shape)), centres, strict=True):
            places = (torch.arange(size, device=self.device) + 0.5) / size
            spans.append((places - centre.clamp(side / 2, 1 - side / 2)).abs() < side / 2)
        inside = (spans[0][..., None] & spans[1][..., None, :]).flatten(2)
        return inside.repeat_interleave(colours[0], 2) if colours else inside

    def measure(self, batch: Batch) -> Figures:
        """The loss is on damaged rows, as in training. The squared error is on clean ones."""
        x = self.replicate(batch.x)
        z = self.decoder(self.code_activation(self.encoder(self.corrupt(x))))
        return super().measure(batch) | {"loss": self.reconstruction_loss(z, x, batch.known)[0]}

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        return super().recall(x if known is None else torch.where(known, x, self.blank[0]), known)

    def reconstruction_view(self) -> View:
        x = self.examples.x
        damaged = self.corrupt(self.replicate(x))[0]
        return self.side_by_side({"damaged": damaged, "restored": self.reconstruct(damaged), "true": x})
