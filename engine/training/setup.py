"""Turns a request into a trainer: data, model, device, threads and run folders."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from reverie.engine import data as sources
from reverie.engine.backend import devices
from reverie.engine.data.dataset import Dataset
from reverie.engine.data.read.sources import is_stream
from reverie.engine.errors import InputError
from reverie.engine.files import is_there
from reverie.engine.models.base import Model, Setup
from reverie.engine.models.batch import Batch
from reverie.engine.runs import checkpoints, refit
from reverie.engine.runs.checkpoints import Checkpoint
from reverie.engine.runs.folder import RunFolder
from reverie.engine.settings import Settings, trust
from reverie.engine.settings.data import SOURCES
from reverie.engine.settings.kinds import model_class
from reverie.engine.training.recorder import Recorder
from reverie.engine.training.request import RunRequest
from reverie.engine.training.trainer import Trainer

Progress = Callable[[str, float | None], None]


def new_run(request: RunRequest, progress: Progress | None = None) -> Trainer:
    """A run that cannot start leaves no folder behind."""
    settings = request.settings
    assert settings is not None
    devices.choose_device(settings.run.device, work=0)
    with RunFolder.creating(request.out, settings.preset.name) as folder:
        settings = with_sources(settings, folder.path, request.source, request.test_source)
        _trust(settings)
        folder.write_settings(settings)  # From here on `resume` can take over, though there is no checkpoint yet.
        return begin([settings], load_data(settings, progress, request.source, request.test_source), [folder])


def begin(replicas: Sequence[Settings], data: Dataset, folders: Sequence[RunFolder]) -> Trainer:
    """Start runs in new, locked folders. Several must differ only in settings that stack."""
    replicas = [settings.settle(settings.model.tailor(settings, data)) for settings in replicas]
    for folder in folders:
        folder.log.unlink(missing_ok=True)  # Left by a start that was killed.
    trainer = _trainer(replicas, data, folders, data.notes)
    trainer.start()
    return trainer


def go_on(replicas: Sequence[Settings], data: Dataset, folders: Sequence[RunFolder]) -> Trainer:
    """Continue runs in their locked folders. Several must have been stopped together, as one stack."""
    latest = [checkpoints.resumable(folder) for folder in folders]
    trainer = _trainer(replicas, same_data(data, replicas[0], latest[0]), folders, latest[0].warnings)
    trainer.resume(latest)
    return trainer


def continued_run(request: RunRequest, progress: Progress | None = None, data: Dataset | None = None) -> Trainer:
    assert request.run is not None
    folder = RunFolder.open(request.run)
    if request.branch:
        settings, checkpoint = folder.settings(trusted=request.trusted), checkpoints.read(folder, request.at)
        with RunFolder.creating(request.out, settings.preset.name) as branch:
            _copy_past(folder, settings, checkpoint, branch)
            trainer = _continued(request, branch, progress, data)
            trainer.notes += checkpoint.warnings
            return trainer
    if request.take_over:
        folder.stop()
    folder.lock()
    try:
        return _continued(request, folder, progress, data)
    except BaseException:
        folder.unlock()
        raise


def load_data(
    settings: Settings, progress: Progress | None = None, source: Any = None, test_source: Any = None
) -> Dataset:
    needs, dtype = settings.model.needs(), settings.train.dtype
    return sources.prepare(settings.data, needs, dtype=dtype, source=source, test_source=test_source, progress=progress)


def recorded_data(folder: RunFolder, settings: Settings, progress: Progress | None = None) -> Dataset:
    """The data of an existing run, coded as that run coded it."""
    for key, source in zip(SOURCES, (settings.data.source, settings.data.test_source), strict=True):
        if Path(source).is_absolute() and not is_there(Path(source)):
            raise InputError(
                f"This run's data is no longer at {source}. Put it back, or give its place as {key} in {folder.config}."
            )
    if not checkpoints.steps(folder):
        return load_data(settings, progress)
    checkpoint = checkpoints.read(folder)
    stored = sources.restore_encoding(checkpoint.facts["coding"], checkpoint.encoding)
    needs, dtype = settings.model.needs(), settings.train.dtype
    return sources.prepare(settings.data, needs, dtype=dtype, progress=progress, stored=stored)


def same_data(data: Dataset, settings: Settings, checkpoint: Checkpoint) -> Dataset:
    facts = checkpoint.facts
    if data.fingerprint != facts["fingerprint"]:
        named = " or ".join(filter(None, (settings.data.source, settings.data.test_source)))
        raise InputError(f"{named} has changed since this run began. Put the original back, or start a new run.")
    held_out = {name: part.identity for name, part in data.splits().items() if name != "train"}
    if held_out != facts["held_out"]:  # Otherwise rows that it has trained on would be used to test it.
        raise InputError("config.toml now holds out other rows than this run did. Undo that, or start a new run.")
    return data


def attach(model: Model[Any], data: Dataset) -> None:
    model.data = {name: Batch.of(part, model.device, model.dtype) for name, part in data.splits().items()}


def with_sources(settings: Settings, folder: Path, source: Any = None, test_source: Any = None) -> Settings:
    """With paths made absolute. Data that has no file of its own is kept in `folder`, for `resume` to find."""
    found = {}
    for key, named, given, stem in (
        ("data.source", settings.data.source, source, "data"),
        ("data.test_source", settings.data.test_source, test_source, "test-data"),
    ):
        if given is not None or is_stream(named):
            found[key] = str(sources.keep(named if given is None else given, folder, stem))
        elif named and sources.locate(named) != named:
            found[key] = sources.locate(named)
    return settings.replace(found) if found else settings


def build_on_host(replicas: Sequence[Settings], data: Dataset) -> Model[Any]:
    model: Model[Any] = model_class(replicas[0].model)(Setup(replicas, data.encoding, len(data.train), devices.CPU))
    attach(model, data)
    return model


def _trainer(
    replicas: Sequence[Settings], data: Dataset, folders: Sequence[RunFolder], notes: Sequence[str]
) -> Trainer:
    """The device and the thread count are chosen here, and written into the settings."""
    run, model = replicas[0].run, build_on_host(replicas, data)
    work = model.work()
    device = devices.choose_device(run.device, work, model.replays)
    threads = run.threads or devices.suitable_threads(work)
    devices.use(device, threads)
    if device != model.device:
        model = type(model)(Setup(replicas, data.encoding, len(data.train), device))
        attach(model, data)
    model.configure([replace(each, run=replace(each.run, device=str(device), threads=threads)) for each in replicas])
    _trust(model.settings)
    pairs = zip(model.all_settings, folders, strict=True)
    return Trainer(model, [Recorder(settings, folder, data, str(device)) for settings, folder in pairs], _refit, notes)


def _refit(run: RunFolder, settings: Settings) -> Trainer:
    """Continue the run's refit. If there is none to continue, begin one with these settings."""
    fingerprint = checkpoints.read(run).facts["fingerprint"]
    with suppress(InputError):
        return _continued_refit(RunFolder.open(run.refit.path), settings)
    run.discard_refit()
    with RunFolder.creating(run.refit.path, "") as folder:
        data = load_data(settings)
        if data.fingerprint != fingerprint:
            raise InputError(f"{settings.data.source} has changed since the run began.")
        return begin([settings], data, [folder])


