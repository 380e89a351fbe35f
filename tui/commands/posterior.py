"""`posterior`."""

from pathlib import Path
from typing import Annotated

import typer

from reverie.tui.commands import options as o
from reverie.tui.commands.answers import Rows, check_out, deliver


def posterior(
    paths: Annotated[list[Path], typer.Argument(metavar="RUN RUN...", help="Runs that can score")],
    data: Rows,
    prior: Annotated[list[float] | None, o.option("P", "Once for each run, in order; equal by default")] = None,
    out: o.OutFile = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """Give the probability that each row came from each of several models."""
    check_out(out, data)
    runs = [o.open_run(path, None, trust, device, out) for path in paths]
    from reverie.engine.search import posterior as results

    deliver(results.posterior(runs, data, prior or ()), out)
