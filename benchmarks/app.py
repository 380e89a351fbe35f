"""What the app costs, measured through a real pseudo-terminal at 120x40.

    python -m benchmarks.app                  every measure, on rbm, mlp and hopfield
    python -m benchmarks.app speed --all      one measure, on every default preset

Training is at full speed, with any pacing turned off. Each figure is the median of interleaved rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import command
from benchmarks.terminal import REVERIE, Terminal
from reverie.engine import InputError
from reverie.engine.settings import catalogue, resolve

FLAT_OUT = ("--set", "preset.pace=0", "--set", "train.patience=0", "--set", "train.tolerance=0")
FLAT_OUT_LESSON = """
[model]
kind = "mlp"
[train]
epochs = 40
[[steps]]
text = "The loss is {train.loss}."
then = "Trained."
views = ["filters", "loss"]
wait = "stage"
"""
ENDS = ("extend", "failed", "diverged")


def startup(rounds):
    def seconds(*words):
        began = time.perf_counter()
        subprocess.run(words, check=True, capture_output=True)
        return time.perf_counter() - began

    def first_frame(*arguments):
        with tempfile.TemporaryDirectory() as folder, Terminal(REVERIE, *arguments, cwd=folder) as t:
            t.expect(first := "States" if arguments else "Search")  # A whole frame, down to its last row.
            return t.expect("quit", since=t.output.find(first.encode())) - t.began

    implementations = {
        "import textual.app, typer": lambda: seconds(sys.executable, "-c", "import textual.app, typer"),
        "reverie --help": lambda: seconds(REVERIE, "--help"),
        "first frame of reverie": first_frame,
        "first frame of reverie open rbm": lambda: first_frame("open", "rbm"),
    }
    times = zip(
        *([implementation() for implementation in implementations.values()] for _ in range(2 * rounds + 1)), strict=True
    )
    medians = dict(zip(implementations, map(statistics.median, times), strict=True))
    for name, median in medians.items():
        print(f"{name:<34}{median:6.3f} s {median / next(iter(medians.values())):5.2f}x", flush=True)


def speed(preset, rounds, seconds):
    """Steps a second of the loop's own clock, which runs on while the screen has the interpreter."""
    options = (preset, *FLAT_OUT, "--max-seconds", seconds)
    try:
        resolve(preset, {"train.max_seconds": seconds})
    except InputError:  # It has a fixed length.
        options = options[:-2]
    ratios, rates = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            alone = command("run", *options, "--out", Path(folder, "alone"))
            with Terminal(REVERIE, "open", *options, "--out", Path(folder, "watched")) as terminal:
                began, before = terminal.expect("epoch "), len(terminal.output)
                lasted = terminal.expect(*ENDS) - began
                rates.append((len(terminal.output) - before) / max(lasted, 1.0))
                terminal.type("q")
                terminal.finish()
            watched = json.loads(Path(folder, "watched", "summary.json").read_text())
        ratios.append(watched["steps"] / watched["train_seconds"] / (alone["steps"] / alone["train_seconds"]))
    print(
        f"{preset:<24}keeps {statistics.median(ratios):4.0%} of headless ({min(ratios):.0%} to {max(ratios):.0%}) "
        f"over {alone['train_seconds']:.1f} s, and sends {statistics.median(rates) / 1000:3.0f} kB/s",
        flush=True,
    )


