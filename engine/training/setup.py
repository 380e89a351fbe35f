"""Turns a request into a trainer: data, model, device, threads and run folders."""

import gc
import math
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from reverie.engine.backend import devices, products
from reverie.engine.backend.cuda.trial import is_full
from reverie.engine.caveats import Caveat
from reverie.engine.data import keep, locate
from reverie.engine.data.dataset import Dataset
from reverie.engine.data.layouts.rows import text_settings
from reverie.engine.data.read.sources import is_stream
from reverie.engine.errors import InputError
from reverie.engine.isolation import computing_as
from reverie.engine.models.base import Model, Setup
from reverie.engine.run import Run
from reverie.engine.runs import checkpoints, origins, refit
from reverie.engine.runs.checkpoints import Checkpoint
from reverie.engine.runs.datasets import Progress, attach, load_data, recorded_data, require_same
from reverie.engine.runs.folder import RunFolder
from reverie.engine.settings import Settings, trust
from reverie.engine.settings.data import SOURCES
from reverie.engine.settings.kinds import model_class
from reverie.engine.settings.settings import START_FROM
from reverie.engine.training import precision, warm_start
from reverie.engine.training.position import Position
from reverie.engine.training.recorder import Recorder
from reverie.engine.training.request import Listener, RunRequest
from reverie.engine.training.stages import TrainingPlan
from reverie.engine.training.trainer import Trainer


def new_run(request: RunRequest, progress: Progress | None = None) -> Trainer:
    """A run that cannot start leaves no folder behind."""
    settings = request.settings
    assert settings is not None
    device = devices.choose_device(settings.run.device, work=0)  # One that is not there is named before data is loaded.
    if device.type == "cuda":  # Its trial has taken some of its memory, so a second choice would open another GPU.
        settings = settings.replace({"run.device": str(device)})
    with RunFolder.creating(request.out, settings.preset.name) as folder:
        trust.grant(settings.model.class_)
        in_memory = (request.source, request.test_source, request.validation_source)
        settings = with_sources(settings, folder.path, in_memory)
        folder.write_settings(settings)  # From here on `resume` can take over, though there is no checkpoint yet.
        data = load_data(settings, progress, source=request.source, test_source=request.test_source)
        return begin([settings], data, [folder], request.listeners)


def continued_run(request: RunRequest, progress: Progress | None = None, data: Dataset | None = None) -> Trainer:
    assert request.run is not None
    folder = RunFolder.open(request.run)
    if request.branch:
        settings = folder.settings(trusted=request.trusted)
        checkpoint = checkpoints.read(folder, request.at)
        with RunFolder.creating(request.out, settings.preset.name) as branch:
            _copy_past(folder, settings, checkpoint, branch)
            return _continue(request, branch, progress, data, checkpoint.warnings)
    if request.take_over:
        folder.stop()
    with folder.locking():
        return _continue(request, folder, progress, data)


def begin(
    replicas: Sequence[Settings], data: Dataset, folders: Sequence[RunFolder], listeners: Sequence[Listener] = ()
) -> Trainer:
    """Start runs in new, locked folders. Several must differ only in settings that stack."""
    replicas = [settings.tailored(data) for settings in replicas]
    try:
        return _begin(replicas, data, folders, listeners)
    except RuntimeError as error:
        if not (is_full(error) and replicas[0].run.device.lower() == "auto"):
            raise
    gc.collect()
    torch.cuda.empty_cache()  # Its other users can have the memory.
    on_host = [settings.replace({"run.device": "cpu"}) for settings in replicas]
    trainer = _begin(on_host, data, folders, listeners)
    trainer.remark([Caveat("Using the CPU, as the model and its data do not fit in the GPU's free memory.")])
    return trainer


def _begin(
    replicas: Sequence[Settings], data: Dataset, folders: Sequence[RunFolder], listeners: Sequence[Listener]
) -> Trainer:
    for folder in folders:
        folder.log.unlink(missing_ok=True)  # Left by a start that was killed.
    with computing_as(replicas[0].run):
        trainer = _trainer(replicas, data, folders, Position(), data.notes, listeners)
        trainer.start(data.origin)
    return trainer


def resume(
    replicas: Sequence[Settings],
    data: Dataset,
    folders: Sequence[RunFolder],
    notes: Sequence[str] = (),
    listeners: Sequence[Listener] = (),
) -> Trainer:
    """Continue runs in their locked folders. Several must have been stopped together, as one stack."""
    latest = [checkpoints.resumable(folder) for folder in folders]
    require_same(data, replicas[0], latest[0])
    position = latest[0].load(Position, "position")
    with computing_as(replicas[0].run):
        trainer = _trainer(replicas, data, folders, position, [*latest[0].warnings, *notes], listeners)
        trainer.resume(latest)
    return trainer


def with_sources(settings: Settings, folder: Path, in_memory: Sequence[Any] = (None, None, None)) -> Settings:
    """With paths made absolute. Data that has no file of its own is kept in `folder`, for `resume` to find.

    `in_memory` are objects in place of the data, the test data and the validation data.
    """
    found = {}
    for key, source, stem in zip(SOURCES, in_memory, ("data", "test-data", "validation-data"), strict=True):
        named = settings.sources[key]
        if source is not None or is_stream(named):
            found[key] = str(keep(named if source is None else source, folder, stem))
        elif named and locate(named) != named:
            found[key] = locate(named)
    start = Path(settings.run.start_from).expanduser()
    if settings.run.start_from and start != folder / origins.FILE:
        origin = origins.read(start) if start.is_file() else warm_start.origin_of(Run(start))
        found[START_FROM] = str(origins.write(origin, folder))
    return settings.replace(found) if found else settings


