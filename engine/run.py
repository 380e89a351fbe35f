"""A trained run, and the answers that it gives."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.backend import devices
from reverie.engine.caveats import Caveat, Verdict, warn
from reverie.engine.data.dataset import Dataset, Split
from reverie.engine.data.outcome import Outcome
from reverie.engine.data.read.sources import rereadable
from reverie.engine.data.seen import NEW, TRAIN, SeenRows
from reverie.engine.errors import InputError
from reverie.engine.isolation import allowing_kernels, exclusive
from reverie.engine.metrics import Metrics
from reverie.engine.models.abilities import HasWordVectors, InfersStates, Predicts, PredictsInOrder
from reverie.engine.models.base import Model
from reverie.engine.output.files import encoding_file
from reverie.engine.results import answers, baselines, evaluation, weights
from reverie.engine.results.answers import Answer
from reverie.engine.results.margins import Margins, with_intervals
from reverie.engine.runs import checkpoints, datasets, refit
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.log import MetricLog, columns_of
from reverie.engine.runs.state import revive
from reverie.engine.runs.summary import Summary
from reverie.engine.runs.viewer import Viewer
from reverie.engine.views import View, ViewInfo

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from torch import nn

    from reverie.engine.export.modules import Ability

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def _answering(method: F) -> F:
    """Threads may share a run, so whatever uses its model does so alone. It also obeys `run.kernels`."""

    @wraps(method)
    @exclusive
    def guarded(run: BaseRun, *args: Any, **kwargs: Any) -> Any:
        with allowing_kernels(run.uses_kernels):
            return method(run, *args, **kwargs)

    return cast(F, guarded)


class BaseRun(ABC):
    """What a run and an ensemble of runs have in common."""

    folder: RunFolder
    path: Path
    warnings: tuple[str, ...]
    uses_kernels: bool
    _carried_summary: Summary | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.summary.in_brief()}, in {self.path}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy carries all that it answers from, so it outlives the folder."""
        return vars(self) | {"_carried_summary": self.summary}

    @property
    def summary(self) -> Summary:
        return self._carried_summary or self.folder.summary()

    @cached_property
    def verdicts(self) -> list[Verdict]:
        """What the user should hear with every answer, such as that the model is no better than the baseline."""
        return [Verdict(verdict) for verdict in self.summary.verdicts]

    @property
    def metrics(self) -> Metrics:
        """By split (train, validation, test), then by name."""
        return self.summary.metrics_with_nan()

    def predict(self, data: Any) -> Array:
        """In the user's own labels or units."""
        return self._warned(self.predict_answer(data)).values

    def predict_columns(self, data: Any) -> dict[str, Array]:
        """Every column that `reverie predict` writes: the prediction, and class probabilities or an interval."""
        return dict(self._warned(self.predict_answer(data)).columns)

    @_answering
    def predict_answer(self, data: Any) -> Answer:
        if isinstance(self.models[0], HasWordVectors):
            from reverie.engine.results.words import next_words  # It loads Polars.

            return next_words(self.models, data)
        return answers.predicted(self.outcome(data))

    def recommend(self, user: Any = None, data: Any = None, count: int = 10) -> dict[str, Array]:
        """The best unseen items for a known `user`, or for those whose ratings are in `data`, as columns."""
        answer = self._warned(self.recommend_answer(user, data, count))
        return {**answer.keys, **answer.columns}

    @_answering
    def recommend_answer(self, user: Any, data: Any, count: int) -> Answer:
        from reverie.engine.results.recommend import recommend  # It loads Polars.

        return recommend(self.models, user, data, count)

    @_answering
    def preprocess(self, data: Any) -> Array:
        """The rows as the model takes them, which is also what `to_torch` takes."""
        split = self.models[0].coding.apply(data)
        warn(split.notes)
        return split.x

    @_answering
    def to_torch(self, ability: Ability | None = None, *, raw: bool = False) -> nn.Module:
        """A plain module from encoded rows, or `raw` numbers, to class probabilities, values or else codes."""
        from reverie.engine.export.modules import export_of

        return export_of(self.models, ability).module(raw=raw)

    @_answering
    def to_onnx(self, out: str | Path, ability: Ability | None = None) -> str:
        """Write that module as ONNX. Returns a sentence on what it takes and gives."""
        from reverie.engine.export.modules import export_of
        from reverie.engine.export.onnx_file import write_onnx

        path = Path(out).expanduser()
        self.folder.protect(path)
        self.folder.protect(encoding_file(path))
        return write_onnx(export_of(self.models, ability), path)

    def _warned(self, answer: Answer) -> Answer:
        warn([*answer.notes, *self.verdicts])
        return answer

    @property
    @abstractmethod
    def models(self) -> Sequence[Model[Any]]: ...

    @abstractmethod
    def evaluate(self, data: Any = None, settings: Mapping[str, Any] | None = None) -> evaluation.Evaluation:
        """Measure on new data, or else on the run's own splits. `settings` change how, as `eval --set` does."""

    @abstractmethod
    def outcome(self, data: Any) -> Outcome: ...

    @abstractmethod
    def held_out(self) -> dict[str, str]:
        """A hash of the rows in each held-out split."""

    @abstractmethod
    def outcome_on(self, split: str) -> Outcome: ...


