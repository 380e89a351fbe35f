"""A next-word net as a torch module, from the numbers of the words before to the probability of each word."""

from typing import Any

import torch
from torch import Tensor, nn

from reverie.engine.backend import devices
from reverie.engine.errors import InputError
from reverie.engine.export.tracing import traced
from reverie.engine.models.words.embeddings import WordEmbeddings
from reverie.engine.runs.state import SavedModel


class WordExport:
    """It has the methods of `Export`."""

    takes_numbers = False
    caveats = ()

    def __init__(self, model: WordEmbeddings, ability: str | None) -> None:
        if ability not in (None, "predict"):
            raise InputError("The next-word net is exported as a predictor. Its word vectors are among its weights.")
        self._model = model

    def module(self, *, raw: bool) -> nn.Module:
        if raw:
            raise InputError("The next-word net takes the numbers of words, which `preprocess` gives.")
        model = SavedModel.of(self._model).rebuild(devices.CPU)
        assert isinstance(model, WordEmbeddings)
        return traced(lambda context: model.logits(context).softmax(1), self.example(raw=False), "Net", learned=True)

    def example(self, *, raw: bool) -> Tensor:
        return torch.zeros(3, self._model.config.context, dtype=torch.int64)

    def output(self) -> tuple[str, dict[str, Any]]:
        return "probabilities", {"classes": self._model.coding.vocabulary}

    def inputs(self) -> dict[str, Any]:
        return {"context": self._model.config.context, "vocabulary": self._model.coding.vocabulary}
