"""The `reverie` command. Each subcommand is thin, and imports the engine only once it runs."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Callable

import typer

from reverie.engine.caveats import ReverieWarning
from reverie.engine.errors import ReverieError
from reverie.tui.commands import (
    answers,
    app,
    compare,
    evaluate,
    forecast,
    inspect,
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
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
cli.callback(invoke_without_command=True)(app.root)

COMMANDS: dict[str, Callable[..., None]] = {
    "open": app.open_app,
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
}
for name, command in COMMANDS.items():
    cli.command(name)(command)


def main() -> None:
    gc.set_threshold(50_000)  # Importing torch makes a million lasting objects, which need not be searched again.
    atexit.register(gc.freeze)  # Nor at exit.
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # Presets and CSV files are UTF-8, whatever the locale.
    try:
        with warnings.catch_warnings(action="ignore", category=ReverieWarning):  # Commands print their caveats.
            cli(prog_name="reverie")
    except ReverieError as error:
        complain(str(error))
        sys.exit(error.exit_status)
