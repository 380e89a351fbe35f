"""A trained model as a torch module. Its own `predict` or `encode` is traced, so nothing is written twice."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, fx, nn

from reverie.engine.backend import devices
from reverie.engine.caveats import warn
from reverie.engine.data.encode.rows import RowEncoding
from reverie.engine.errors import InputError, unknown
from reverie.engine.export.encoding import RawEncoding, describe, raw_shape, rounding_caveats, takes_numbers, to_units
from reverie.engine.export.tracing import traced
from reverie.engine.export.words import WordExport
from reverie.engine.models.abilities import Encodes, Predicts
from reverie.engine.models.base import Model
from reverie.engine.models.words.embeddings import WordEmbeddings
from reverie.engine.results.answers import require_ability
from reverie.engine.runs.state import SavedModel

Ability = Literal["predict", "encode"]


def export_of(models: Sequence[Model[Any]], ability: Ability | None = None) -> "Export | WordExport":
    first, *others = models
    return WordExport(first, ability) if isinstance(first, WordEmbeddings) and not others else Export(models, ability)


class Export:
    """The models of a run or an ensemble, checked to have one form."""

    def __init__(self, models: Sequence[Model[Any]], ability: Ability | None = None) -> None:
        first = models[0]
        if not isinstance(first.coding, RowEncoding):
            raise InputError(f"Only a feed-forward net on independent rows can be exported, and {_not(first)}.")
        if ability not in (None, "predict", "encode"):
            raise unknown("ability", str(ability), ("predict", "encode"))
        has_target = bool(first.coding.outputs) and first.config.needs().target != "unused"
        self.ability = ability or ("predict" if has_target and isinstance(first, Predicts) else "encode")
        if len(models) > 1 and self.ability == "encode":
            raise InputError("An ensemble only predicts.")
        if any(model.coding.classes != first.coding.classes for model in models):
            raise InputError("The members of this ensemble know different classes, so it cannot be exported.")
        self.encoding = first.coding
        self.takes_numbers = takes_numbers(self.encoding)
        self.caveats = rounding_caveats(self.encoding) if self.takes_numbers else []
        self._models = models

    def module(self, *, raw: bool) -> nn.Module:
        """From encoded rows, or from `raw` numbers."""
        if raw and not self.takes_numbers:
            raise InputError("Only arrays and tables of numbers can be taken raw. `preprocess` encodes other data.")
        if raw:
            warn(self.caveats)
        forms = [_input_form(model, raw) for model in self._models]
        if any(form != forms[0] for form in forms):
            raise InputError("The members of this ensemble encode their data differently. Export them one by one.")
        members = [self._member(model, raw) for model in self._models]
        return members[0] if len(members) == 1 else fx.symbolic_trace(_Average(members)).eval()

    def example(self, *, raw: bool) -> Tensor:
        """A few rows that the module takes."""
        return _random(self._models[0], 3, *(raw_shape(self.encoding) if raw else [self.encoding.features]))

    def output(self) -> tuple[str, dict[str, Any]]:
        """The output's name, and what its columns are."""
        if self.ability == "encode":
            return "codes", {}
        if self.encoding.classes:
            return "probabilities", {"classes": self.encoding.classes}
        return "values", {"targets": self.encoding.target_names}

    def inputs(self) -> dict[str, Any]:
        """The names of the raw columns, or else how to encode a row."""
        return {"columns": self.encoding.schema.input_names()} if self.takes_numbers else describe(self.encoding)

    def _member(self, model: Model[Any], raw: bool) -> nn.Module:
        encoding = model.coding
        assert isinstance(encoding, RowEncoding)
        steps: OrderedDict[str, nn.Module] = OrderedDict()
        if raw:
            steps["encoding"] = traced(RawEncoding(encoding), self.example(raw=True), "Encoding", learned=False)
        steps["net"] = self._net(SavedModel.of(model).rebuild(devices.CPU))
        if self.ability == "predict" and encoding.outputs and not encoding.classes:
            steps["units"] = traced(to_units(encoding), torch.zeros(1, encoding.outputs), "Units", learned=False)
        return nn.Sequential(steps).eval()

    def _net(self, model: Model[Any]) -> nn.Module:
        """The module is tried on other rows than it was traced with, so that a wrong one is never handed out."""
        answer = _answer_of(model, self.ability)
        example, trial = (_random(model, rows, model.coding.features) for rows in (3, 5))
        expected = answer(trial.clone())
        try:
            net = traced(answer, example, "Net", learned=True)
            torch.testing.assert_close(net(trial), expected, atol=1e-4, rtol=1e-3)
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"Only a feed-forward net can be exported, and {_not(model)}: "
                f"its {self.ability} is no fixed sequence of torch operations."
            ) from error
        return net


class _Average(nn.Module):
    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self.members]).mean(0)


def _answer_of(model: Model[Any], ability: str) -> Callable[[Tensor], Tensor]:
    if ability == "encode":
        return require_ability(model, "encode", Encodes).encode
    predictor = require_ability(model, "predict", Predicts)
    return lambda x: predictor.predict(x).value


def _input_form(model: Model[Any], raw: bool) -> object:
    """Equal for models that take the same rows."""
    encoding = model.coding
    assert isinstance(encoding, RowEncoding)
    if raw:
        return raw_shape(encoding), encoding.schema.input_names(), takes_numbers(encoding), encoding.dtype
    return describe(encoding), encoding.dtype


def _random(model: Model[Any], *shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=model.dtype)


def _not(model: Model[Any]) -> str:
    return f"the {model.config.kind} model is not one"
