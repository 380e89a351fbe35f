"""The commands that put a trained run to work, and write what it answers."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reverie.engine.output.files import format_of
from reverie.tui.commands import options as o
from reverie.tui.commands.output import printable, say

if TYPE_CHECKING:
    from reverie.engine.results.answers import Answer

Rows = Annotated[str, o.option("NAME|PATH", "The rows to answer for", "--data")]


def predict(
    path: o.RunPath,
    data: Rows,
    out: o.OutFile = None,
    at: o.At = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """Predict the target of each row, with a 95% interval where there is one."""
    check_out(out, data)
    run = o.open_predictor(path, at, trust, device, out)
    deliver(run.predict_answer(data), out)


def encode(
    path: o.RunPath,
    data: Rows,
    out: o.OutFile = None,
    at: o.At = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """Give the code of each row."""
    _answer("encode", path, data, out, at, device, trust)


def score(
    path: o.RunPath,
    data: Rows,
    out: o.OutFile = None,
    at: o.At = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """Give the log-probability of each row."""
    _answer("score", path, data, out, at, device, trust)


def recall(
    path: o.RunPath,
    data: Rows,
    out: o.OutFile = None,
    seed: o.Seed = None,
    clean: Annotated[bool, typer.Option("--clean", help="Redraw complete rows, as memories and denoisers do")] = False,
    at: o.At = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """Complete or clean up each row."""
    _answer("recall", path, data, out, at, device, trust, seed=seed or 0, clean=clean)


def sample(
    path: o.RunPath,
    count: Annotated[int | None, o.option("N", "How many; by default 64, or 1 text", "-n", "--count", min=1)] = None,
    out: o.OutFile = None,
    steps: Annotated[
        int | None, o.option("N", "Gibbs steps before the first sample, or characters or words to write", min=1)
    ] = None,
    thin: Annotated[int | None, o.option("N", "Gibbs steps between samples of one chain", min=1)] = None,
    temperature: Annotated[float | None, o.option("T", "Below 1 sharpens, and above 1 loosens")] = None,
    start: Annotated[str | None, o.option("PATH", "Rows to start the chains from")] = None,
    clamp: Annotated[str | None, o.option("PATH", "Rows whose values are held, with missing ones to sample")] = None,
    label: Annotated[str | None, o.option("CLASS", "The class to draw")] = None,
    prompt: Annotated[str | None, o.option("TEXT", "Text to continue")] = None,
    seed: o.Seed = None,
    at: o.At = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """Draw from a generative model."""
    chain = {"steps": steps, "thin": thin, "temperature": temperature, "start": start, "clamp": clamp}
    _answer("sample", path, count, out, at, device, trust, seed=seed or 0, label=label, prompt=prompt, **chain)


def export(
    path: o.RunPath,
    out: Annotated[Path, o.option("FILE", "An .npz, .safetensors or .onnx file", "--out")],
    at: o.At = None,
    trust: o.Trust = False,
) -> None:
    """Write a run's weights, or its net as ONNX."""
    if format_of(out, (".npz", ".safetensors", ".onnx")) == ".onnx":
        usage = o.open_predictor(path, at, trust, out=out).to_onnx(out)
        say(f"Wrote {out}. {usage}")
        return
    arrays = o.open_run(path, at, trust).export(out)
    say(f"Wrote {', '.join(arrays)} to {out}")


def _answer(
    name: str,
    path: Path,
    subject: Any,
    out: Path | None,
    at: int | None,
    device: str | None,
    trust: bool,
    **options: Any,
) -> None:
    check_out(out, subject, options.get("start"), options.get("clamp"))
    run = o.open_run(path, at, trust, device, out)
    from reverie.engine.results import answers

    deliver(run.ask(getattr(answers, name), subject, **options), out)


def check_out(out: Path | None, *inputs: object) -> None:
    """Refuse a hopeless `--out` before the work is done."""
    from reverie.engine.data import write

    if out:
        write.check_out(out, *inputs)


def deliver(answer: Answer, out: Path | None) -> None:
    """Write an answer to a file, or as CSV on standard output."""
    from reverie.engine.data import write
    from reverie.engine.output.csv_text import csv_text

    for note in answer.notes:
        say(note)
    if out:
        write.write(out, answer.values, answer.columns, answer.keys, answer.pictures)
        say(f"Wrote {len(answer.values):,} {'pictures' if out.suffix.lower() == '.png' else 'rows'} to {out}")
    else:
        pieces = csv_text(answer.values, answer.columns, answer.keys)
        if answer.is_prose:
            pieces = (f"{passage}\n\n" for passage in answer.values)
        sys.stdout.writelines(map(printable, pieces) if sys.stdout.isatty() else pieces)