def keys(preset, rounds, _):
    """From a key's byte to the first of its answer, while training; and then what a paused app costs."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Terminal(REVERIE, "open", preset, *FLAT_OUT, "--epochs", 0, cwd=folder) as terminal,
    ):
        terminal.expect("epoch ")
        terminal.listen(1.5)
        if any(end.encode() in terminal.output for end in ENDS):
            print(f"{preset:<24}ends before a key can be pressed")
            return
        waits = []
        for turn in range(10 * rounds):
            for key, *answers in (
                (" ", "paused", "has ended"),
                (" ", "training", "has ended"),
                ("z", "unzoom"),
                ("z", "settings"),
                ("?", "Keys"),
                ("?", "pause"),
            ):
                waits.append(terminal.ask(key, *answers))
                terminal.listen(0.1 + turn % 7 * 0.01)
        terminal.ask(" ", "paused")
        terminal.listen(1.5)
        process = psutil.Process(terminal.process.pid)
        process.cpu_percent()
        sent = terminal.listen(5)
        print(
            f"{preset:<24}answers a key in {statistics.median(waits) * 1000:2.0f} ms, "
            f"{statistics.quantiles(waits, n=20)[-1] * 1000:2.0f} ms at the 95th percentile of {len(waits)}; "
            f"paused, {process.cpu_percent():.1f}% CPU and {sent} bytes in 5 s",
            flush=True,
        )


def lesson(rounds):
    """A lesson's step with no pace against the same epochs headless, and then a lesson's keys."""
    ratios = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, "flat-out.toml")
            script.write_text(FLAT_OUT_LESSON)
            alone = command("run", script, "--out", Path(folder, "alone"))
            with Terminal(REVERIE, "open", script, "--paused", XDG_STATE_HOME=folder, TMPDIR=folder) as terminal:
                terminal.expect("0 updates")
                terminal.listen(1)
                ratios.append(alone["train_seconds"] / terminal.ask(" ", "Trained."))
    print(
        f"{'a lesson':<24}keeps {statistics.median(ratios):4.0%} of headless ({min(ratios):.0%} to {max(ratios):.0%})"
    )

    with (
        tempfile.TemporaryDirectory() as folder,
        Terminal(REVERIE, "open", "lesson/em", XDG_STATE_HOME=folder, TMPDIR=folder) as t,
    ):
        t.expect("0 updates")
        waits = []
        for key, answer in [("n", "2 of"), ("n", "3 of"), ("N", "2 of"), ("N", "1 of")] * 5 * rounds:
            t.listen(0.3)
            waits.append(t.ask(key, answer))
    print(
        f"{'lesson/em':<24}turns a page in {statistics.median(waits) * 1000:2.0f} ms, {max(waits) * 1000:2.0f} at most"
    )


def endurance():
    """The screen's own CPU time and the process's memory, early in a run and after a million steps."""
    tiny = (
        "--data",
        "moons",
        "--set",
        "model.hidden=[8]",
        "--set",
        "train.batch_size=1",
        "--set",
        "train.learning_rate=0.001",
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        Terminal(REVERIE, "open", "mlp", *FLAT_OUT, *tiny, "--epochs", 0, "--out", Path(folder, "run")) as terminal,
    ):
        terminal.expect("epoch ")
        process = psutil.Process(terminal.process.pid)

        def steps():
            return json.loads(Path(folder, "run", "metrics.jsonl").read_text().splitlines()[-2])["step"]

        def spent():
            screen = next(thread for thread in process.threads() if thread.id == process.pid)
            return screen.user_time + screen.system_time, terminal.output.count(b"samples/s")

        for goal in (1000, 1_000_000):
            terminal.listen(2)
            while steps() < goal:
                terminal.listen(3)
            step, before = steps(), spent()
            terminal.listen(10)
            cpu, frames = (now - then for now, then in zip(spent(), before, strict=True))
            memory = process.memory_info().rss / 1e6
            print(f"from step {step:>9,}: {cpu / frames * 1000:.1f} ms a frame, {memory:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", nargs="?", choices=("startup", "speed", "keys", "lesson", "endurance"))
    parser.add_argument("presets", nargs="*", default=["rbm", "mlp", "hopfield"])
    parser.add_argument("--all", action="store_true", help="every default preset")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="of training in each round")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled already.
    presets = [info.name for info in catalogue() if "/" not in info.name] if options.all else options.presets
    if options.measure in (None, "startup"):
        startup(options.rounds)
    for measure in (speed, keys):
        for preset in presets if options.measure in (None, measure.__name__) else ():
            measure(resolve(preset).preset.name, options.rounds, options.seconds)
    if options.measure in (None, "lesson"):
        lesson(options.rounds)
    if options.measure in (None, "endurance"):
        endurance()


if __name__ == "__main__":
    main()
