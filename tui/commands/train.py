"""`run`, `resume` and `stop`: training without the app."""

import sys
from collections.abc import Sequence
from contextlib import closing

import typer

from reverie.engine.errors import TrainingError
from reverie.engine.runs.summary import Summary
from reverie.engine.settings import parse_overrides
from reverie.engine.training.control import Control, Snapshot
from reverie.engine.training.request import RunRequest
from reverie.tui.commands import options as o
from reverie.tui.commands.background import in_background
from reverie.tui.commands.output import beside_baseline, complain, print_json, print_metrics, printable, say
from reverie.tui.commands.progress import Progress
from reverie.tui.link import HANG_UP


def run(
    context: typer.Context,
    preset: o.Preset,
    data: o.Data = None,
    validation_data: o.ValidationData = None,
    test_data: o.TestData = None,
    start_from: o.From = None,
    target: o.Target = None,
    assignments: o.Set = None,
    epochs: o.Epochs = None,
    max_seconds: o.MaxSeconds = None,
    seed: o.Seed = None,
    device: o.Device = None,
    threads: o.Threads = None,
    out: o.OutFolder = None,
    detach: o.Detach = False,
    as_json: o.Json = False,
    trust: o.Trust = False,
) -> None:
    """Train a preset without the app."""
    _train(RunRequest(o.settings_from(**context.params), out), detach, as_json)


def resume(
    path: o.RunPath,
    epochs: o.Epochs = None,
    max_seconds: o.MaxSeconds = None,
    assignments: o.Set = None,
    at: o.At = None,
    out: o.OutFolder = None,
    device: o.Device = None,
    threads: o.Threads = None,
    detach: o.Detach = False,
    as_json: o.Json = False,
    trust: o.Trust = False,
) -> None:
    """Continue a run from its latest checkpoint. With --at or --out, continue a copy of it."""
    edits = parse_overrides(assignments or ())
    branch = at is not None or out is not None
    request = RunRequest(
        run=path,
        out=out,
        epochs=epochs,
        max_seconds=max_seconds,
        edits=edits,
        device=device,
        threads=threads,
        trusted=trust,
        at=at,
        branch=branch,
    )
    _train(request, detach, as_json)


def stop(path: o.RunPath) -> None:
    """End a live run or sweep at a checkpoint."""
    from reverie.engine.runs.folder import RunFolder
    from reverie.engine.search.leaderboard import is_sweep

    if is_sweep(path):
        RunFolder(path).stop()
        say(f"{path} is stopped. The same `reverie sweep`, with this --out, does what is left.")
        return
    folder = RunFolder.open(path)
    was_live = folder.is_live()
    if was_live:
        folder.stop()
    summary = folder.summary()
    say(f"{path} {'is now' if was_live else 'was not running. It is'} {summary.status}, at step {summary.steps:,}.")


def _train(request: RunRequest, detach: bool, as_json: bool) -> None:
    from reverie.engine.runs.folder import RunFolder
    from reverie.engine.training.background import has_set_end, resume_in_background

    # To detach or after a hang-up, a run that is still loading must get as far as a checkpoint. Pausing does that.
    control = Control(paused=detach)
    progress = Progress()
    control.on_snapshot = lambda snapshot: control.stop() if snapshot.status == "paused" else None

    def work() -> Snapshot:
        from reverie.engine.training.session import run_session

        return run_session(request, control)

    with closing(progress):
        last, caught = in_background(work, control, lambda: progress.show(control.snapshot), on_hang_up=control.pause)
    summary = last.summary
    if last.path and last.status == "stopped" and (has_set_end(last) if caught == HANG_UP else detach and not caught):
        resume_in_background(last.path, wait=detach)
        summary = RunFolder(last.path).summary()
    if summary is None and as_json and isinstance(last.error, TrainingError):
        summary = Summary(str(request.run or request.out or ""), "failed", message=last.message)
    if summary and as_json:
        print_json(summary.as_dict())
    elif summary:
        _print_summary(summary, on_screen=last.notes if sys.stdout.isatty() else ())
    if last.message and last.status != "stopped":
        complain(last.message)
    failure = last.error.exit_status if last.error else int(last.status == "diverged")
    raise typer.Exit(128 + caught if caught else failure)


def _print_summary(summary: Summary, on_screen: Sequence[str]) -> None:
    if summary.status == "running":
        print(
            printable(
                f"Training in the background: {summary.run}\n`reverie open` follows it, and `reverie stop` ends it."
            )
        )
        return
    epochs = f"{summary.epochs:g} epoch{'s' * (summary.epochs != 1)}"
    length = f"{epochs} ({summary.steps:,} steps) in {summary.train_seconds:.1f} s"
    lines = [f"{summary.preset} {summary.status} after {length} on {summary.device}."]
    lines += [remark for remark in summary.remarks if remark not in on_screen]
    if summary.status == "finished" and summary.result_step != summary.steps:
        lines.append(f"Results come from the best step, {summary.result_step:,}.")
    print(printable("\n".join(lines)))
    if summary.status in ("finished", "stopped"):
        print_metrics(summary.metrics)
    advice = "Continue with: reverie resume" if summary.status == "stopped" else "Run:"
    print(printable("\n".join([*beside_baseline(summary.report), f"{advice} {summary.run}"])))
