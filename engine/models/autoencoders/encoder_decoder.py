"""What PCA and the autoencoders share: an encoder, a decoder, and the views of them."""

from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from reverie.engine.models.base import Model, S, Showing
from reverie.engine.models.plane import POINTS, Plane
from reverie.engine.models.showing import TILES, rows_view
from reverie.engine.views import Tiles, View


class EncoderDecoder(Model[S]):
    @abstractmethod
    def encode(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, codes: Tensor) -> Tensor: ...

    def reconstruct(self, x: Tensor) -> Tensor:
        return self.decode(self.encode(x))

    def code_views(self) -> list[Showing]:
        """Pictures lead with their reconstructions, and tables with their codes."""
        codes = Showing("codes", self._codes, caption="Each row at its code; a long code on its two main directions.")
        caption = "Held-out cases, each then redrawn from its code."
        reconstruction = Showing("reconstruction", self.reconstruction_view, caption=caption)
        if not self.coding.picture:
            return [codes, reconstruction]
        morph = Showing("morph", self._morph, caption="Decoded along a line from one case's code to the next's.")
        return [reconstruction, codes, morph]

    def reconstruction_view(self) -> View:
        x = self.examples.x
        if self.coding.features == 2:
            x = self.data["train"].spread(POINTS // 2).x
            groups = torch.arange(2, device=x.device).repeat_interleave(len(x))
            return Plane(x, self.coding).scatter(torch.cat([x, self.reconstruct(x)]), groups, ("data", "redrawn"))
        return self.side_by_side({"data": x, "redrawn": self.reconstruct(x)})

    def side_by_side(self, versions: dict[str, Tensor]) -> View:
        """Each row in all its versions, then the next row."""
        rows = torch.stack(list(versions.values()), 1)[: TILES // len(versions)]
        view = rows_view(rows.flatten(0, 1), self.coding, tuple(versions) * len(rows))
        return replace(view, group=len(versions)) if isinstance(view, Tiles) else view

    def _codes(self) -> View:
        rows = self.data["train"].spread(POINTS)
        classes = self.coding.classes
        codes = self.encode(rows.x)
        return Plane(codes, margin=0.04, stem="code ").scatter(codes, rows.y if classes else None, classes)

    def _morph(self) -> View:
        codes = self.encode(self.examples.spread(9).x)
        shares = torch.linspace(0, 7 / 8, 8).to(codes)[:, None]
        walk = torch.lerp(codes[:, None], codes.roll(-1, 0)[:, None], shares)
        return rows_view(self.decode(walk.flatten(0, 1)), self.coding)
