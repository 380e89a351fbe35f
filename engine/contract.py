"""The model contract as a test that anyone can run on a preset or on their own model.

    from reverie.engine.contract import check
    check("rbm", {"model.class": "mine.py:MyRBM"})

Each check raises `AssertionError` with what was broken. All but `learns` take only a few steps of each stage.
"""

import dataclasses
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reverie.engine.arrays import Array
from reverie.engine.backend import devices
from reverie.engine.backend.cuda.strict import StrictDevice
from reverie.engine.data.dataset import Dataset, Split
from reverie.engine.models.abilities import Predicts, Recalls, Samples, Scores, codes_if_any
from reverie.engine.models.base import EVALUATION, Model, Setup, Stage, finish
from reverie.engine.runs import checkpoints
from reverie.engine.runs.datasets import attach, load_data
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.state import capture, restore, revive
from reverie.engine.runs.viewer import NOT_FOLLOWED, Viewer
from reverie.engine.settings import Settings, resolve
from reverie.engine.training import setup
from reverie.engine.training.batches import BatchLoader
from reverie.engine.training.request import RunRequest
from reverie.engine.training.trainer import Trainer
from reverie.engine.views import Text, View

CHECKS = ("learns", "repeats", "resumes", "round_trips", "shows", "stays_on_device", "stacks", "agrees_without_kernels")
GPU_CHECKS = ("repeats", "resumes", "shows", "stacks", "agrees", "replays", "finishes")
_STEPS = 5
"""Of each stage."""
_STRIDE = 2
"""The steps in a graph. So short a one lets a few steps cross several."""
_LEARNING_STEPS = 61
_MEASURED_EVERY = 10
_MEASURED_ROWS = 512
_LEAST_GAIN = 1e-5
"""Relative to the objective. It is above float32's rounding."""


def check(preset: str | Path, settings: Mapping[str, Any] | None = None) -> None:
    """Run every check. With `run.device` set to a GPU, those are the checks of the GPU."""
    with tempfile.TemporaryDirectory() as folder:
        contract = Contract(resolve(preset, settings), Path(folder))
        for name in GPU_CHECKS if contract.settings.run.device.startswith("cuda") else CHECKS:
            getattr(contract, name)()