def _continued_refit(folder: RunFolder, backtest: Settings) -> Trainer:
    settings = refit.stored_settings(folder, backtest)
    with ExitStack() as on_failure:
        folder.lock()
        on_failure.callback(folder.unlock)
        trainer = go_on([settings], recorded_data(folder, settings), [folder])
        on_failure.pop_all()
    return trainer


def _trust(settings: Settings) -> None:
    if settings.model.class_:
        trust.grant(settings.model.class_)


def _continued(request: RunRequest, folder: RunFolder, progress: Progress | None, data: Dataset | None) -> Trainer:
    changes = {"run.device": request.device, "run.threads": request.threads}
    settings = folder.settings(trusted=request.trusted).replace({k: v for k, v in changes.items() if v is not None})
    for key, value in request.edits.items():
        settings.event(0, key, value)
    has_begun = checkpoints.steps(folder) or folder.has_summary()
    trainer = (go_on if has_begun else begin)([settings], data or recorded_data(folder, settings, progress), [folder])
    if request.epochs is not None or request.max_seconds is not None:
        trainer.extend(request.epochs, request.max_seconds)
    for key, value in request.edits.items():
        trainer.edit(key, value)
    trainer.save()
    return trainer


def _copy_past(origin: RunFolder, settings: Settings, checkpoint: Checkpoint, branch: RunFolder) -> None:
    """In the order in which a run writes them, so that a crash leaves a run."""
    settings = origin.copy_kept_data(settings, branch)
    branch.write_settings(replace(settings, events=settings.events[: checkpoint.facts["position"]["events"]]))
    if origin.log.exists():
        shutil.copyfile(origin.log, branch.log)
    for step in checkpoints.steps(origin):
        if step < checkpoint.step:
            with suppress(FileNotFoundError):  # A live run has just thinned it out.
                shutil.copyfile(checkpoints.path_of(origin, step), checkpoints.path_of(branch, step))
    is_kept = checkpoint.best_step in (checkpoint.step, *checkpoints.steps(branch))
    checkpoints.write(branch, checkpoint if is_kept else checkpoint.without_best())
