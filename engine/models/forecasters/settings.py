"""Settings of the forecasters."""

from dataclasses import dataclass

from reverie.engine.models.sequence.settings import ForecastSettings
from reverie.engine.settings import Needs


@dataclass(frozen=True)
class ForecasterSettings(ForecastSettings):
    def needs(self) -> Needs:
        return Needs(target="optional", layout="series", levels=True)


@dataclass(frozen=True)
class LinearDynamicalSystemSettings(ForecasterSettings):
    kind = "linear-dynamical-system"
    implementation = ".linear_dynamical_system:LinearDynamicalSystem"


@dataclass(frozen=True)
class AutoForecastSettings(ForecasterSettings):
    kind = "auto-forecast"
    implementation = ".auto_forecast:AutoForecast"
