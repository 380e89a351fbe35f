"""`reverie similar`: retrieval by code."""

from typing import Annotated

from reverie.tui.commands import options as o
from reverie.tui.commands.answers import Rows, check_out, deliver


def similar(
    path: o.RunPath,
    data: Rows,
    count: Annotated[int, o.option("N", "Neighbours of each row; 10 by default", "-n", "--count", min=1)] = 10,
    distance: Annotated[str, o.option("auto|hamming|cosine|euclidean", "How codes are compared")] = "auto",
    out: o.OutFile = None,
    at: o.At = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """Find the training rows whose codes are nearest to each row's, or the words nearest to each word."""
    check_out(out, data)
    run = o.open_run(path, at, trust, device, out)
    deliver(run.similar_answer(data, count, distance), out)
