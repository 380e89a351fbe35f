"""`forecast`."""

from typing import Annotated

from reverie.tui.commands import options as o
from reverie.tui.commands.answers import check_out, deliver


def forecast(
    path: o.RunPath,
    steps: Annotated[int, o.option("N", "How far ahead", "--steps", min=1)],
    data: Annotated[str | None, o.option("NAME|PATH", "The series to continue; by default the run's own")] = None,
    out: o.OutFile = None,
    at: o.At = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """Continue a series from its last value, with dates and a 95% interval."""
    check_out(out, data)
    run = o.open_run(path, at, trust, device, out)
    deliver(run.forecast_answer(steps, data), out)
