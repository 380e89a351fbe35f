"""What the user says about the data, and what a model needs of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from reverie.engine.errors import InputError
from reverie.engine.settings.schema import setting

Role = Literal["number", "category", "date", "text", "target", "ignored"]
Case = Literal["auto", "keep", "merge"]
Inputs = Literal["real", "unit", "bits", "states", "counts"]

SOURCES = ("data.source", "data.test_source", "data.validation_source")
OF_ONE_SOURCE = (
    "data.test_source",
    "data.validation_source",
    "data.target",
    "data.roles",
    "data.missing",
    "data.weight",
    "data.split",
    "data.group",
    "data.picture",
    "data.series",
    "data.season",
    "data.trend",
    "data.calendar",
    "data.absent",
    "data.known_ahead",
)
"""Keys that describe one particular file, so they lapse when a preset's named set gives way to other data."""
OF_THE_ENCODING = (
    "data.roles",
    "data.missing",
    "data.case",
    "data.normalize",
    "data.binarize",
    "data.picture",
    "data.vocabulary",
)
"""Keys that a fitted encoding has settled, so a run that starts from another cannot change them."""


@dataclass(frozen=True)
class DataSettings:
    source: str = setting("digits", "A named set, a file, a folder of images, or - for standard input")
    test_source: str = setting("", "Separate test data, in place of data.test")
    validation_source: str = setting("", "Separate validation data, in place of data.validation")
    target: str = setting("", "The column to predict")
    validation: float = setting(0.1, "Fraction of all rows held out to steer training", low=0, below=1)
    test: float = setting(0.1, "Fraction of all rows held out for the final measure", low=0, below=1)
    split: Literal["auto", "random", "group", "time"] = setting(
        "auto", "Which rows are held out: any, whole groups and all the copies of a row, or the latest"
    )
    group: str = setting("", "The column whose rows stay in one split; with data.split=time, the time")
    drop_overlap: bool = setting(True, "Leaves the rows that were trained on out of separate test data")
    refit: bool = setting(True, "After a test in time, or of a committee, train again on every row to answer with")
    hold_out: bool = setting(True, "Set to false to train on every row, as a refit does; nothing is then tested")
    seed: int = setting(0, "Seeds the splits, so that runs with other seeds share them", low=0, below=2**63)
    folds: int = setting(
        0, "Cross-validation: cuts the rows outside the test split into folds; 0 for none", low=0, zero="none"
    )
    fold: int = setting(0, "Which fold validates, from 0", low=0)
    bag: int = setting(
        0, "Seeds a draw of the training rows with replacement; 0 for none", low=0, below=2**63, zero="none"
    )
    roles: Mapping[str, Role] = setting({}, "Overrules a column's role, as data.roles.COLUMN")
    missing: tuple[str, ...] = setting(
        (), "Extra spellings of a missing value; COLUMN:999 is for one column, and 'not NA' makes NA a label"
    )
    case: Case = setting("auto", "Whether letter case tells labels apart; auto keeps it in those of one or two letters")
    outliers: Literal["omit", "keep"] = setting(
        "omit", "What becomes of a row with an outlier, far from all other values"
    )
    weight: str = setting("", "A column of row weights")
    reweight: float = setting(
        0.8,
        "For alignments: the identity above which sequences share one weight; 0 for none",
        low=0,
        below=1,
        zero="none",
    )
    normalize: Literal["standard", "centre", "none", "pca", "whiten"] = setting(
        "standard", "How real inputs are scaled; pca also decorrelates them, and whiten then rescales"
    )
    binarize: Literal["threshold", "sample"] = setting(
        "threshold", "How grey pixels become bits: at mid-grey, or each sampled once"
    )
    picture: tuple[int, ...] = setting((), "Reads flat rows as pictures of this height and width", low=1)
    series: str = setting(
        "", "The column that tells the series of a long file apart, or several as store,item; if empty, it is found"
    )
    season: int = setting(0, "Steps in a series' season; 0 to find it, and 1 for none", low=0, high=10**6, zero="found")
    trend: Literal["auto", "none", "linear", "exponential"] = setting(
        "auto", "A series with a trend is modelled by its changes, or if exponential by those of its logarithm"
    )
    calendar: Literal["auto", "plain"] = setting(
        "auto", "Times are local, and a series skips those that never occur; plain is UTC, and skips only weekends"
    )
    absent: Literal["auto", "missing", "zero"] = setting(
        "auto",
        "What a series' step with no row holds; auto takes it as missing, but stops if days with no sales are likely",
    )
    known_ahead: tuple[str, ...] = setting(
        (), "A series' inputs that are given for the future, or none; if empty, those with values past the last target"
    )
    vocabulary: int = setting(2000, "The most words kept from a text or a text column", low=1)
    dates: Literal["auto", "day-first", "month-first"] = setting(
        "auto", "How to read a date such as 01/02/2024, where the file does not show it"
    )
    readers: Literal["current", "format-1"] = setting(
        "current", "A run of format 1 reads its own data as it did in training, even where that was wrong"
    )
    decimal: Literal["auto", "point", "comma"] = setting(
        "auto", "The decimal mark in a number such as 1,234, where the file does not show it"
    )

    def check(self) -> None:
        if (0 if self.validation_source else self.validation) + (0 if self.test_source else self.test) >= 1:
            raise InputError("data.validation and data.test must add up to less than 1.")
        if self.validation_source and self.folds:
            raise InputError("Folds choose their own validation rows, so they cannot be used with --validation-data.")


@dataclass(frozen=True)
class Needs:
    """What a model asks of the data."""

    inputs: tuple[Inputs, ...] = ("real",)
    """The encodings that it can take; the first that suits the data is used.

    real: normalised numbers and one-hot categories (pixels in [0, 1]). unit: everything in [0, 1].
    bits: 0 or 1. states: one-hot groups. counts: non-negative whole numbers, such as word counts.
    """
    target: Literal["unused", "optional", "required", "classes"] = "unused"
    """unused: labels are kept for display if there are any. optional: rows may lack one."""
    layout: str = "rows"
    """The name of the layout that prepares the data: rows, series, cases, text, sentences or ratings."""
    pictures: Inputs | None = None
    """The encoding for pictures, if it is not the first of `inputs` that suits them."""
    levels: bool = False
    """For a series: the model follows the trend and the season itself, from each target's own past."""
    context: int = 0
    """For sentences: the words before each one that is predicted."""

    @property
    def supervised(self) -> bool:
        """Whether the model cannot do without a target."""
        return self.target in ("required", "classes")
