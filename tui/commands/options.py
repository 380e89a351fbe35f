"""The arguments and options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from reverie.engine.settings import Settings, by_key, catalogue, parse_overrides
from reverie.tui.commands.output import say

if TYPE_CHECKING:
    from reverie.engine.run import Run
    from reverie.engine.search.ensemble import Ensemble


def option(metavar: str, help: str, *names: str, **bounds: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False, **bounds)


def complete_preset(incomplete: str) -> list[tuple[str, str]]:
    """With none to offer, the shell completes file names."""
    return [(info.name, info.summary) for info in catalogue() if info.name.startswith(incomplete)]


Preset = Annotated[
    str, typer.Argument(metavar="PRESET", help="A preset's name, or a TOML file", autocompletion=complete_preset)
]
RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder")]
Data = Annotated[str | None, option("NAME|PATH", "A named set, a file, a folder of images, or - for standard input")]
ValidationData = Annotated[str | None, option("PATH", "Separate validation data")]
From = Annotated[str | None, option("RUN", "Start from this run's weights and encoding", "--from")]
TestData = Annotated[str | None, option("PATH", "Separate test data")]
Target = Annotated[str | None, option("COLUMN", "The column to predict")]
Set = Annotated[list[str] | None, option("KEY=VALUE", "Change a setting; repeatable", "--set")]
Epochs = Annotated[int | None, option("N", "Passes over the training data, in all")]
MaxSeconds = Annotated[float | None, option("S", "A training budget, which schedules fit themselves to")]
Seed = Annotated[int | None, option("N", "Seeds every random draw")]
Device = Annotated[str | None, option("auto|cpu|cuda[:N]", "Where to compute")]
Threads = Annotated[int | None, option("N", "CPU threads")]
OutFolder = Annotated[Path | None, option("DIR", "The run folder; by default a new one under ./runs", "--out")]
OutFile = Annotated[
    Path | None,
    option("FILE", "A .csv, .npy, .png, .txt or .fasta file; by default, CSV on standard output", "--out"),
]
At = Annotated[int | None, option("STEP", "Use the last checkpoint at or before this step", min=0)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value on standard output")]
Detach = Annotated[bool, typer.Option("--detach", help="Train in the background")]
Trust = Annotated[bool, typer.Option("--trust", help="Run the code that the run's model.class names")]


def settings_from(preset: str, assignments: list[str] | None, trust: bool, **options: Any) -> Settings:
    """A preset with `--set` and then the options of `run`, given by their names, laid over it."""
    from reverie.engine.runs.inheritance import resolve_run

    return resolve_run(preset, parse_overrides(assignments or ()) | by_key(**options), trusted=trust)


def open_run(path: Path, at: int | None, trust: bool, device: str | None = None, out: Path | None = None) -> Run:
    from reverie.engine.runs.folder import RunFolder

    RunFolder.open(path).settings(trusted=trust)  # This refuses an ensemble, and names a mistake before torch loads.
    return cast("Run", open_predictor(path, at, trust, device, out))


def open_predictor(
    path: Path, at: int | None, trust: bool, device: str | None = None, out: Path | None = None, *, answers: bool = True
) -> Run | Ensemble:
    """A run or an ensemble, whose answers are to be written to `out`. One that is only to be measured gives none."""
    from reverie.engine.runs.folder import RunFolder

    RunFolder.open(path).protect(out)
    from reverie.engine.run import Run
    from reverie.engine.search import ensemble

    run = ensemble.open_run(path, at=at, trust=trust, device=device or "cpu")
    for warning in [*run.warnings, *(run.verdicts if answers else ())]:
        say(warning)
    if isinstance(run, Run) and at not in (None, run.step):
        say(f"Using the checkpoint at step {run.step:,}. The run has: {', '.join(map(str, run.checkpoints))}.")
    return run
