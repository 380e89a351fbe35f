import pytest
import torch

from reverie.engine.models.base import Setup
from reverie.engine.settings import resolve
from reverie.engine.settings.kinds import model_class
from reverie.engine.training import setup


@pytest.fixture
def build():
    """A model at its first values, with its data, and a replica for each table of settings."""

    def make(preset, source, *replicas):
        all_settings = [resolve(preset, {"data.validation": 0, "data.test": 0} | each) for each in replicas or [{}]]
        data = setup.load_data(all_settings[0], source=source)
        settled = [settings.settle(settings.model.tailor(settings, data)) for settings in all_settings]
        model = model_class(settled[0].model)(Setup(settled, data.encoding, len(data.train), torch.device("cpu")))
        setup.attach(model, data)
        model.start(model.data["train"])
        return model

    return make
