"""What the estimators share: their parameters, fitting, and asking the model."""

from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import validate_data

from reverie.engine.arrays import Array
from reverie.engine.backend import devices
from reverie.engine.caveats import warn
from reverie.engine.errors import InputError
from reverie.engine.isolation import allowing_kernels, exclusive, isolated
from reverie.engine.models.base import Model
from reverie.engine.runs.log import columns_of
from reverie.engine.runs.state import SavedModel
from reverie.engine.settings import Settings, by_key, resolve
from reverie.engine.settings.data import Role
from reverie.engine.settings.kinds import model_class
from reverie.engine.settings.settings import SECTIONS, flatten
from reverie.engine.sklearn import inputs
from reverie.engine.training.in_memory import train_in_memory

T = TypeVar("T")


class PresetEstimator(BaseEstimator):
    ability: ClassVar[str]
    """The method that its model must have."""
    model_: Model[Any]

    def __init__(
        self,
        preset: str | Path = "mlp",
        settings: Mapping[str, Any] | None = None,
        *,
        epochs: int | None = None,
        max_seconds: float | None = None,
        random_state: Any = 0,
        device: str | None = None,
        threads: int | None = None,
    ) -> None:
        """The arguments are those of `train`, with `random_state` for its seed."""
        self.preset = preset
        self.settings = settings
        self.epochs = epochs
        self.max_seconds = max_seconds
        self.random_state = random_state
        self.device = device
        self.threads = threads

    def set_params(self, **params: Any) -> Self:
        """One setting is also a parameter, as `model__hidden` or `model.hidden`, so that a search can vary it."""
        keys = {name: name.removeprefix("settings__").replace("__", ".") for name in params}
        keys = {name: key for name, key in keys.items() if "." in key and key.partition(".")[0] in SECTIONS}
        super().set_params(**{name: value for name, value in params.items() if name not in keys})
        if keys:
            self.settings = flatten(self.settings or {}) | {key: params[name] for name, key in keys.items()}
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_"] = SavedModel.of(self.model_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "model_" in state:
            state = state | {"model_": state["model_"].rebuild(devices.CPU)}
        super().__setstate__(state)

    def _resolve(self, described: Mapping[str, Any]) -> Settings:
        """The user's own settings overrule those that describe the data."""
        options = by_key(epochs=self.epochs, max_seconds=self.max_seconds, device=self.device, threads=self.threads)
        own = flatten(self.settings or {})
        roles = {f"data.roles.{name}": role for name, role in own.pop("data.roles", {}).items()}
        return resolve(self.preset, inputs.AS_GIVEN | dict(described) | own | roles | options)

    def _model_class(self) -> type[Model[Any]]:
        return type(self.model_) if "model_" in vars(self) else model_class(self._resolve({}).model)

    def _can(self, ability: str) -> bool:
        return hasattr(self._model_class(), ability)

    def _adapt(self, source: Any, settings: Settings) -> dict[str, Any]:
        """The settings that this kind of estimator changes to suit the data."""
        return {}

    def _fit(self, X: Any, y: Array | None, role: Role) -> None:
        self.__dict__.pop("model_", None)
        settings = self._resolve({})
        names_columns = bool(settings.data.roles or settings.data.weight or settings.data.group)
        self._takes_frames = inputs.is_mixed(X) or (hasattr(X, "columns") and names_columns)
        rows = self._rows(X, reset=True)
        check_consistent_length(rows, y)
        if len(rows) < 2:
            raise InputError(f"{type(self).__name__} needs at least 2 rows to learn from; got n_samples={len(rows)}.")
        self._check_preset(settings, rows, has_target=y is not None)
        label = inputs.labelled_frame if self._takes_frames else inputs.labelled_array
        source, described = label(rows, y, role)
        if settings.model.needs().layout == "ratings":  # Its columns are the user, the item and the rating, in order.
            described = {}
        settings = self._resolve(described | {"run.seed": seed_of(self.random_state)})
        if adapted := self._adapt(rows, settings):
            settings = settings.replace(adapted)
        threads = devices.threads_now()
        try:
            with isolated():
                data = inputs.dataset_of(source, settings)
                self.model_, log = train_in_memory(settings, data)
        finally:
            devices.use(devices.CPU, threads)
        self.settings_ = self.model_.settings
        self.history_ = columns_of(log.records)
        warn(data.notes)

    def _check_preset(self, settings: Settings, rows: Any, has_target: bool) -> None:
        name, needs = type(self).__name__, settings.model.needs()
        is_sequences = needs.layout == "series" and len(rows.shape) == 3
        if needs.layout not in ("rows", "ratings") and not is_sequences:
            raise InputError(f"{name} takes independent rows, and {self.preset} learns from a sequence. Use `train`.")
        if not is_sequences and not hasattr(model_class(settings.model), self.ability):
            raise InputError(f"{name} needs a preset that can {self.ability}, and {self.preset} cannot.")
        if has_target and needs.target == "unused":
            raise InputError(f"{name} needs a preset that learns from a target, and {self.preset} does not.")

    def _rows(self, X: Any, *, reset: bool = False) -> Any:
        """X as the engine takes it, checked against the columns that `fit` was given unless that is to `reset`."""
        if self._takes_frames and not hasattr(X, "columns"):
            raise InputError(f"{type(self).__name__} was fitted on a data frame of named columns, so X must be one.")
        rows = inputs.as_frame(X) if self._takes_frames else inputs.as_array(X, self)
        named = X if hasattr(X, "columns") else rows
        if reset or not inputs.has_fitted_columns(named, self):
            validate_data(self, named, reset=reset, skip_check_array=True)
        return rows

    def _fitted(self) -> Model[Any]:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        return self.model_

    @exclusive
    def _ask(self, question: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        model = self._fitted()
        with allowing_kernels(model.settings.run.kernels):
            return question(model, *args, **kwargs)

    def _ask_about(self, question: Callable[[Model[Any], Any], T], X: Any) -> T:
        """Call a function of the model and new rows, such as those in `results.answers`."""
        self._fitted()
        answer = self._ask(question, self._rows(X))
        warn(getattr(answer, "notes", ()))
        return answer


def seed_of(random_state: Any) -> int:
    """A whole number is the seed itself. None or a `RandomState` draws one."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))
