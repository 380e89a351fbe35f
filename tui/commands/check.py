"""`check`."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from reverie.tui.commands import options as o
from reverie.tui.commands.output import print_json, print_table, printable, say


def check(
    device: Annotated[str, o.option("D", "cpu, cuda or cuda:N; auto tests the CPU and any GPU")] = "auto",
    as_json: o.Json = False,
) -> None:
    """Test that this machine gives right answers, and time it. The report suits a bug report."""
    say("Checking this machine, which usually takes under a minute.")
    from reverie.engine.checkup import check_machine

    shows_progress = sys.stderr.isatty()
    report = check_machine(device, lambda done: say(f"  {done.name}: {done.status}") if shows_progress else None)
    if as_json:
        print_json(asdict(report))
    else:
        print_table(["Machine", ""], report.machine.items())
        print()
        rows = []
        for each in report.checks:
            result = f"{each.steps_per_second:,.0f} steps a second" if each.steps_per_second else each.status
            rows.append((each.name, each.device, result, f"{each.seconds:.1f}"))
        print_table(["Check", "Device", "Result", "Seconds"], rows, numbers_from=3)
        print()
        failed = [each for each in report.checks if each.status == "failed"]
        for each in failed:
            print(printable(f"{each.name} on {each.device}: {each.detail}"))
        print(f"{len(report.checks) - len(failed)} passed, {len(failed)} failed.")
    if not report.ok:
        raise typer.Exit(1)
