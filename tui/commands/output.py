"""What commands print. Names and labels come from users' files, so nothing here is read as markup."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from reverie.engine.files import strict_json

if TYPE_CHECKING:
    from rich.console import Console


def printable(text: object) -> str:
    """Control characters spelt out, so that no escape code reaches the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in str(text))


def console(*, errors: bool = False) -> Console:
    """A log is never wrapped or cut to a width."""
    from rich.console import Console

    width = None if (sys.stderr if errors else sys.stdout).isatty() else 10_000
    return Console(stderr=errors, markup=False, highlight=False, emoji=False, width=width)


def say(message: str) -> None:
    """Progress and messages go to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


def complain(message: str) -> None:
    say(f"Error: {message}")


def print_json(value: Any) -> None:
    print(strict_json(value))


def number(value: float | None) -> str:
    return "nan" if value is None else f"{value:,.2f}" if 100 <= abs(value) < 1e9 else f"{value:.4g}"


def beside_baseline(report: Mapping[str, Any]) -> list[str]:
    """A result with its interval, and the baseline on the same rows."""
    if not report:
        return []
    result = f"On {report['rows']:,} {report['part']} rows: {report['metric']} {number(report['value'])}"
    if report["interval"]:
        how = ", paired row by row with the baseline" if report.get("paired") else ""
        result += f" (95% interval {' to '.join(map(number, report['interval']))}{how})"
    return [result, f"Baseline, {report['baseline_answer']}: {number(report['baseline'])}"]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, numbers_from: int | None = None) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False, header_style="bold")
    for place, title in enumerate(header):
        is_number = numbers_from is not None and place >= numbers_from
        table.add_column(printable(title), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    shown = console()
    with shown.capture() as captured:
        shown.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_metrics(metrics: Mapping[str, Mapping[str, float | None]]) -> None:
    names = dict.fromkeys(name for values in metrics.values() for name in values)
    rows = [[name, *(number(split[name]) if name in split else "" for split in metrics.values())] for name in names]
    if rows:
        print_table(["", *metrics], rows, numbers_from=1)
