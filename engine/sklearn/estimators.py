"""An estimator for each ability: predicting classes or values, encoding, and scoring."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import (
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    DensityMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_array, column_or_1d

from reverie.engine.arrays import Array
from reverie.engine.data.outcome import Outcome, places_of
from reverie.engine.errors import InputError, unknown
from reverie.engine.models.abilities import Decodes, Encodes
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array, to_tensor
from reverie.engine.models.density.clustering import Clustering
from reverie.engine.results import answers
from reverie.engine.settings import Settings
from reverie.engine.sklearn.base import PresetEstimator, seed_of


class Classifier(ClassifierMixin, PresetEstimator):
    """Predicts classes with a preset such as mlp, softmax, cnn, knn or dbn."""

    ability = "predict"

    def fit(self, X: Any, y: Any) -> Self:
        labels = column_or_1d(_checked_target(y, self, dtype=None), warn=True)
        check_classification_targets(labels)
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y holds only one class, {self.classes_[0]}, so there is nothing to learn.")
        self._fit(X, numbers, "category")
        return self

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_proba(X).argmax(1)
        labels: Array = self.classes_[likeliest]
        return labels

    def predict_proba(self, X: Any) -> Array:
        """[rows, classes], in the order of `classes_`."""
        return self._ask_about(_outcome, X).value

    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def _adapt(self, source: Any, settings: Settings) -> dict[str, Any]:
        """The model knows the classes by their numbers."""
        weights = getattr(settings.model, "class_weights", {})
        places = places_of(list(weights), self.classes_.tolist()).tolist() if weights else []
        for label, place in zip(weights, places, strict=True):
            if place < 0:
                raise unknown("class in model.class_weights:", label, map(str, self.classes_))
        return {"model.class_weights": dict(zip(places, weights.values(), strict=True))} if weights else {}


class Regressor(RegressorMixin, PresetEstimator):
    """Predicts one real value or several with a preset such as mlp, linear, knn or bayes-mcmc."""

    ability = "predict"

    def fit(self, X: Any, y: Any) -> Self:
        values = _checked_target(y, self, dtype=np.float64)
        self._target_shape = values.shape[1:]
        self._fit(X, values[:, 0] if self._target_shape == (1,) else values, "number")
        return self

    def predict(self, X: Any) -> Array:
        return self._ask_about(_outcome, X).value.reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PresetEstimator):
    """Gives the codes of a preset such as rbm, pca or autoencoder. Only a supervised one, such as mlp, uses y."""

    ability = "encode"

    def __init__(
        self,
        preset: str | Path = "rbm",
        settings: Mapping[str, Any] | None = None,
        *,
        epochs: int | None = None,
        max_seconds: float | None = None,
        random_state: Any = 0,
        device: str | None = None,
        threads: int | None = None,
    ) -> None:
        options: dict[str, Any] = {"epochs": epochs, "max_seconds": max_seconds, "device": device, "threads": threads}
        super().__init__(preset, settings, random_state=random_state, **options)

    def fit(self, X: Any, y: Any = None) -> Self:
        if not self._resolve({}).model.needs().supervised:
            self._fit(X, None, "ignored")
        elif type_of_target(target := _checked_target(y, self, dtype=None)) in ("binary", "multiclass"):
            self._fit(X, np.unique(target.ravel(), return_inverse=True)[1], "category")
        else:
            self._fit(X, target.astype(np.float64), "number")
        return self

    def transform(self, X: Any) -> Array:
        return self._ask_about(answers.encode, X).values

    @available_if(lambda estimator: estimator._can("decode"))
    def inverse_transform(self, X: Any) -> Array:
        """Rows from their codes, in the user's own labels and units."""
        codes = check_array(X)
        if codes.shape[1] != self._n_features_out:
            raise InputError(f"X has {codes.shape[1]} features, but the codes have {self._n_features_out}.")
        return self._ask(_decode, codes)

    @property
    def _n_features_out(self) -> int:
        return self._ask(_code_length)

    def _adapt(self, source: Any, settings: Settings) -> dict[str, Any]:
        """An RBM takes values from 0 to 1 as probabilities and trains briefly, as BernoulliRBM does."""
        if getattr(settings.model, "visible_units", "") != "auto" or self._takes_frames:
            return {}
        if np.fmin.reduce(source, None) < 0 or np.fmax.reduce(source, None) > 1:
            return {}
        brief = {
            "model.method": "pcd",
            "train.optimizer": "sgd",
            "train.batch_size": min(max(len(source) // 30, 10), 100),
            "train.epochs": 15,
        }
        return {"model.visible_units": "probability"} | {key: brief[key] for key in brief.keys() & settings.auto}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class DensityEstimator(DensityMixin, PresetEstimator):
    """Scores rows with a preset such as gmm, kde, histogram, pca or rbm."""

    ability = "score"

    def __init__(
        self,
        preset: str | Path = "gmm",
        settings: Mapping[str, Any] | None = None,
        *,
        epochs: int | None = None,
        max_seconds: float | None = None,
        random_state: Any = 0,
        device: str | None = None,
        threads: int | None = None,
    ) -> None:
        options: dict[str, Any] = {"epochs": epochs, "max_seconds": max_seconds, "device": device, "threads": threads}
        super().__init__(preset, settings, random_state=random_state, **options)

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X, None, "ignored")
        return self

    def score_samples(self, X: Any) -> Array:
        """Each row's log-probability in nats, over the user's own units."""
        return self._ask_about(answers.score, X).values

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean(dtype=np.float64))

    @available_if(lambda estimator: estimator._can("sample"))
    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        seed = seed_of(self.random_state if random_state is None else random_state)
        return self._ask(answers.sample, n_samples, seed=seed).values

    @available_if(lambda estimator: issubclass(estimator._model_class(), Clustering))
    def predict(self, X: Any) -> Array:
        """Each row's likeliest component of a mixture."""
        return np.asarray(self._ask_about(_outcome, X).value.argmax(1))


def _checked_target(y: Any, estimator: PresetEstimator, dtype: Any) -> Array:
    if y is None:
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    target: Array = check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=estimator)
    return target


def _outcome(model: Model[Any], rows: Any) -> Outcome:
    return answers.outcome(model, model.coding.apply(rows))


def _code_length(model: Model[Any]) -> int:
    encoder = answers.require_ability(model, "encode", Encodes)
    with model.random.aside(0):
        return encoder.encode(model.zeros(1, model.coding.features)).shape[1]


def _decode(model: Model[Any], codes: Array) -> Array:
    decoder = answers.require_ability(model, "decode", Decodes)
    x = decoder.decode(to_tensor(codes.astype(np.float64), model.device, model.dtype))
    return answers.as_inputs(to_array(x), model.coding).values
