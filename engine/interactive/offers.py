"""What can be done with a model, so that the app offers nothing else."""

from dataclasses import dataclass
from typing import Any

from reverie.engine.data.layouts.series import SeriesEncoding
from reverie.engine.interactive.toolbox import has_tools
from reverie.engine.models.abilities import Encodes, HasWordVectors, PredictsInOrder
from reverie.engine.models.base import Model
from reverie.engine.results.answers import ABILITIES


@dataclass(frozen=True)
class Offer:
    commands: frozenset[str]
    has_tools: bool
    rows_suffix: str
    """Of the file that best holds rows like the model's data, such as its samples."""


def offer_of(model: Model[Any]) -> Offer:
    layout = model.config.needs().layout
    commands = {"eval", "export", "sweep", "compare"}
    commands |= {command for command, ability in ABILITIES.items() if isinstance(model, ability)}
    if isinstance(model, PredictsInOrder) and layout != "text":
        commands.add("predict")
    if isinstance(model, Encodes | HasWordVectors):
        commands.add("similar")
    if isinstance(model.coding, SeriesEncoding):
        commands.add("forecast")
    if layout == "ratings":
        commands.add("recommend")
    suffix = ".png" if model.coding.picture else ".txt" if model.coding.is_prose else ".csv"
    if model.coding.is_alignment:
        suffix = ".fasta"
    return Offer(frozenset(commands), has_tools(model), suffix)