class Run(BaseRun):
    """Answers come from the best checkpoint where early stopping is on, otherwise the latest, or the one `at` a step.

    A run that was tested on its latest rows answers from its refit, unless a step is given.
    `data` is anything that `train` takes. Each answer has one row for each row of it, in order.
    """

    def __init__(self, path: str | Path, *, at: int | None = None, trust: bool = False, device: str = "cpu") -> None:
        self.folder = RunFolder.open(path)
        self.path = self.folder.path
        self.settings = self.folder.settings(trusted=trust)
        self.checkpoint = checkpoints.result(self.folder, at)
        """The one that answers."""
        self.step = self.checkpoint.step
        self.warnings = self.checkpoint.warnings
        self.uses_kernels = self.settings.run.kernels
        self._device = devices.choose_device(device)
        self._dataset: Dataset | None = None
        self._fitted_in, self._fitted_with = self.folder, self.settings
        wants_refit = at is None and bool(self.checkpoint.facts.get("refits"))
        self.refitted = wants_refit and refit.is_whole(self.folder.refit)
        """Whether it answers from a model that was trained on every row."""
        if self.refitted:
            self._fitted_in = self.folder.refit
            self._fitted_with = refit.stored_settings(self._fitted_in, self.settings, trusted=trust)
            self.checkpoint = checkpoints.result(self._fitted_in)
        elif wants_refit:
            self.warnings += (refit.MISSING,)

    def __getstate__(self) -> dict[str, Any]:
        """The model is built again from the checkpoint. The data is not carried."""
        state = super().__getstate__() | {"_log": self._log, "_dataset": None}
        if self.refitted:
            state["_before_refit"] = self._before_refit
        return {name: value for name, value in state.items() if name not in ("model", "_viewer")}

    @property
    def history(self) -> dict[str, list[Any]]:
        """The logged metrics as columns of equal length, such as step, epoch, train_loss and validation_loss."""
        return columns_of(self._log.records)

    @property
    def checkpoints(self) -> list[int]:
        """The steps that `at` can go back to."""
        return checkpoints.steps(self.folder)

    @property
    def backtest(self) -> Run:
        """The run as it was measured, before any refit. Its held-out rows are new to it."""
        return self._before_refit if self.refitted else self

    @cached_property
    def _before_refit(self) -> Run:
        return Run(self.path, at=self.step, trust=True, device=str(self._device))

    @cached_property
    def model(self) -> Model[Any]:
        return self._revive({})

    def _revive(self, changes: Mapping[str, Any]) -> Model[Any]:
        model = revive(
            self._fitted_with.replace(changes) if changes else self._fitted_with, self.checkpoint, self._device
        )
        model.estimates.load(self._fitted_in.estimates(), without=changes)
        return model

    @property
    def models(self) -> Sequence[Model[Any]]:
        return [self.model]

    @property
    def predicts_a_target(self) -> bool:
        return baselines.predicts_a_target(self.model, self.checkpoint.facts["baseline"])

    @_answering
    def outcome(self, data: Any) -> Outcome:
        if not isinstance(self.model, PredictsInOrder | InfersStates):
            answers.require_ability(self.model, "predict", Predicts)
        return with_intervals(answers.outcome(self.model, self.model.coding.apply(data)), self._margins)

    @cached_property
    def _margins(self) -> Margins:
        """They were measured at the step that results come from, and hold for no other."""
        summary = self.summary
        return summary.margins if summary.result_step == self.step else ()

    def held_out(self) -> dict[str, str]:
        return dict(self.backtest.checkpoint.facts["held_out"])

    @_answering
    def outcome_on(self, split: str) -> Outcome:
        return answers.outcome(self.backtest.model, self.backtest._load_data().splits()[split])

    @_answering
    def ask(self, question: Callable[Concatenate[Model[Any], P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a function of the model, such as those in `results.answers`."""
        return question(self.model, *args, **kwargs)

    def encode(self, data: Any) -> Array:
        return self._warned(self.ask(answers.encode, data)).values

    def score(self, data: Any) -> Array:
        return self._warned(self.ask(answers.score, data)).values

    def recall(self, data: Any, *, seed: int = 0, clean: bool = False) -> Array:
        return self._warned(self.ask(answers.recall, data, seed=seed, clean=clean)).values

    def sample(self, count: int | None = None, *, seed: int = 0, **options: Any) -> Array:
        """`options` are those of `reverie sample` that this model takes, such as steps or temperature."""
        return self._warned(self.ask(answers.sample, count, seed=seed, **options)).values

    def forecast(self, steps: int, data: Any = None) -> Array:
        """Continue the run's own series, or `data`, from its last point."""
        return self._warned(self.forecast_answer(steps, data, interval=False)).values

    def forecast_columns(self, steps: int, data: Any = None) -> dict[str, Array]:
        """Every column that `reverie forecast` writes: the times, the prediction and its interval."""
        answer = self._warned(self.forecast_answer(steps, data))
        return {**answer.keys, **answer.columns}

    @_answering
    def forecast_answer(self, steps: int, data: Any, *, interval: bool = True) -> Answer:
        from reverie.engine.results.forecast import forecast

        backtest = self.backtest.model if interval else None
        return forecast(self.model, steps, data, lambda: self.backtest.attach_data(), backtest)

    def similar(self, data: Any, count: int = 10, distance: str = "auto") -> Array:
        """The training rows nearest to each row by code, as their places in the source: [rows, count]."""
        return self._warned(self.similar_answer(data, count, distance)).values

    def similar_answer(self, data: Any, count: int = 10, distance: str = "auto") -> Answer:
        from reverie.engine.results.similar import similar

        return self.ask(similar, data, count, distance, self.attach_data)

    @_answering
    def evaluate(self, data: Any = None, settings: Mapping[str, Any] | None = None) -> evaluation.Evaluation:
        if data is None and self.refitted:
            return self.backtest.evaluate(None, settings)
        if settings:
            return self._evaluate_with(settings, data)
        trivial = self.checkpoint.facts["baseline"]
        if data is None:
            own = self.attach_data()
            found = evaluation.evaluate(self.model, own.splits(), trivial, own.train)
        else:
            given, origins = self.recognise(data)
            new_rows = int(np.count_nonzero(origins == NEW))
            wants_train = not self.predicts_a_target or baselines.may_miss_errors(self.model, new_rows)
            train = self.training_rows() if wants_train else None
            found = evaluation.evaluate_given(self.model, given, origins, trivial, train)
        warn(found.remarks)
        return found

    def _evaluate_with(self, changes: Mapping[str, Any], data: Any) -> evaluation.Evaluation:
        """The run keeps any estimate that comes out finer than its own."""
        evaluation.require_measuring(self.settings, changes)
        changed = copy.copy(self)
        changed.model = self._revive(changes)
        found = changed.evaluate(data)
        is_result = self.checkpoint.step == self._fitted_in.summary().result_step
        if self.model.estimates.refine(changed.model.estimates) and is_result:
            with suppress(OSError):  # Someone else's run can still be measured.
                self._fitted_in.write_estimates(self.model.estimates.dump())
        return found

    @_answering
    def training_rows(self) -> Split | None:
        """None if the run's data is gone or has changed. New data can be measured without it."""
        with suppress(InputError):
            return self._load_data().train
        return None

    @_answering
    def recognise(self, data: Any) -> tuple[Split, Array]:
        """The data, encoded, and for each row whether it trained this run, validated it, or is new."""
        encoding = self.model.coding
        with rereadable(data) as source:
            given = encoding.apply(source)
            hashes = encoding.row_hashes(source, self.settings.model.needs())
            groups = encoding.group_ids(source)
        origins = np.full(len(given), NEW)
        if hashes is None:
            return given, origins
        notes = []
        try:
            seen = self.seen_rows()
        except InputError as error:
            notes.append(Caveat(f"Any rows that were trained on go uncounted. {error}"))
        else:
            origins = seen.splits_of(hashes) if seen else origins
            if seen and seen.groups and groups is not None:
                notes += _about_trained_groups(seen.groups.splits_of(groups[origins == NEW]))
        return replace(given, notes=(*given.notes, *notes)), origins

    def seen_rows(self) -> SeenRows | None:
        """The rows that it learnt from. A run on very many reads its data again to know them."""
        stored = self.checkpoint.facts.get("seen")
        return SeenRows.restore(stored) if stored else self._load_data().seen

    @_answering
    def export(self, out: str | Path | None = None) -> dict[str, Array]:
        """The weights by name, also written to an .npz or .safetensors file if one is given. See `to_onnx` too."""
        if out and Path(out).suffix.lower() == ".onnx":
            self.to_onnx(out)
            return weights.export(self.model, None)
        self.folder.protect(out)
        return weights.export(self.model, out)

    @property
    @_answering
    def catalogue(self) -> tuple[ViewInfo, ...]:
        return self._viewer.catalogue

    @_answering
    def view(self, name: str) -> View:
        return self._viewer.view(name)

    def plot(self, name: str | None = None, out: str | Path | None = None) -> Figure:
        """A view, by default the main curve, as a matplotlib figure. `out` is a .png, .svg, .pdf or .csv file."""
        from reverie.engine.pictures.charts import chart
        from reverie.engine.pictures.files import save_view

        curves = self._log.names
        if name is None:
            name = (
                self.summary.objective
                if self.summary.objective in curves
                else next(iter(curves), None) or self.catalogue[0].name
            )
        view = self._log.curve(name) if name in curves else self.view(name)
        if out:
            self.folder.protect(out)
            save_view(view, Path(out), name)
        return chart(view, name)

    @_answering
    def attach_data(self, progress: datasets.Progress | None = None) -> Dataset:
        """Give the model the data that it was trained on, which views and some answers need."""
        data = self._load_data(progress)
        if not self.model.data:
            datasets.attach(self.model, data)
        return data

    def reopened(self, at: int | None = None) -> Run:
        """The run as it now stands, or at another step, without loading its data again."""
        run = Run(self.path, at=at, trust=True, device=str(self._device))
        run.backtest._dataset = self.backtest._dataset
        return run

    def _load_data(self, progress: datasets.Progress | None = None) -> Dataset:
        data = self._dataset or datasets.recorded_data(self._fitted_in, self._fitted_with, progress)
        datasets.require_same(data, self._fitted_with, self.checkpoint)
        self._dataset = data
        return data

    @cached_property
    def _viewer(self) -> Viewer:
        self.backtest.attach_data()
        return Viewer(self.backtest.model, self._log)

    @cached_property
    def _log(self) -> MetricLog:
        log = MetricLog(self.folder.log)
        log.read()
        return log


def _about_trained_groups(splits: Array) -> list[Caveat]:
    """`splits` has, for each new row, the split that its group was in."""
    count = np.count_nonzero(splits == TRAIN)
    remark = (
        f"Of the {len(splits):,} new rows, {count:,} belong to groups that were trained on (data.group). "
        "The result may be better than it would be on new groups."
    )
    return [Caveat(remark)] if count else []