def build_model(replicas: Sequence[Settings], data: Dataset, device: torch.device = devices.CPU) -> Model[Any]:
    model: Model[Any] = model_class(replicas[0].model)(Setup(replicas, data.encoding, len(data.train), device))
    attach(model, data)
    return model


def placed_model(
    replicas: Sequence[Settings], data: Dataset, tell: Callable[[Caveat], None] = lambda _: None
) -> Model[Any]:
    """The device, the thread count and the route of large products are chosen here, and written into the settings."""
    run = replicas[0].run
    model = build_model(replicas, data)
    work = model.work()
    device = devices.choose_device(run.device, work, model.replays, tell)
    threads = run.threads or devices.suitable_threads(work)
    devices.use(device, threads)
    if device != model.device:
        model = build_model(replicas, data, device)
    placed: dict[str, Any] = {"device": str(device), "threads": threads, "products": products.settled(run.products)}
    model.configure([replace(each, run=replace(each.run, **placed)) for each in replicas])
    return model


def _trainer(
    replicas: Sequence[Settings],
    data: Dataset,
    folders: Sequence[RunFolder],
    position: Position,
    notes: Sequence[str],
    listeners: Sequence[Listener],
) -> Trainer:
    told: list[Caveat] = []
    model = placed_model(replicas, data, told.append)
    trust.grant(model.config.class_)
    plan = TrainingPlan(model, position, refit.is_due(model.settings, data))
    recorders = [Recorder(plan, replica, folder, data, listeners) for replica, folder in enumerate(folders)]
    trainer = Trainer(plan, recorders, _open_refit, [*notes, *precision.notes(model)])
    trainer.remark(told)
    return trainer


def _continue(
    request: RunRequest, folder: RunFolder, progress: Progress | None, data: Dataset | None, notes: Sequence[str] = ()
) -> Trainer:
    hardware = {"run.device": request.device, "run.threads": request.threads}
    settings = folder.settings(trusted=request.trusted)
    settings = settings.replace({key: value for key, value in hardware.items() if value is not None})
    for key, value in request.edits.items():
        settings.event(0, key, value)  # A bad edit is named before data is loaded.
    data = data or recorded_data(folder, settings, progress)
    if checkpoints.steps(folder) or folder.has_summary():
        trainer = resume([settings], data, [folder], notes, request.listeners)
    else:
        trainer = begin([settings], data, [folder], request.listeners)
    if request.epochs is not None or request.max_seconds is not None:
        with computing_as(settings.run):
            trainer.extend(request.epochs, request.max_seconds)
    for key, value in request.edits.items():
        trainer.edit(key, value)
    trainer.save()
    return trainer


def _copy_past(origin: RunFolder, settings: Settings, checkpoint: Checkpoint, branch: RunFolder) -> None:
    """In the order in which a run writes them, so that a crash leaves a run."""
    settings = origin.copy_kept_data(settings, branch)
    branch.write_settings(replace(settings, events=settings.events[: checkpoint.events_applied]))
    if origin.log.exists():
        shutil.copyfile(origin.log, branch.log)
    for step in checkpoints.steps(origin):
        if step < checkpoint.step:
            with suppress(FileNotFoundError):  # A live run has just thinned it out.
                shutil.copyfile(checkpoints.path_of(origin, step), checkpoints.path_of(branch, step))
    is_kept = checkpoint.best_step in (checkpoint.step, *checkpoints.steps(branch))
    checkpoints.write(branch, checkpoint if is_kept else checkpoint.without_best())


def _open_refit(plan: TrainingPlan, recorder: Recorder) -> Trainer:
    """Continue the refit of a run that has been tested. If there is none to continue, begin one."""
    run, settings = recorder.folder, _refit_settings(plan, recorder)
    fingerprint = checkpoints.read(run).facts["fingerprint"]
    with suppress(InputError), RunFolder.open(run.refit.path).locking() as folder:
        stored = refit.stored_settings(folder, settings)
        return resume([stored], recorded_data(folder, stored), [folder])
    run.discard_refit()
    with RunFolder.creating(run.refit.path, "") as folder:
        data = load_data(settings)
        if data.fingerprint != fingerprint:
            raise InputError(f"{settings.data.source} has changed since the run began.")
        return begin([settings], data, [folder])


def _refit_settings(plan: TrainingPlan, recorder: Recorder) -> Settings:
    """As they stood at the step that results come from, and for as many epochs as that took."""
    result, train = recorder.result().load(Position, "position"), plan.model.settings.train
    epochs = max(1, math.ceil(result.stage_step / plan.loader.steps_per_epoch))
    if train.epochs and (recorder.stopping.best_step is None or len(plan.stages) > 1):
        epochs = train.epochs  # One length serves every stage, and a run that converged will do so again.
    backtest = recorder.settings.after(result.events_applied)
    texts = text_settings(plan.model.coding, backtest.data, recorder.summary.data["rows"])
    return refit.settings_for(backtest, {**plan.model.choices(), **texts}, epochs, train.max_seconds)
