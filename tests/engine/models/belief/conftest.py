import pytest

from reverie.engine.backend import devices
from reverie.engine.models.base import Setup
from reverie.engine.settings import resolve
from reverie.engine.settings.kinds import model_class
from reverie.engine.training import setup


@pytest.fixture
def build():
    """A model on this data that has taken no step. Given a `std`, its weights and biases are random."""

    def built(preset, source, changes=(), std=0.0):
        settings = resolve(preset, {"data.validation": 0, "data.test": 0, "train.dtype": "float64", **dict(changes)})
        data = setup.load_data(settings, source=source)
        settings = settings.settle(settings.model.tailor(settings, data))
        model = model_class(settings.model)(Setup([settings], data.encoding, len(data.train), devices.CPU))
        setup.attach(model, data)
        model.start(model.data["train"])
        for group in model.parameters if std else ():
            for values in group.values.values():
                values.copy_(std * model.random.normal(*values.shape))
        return model

    return built
