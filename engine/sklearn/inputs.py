"""X and y as scikit-learn gives them, as a source of data in which nothing is left to be guessed."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Dataset
from reverie.engine.data.infer.missing_codes import NO_CODE
from reverie.engine.data.layouts.rows import prepare_whole
from reverie.engine.data.read.arrays import densified
from reverie.engine.data.read.base import Arrays
from reverie.engine.errors import InputError
from reverie.engine.runs.datasets import load_data
from reverie.engine.settings import Settings
from reverie.engine.settings.data import Role

AS_GIVEN = {
    "data.source": "-",
    "data.validation_source": "",
    "data.test_source": "",
    "data.validation": 0,
    "data.test": 0,
    "data.split": "random",
    "data.outliers": "keep",
    "data.missing": [NO_CODE],
    "data.case": "keep",
}
"""The settings that learn from every row, and take each value as it is."""


def is_mixed(X: Any) -> bool:
    """Whether it is a data frame with a column that does not hold numbers."""
    if not hasattr(X, "columns"):
        return False
    return not all(dtype.is_numeric() if hasattr(dtype, "is_numeric") else dtype.kind in "biuf" for dtype in X.dtypes)


def as_array(X: Any, estimator: Any) -> Array:
    """Dense numbers, with NaN for a missing value."""
    values = X.to_numpy() if hasattr(X, "columns") and hasattr(X, "to_numpy") else X
    if type(values) is np.ndarray and values.dtype.kind in "biuf" and values.ndim > 1 and values.size:
        return values  # scikit-learn's checks would take longer than the answer for a row.
    # The engine finds infinite values itself, in a pass that it makes anyway.
    checked = check_array(
        X, accept_sparse="csr", ensure_all_finite=False, allow_nd=True, input_name="X", estimator=estimator
    )
    return densified(checked) if hasattr(checked, "toarray") else np.asarray(checked)


def has_fitted_columns(X: Any, estimator: Any) -> bool:
    """A quick look at whether a frame or an array has the columns that `fit` was given."""
    if hasattr(estimator, "feature_names_in_"):
        return bool(list(getattr(X, "columns", ())) == estimator.feature_names_in_.tolist())
    return isinstance(X, np.ndarray) and X.shape[1] == estimator.n_features_in_


def as_frame(X: Any) -> Any:
    """A Polars frame of the columns alone: an index is no input."""
    from reverie.engine.data.read.frames import to_polars

    return to_polars(X.reset_index(drop=True) if hasattr(X, "reset_index") else X)


def labelled_array(x: Array, y: Array | None, role: Role) -> tuple[Arrays, dict[str, Any]]:
    """The source to train on, and the settings that describe it. `role` is that of y."""
    return Arrays(x, y, "X"), {} if y is None else {"data.roles.y": role}


def labelled_frame(frame: Any, y: Array | None, role: Role) -> tuple[Any, dict[str, Any]]:
    """As `labelled_array`. Each column has the role that its type says, so none is left out."""
    from reverie.engine.data.read.frames import Y_COLUMN

    roles = {name: _role_of(dtype) for name, dtype in frame.schema.items()}
    described: dict[str, Any] = {"data.roles": roles}
    added = {}
    if y is not None and y.ndim == 1:
        added[Y_COLUMN] = y
        roles[Y_COLUMN] = role
        described["data.target"] = Y_COLUMN
    elif y is not None:
        added = {f"{Y_COLUMN} {number}": column for number, column in enumerate(y.T, 1)}
        roles |= dict.fromkeys(added, "target")
    return frame.with_columns(**added), described


def dataset_of(source: Any, settings: Settings) -> Dataset:
    """An array is only encoded, unless the user's settings leave some of its rows out."""
    data, needs = settings.data, settings.model.needs()
    holds_out = data.validation or data.test or data.folds or data.validation_source or data.test_source
    leaves_out = holds_out or data.bag or data.outliers == "omit"
    if isinstance(source, Arrays) and needs.layout == "rows" and not leaves_out:
        return prepare_whole(source, data, needs, settings.train.dtype)
    dates = [name for name, role in data.roles.items() if role == "date"]
    if dates and needs.target == "unused":
        raise InputError(f"Only a model with a target learns from dates. Drop {dates[0]!r}, or make it a number.")
    return load_data(settings, source=source)


def _role_of(dtype: Any) -> Role:
    import polars as pl

    if dtype in (pl.Date, pl.Datetime):
        return "date"
    return "number" if dtype.is_numeric() or dtype == pl.Duration else "category"
