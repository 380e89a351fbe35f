"""A checkpoint's indices are checked before anything follows them."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from drills import samples
from reverie.engine import InputError, load, resume, train
from reverie.engine.runs import checkpoints
from reverie.engine.settings import catalogue, resolve
from reverie.engine.training import setup

pytestmark = pytest.mark.filterwarnings("ignore::reverie.engine.ReverieWarning")


def settings_for(preset):
    samples.write(Path("data"))
    return samples.small(preset, Path("data")) | samples.short(preset)


@pytest.mark.parametrize("preset", [each.name for each in catalogue() if not each.name.startswith("paper/")])
def test_every_tensor_of_whole_numbers_has_bounds(preset):
    settings = resolve(preset, {} if "/" in preset else settings_for(preset))
    data = setup.load_data(settings)
    model = setup.build_model([settings.tailored(data)], data)
    whole = {name for name, kept in model.state.items() if not kept.is_floating_point() and kept.dtype != torch.bool}
    assert whole <= model.bounds.keys()


@pytest.mark.parametrize(
    ("preset", "where", "name"),
    [
        ("esn", "state", "reservoir.shifts"),
        ("knn", "state", "targets"),
        ("hopfield", "state", "order"),
        ("matrix-factorization", "encoding", "pairs"),
    ],
)
@pytest.mark.parametrize("index", [-1, 10**6])
def test_an_index_out_of_range_is_refused(preset, where, name, index):
    run = train(preset, settings=settings_for(preset))
    for folder in filter(checkpoints.steps, (run.folder, run.folder.refit)):
        for step in checkpoints.steps(folder):
            checkpoint = checkpoints.read(folder, step)
            arrays = {key: array.copy() for key, array in getattr(checkpoint, where).items()}
            arrays[name].flat[0] = index
            checkpoints.write(folder, replace(checkpoint, **{where: arrays}))
    for use in (lambda: load(run.path).export(), lambda: resume(run.path, epochs=20)):
        with pytest.raises(InputError, match=f"{name}.* out of range"):
            use()