class Contract:
    def __init__(self, settings: Settings, scratch: Path, rows: int | None = None) -> None:
        """`rows` limits each split, where the data is rows."""
        self.settings, self._scratch, self._rows = settings, scratch, rows

    def learns(self) -> None:
        """In some stage, the objective gets better than it was after the first step.

        It is measured on the same rows with the same random draws each time, so that only learning can change it.
        Where that gives nothing to compare, as for a model that is fitted in one step, the weights must have moved.
        """
        scores: dict[int, list[float]] = {}
        with self._trainer() as trainer:
            model = trainer.model
            first_weights = {name: weights.clone() for name, weights in model.export().items()}
            while _go_on(trainer, _LEARNING_STEPS):
                trainer.take_step()
                position = trainer.position
                if position.stage_step % _MEASURED_EVERY == 1 or position.at_end:
                    scores.setdefault(position.stage, []).extend(_score(model, model.stages()[position.stage]))
        summary = trainer.recorders[0].summary
        assert summary.status != "diverged", summary.message
        gains = [(max(each[1:]) - each[0]) / (abs(each[0]) or 1) for each in scores.values() if len(each) > 1]
        if gains:
            assert max(gains) > _LEAST_GAIN, f"No objective improved: {scores}"
        else:
            still = [torch.allclose(weights, first_weights[name]) for name, weights in model.export().items()]
            assert not all(still), "No weight moved"

    def repeats(self) -> None:
        """The same seed gives the same bits, however steps fall into chunks and whether or not anyone watches."""
        with self._trainer() as trainer:
            viewer = Viewer(trainer.model, trainer.recorders[0].log)
            trainer.take_step(phase=True)
            for info in viewer.catalogue:
                viewer.view(info.name)
            while _go_on(trainer):
                trainer.take_step()
            _same(self._reference[1], capture(trainer.model), "A second run with the same seed")

    def resumes(self) -> None:
        """Stopped and resumed in the middle of each stage, a run ends as if it had never stopped.

        On a GPU it stops within what would have been a graph, with whole ones before and after.
        """
        if not self.settings.run.device.startswith("cuda"):
            _same(self._reference[1], self._state_after(_STEPS, _STEPS // 2, Trainer.take_step), "A resumed run")
            return
        whole, resumed = (self._state_after(4 * _STRIDE, stop, _take_stride) for stop in (None, 2 * _STRIDE + 1))
        _same(whole, resumed, "A resumed run")

    def _state_after(self, steps: int, stop: int | None, take: Callable[..., None]) -> dict[str, Array]:
        """After so many steps of each stage, which is stopped and resumed at the step `stop`."""
        with self._trainer() as trainer:
            while _go_on(trainer, steps):
                position = trainer.position
                if position.stage_step == stop:
                    trainer.stop()
                    trainer.recorders[0].folder.unlock()
                    request = RunRequest(run=trainer.recorders[0].folder.path, trusted=True)
                    trainer = setup.continued_run(request, data=self._data)
                (Trainer.take_step if position.stage_step + 1 == stop else take)(trainer)
            trainer.recorders[0].folder.unlock()
            return capture(trainer.model)

    def round_trips(self) -> None:
        """A checkpoint alone rebuilds the model."""
        folder, state = self._reference
        finished = folder.summary().status == "finished"
        checkpoint = checkpoints.result(folder) if finished else checkpoints.read(folder)
        model = revive(folder.settings(trusted=True), checkpoint, devices.CPU)
        _same(state, capture(model), "A model loaded from its checkpoint")
        assert model.export(), "There is nothing to export"
        if model.config.class_:
            attach(model, self._data)
            _check_abilities(model)

    def finishes(self) -> None:
        """The final evaluation ends, and each ability gives finite answers."""
        with self._trainer() as trainer:
            _train(trainer)
            while not trainer.ended:
                trainer.advance()
        summary = trainer.recorders[0].summary
        assert summary.status == "finished", summary.message
        _check_abilities(trainer.model)

    def shows(self) -> None:
        """There are views, before the first step and after the last, and they hold nothing on the device."""
        with self._trainer() as trainer:
            viewer = Viewer(trainer.model, trainer.recorders[0].log)
            assert viewer.catalogue, "The model offers no views"
            for _ in ("before", "after"):
                for info in viewer.catalogue:
                    view = viewer.view(info.name)
                    assert isinstance(view, View), f"{info.name} is not a view"
                    is_lost = isinstance(view, Text) and view.text.startswith(NOT_FOLLOWED)
                    assert not is_lost or trainer.model.config.class_, f"{info.name}: {view}"
                    assert not any(isinstance(part, torch.Tensor) for part in _leaves(view)), (
                        f"{info.name} holds a tensor"
                    )
                _train(trainer)

    def stays_on_device(self) -> None:
        """On a device that holds no data, a capturable step can neither sync nor mix in the host's tensors."""
        folder, _ = self._reference
        host = revive(folder.settings(trusted=True), checkpoints.read(folder), devices.CPU)
        attach(host, self._data)
        model: Model[Any] = type(host)(Setup(host.all_settings, host.coding, host.rows, torch.device("meta")))
        attach(model, self._data)
        for number, (stage, on_host) in enumerate(zip(model.stages(), host.stages(), strict=True)):
            if stage.capturable:
                model.stage = host.stage = number
                batch = BatchLoader(host, on_host, number).batch(0).map(lambda tensor: tensor.to("meta"))
                for _ in stage.phases(batch):  # As in a graph's warm-up, the first step may set things up.
                    pass
                with StrictDevice(model.device):
                    for _ in stage.phases(batch):
                        pass

    def stacks(self) -> None:
        """A replica of a stackable model matches the same run alone, to rounding."""
        with self._trainer() as trainer:
            if not trainer.model.stackable:
                return
        with self._trainer(self.settings.replace({"run.seed": self.settings.run.seed + 1}), self.settings) as trainer:
            _train(trainer)
            stacked = capture(trainer.model, 1)
        for name, alone in self._reference[1].items():
            np.testing.assert_allclose(stacked[name], alone, rtol=1e-2, atol=1e-3, err_msg=f"Stacked, {name} differs")

    def agrees(self, *, kernels: bool = True) -> None:
        """After a step, the GPU's state is the CPU's, which has its `kernels` or else runs the torch forms."""
        states = []
        for settings in (self.settings.replace({"run.device": "cpu", "run.kernels": kernels}), self.settings):
            with self._trainer(settings) as trainer:
                before = capture(trainer.model)
                trainer.take_step()
                states.append(capture(trainer.model))
        _close(before, *states)

    def agrees_without_kernels(self) -> None:
        """From the same state, each stage's first steps go the same way with `run.kernels` off as with it on."""
        on, off = (self.settings.replace({"run.kernels": kernels}) for kernels in (True, False))
        with self._trainer(on) as compiled, self._trainer(off) as plain:
            while _go_on(compiled, 2) and _go_on(plain, 2):
                before = capture(compiled.model)
                compiled.take_step()
                plain.take_step()
                _close(before, capture(compiled.model), capture(plain.model))
                restore(plain.model, capture(compiled.model))

    def replays(self) -> None:
        """Steps replayed as a graph match steps taken one at a time, while the schedule moves."""
        states = []
        for graphs in (False, True):
            with self._trainer() as trainer:
                while _go_on(trainer, 3 * _STRIDE):
                    trainer.plan.loader.graphs &= graphs
                    _take_stride(trainer)
                states.append(capture(trainer.model))
        for name, single in states[0].items():
            np.testing.assert_allclose(states[1][name], single, atol=1e-7, err_msg=f"Replayed, {name} differs")

    @cached_property
    def _data(self) -> Dataset:
        """Few rows are held out, so that validating is quick."""
        data = load_data(self.settings)
        if self.settings.model.needs().layout != "rows":
            return data
        limits = dict.fromkeys(data.splits(), self._rows) | {"validation": self._rows or 256}
        splits: dict[str, Any] = {name: _first(split, limits[name]) for name, split in data.splits().items()}
        return dataclasses.replace(data, **splits)

    @cached_property
    def _reference(self) -> tuple[RunFolder, dict[str, Array]]:
        with self._trainer() as trainer:
            _train(trainer)
            state = capture(trainer.model)
            trainer.stop()
            return trainer.recorders[0].folder, state

    @contextmanager
    def _trainer(self, *given: Settings) -> Iterator[Trainer]:
        replicas = given or [self.settings]
        folders = [RunFolder.create(Path(tempfile.mkdtemp(dir=self._scratch)), "") for _ in replicas]
        trainer = setup.begin(replicas, self._data, folders)
        try:
            yield trainer
        finally:
            for folder in folders:
                folder.unlock()


def _go_on(trainer: Trainer, steps: int = _STEPS) -> bool:
    """End the stage if it has had its steps. Whether any step is left before the final evaluation."""
    position = trainer.position
    if position.stage_step >= steps and not position.at_end:
        trainer.end_stage()
    return not (trainer.evaluating or (position.at_end and position.stage == len(trainer.plan.stages) - 1))


def _take_stride(trainer: Trainer) -> None:
    """A short stride, which a GPU replays as a graph, or one step on the way to the start of one."""
    position, loader = trainer.position, trainer.plan.loader
    loader.stride = min(_STRIDE, loader.stride)
    is_single = position.at_end or position.stage_step < _STRIDE or position.stage_step % _STRIDE
    trainer.advance(math.inf, 1 if is_single else _STRIDE)


def _score(model: Model[Any], stage: Stage) -> Iterator[float]:
    """The stage's objective on some training rows, if the model measures it, signed so that higher is better."""
    rows = model.data["train"]
    if model.config.needs().layout == "rows":
        rows = rows.spread(_MEASURED_ROWS)
    with model.random.aside(EVALUATION):
        metrics = stage.monitor() if stage.monitor else {}
        metrics = metrics | finish(model.evaluate({"train": rows}, False)).get("train", {})
    if stage.objective in metrics:
        value = float(metrics[stage.objective])
        yield value if stage.maximize else -value


def _check_abilities(model: Model[Any]) -> None:
    if model.config.needs().layout != "rows":
        return
    x = model.data["train"].x[:3]
    answers = {}
    lacks_target = model.config.needs().target == "optional" and not model.coding.outputs
    if isinstance(model, Predicts) and not lacks_target:
        answers["predict"] = model.predict(x).value
    if (codes := codes_if_any(model, x)) is not None:
        answers["encode"] = codes
    if isinstance(model, Scores):
        answers["score"] = model.score(x)
    if isinstance(model, Recalls):
        answers["recall"] = model.recall(x.clone(), None)
    if isinstance(model, Samples):
        answers["sample"] = model.sample(len(x))
    for name, answer in answers.items():
        assert len(answer) == len(x), f"{name} gives the shape {tuple(answer.shape)} for {len(x)} rows"
        assert answer.isfinite().all(), f"{name} gives {answer}"


def _train(trainer: Trainer) -> None:
    while _go_on(trainer):
        position = trainer.position
        left = min(position.stage_start + _STEPS, position.last_step or math.inf) - position.step
        trainer.advance(math.inf, 1 if position.at_end or trainer.plan.stage.done else left)


def _first(split: Split, rows: int | None) -> Split:
    y, weight, known = (None if array is None else array[:rows] for array in (split.y, split.weight, split.known))
    return Split(split.x[:rows], y, weight, known)


def _same(expected: Mapping[str, Array], found: Mapping[str, Array], what: str) -> None:
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, err_msg=f"{what} differs in {name}")


def _close(before: Mapping[str, Array], expected: Mapping[str, Array], found: Mapping[str, Array]) -> None:
    """Two states differ by much less than a step moved them. Rounding may tip a few binary units, or a few signs."""
    for name, array in expected.items():
        is_counter = name.endswith(".steps")  # A kernel for a rule that has no use for it may leave it be.
        is_lone_bias = name.endswith("bias") and array.size == 1  # RMSprop makes a whole step of mere rounding in it.
        if array.dtype.kind == "f" and array.shape == before[name].shape and not (is_counter or is_lone_bias):
            old, new, other = (np.nan_to_num(state[name], posinf=0, neginf=0) for state in (before, expected, found))
            apart, moved, size = map(np.linalg.norm, (new - other, new - old, new))
            assert apart <= 0.1 * moved + 1e-4 * size + 1e-5, f"{name} moved by {moved}, and differs by {apart}"


def _leaves(value: Any) -> Iterator[Any]:
    if dataclasses.is_dataclass(value):
        value = tuple(vars(value).values())
    if isinstance(value, tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
