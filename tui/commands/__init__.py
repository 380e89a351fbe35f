"""The `reverie` command. Each subcommand is thin, and imports the engine only once it runs."""

import io
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import typer

from reverie.engine import processes
from reverie.engine.caveats import ReverieWarning
from reverie.engine.errors import ReverieError
from reverie.tui import overheads
from reverie.tui.commands import (
    answers,
    app,
    check,
    compare,
    evaluate,
    forecast,
    inspect,
    lessons,
    listing,
    plot,
    posterior,
    recommend,
    similar,
    sweep,
    train,
)
from reverie.tui.commands.output import complain

cli = typer.Typer(
    help="Train the classic neural networks, and watch them learn. With no command, opens the app.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
cli.callback(invoke_without_command=True)(app.root)

COMMANDS: dict[str, Callable[..., None]] = {
    "open": app.open_app,
    "course": app.course,
    "presets": listing.presets,
    "inspect": inspect.inspect,
    "run": train.run,
    "resume": train.resume,
    "runs": listing.runs,
    "stop": train.stop,
    "eval": evaluate.evaluate,
    "predict": answers.predict,
    "encode": answers.encode,
    "score": answers.score,
    "recall": answers.recall,
    "sample": answers.sample,
    "forecast": forecast.forecast,
    "recommend": recommend.recommend,
    "similar": similar.similar,
    "posterior": posterior.posterior,
    "export": answers.export,
    "plot": plot.plot,
    "sweep": sweep.sweep,
    "ensemble": compare.ensemble,
    "compare": compare.compare,
    "check": check.check,
    "rehearse": lessons.rehearse,
    "record": lessons.record,
}
for name, command in COMMANDS.items():
    cli.command(name)(command)


def main() -> None:
    overheads.avoid()
    processes.heed_interrupts()
    if sys.stdout is None:  # It was closed.
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        # Presets and CSV files are UTF-8, whatever the locale. A file's name keeps its own bytes.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        _run_command()
    except ReverieError as error:
        _fail(str(error), error.exit_status)
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        sys.exit(1)
    except OSError as error:
        place = f"use {error.filename}" if error.filename else "write the output"
        _fail(f"Cannot {place}: {error.strerror or error}.", 1)
    except MemoryError:
        _fail("Out of memory.", 1)


def _run_command() -> None:
    try:
        with warnings.catch_warnings(action="ignore", category=ReverieWarning):  # Commands print their caveats.
            cli(prog_name="reverie")
    finally:
        _flush_output()


def _flush_output() -> None:
    """What cannot be written is dropped, or Python would try again as it exits, and print an error of its own."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _fail(message: str, status: int) -> None:
    with suppress(OSError):  # Standard error may be full too.
        complain(message)
    sys.exit(status)
