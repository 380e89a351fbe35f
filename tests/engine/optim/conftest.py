import pytest
import torch

from reverie.engine.models.base import Model, Setup
from reverie.engine.optim.parameters import Parameters
from reverie.engine.settings import Settings


class Bare(Model):
    def stages(self):
        return []


@pytest.fixture
def parameters_of():
    """Parameters of these shapes, with a replica for each table of [train] settings."""

    def make(shapes, *replicas):
        tables = [{"model.kind": "mlp"} | {f"train.{key}": value for key, value in each.items()} for each in replicas]
        model = Bare(Setup([Settings.build(table) for table in tables], None, 1, torch.device("cpu")))
        make.models.append(model)
        return Parameters(model, "", shapes)

    make.models = []  # Parameters hold their model only weakly.
    return make
