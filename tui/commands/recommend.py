"""`recommend`."""

from typing import Annotated

from reverie.tui.commands import options as o
from reverie.tui.commands.answers import check_out, deliver


def recommend(
    path: o.RunPath,
    user: Annotated[str | None, o.option("ID", "A user in the training data")] = None,
    data: Annotated[str | None, o.option("PATH", "Items and ratings from a new user, or from several users")] = None,
    count: Annotated[int, o.option("N", "Items for each user; 10 by default", "-n", "--count", min=1)] = 10,
    out: o.OutFile = None,
    at: o.At = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """List the unseen items that a user is likeliest to choose and like."""
    check_out(out, data)
    run = o.open_predictor(path, at, trust, device, out)
    deliver(run.recommend_answer(user, data, count), out)
