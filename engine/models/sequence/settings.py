"""Settings of the sequence models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

from reverie.engine.errors import InputError
from reverie.engine.settings import GradientSettings, ModelSettings, Needs, Settings, setting
from reverie.engine.settings.gradient import OptimizerSettings

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset

_LONGEST = 10_000


def _taps() -> int:
    return setting(12, "Past steps that the model sees", low=1, high=_LONGEST, auto=True)


def _ridges(most: int, least: int) -> tuple[float, ...]:
    tried = tuple(10.0**power for power in range(most, least - 1, -1))
    return setting(tried, "Ridge penalties to try, for each row; validation data picks one", low=0)


def _window() -> int:
    return setting(64, "Steps of a series or text that the gradient goes back through", low=2, high=_LONGEST, auto=True)


@dataclass(frozen=True)
class SequenceSettings(ModelSettings):
    def needs(self) -> Needs:
        return Needs(target="optional", layout="series")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        from reverie.engine.models.sequence import auto_settings

        return auto_settings.suggest(settings, data)


@dataclass(frozen=True)
class ForecastSettings(SequenceSettings):
    horizon: int = setting(10, "Steps that a backtest runs freely for", low=1, high=_LONGEST, auto=True)


@dataclass(frozen=True)
class RidgeSettings(ForecastSettings):
    ridge: tuple[float, ...] = _ridges(1, -8)

    def check(self, settings: Settings) -> None:
        if not 0 < len(self.ridge) <= 100:
            raise InputError("model.ridge needs from 1 to 100 values.")


@dataclass(frozen=True)
class AutoregressiveSettings(RidgeSettings):
    kind = "autoregressive"
    implementation = ".taps:Autoregressive"

    taps: int = _taps()


@dataclass(frozen=True)
class DelayNetSettings(ForecastSettings):
    kind = "delay-net"
    implementation = ".taps:DelayNet"
    train_schema = GradientSettings

    taps: int = _taps()
    hidden: tuple[int, ...] = setting((64, 64), "Units in each hidden layer", low=1, high=1_000_000)
    neuron: Literal["tanh", "rectified", "logistic"] = setting("tanh", "The hidden neuron")


@dataclass(frozen=True)
class RecurrentTraining(OptimizerSettings):
    optimizer: Literal["sgd", "momentum", "nesterov", "adaptive-gains", "rprop", "rmsprop", "adam", "hessian-free"] = (
        setting("nesterov", "The update rule")
    )
    batch_size: int = setting(32, "Sequences in a step", low=1, auto=True)


@dataclass(frozen=True)
class RNNSettings(ForecastSettings):
    kind = "rnn"
    implementation = ".rnn:RNN"
    train_schema = RecurrentTraining

    hidden: int = setting(64, "Hidden units", low=1, high=100_000)
    neuron: Literal["tanh", "logistic"] = setting("tanh", "The hidden neuron")
    window: int = _window()
    spectral_radius: float = setting(1.1, "Of the first recurrent weights", low=0, high=100)
    period: int = setting(
        0, "Starts each pair of units as an oscillator of this many steps; 0 for random weights", low=0, zero="random"
    )
    input_scale: float = setting(
        0.3, "Standard deviation of the first drive that the inputs give a unit", low=0, high=100
    )
    structural_damping: float = setting(
        0.03, "hessian-free: the penalty on changing the hidden states, as a multiple of λ", low=0
    )
    show: Literal["results", "gradients", "hidden"] = setting("results", "The view that is shown first")

    def check(self, settings: Settings) -> None:
        train = cast(RecurrentTraining, settings.train)
        train.check()
        if train.optimizer != "hessian-free" and self.structural_damping != RNNSettings().structural_damping:
            raise InputError("model.structural_damping needs train.optimizer=hessian-free.")


@dataclass(frozen=True)
class LSTMSettings(ForecastSettings):
    kind = "lstm"
    implementation = ".lstm:LSTM"
    train_schema = GradientSettings

    hidden: int = setting(32, "Memory cells", low=1, high=100_000)
    window: int = _window()


@dataclass(frozen=True)
class CharLSTMSettings(SequenceSettings):
    kind = "char-lstm"
    implementation = ".lstm:CharLSTM"
    train_schema = GradientSettings

    hidden: int = setting(128, "Memory cells", low=1, high=100_000)
    window: int = _window()

    def needs(self) -> Needs:
        return Needs(inputs=("states",), layout="text")


@dataclass(frozen=True)
class ESNSettings(RidgeSettings):
    kind = "esn"
    implementation = ".esn:EchoStateNet"

    ridge: tuple[float, ...] = _ridges(0, -12)
    units: int = setting(500, "Reservoir size", low=1, high=100_000)
    connections: int = setting(12, "Other units that each unit hears", low=3, high=100_000)
    spectral_radius: float = setting(0.9, "Of the reservoir's weights; near 1, echoes last long", low=0, high=100)
    leak: float = setting(1.0, "Share of a unit's state that each step replaces", low=1e-6, high=1)
    input_scale: float = setting(0.1, "Standard deviation of the drive from the inputs", low=0, high=100)
    feedback: float = setting(
        0.2, "Standard deviation of the drive from the last output; 0 for none", low=0, high=100, zero="none"
    )
    bias_scale: float = setting(0.4, "Standard deviation of the units' biases", low=0, high=100)
    washout: int = setting(100, "Steps that the reservoir gets to forget its start", low=1, high=_LONGEST, auto=True)
