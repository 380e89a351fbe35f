"""Presets as scikit-learn estimators."""

from reverie.engine.sklearn.estimators import Classifier, DensityEstimator, Regressor, Transformer

__all__ = ["Classifier", "DensityEstimator", "Regressor", "Transformer"]
