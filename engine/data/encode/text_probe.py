"""Decides whether a column of free text is worth using beside a table's other inputs.

A ridge regression predicts the target from the other inputs, and a second predicts what is left over from the words.
The text helps if that clearly lowers the error on the validation rows.
"""

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.encode.choose import fit_encoders
from reverie.engine.data.encode.words import WordEncoder, words_of
from reverie.engine.data.infer.roles import FREE_TEXT
from reverie.engine.data.infer.schema import ParsedRows, Texts
from reverie.engine.data.labels import Labels
from reverie.engine.data.split.holdout import Partition
from reverie.engine.intervals import paired_test
from reverie.engine.settings.data import DataSettings, Needs

_SAMPLE = 4000
_ENOUGH_HELD_OUT = 300
_WORDS = 1000
_MOST_CLASSES = 50


def helpful_texts(rows: ParsedRows, partition: Partition) -> list[str]:
    """The names of the columns of free text that help."""
    candidates = [column.name for column in rows.columns if column.reason == FREE_TEXT]
    if not candidates or rows.table is None or rows.target is None or len(partition.train) < 20:
        return []
    sample, fitted = _sample(partition)
    inputs = {name: values[sample] for name, values in rows.inputs.items()}
    _, encoders, _ = fit_encoders(inputs, np.arange(fitted), DataSettings(), Needs(target="required"))
    x = np.hstack([encoder.encode(inputs[encoder.column])[0] for encoder in encoders]).clip(-5, 5)
    residuals = _residuals(x, _targets(rows.target[sample]), fitted, penalty=x.shape[1])

    def helps(name: str) -> bool:
        assert rows.table is not None
        texts = Texts(rows.table.text(name).gather(sample).fill_null("").to_list())
        if not any(map(words_of, texts.documents[:fitted])):
            return False
        words, _ = WordEncoder.fit(name, texts, np.arange(fitted), "real", _WORDS).encode(texts)
        remaining = _residuals(words, residuals, fitted, penalty=3.0)
        gains = (np.square(residuals) - np.square(remaining))[fitted:].sum(1)
        return paired_test(gains, np.ones(len(gains))).interval[0] > 0

    return list(filter(helps, candidates))


def _sample(partition: Partition) -> tuple[Array, int]:
    """The rows to fit and then those to judge by, and how many to fit. Training rows top up a few held out."""
    rng = np.random.default_rng(0)
    train = rng.permutation(np.unique(partition.train))
    validation = rng.permutation(partition.validation)[:_SAMPLE]
    lent = min(max(_ENOUGH_HELD_OUT - len(validation), 0), len(train) // 4)
    if partition.holdout.column and len(validation):  # Rows of one group, or of one time, would vouch for each other.
        lent = 0
    fitted = train[lent:][:_SAMPLE]
    return np.concatenate([fitted, train[:lent], validation]), len(fitted)


def _targets(target: Labels | Array) -> Array:
    if isinstance(target, Labels):
        commonest = np.argsort(-target.counts())[:_MOST_CLASSES]
        return np.equal(target.codes[:, None], commonest).astype(np.float64)
    return np.asarray(target / (target.std(0) + np.finfo(float).tiny))


def _residuals(x: Array, y: Array, fitted: int, penalty: float) -> Array:
    """Of a ridge regression on the first rows."""
    x = x - x[:fitted].mean(0, dtype=np.float64)
    y = y - y[:fitted].mean(0)
    known = x[:fitted]
    if x.shape[1] > fitted:
        weights = known.T @ np.linalg.solve(known @ known.T + penalty * np.eye(fitted), y[:fitted])
    else:
        weights = np.linalg.solve(known.T @ known + penalty * np.eye(x.shape[1]), known.T @ y[:fitted])
    return np.asarray(y - x @ weights)
