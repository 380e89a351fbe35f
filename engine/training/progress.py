"""A run's progress in words, and as a bar for scripts and notebooks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reverie.engine.pictures.scales import clock, number
from reverie.engine.training.control import ENDED, Snapshot


@contextmanager
def progress_bar() -> Iterator[Callable[[Snapshot], None]]:
    """A bar on standard error, and the function that shows a snapshot on it."""
    from tqdm import tqdm

    with tqdm(total=1, bar_format="{percentage:3.0f}%|{bar:20}| {desc}", miniters=0, mininterval=0.2) as bar:

        def show(snapshot: Snapshot) -> None:
            if snapshot.settings is None:
                return
            ended = snapshot.status in ENDED
            place, detail = describe(snapshot)
            bar.set_description_str(f"{snapshot.status if ended else place}  {detail}", refresh=False)
            done = 1 if snapshot.status == "finished" else snapshot.progress or 0
            bar.update(done - bar.n)

        yield show


def describe(snapshot: Snapshot) -> tuple[str, str]:
    """Where the run is, and how it is doing."""
    if snapshot.status == "loading":
        return snapshot.message or "loading", f"{snapshot.progress:.0%}" if snapshot.progress else ""
    if snapshot.status == "evaluating":
        return snapshot.stage or "evaluating", ""
    place = f"{snapshot.stage} epoch {snapshot.epoch:.1f}" + (f"/{snapshot.epochs}" if snapshot.epochs else "")
    name = next(
        (
            info.name
            for info in snapshot.catalogue
            if info.pane == "curve" and any(info.name in split for split in snapshot.metrics.values())
        ),
        "",
    )
    latest = [f"{split} {number(values[name], 4)}" for split, values in snapshot.metrics.items() if name in values]
    details = [f"{name}: {', '.join(latest)}"] if latest else []
    if snapshot.step > 1 and snapshot.seconds >= 1:  # The first moments say little of the speed.
        details.append(f"{snapshot.samples_per_second:,.0f} rows/s")
        details += [] if snapshot.eta is None else [f"ETA {clock(snapshot.eta)}"]
    return place.strip(), "  ".join(details)
