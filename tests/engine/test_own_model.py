import shutil
from pathlib import Path

import numpy as np
import pytest

from reverie.engine import InputError, load, resume, train
from reverie.engine.contract import check

OWN = """
from dataclasses import dataclass
from pathlib import Path

from reverie.engine.models.supervised.mlp import MLP
from reverie.engine.models.supervised.settings import MLPSettings
from reverie.engine.settings import setting

Path("ran").touch()


@dataclass(frozen=True)
class NoisySettings(MLPSettings):
    jitter: float = setting(0.1, "Noise on the inputs", low=0)


class Noisy(MLP):
    schema = NoisySettings

    def learn(self, batch):
        batch = batch.map(lambda tensor: tensor.clone())
        batch.x += self.config.jitter * self.random.normal(*batch.x.shape)
        yield from super().learn(batch)


class Forgetful(MLP):
    steps = 0

    def learn(self, batch):
        self.steps += 1
        yield from super().learn(batch.map(lambda t: t * (1 + self.steps / 1000) if t.is_floating_point() else t))
"""
SMALL = {"data.source": "digits8", "model.hidden": [8], "train.optimizer": "momentum", "train.batch_size": 32}


@pytest.fixture(autouse=True)
def own_file(own_folders):
    Path("mine.py").write_text(OWN)


def test_the_contract_passes_a_sound_model_and_catches_unsaved_state():
    check("mlp", SMALL | {"model.class": "mine.py:Noisy"})
    with pytest.raises(AssertionError, match="resumed run differs"):
        check("mlp", SMALL | {"model.class": "mine.py:Forgetful"})


def test_ones_own_model_has_settings_and_resumes():
    train("mlp", settings=SMALL | {"model.class": "mine.py:Noisy", "model.jitter": 0.3}, epochs=1, out="run")
    run = resume("run", epochs=2)
    assert (type(run.model).__name__, run.settings.model.jitter, run.summary.epochs) == ("Noisy", 0.3, 2)


def test_a_strangers_run_runs_no_code_unasked(reverie):
    train("mlp", settings=SMALL | {"model.class": "mine.py:Noisy"}, epochs=1, out="run")
    shutil.copy("mine.py", "run/theirs.py")
    config = Path("run/config.toml")
    config.write_text(config.read_text().replace(str(Path("mine.py").resolve()), "theirs.py"))
    Path("ran").unlink()
    for command in (["eval", "run"], ["resume", "run"], ["open", "run"], ["run", config], ["presets", config]):
        outcome = reverie(*command)
        assert outcome.status == 2 and "--trust" in outcome.err
    assert reverie("runs", ".").status == 0
    assert not Path("ran").exists()
    assert load("run", trust=True).model and Path("ran").exists()


FROM_NOTHING = """
from dataclasses import dataclass

from reverie.engine.models.base import Model, Stage
from reverie.engine.settings import ModelSettings, setting


@dataclass(frozen=True)
class MeanSettings(ModelSettings):
    rate: float = setting(0.5, "How far the mean moves in a step")


class Mean(Model):
    schema = MeanSettings

    def __init__(self, setup):
        super().__init__(setup)
        self.mean = self.keep("mean", self.zeros(self.coding.features))

    def stages(self):
        return [Stage(self.learn)]

    def learn(self, batch):
        self.mean.lerp_(batch.x[0].mean(0), self.config.rate)
        yield "update"

    def measure(self, batch):
        return {"loss": (batch.x - self.mean).square().mean(1)}
"""


def test_a_model_from_nothing_needs_only_its_class_in_a_preset():
    Path("mean.py").write_text(FROM_NOTHING)
    Path("mean.toml").write_text('[model]\nclass = "mean.py:Mean"\n')
    rows = np.random.default_rng(0).normal(size=(60, 3))
    train("mean.toml", rows, settings={"model.rate": 0.25}, epochs=1, out="run")
    run = resume("run", epochs=3)
    assert (run.settings.model.rate, run.summary.steps) == (0.25, 3)
    with pytest.raises(InputError, match="The custom model cannot predict"):
        run.predict(rows)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("    schema = MeanSettings\n", "", "Mean.schema must be a subclass of ModelSettings"),
        ("schema = MeanSettings", "schema = MeanSettings()", "Mean.schema must be a subclass of ModelSettings"),
        ("@dataclass(frozen=True)\n", "", "MeanSettings needs @dataclass"),
        ("rate: float", "rate: list[float]", "The type of MeanSettings.rate must be"),
        ("    rate:", "    train_schema = dict\n    rate:", "train_schema must be a subclass of TrainSettings"),
        ("def stages", "def stage", "Mean must define stages"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(right, wrong, message):
    Path("mean.py").write_text(FROM_NOTHING.replace(right, wrong))
    Path("mean.toml").write_text('[model]\nclass = "mean.py:Mean"\n')
    with pytest.raises(InputError, match=message):
        train("mean.toml", "digits8")


@pytest.mark.parametrize("reference", ["mine.py:Nosy", "absent.py:Noisy", "mine.py:Path", "Noisy"])
def test_a_bad_class_is_a_clear_error(reference):
    with pytest.raises(InputError, match=r"model\.class|Did you mean 'Noisy'"):
        train("mlp", settings={"model.class": reference})


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("self.mean.lerp_(", "self.mean = self.mean.lerp(", "self.mean is kept, so change it in place"),
        (".square().mean(1)", ".square().mean()", "'loss' must have a value for each row"),
        (
            "    def measure",
            "    def encode(self, x):\n        return x[None]\n\n    def measure",
            "Rows must come first",
        ),
    ],
)
def test_a_slip_that_would_give_wrong_numbers_is_named(right, wrong, message):
    Path("mean.py").write_text(FROM_NOTHING.replace(right, wrong))
    Path("mean.toml").write_text('[model]\nclass = "mean.py:Mean"\n')
    with pytest.raises(InputError, match=message):
        train("mean.toml", "digits8").encode("digits8")
    with pytest.raises((InputError, AssertionError), match=f"{message}|encode gives the shape"):
        check("mean.toml", {"data.source": "digits8", "train.epochs": 30, "model.rate": 0.01})


def test_a_step_need_not_be_a_generator():
    Path("mean.py").write_text(FROM_NOTHING.replace('        yield "update"\n', ""))
    Path("mean.toml").write_text('[model]\nclass = "mean.py:Mean"\n')
    rows = np.random.default_rng(0).normal(5, size=(60, 3))
    run = train("mean.toml", rows, settings={"data.normalize": "none"})
    assert run.export()["mean"] == pytest.approx([5, 5, 5], abs=0.5)
